"""Who answers a job: several devices, or a server."""

import json
import os
import threading
import time

import pytest
from evals import ScriptedServer, last_text
from jobs import request_line, user_turn
from serving import TOY_FLAGS, Server

ASK = ["--prompt", "{text}", "--max-tokens", 4]


@pytest.fixture
def shop(shop):
    shop.write_csv("in.csv", [("text",), *((f"ticket {row}",) for row in range(12))])
    return shop


def ask(shop, server, *flags, output="out.jsonl", **options):
    return shop.run("in.csv", output, "--prompt", "{text}", "--url", server.url, "--model", "m", *flags, **options)


@pytest.mark.sanitize
def test_two_engines_give_the_bytes_of_one_and_keep_prefixes_together(shop):
    rows = [(f"{document:02}" * 200 + str(question),) for question in range(8) for document in range(40)]
    shop.write_csv("in.csv", [("text",), *rows])
    shop.run("in.csv", "one.csv", *ASK, "--temperature", 1)
    alone = shop.summary["cached_tokens"]
    assert shop.run("in.csv", "two.csv", *ASK, "--temperature", 1, "--device", "cpu,cpu").count("Loaded") == 2
    assert (shop / "two.csv").read_bytes() == (shop / "one.csv").read_bytes()
    assert shop.summary["cached_tokens"] > 0.9 * alone


def test_millrace_serve_gives_the_answers_of_the_local_engine(shop, build_dir):
    shop.run("in.csv", "local.jsonl", *ASK)
    shop.write_lines("in.jsonl", [request_line("a", messages=user_turn("ticket 0"), max_tokens=4, temperature=0)])
    with Server(build_dir, shop.model, shop / "state", *TOY_FLAGS, "--deterministic", key="secret") as server:
        remote, env = ["--url", f"{server.url}/v1"], {"env": os.environ | {"KEY": "secret"}}
        assert "--api-key-env" in shop.run("in.csv", "out.jsonl", *ASK, *remote, "--model", "toy", code=1)
        remote += ["--api-key-env", "KEY"]
        shop.run("in.csv", "out.jsonl", *ASK, *remote, **env)
        shop.run("in.csv", "labels.jsonl", "--prompt", "{text}", "--labels", "up,down", *remote, **env)
        shop.run("in.jsonl", "batch.jsonl", *remote, **env)
    assert shop.read("out.jsonl") == shop.read("local.jsonl")
    assert all(row["output"] in ("up", "down") and 0 < row["confidence"] <= 1 for row in shop.read("labels.jsonl"))
    reply = shop.read("batch.jsonl")[0]["response"]["body"]["choices"][0]["message"]["content"]
    assert reply == shop.read("local.jsonl")[0]["output"]


def test_a_label_question_is_a_schema_of_one_enum(shop):
    with ScriptedServer(lambda body: 400 if "7" in last_text(body) else '{"label": "no"}') as server:
        ask(shop, server, "--labels", "yes,no", code=3, env=os.environ | {"OPENAI_API_KEY": "mine"})
    assert server.keys == {None}
    assert server.bodies[0]["response_format"]["json_schema"]["schema"]["properties"] == {
        "label": {"type": "string", "enum": ["yes", "no"]}
    }
    assert {(row["output"], row["confidence"]) for row in shop.read("out.jsonl")} == {("no", None), (None, None)}


def test_calls_in_flight_are_bounded_and_nothing_is_paid_for_twice(shop):
    together, slots = threading.Barrier(3, timeout=60), threading.Semaphore(3)

    def answer(body):
        if not slots.acquire(blocking=False):
            return 400
        together.wait()
        slots.release()
        return last_text(body).upper()

    with ScriptedServer(answer) as server:
        for _ in range(2):
            ask(shop, server, "--concurrency", 3)
    assert len(server.bodies) == 12 and shop.answers == (0, 12)
    assert [row["output"] for row in shop.read("out.jsonl")] == [f"TICKET {row}" for row in range(12)]


def test_a_retry_waits_as_long_as_the_server_asks(shop):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return {1: (429, ("Retry-After", "1")), 3: 503}.get(len(times), "fine")

    with ScriptedServer(answer) as server:
        ask(shop, server, "--concurrency", 1)
    assert times[1] - times[0] >= 1 and len(times) == 12 + 2


def test_a_server_that_stops_answering_fails_no_row(shop):
    with ScriptedServer(lambda _: "fine" if len(server.bodies) != 6 else 402) as server:
        assert "HTTP 402" in ask(shop, server, "--concurrency", 1, code=1)
        ask(shop, server)
    assert shop.answers[1] >= 5 and {row["output"] for row in shop.read("out.jsonl")} == {"fine"}


@pytest.mark.parametrize("reply", ['{"n": "seven"}', "{}", '{"n": 1, "more": 2}', '{"n": 1', "Sure!"])
def test_a_servers_object_that_breaks_the_schema_fails_its_row(shop, reply):
    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
    with ScriptedServer(lambda body: reply if last_text(body) == "ticket 3" else '{ "n": 7 }') as server:
        ask(shop, server, "--schema", json.dumps(schema), code=3)
    assert [row["output"] for row in shop.read("out.jsonl")] == [None if row == 3 else {"n": 7} for row in range(12)]


def test_a_servers_reasoning_stays_out_of_the_output(shop):
    with ScriptedServer(lambda _: "<think>Hm.</think>\n\nDone") as server:
        ask(shop, server)
    assert {row["output"] for row in shop.read("out.jsonl")} == {"Done"}
