"""The Python package from the source tree, on the binary that was built."""

import shlex
import sys
from pathlib import Path

import pytest
from jobs import Workshop


@pytest.fixture(scope="module", autouse=True)
def package_environment(build_dir):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MILLRACE_BINARY", str(build_dir / "millrace"))
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "python"))
        yield


@pytest.fixture(scope="session")
def package_command(tmp_path_factory):
    """Does what the `millrace` command of an installed package does."""
    path = tmp_path_factory.mktemp("bin") / "millrace"
    path.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m millrace "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def shop(package_command, toy_model, tmp_path):
    return Workshop(package_command, toy_model, tmp_path)
