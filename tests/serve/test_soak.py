"""Many streams at once on loopback, with clients that leave and requests that are wrong."""

import asyncio
import collections
import os
import random
import re
import resource
import time
from pathlib import Path

import pytest
from serving import wait_for

BAD_REQUESTS = [
    b"nonsense\r\n\r\n",
    b"POST /v1/completions HTTP/1.0\r\nContent-Length: 1\r\n\r\n{",
    b"POST /v1/completions HTTP/1.0\r\nContent-Length: 99999999999\r\n\r\n",
    b'POST /v1/chat/completions HTTP/1.0\r\nContent-Length: 15\r\n\r\n{"messages": 7}',
]


async def one_request(server, rng):
    """Returns what kind it was, having checked that it ended as that kind should."""
    [kind] = rng.choices(["whole", "leaves", "half sent", "bad"], [6, 2, 1, 1])
    body = {"messages": [{"role": "user", "content": str(rng.random()) * rng.randint(1, 3)}], "ignore_eos": True}
    body |= {"max_tokens": rng.randint(1, 48), "stream": True, "stream_options": {"include_usage": True}}
    request = rng.choice(BAD_REQUESTS) if kind == "bad" else server.post_bytes("/v1/chat/completions", body)
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(request[: rng.randrange(len(request))] if kind == "half sent" else request)
    if kind == "whole":
        answer = await reader.readuntil(b"data: [DONE]\n\n\r\n0\r\n\r\n")
        assert (
            answer.count(b'"finish_reason":"length"') == 1 and b'"completion_tokens":%d,' % body["max_tokens"] in answer
        )
    elif kind == "bad":
        assert re.match(rb'HTTP/1\.1 4\d\d .*\r\n\r\n\{"error"', await reader.read(), re.DOTALL)
    elif kind == "leaves":
        for _ in range(rng.randint(0, 3)):
            if b"[DONE]" in await reader.read(65536):
                break
    writer.close()
    return kind


def soak(server, clients, seconds, most_requests_each):
    """Returns how many requests there were of each kind, and the server's resident KiB at ten even times."""
    counts, memory = collections.Counter(), []
    deadline = time.monotonic() + seconds

    async def client(seed):
        rng = random.Random(seed)
        for _ in range(most_requests_each):
            counts.update([await asyncio.wait_for(one_request(server, rng), 600)])
            if time.monotonic() > deadline:
                return

    async def watch():
        for _ in range(10):
            await asyncio.sleep(seconds / 10)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            memory.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]))

    async def run():
        await asyncio.gather(watch(), *map(client, range(clients)))

    asyncio.run(run())
    wait_for(server.is_idle)
    return counts, memory


@pytest.mark.sanitize
def test_a_short_soak(start_server):
    with start_server("--max-num-seqs=16") as server:
        counts, _ = soak(server, clients=100, seconds=0.5, most_requests_each=3)
    assert len(counts) == 4


@pytest.mark.slow
def test_a_thousand_streams_for_five_minutes(start_server):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    seconds = float(os.environ.get("MILLRACE_SOAK_SECONDS", 300))
    with start_server("--max-num-seqs=1000") as server:
        counts, memory = soak(server, clients=1000, seconds=seconds, most_requests_each=10_000)
    print(dict(counts), memory)
    assert max(memory[5:]) < 1.05 * max(memory[:5])
