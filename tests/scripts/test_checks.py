"""The project's own checks must catch what they are there for."""

import check_includes
import pytest
import tidy


@pytest.mark.parametrize(
    ("source", "line", "complaint"),
    [
        ("scheduler/a.cpp", '#include "base/error.h"', None),
        ("cli/a.cpp", '#include "weights/weight.h"', None),
        ("backend/cuda/a.cu", "#include <cuda_runtime.h>", None),
        ("engine/a.cpp", '#include "backend/cuda/cuda_backend.h"', None),
        ("scheduler/a.cpp", '#include "text/tokenizer.h"', "scheduler may not include text"),
        ("base/a.h", "#  include <engine/engine.h>", "base may not include engine"),
        ("backend/cpu/a.cpp", '#include "formats/checkpoint.h"', "backend may not include formats"),
        ("text/a.cpp", '#include "../engine/engine.h"', "by its path under src/"),
        ("model/a.cpp", "#include <cuda_runtime.h>", "CUDA headers belong in backend/cuda"),
        ("utils/a.cpp", "", "give its folder a place"),
    ],
)
def test_include_direction(tmp_path, source, line, complaint):
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f"// A file.\n{line}\n")
    found = list(check_includes.violations(tmp_path))
    assert len(found) == (1 if complaint else 0)
    assert all(complaint in message for message in found)


def test_a_cached_tidy_verdict_depends_on_content_and_not_on_the_path(tmp_path):
    def key(checkout, header="int f();", flags="-O1", checker="19"):
        root = tmp_path / checkout
        root.mkdir()
        (root / "a.h").write_text(header)
        (root / "a.cpp").write_text("#include <a.h>")
        unit = {"directory": str(root), "command": f"c++ -I{root} {flags} -o a.o -c {root}/a.cpp"}
        return tidy.unit_key(unit, root, checker)

    assert key("here") == key("elsewhere")
    assert len({key("a"), key("b", header="int f();  // NOLINT"), key("c", flags="-O2"), key("d", checker="20")}) == 4
