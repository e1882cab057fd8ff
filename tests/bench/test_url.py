"""`millrace bench --url` against a mock server on loopback, which notes when it really sent each chunk."""

import asyncio
import gc
import json
import os
import socket
import statistics
import struct
import threading
import time

import pytest


def arrival(writer):
    """When the kernel got the request's last byte. A busy or paused interpreter may reach it much later."""
    info = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
    (milliseconds_ago,) = struct.unpack_from("I", info, 52)  # tcp_info.tcpi_last_data_recv
    return time.monotonic() - milliseconds_ago / 1000


class MockServer:
    """Offers chat alone, refuses vLLM's extensions, opens with an empty role chunk, and packs two tokens in a chunk."""

    def __init__(self, first_delay=0.0, gap=0.0, failing=()):
        self.first_delay, self.gap, self.failing = first_delay, gap, failing
        self.streams = []  # For each: when its request came, then when each chunk of content left.
        self.keys = set()
        self.served = 0
        self.loop = asyncio.new_event_loop()
        self.server = self.loop.run_until_complete(asyncio.start_server(self.answer, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        self.thread = threading.Thread(target=self.loop.run_forever)

    def __enter__(self):
        gc.disable()  # A collection of all that the tests have imported would stall every stream.
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.server.close()
        self.loop.close()
        gc.enable()

    async def answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.split(": ", 1) for line in lines)
        body = json.loads(await reader.readexactly(int(headers.get("Content-Length", 0))) or "{}")
        self.keys.add(headers.get("Authorization"))
        if first.startswith("GET /v1/models "):
            writer.write(b'HTTP/1.0 200 OK\r\n\r\n{"data": [{"id": "mock"}]}')
        elif not first.startswith("POST /v1/chat/completions ") or "ignore_eos" in body:
            writer.write(b'HTTP/1.0 400 Bad Request\r\n\r\n{"error": {"message": "not offered"}}')
        else:
            self.served += 1
            await self.stream(writer, body, broken=self.served in self.failing)
        writer.close()

    async def stream(self, writer, body, broken):
        def send(**chunk):
            writer.write(f"data: {json.dumps(chunk)}\n\n".encode())

        times = [arrival(writer)]
        self.streams.append(times)
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        send(choices=[{"delta": {"role": "assistant", "content": ""}}])
        for chunk in range(body["max_tokens"] // 2):
            await asyncio.sleep(times[0] + self.first_delay + chunk * self.gap - time.monotonic())
            send(choices=[{"delta": {"content": "two tokens"}}])
            times.append(time.monotonic())
        if not broken:
            send(choices=[{"delta": {}, "finish_reason": "length"}])
            words = len(body["messages"][0]["content"].split())
            send(choices=[], usage={"prompt_tokens": words, "completion_tokens": body["max_tokens"] // 2 * 2})
            writer.write(b"data: [DONE]\n\n")


def bench(millrace, server, tmp_path, *flags, code=0):
    result = tmp_path / "result.json"
    environment = os.environ | {"OPENAI_API_KEY": "mock-key", "no_proxy": "127.0.0.1"}
    millrace("bench", "--url", server.url, "--warmup=0", "--json", result, *flags, code=code, env=environment)
    assert "mock-key" not in result.read_text()
    return json.loads(result.read_text())["cells"][0]


@pytest.mark.sanitize
def test_a_server_with_nothing_but_openais_chat_route(millrace, tmp_path):
    with MockServer(failing={3, 5}) as server:
        cell = bench(millrace, server, tmp_path, "--workload=20/8x10@3", "--api-key-env=OPENAI_API_KEY", code=3)
    assert server.keys == {"Bearer mock-key"}
    assert (cell["model"], cell["requests"], cell["failed"], cell["error"]) == ("mock", 10, 2, "the stream broke off")
    assert (cell["prompt_tokens"], cell["output_tokens"], cell["itl_ms"]["samples"]) == (8 * 20, 8 * 8, 8 * 3)
    assert [cell[field] for field in ["cached_tokens", "peak_memory_bytes", "load_seconds"]] == [None] * 3


def test_short_answers_are_pointed_out_and_a_resume_keeps_its_prompt_format(millrace, tmp_path):
    with MockServer() as server:
        command = ["bench", "--url", server.url, "--warmup=0", "--workload=20/5x2", "--json", tmp_path / "result.json"]
        direct = os.environ | {"no_proxy": "127.0.0.1"}
        assert "8 of the 10 tokens" in millrace(*command, "--prompt-format=chat", env=direct).stderr
        assert "--resume" in millrace(*command, "--resume", code=1, env=direct).stderr


@pytest.mark.slow
@pytest.mark.parametrize("streams", [1, 500])
def test_figures_are_within_five_percent_of_the_truth(millrace, tmp_path, streams):
    with MockServer(first_delay=3, gap=0.2) as server:
        cell = bench(millrace, server, tmp_path, f"--workload=20/40x{2 * streams}@{streams}")
    sent = server.streams[1:]  # The first is the probe.
    seconds = max(times[-1] for times in sent) - min(times[0] for times in sent)
    truth = {
        "ttft_ms": [times[1] - times[0] for times in sent],
        "tpot_ms": [(times[-1] - times[1]) / 39 for times in sent],
        "itl_ms": [later - earlier for times in sent for earlier, later in zip(times[1:], times[2:], strict=False)],
        "e2e_ms": [times[-1] - times[0] for times in sent],
    }
    errors = {"output_tokens_per_s": cell["output_tokens_per_s"] / (40 * len(sent) / seconds) - 1}
    for name, samples in truth.items():
        percentiles = statistics.quantiles(samples, n=100, method="inclusive")
        for figure, true in {"mean": statistics.mean(samples), "p50": percentiles[49], "p99": percentiles[98]}.items():
            errors[f"{name} {figure}"] = cell[name][figure] / (1000 * true) - 1
    print({name: f"{error:.2%}" for name, error in errors.items()})
    assert max(map(abs, errors.values())) < 0.05


def test_openais_key_goes_to_no_other_server_unasked(millrace, tmp_path):
    with MockServer() as server:
        bench(millrace, server, tmp_path, "--workload=20/8x2@1")
    assert server.keys == {None}
