"""The server's guards and limits, and how it treats clients that stall or leave."""

import contextlib
import json
import re

import pytest
from serving import TOY_FLAGS, read_to_end, wait_for

pytestmark = pytest.mark.sanitize

SHORT = {"prompt": "a", "max_tokens": 2, "ignore_eos": True}
# Far more work than any test waits for.
ENDLESS = {"prompt": "a", "max_tokens": 4000, "n": 64, "ignore_eos": True, "stream": True}
KEY = b"Authorization: Bearer secret\r\n"


def statuses(answers):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", answers)]


def test_the_key_guards_every_route_but_health(server):
    routes = """POST /v1/chat/completions, POST /v1/completions, POST /v1/embeddings, POST /tokenize, POST /detokenize,
        GET /v1/models, GET /v1/models/toy, GET /metrics, GET /unknown,
        POST /v1/files, GET /v1/files, GET /v1/files/a, DELETE /v1/files/a, GET /v1/files/a/content,
        POST /v1/batches, GET /v1/batches, GET /v1/batches/a, POST /v1/batches/a/cancel"""
    for route in routes.split(","):
        for given in ["", "Bearer ", "Bearer secre", "Bearer secretsecret", "secret"]:
            status, body = server.request(*route.split(), headers={"Authorization": given})
            assert (status, body["error"]["code"]) == (401, "invalid_api_key"), route
    assert server.request("GET", "/health", headers={})[0] == 200


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"not http\r\n\r\n", 400),
        (b"GET /health HTTP/1.1\r\nLong: " + b"a" * 20_000 + b"\r\n\r\n", 431),
        (b"GET /v2/models HTTP/1.1\r\n" + KEY + b"\r\n", 404),
        (b"GET /v1/completions HTTP/1.1\r\n" + KEY + b"\r\n", 405),
        (b"POST /tokenize HTTP/1.1\r\n" + KEY + b"Content-Length: 99999999999\r\n\r\n", 413),
        (b"POST /tokenize HTTP/1.1\r\n" + KEY + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (b"POST /tokenize HTTP/1.1\r\n" + KEY + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\n" + KEY + b"Content-Encoding: gzip\r\n\r\n", 415),
        (b"POST /v1/files HTTP/1.1\r\n" + KEY + b"Content-Type: text/plain\r\n\r\n", 400),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_head_is_refused_without_waiting_for_a_body(server, request_bytes, status):
    with server.connect() as connection:
        connection.sendall(request_bytes)
        answer = read_to_end(connection)
    assert statuses(answer) == [status]
    assert set(json.loads(answer.split(b"\r\n\r\n")[1])["error"]) == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"[" * 100_000, b'{"prompt": "\xff"}', b'{"prompt": ["a", [999]]}'],
    ids=lambda body: str(body[:30]),
)
def test_a_bad_body_is_a_400(server, body):
    assert server.request("POST", "/v1/completions", body)[0] == 400


def test_one_bad_prompt_stops_the_others_of_its_call(server):
    assert server.request("POST", "/v1/completions", ENDLESS | {"prompt": ["a", "b" * 1000]})[0] == 400
    wait_for(server.is_idle)


def test_pipelined_chunked_and_old_requests_on_one_connection(server):
    chunked = b"POST /tokenize HTTP/1.1\r\n" + KEY + b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
    with server.connect() as connection:
        connection.sendall(chunked)
        assert statuses(connection.recv(100)) == [100]
        connection.sendall(
            b'a\r\n{"prompt":\r\n4\r\n"a"}\r\n0\r\n\r\nHEAD /health HTTP/1.1\r\n\r\n'
            + server.post_bytes("/v1/completions", SHORT | {"stream": True})
            + server.post_bytes("/v1/completions", SHORT | {"stream": True}, version="1.0")
        )
        answers = read_to_end(connection)
    assert statuses(answers) == [200] * 4 and b'"tokens":[97]' in answers and b'"status"' not in answers
    assert answers.count(b"[DONE]") == 2 and answers.endswith(b"\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_does_not_read_stalls_nobody_and_frees_its_pages_on_leaving(server, stream):
    before = server.metric("vllm:generation_tokens_total")
    with server.connect() as connection:
        connection.sendall(server.post_bytes("/v1/completions", ENDLESS | {"stream": stream}))
        wait_for(lambda: server.metric("millrace:kv_cache_used_pages") > 0)
        assert server.request("POST", "/v1/completions", SHORT)[0] == 200
    wait_for(server.is_idle)
    assert server.metric("vllm:generation_tokens_total") - before < 64 * 4000


def test_limits_on_the_queue_and_on_bodies(start_server):
    with start_server("--max-queue=64", "--max-body-size=1K") as server:
        with server.connect() as connection:
            connection.sendall(server.post_bytes("/v1/completions", ENDLESS))
            assert statuses(connection.recv(100)) == [200]
            assert server.request("POST", "/v1/completions", SHORT)[0] == 429
        wait_for(server.is_idle)
        assert server.request("POST", "/v1/completions", SHORT)[0] == 200
        assert server.request("POST", "/tokenize", {"prompt": "a" * 3_000_000})[0] == 413
        assert server.request("POST", "/tokenize", iter([b" " * 600] * 2))[0] == 413


def test_the_limit_on_connections(start_server):
    with start_server("--max-connections=1") as server, server.connect():
        assert server.request("GET", "/health")[0] == 429


def test_clients_that_stall_are_let_go(start_server):
    with start_server("--idle-timeout=2s") as server, server.connect() as silent:
        with server.connect() as in_head, server.connect() as in_body:
            in_head.sendall(b"GET /hea")
            in_body.sendall(server.post_bytes("/v1/completions", SHORT)[:-1])
            assert statuses(read_to_end(in_head) + read_to_end(in_body)) == [408, 408]
        assert read_to_end(silent) == b""


def test_sigterm_lets_requests_finish(start_server):
    with start_server("--drain-timeout=10m") as server, server.connect() as idle, server.connect() as busy:
        busy.sendall(server.post_bytes("/v1/completions", ENDLESS | {"n": 1, "max_tokens": 500}))
        assert statuses(busy.recv(100)) == [200]
        server.process.terminate()
        assert b'"finish_reason":"length"' in read_to_end(busy)
        with contextlib.suppress(ConnectionResetError):
            assert idle.recv(1) == b""
        assert server.process.wait(120) == 0


def test_requests_that_outlast_the_drain_get_an_error(start_server):
    with start_server("--drain-timeout=0") as server, server.connect() as streamed, server.connect() as whole:
        streamed.sendall(server.post_bytes("/v1/completions", ENDLESS, version="1.0"))
        whole.sendall(server.post_bytes("/v1/completions", ENDLESS | {"stream": False}))
        wait_for(lambda: server.metric("millrace:open_sequences") == 128)
        server.process.terminate()
        assert read_to_end(streamed).endswith(b'"code":"server_shutting_down"}}\n\ndata: [DONE]\n\n')
        assert statuses(read_to_end(whole)) == [503]
        assert server.process.wait(120) == 0


def test_web_pages_are_kept_from_a_server_without_a_key(start_server, server):
    def status(running, **headers):
        return running.request("GET", "/v1/files", headers=headers)[0]

    with start_server("--allow-host=Models.example") as keyless:
        for name in ["localhost", "127.0.0.1:1", "[::1]:8000", "[::1]", "models.example:443"]:
            assert status(keyless, Host=name) == status(keyless, Origin=f"http://{name}") == 200, name
        for name in ["page.example", "localhost.page.example:8000", "127.0.0.1.page.example", "192.0.2.1"]:
            assert status(keyless, Host=name) == status(keyless, Origin=f"https://{name}") == 403, name
        assert status(keyless, Origin="null") == 403
    assert status(server, Host="page.example", Origin="https://page.example", Authorization="Bearer secret") == 200


@pytest.mark.parametrize(("flags", "status"), [([], 403), (["--allow-keyless-files"], 200)])
def test_other_machines_get_no_files_without_a_key(start_server, flags, status):
    with start_server("--host=0.0.0.0", *flags) as server:
        assert [server.request("GET", f"/v1/{kind}")[0] for kind in ["files", "batches"]] == [status] * 2
        assert server.request("GET", "/v1/models", headers={"Host": "service.example"})[0] == 200
        assert server.request("GET", "/v1/models", headers={"Origin": "http://service.example"})[0] == 403


def test_a_taken_port_or_state_folder_is_named(millrace, start_server, toy_model, tmp_path):
    with start_server() as server:
        second = ["serve", toy_model, *TOY_FLAGS, "--state-dir", tmp_path / "state"]
        assert "Choose another --host or --port" in millrace(*second, "--port", server.port, code=1, timeout=120).stderr
        assert "another server is using" in millrace(*second, "--port=0", code=1, timeout=120).stderr
    assert "is empty" in millrace("serve", toy_model, "--api-key=", code=2, timeout=120).stderr
