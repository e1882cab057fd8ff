import json
import os

import pytest


@pytest.fixture
def result_of(millrace, tmp_path):
    """Runs a command offline, in a scratch folder, and returns its --json file, with what it printed under "text"."""

    def run(command, *args, name=None):
        path = tmp_path / (name or f"{command}.json")
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
        process = millrace(command, *args, "--json", path, cwd=tmp_path, env=offline)
        return json.loads(path.read_text()) | {"text": process.stdout + process.stderr}

    return run


@pytest.fixture
def plan(result_of):
    return lambda *args: result_of("plan", *args)
