"""The server's limits in docs/limits.md, as they are by default, at their values and one past them."""

import contextlib
import resource
import time

import pytest
from confinement import with_limits
from serving import TOY_FLAGS, Server, read_to_end, wait_for

MIB = 1 << 20


@pytest.fixture
def server(build_dir, toy_model, tmp_path):
    cap = with_limits(DATA=3072 * MIB, CPU=120)
    with Server(build_dir, toy_model, tmp_path, *TOY_FLAGS, "--memory-limit=64MiB", **cap) as running:
        yield running
        assert running.request("GET", "/health")[0] == 200


def status_of(connection):
    return int(connection.recv(12)[-3:])


def first_status(server, request):
    with server.connect() as connection:
        connection.sendall(request)
        return status_of(connection)


def head_of_post(path, size, more=""):
    return f"POST {path} HTTP/1.1\r\nContent-Length: {size}\r\n{more}\r\n".encode()


def test_sizes(server):
    def head(size):
        return b"GET /health HTTP/1.1\r\nFiller: ".ljust(size - 4, b"x") + b"\r\n\r\n"

    def body(size):
        return head_of_post("/tokenize", size) + b'{"prompt": "a"}'.ljust(size)

    def upload(size):  # Only announced.
        form = "Content-Type: multipart/form-data; boundary=b\r\nExpect: 100-continue\r\n"
        return head_of_post("/v1/files", size, form)

    for request, limit, statuses in [
        (head, 16_384, [200, 431]),
        (body, 16 * MIB, [200, 413]),
        (upload, 8 << 30, [100, 413]),
    ]:
        assert [first_status(server, request(size)) for size in (limit, limit + 1)] == statuses


def test_a_prompt_as_large_as_a_body_may_be(server):
    status, answer = server.request("POST", "/v1/completions", {"prompt": "a " * (8 * MIB - 16)})
    assert (status, answer["error"]["code"]) == (400, "context_length_exceeded")


def test_nesting(server):
    bodies = [f'{{"prompt": "a", "metadata": {"[" * levels}{"]" * levels}}}' for levels in (127, 128)]
    assert [server.request("POST", "/v1/completions", body)[0] for body in bodies] == [200, 400]


def test_a_batchs_metadata_and_the_lists(server):
    def create(metadata):
        batch = {"input_file_id": "absent", "endpoint": "/v1/completions", "completion_window": "24h"}
        return server.request("POST", "/v1/batches", batch | {"metadata": metadata})[0]

    def listing(kind):
        return lambda limit: server.request("GET", f"/v1/{kind}?limit={limit}")[0]

    for limit, status, accepted in [
        (16, lambda n: create(dict.fromkeys(range(n), "")), 404),
        (64, lambda n: create({"é" * n: ""}), 404),
        (512, lambda n: create({"": "é" * n}), 404),
        (100, listing("batches"), 200),
        (10_000, listing("files"), 200),
    ]:
        assert [status(limit), status(limit + 1)] == [accepted, 400]


def test_the_queue(server):
    endless = {"prompt": ["a"] * 2048, "max_tokens": 4000, "ignore_eos": True}
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(server.connect()).sendall(server.post_bytes("/v1/completions", endless))
        wait_for(lambda: server.metric("millrace:open_sequences") == 8192)
        assert server.request("POST", "/v1/completions", {"prompt": "a"})[0] == 429
    wait_for(server.is_idle)


def test_connections(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 9000:
        pytest.skip(f"a process may open only {hard} files")
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (9000, hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(8192):
            last = stack.enter_context(server.connect())
            last.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert status_of(last) == 200
        assert server.request("GET", "/health")[0] == 429
    wait_for(lambda: server.request("GET", "/health")[0] == 200)


@pytest.mark.slow
def test_bodies_that_wait(server):
    almost_whole = head_of_post("/tokenize", 16 * MIB) + b'{"prompt": "a"}'.ljust(16 * MIB - 1)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(64)]
        for connection in connections:  # Each also counts 32 KiB for itself, so 63 fit.
            connection.sendall(almost_whole)
        assert status_of(connections.pop()) == 429
        for connection in connections:
            connection.sendall(b" ")
            assert status_of(connection) == 200


@pytest.mark.parametrize(("tokens", "logprobs", "is_cut_off"), [(250, 20, False), (1000, 7, True)])
def test_unread_events(server, tokens, logprobs, is_cut_off):
    body = {"prompt": "a", "n": 64, "max_tokens": tokens, "ignore_eos": True, "logprobs": logprobs, "stream": True}
    with server.connect() as connection:
        connection.sendall(server.post_bytes("/v1/completions", body, version="1.0"))
        wait_for(lambda: server.metric("vllm:generation_tokens_total") > 0 and server.is_idle())
        time.sleep(1)
        received = read_to_end(connection)
    assert received.endswith(b"[DONE]\n\n") != is_cut_off and (is_cut_off or len(received) > 10 * MIB)


@pytest.mark.slow
def test_the_time_for_headers(server):
    with server.connect() as late, server.connect() as too_late:
        for connection in (late, too_late):
            connection.sendall(b"GET /health HTTP/1.1\r\n")
        time.sleep(55)
        late.sendall(b"\r\n")
        assert [status_of(late), status_of(too_late)] == [200, 408]
