import json
import os

import pytest
from evals import read_lines, write_data


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path):
    """No test reaches the user's cache, a proxy, or the data sets' publishers."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.endswith(("_API_KEY", "_OFFLINE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("MILLRACE_DATA_MIRROR", "none:")


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data")


@pytest.fixture
def evaluate(millrace, data, tmp_path):
    """Returns the result file, with what was printed as `stdout` and `stderr`, and each result's `items`."""

    def run(*args, data=data, **options):
        path = tmp_path / "evals.json"
        process = millrace("eval", *args, *(["--data", data] if data else []), "--json", path, **options)
        document = json.loads(path.read_text()) if path.exists() else {"results": []}
        for result in document["results"]:
            result["items"] = result["items_file"] and read_lines(result["items_file"])
        return document | {"stdout": process.stdout, "stderr": process.stderr}

    return run
