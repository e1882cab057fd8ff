"""Usage: check_includes.py SRC. Checks that includes point one way, from commands down to base."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder of src/ rests on. It may include those, and whatever they may.
RESTS_ON: dict[str, list[str]] = {
    "base": [],
    "weights": ["base"],
    "io": ["base"],
    "net": ["base"],
    "table": ["io"],
    "hub": ["net", "io"],
    "catalogue": ["base"],
    "scheduler": ["base"],
    "learn": ["base"],
    "text": ["base"],
    "grammar": ["text"],
    "formats": ["weights"],
    "backend": ["weights"],
    "model": ["formats", "backend"],
    "engine": ["model", "scheduler", "grammar", "hub"],
    "openai": ["engine"],
    "settings": ["engine"],
    "ask": ["openai", "settings", "learn"],
    "job": ["ask", "table"],
    "bench": ["openai", "catalogue"],
    "quantize": ["openai"],
    "serve": ["job"],
    "eval": ["job", "bench"],
    "bridge": ["ask"],
    "plan": ["job", "catalogue"],
    "report": ["catalogue", "io"],
    "cli": ["report", "job", "eval", "plan", "bench", "quantize", "serve", "bridge"],
    "api": ["ask"],
}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')
CUDA_HEADER = re.compile(r"(cuda|cublas|cudnn|nvml)\w*\.h$|(cuda|cub|cute|cutlass|thrust)/|.*\.cuh$")


def reachable(folder: str) -> set[str]:
    return {folder}.union(*map(reachable, RESTS_ON[folder]))


def fault(source: Path, header: str, quoted: bool) -> str | None:
    """Why `source`, a path under src/, may not include `header`, if it may not."""
    folder, other = source.parts[0], header.split("/")[0]
    if CUDA_HEADER.match(header) and source.parts[:2] != ("backend", "cuda"):
        return "CUDA headers belong in backend/cuda"
    if ".." in header.split("/") or (quoted and "/" not in header and header.endswith(".h")):
        return "name a header by its path under src/"
    if other in RESTS_ON and other not in reachable(folder):
        return f"{folder} may not include {other}"
    return None


def violations(src: Path) -> Iterator[str]:
    for path in sorted(src.rglob("*")):
        source = path.relative_to(src)
        if path.suffix not in {".h", ".cpp", ".cu", ".cuh"}:
            continue
        if source.parts[0] not in RESTS_ON:
            yield f"{path}: give its folder a place in {Path(__file__).name}"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1):
            if (match := INCLUDE.match(line)) and (reason := fault(source, match[2], match[1] == '"')):
                yield f"{path}:{number}: {match[2]}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1]))) or None)
