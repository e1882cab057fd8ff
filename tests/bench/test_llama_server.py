"""`millrace bench --url` against llama.cpp's server on loopback."""

import json
import os
import re
import shutil
import subprocess

import pytest
from serving import wait_for


@pytest.fixture(scope="module")
def llama_server(millrace, real_model, tmp_path_factory):
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on the PATH")
    folder = tmp_path_factory.mktemp("llama")
    millrace("quantize", real_model, "--format=q8_0", "-o", folder / "small.gguf")
    flags = [
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--threads",
        "1",
        "--parallel",
        "2",
        "--ctx-size",
        "512",
        "--no-warmup",
    ]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen([program, "--model", folder / "small.gguf", *flags], stdout=log, stderr=log)

    def find_url():
        assert server.poll() is None, (folder / "log").read_text()
        return re.search(r"listening on (http://127\.0\.0\.1:\d+)\s", (folder / "log").read_text(errors="replace"))

    try:
        yield wait_for(find_url)[1]
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("prompt_format", ["auto", "text", "chat"])
def test_counts_are_the_servers_own(millrace, llama_server, tmp_path, prompt_format):
    flags = ["--workload=12/6x3@2", "--warmup=0", "--prompt-format", prompt_format, "--json", tmp_path / "result.json"]
    millrace("bench", "--url", llama_server, *flags, env=os.environ | {"no_proxy": "127.0.0.1", "OPENAI_API_KEY": ""})
    [cell] = json.loads((tmp_path / "result.json").read_text())["cells"]
    assert (cell["model"], cell["requests"], cell["failed"], cell["output_tokens"]) == ("small.gguf", 3, 0, 18)
    assert cell["prompt_tokens"] == 36 if prompt_format == "auto" else cell["prompt_tokens"] >= 36
    assert 0 < cell["ttft_ms"]["p50"] < cell["e2e_ms"]["p50"]
    assert f"| {llama_server} |".replace("://", "\\://") in millrace("report", tmp_path / "result.json").stdout
