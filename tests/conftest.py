"""Fixtures for the tests that drive the millrace binary and compare it with outside implementations."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from toy_model import write_toy_model

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored. The tests that send one would then wait for ever.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("takes minutes: give --slow")
    if item.get_closest_marker("gpu") and not any(
        map(os.path.exists, ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"])
    ):
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("MILLRACE_BUILD", Path(__file__).parents[1] / "build" / "test")).resolve()


@pytest.fixture(scope="session")
def millrace(build_dir):
    """Runs the binary, checks its exit code, and returns the finished process."""

    def run(*args, code=0, **options):
        command = [build_dir / "millrace", *map(str, args)]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)
        assert process.returncode == code, process.stderr
        return process

    return run


@pytest.fixture(scope="session")
def test_data():
    """Finds a path under $MILLRACE_TEST_DATA, or skips the test."""

    def find(relative):
        root = os.environ.get("MILLRACE_TEST_DATA")
        if not root or not (Path(root) / relative).exists():
            pytest.skip(f"$MILLRACE_TEST_DATA/{relative} is absent")
        return Path(root) / relative

    return find


@pytest.fixture(scope="session")
def real_model():
    """The folder of the small real model, downloaded into the Hugging Face cache."""
    from huggingface_hub import hf_hub_download

    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    try:
        return [Path(hf_hub_download(REAL_MODEL, name)) for name in names][0].parent
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """A folder for `--load-format dummy`: a two-layer model whose tokens are bytes, with a chat template."""
    return write_toy_model(tmp_path_factory.mktemp("toy"))
