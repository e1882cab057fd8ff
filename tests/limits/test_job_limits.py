"""Each limit of docs/limits.md that a job can meet, at its value and one past it, within 1 GiB and 60 CPU-seconds."""

import json
import struct

import pytest
from confinement import with_limits
from jobs import Workshop, request_line, user_turn
from toy_weights import write_toy_checkpoint

MIB = 1 << 20
CAP = with_limits(DATA=1024 * MIB, CPU=60)
SMALL = ["--memory-limit=64MiB", "--max-tokens=1"]


@pytest.fixture
def shop(build_dir, toy_model, tmp_path):
    return Workshop(build_dir / "millrace", toy_model, tmp_path)


def nested(levels, wrap, innermost):
    for _ in range(levels):
        innermost = wrap(innermost)
    return innermost


def chat(**body):
    return {"messages": user_turn("Hi")} | body


def with_schema(schema):
    return chat(guided_json=schema, max_tokens=300, temperature=0)


def functions(count):
    return [{"type": "function", "function": {"name": f"f{index}"}} for index in range(count)]


def arrays_of(levels):
    """By references, since the schema's own nesting would meet the limit on JSON first."""
    parts = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}, "minItems": 1, "maxItems": 1} for n in range(levels)}
    return {"$ref": "#/$defs/0", "$defs": parts | {str(levels): {"const": 0}}}


# A name: the limit, the body of a request of a given size, and words of the refusal.
REQUESTS = {
    "context": (4096, lambda n: {"prompt": [1] * (n - 1)}, "context length is 4096"),
    "n": (128, lambda n: chat(n=n), "1 to 128"),
    "prompts": (2048, lambda n: {"prompt": ["a"] * n}, "limit is 2048"),
    "prompts times n": (16, lambda n: {"prompt": ["a"] * n, "n": 128}, "limit is 2048"),
    "texts to embed": (2048, lambda n: {"input": ["a"] * n, "pooling": "last"}, "limit is 2048"),
    "stop strings": (64, lambda n: chat(stop=[f"s{i}" for i in range(n)]), "more than 64"),
    "a stop string": (1024, lambda n: chat(stop="s" * n), "1 to 1024 bytes"),
    "top_logprobs": (20, lambda n: chat(logprobs=True, top_logprobs=n), "0 to 20"),
    "logprobs": (20, lambda n: {"prompt": "a", "logprobs": n}, "0 to 20"),
    "logit_bias": (100, lambda n: chat(logit_bias={"1": n, "2": -n}), "-100 to 100"),
    "temperature": (100, lambda n: chat(temperature=n), "0 to 100"),
    "frequency_penalty": (2, lambda n: chat(frequency_penalty=n), "-2 to 2"),
    "presence_penalty": (2, lambda n: chat(presence_penalty=-n), "-2 to 2"),
    "repetition_penalty": (100, lambda n: chat(repetition_penalty=n), "0.01 to 100"),
    "tools": (128, lambda n: chat(tools=functions(n), tool_choice="none"), "at most 128"),
    "nesting": (128, lambda n: chat(metadata=nested(n - 1, lambda inner: [inner], 0)), "128"),
    "a pattern": (16_384, lambda n: with_schema({"pattern": f"^[{'a' * (n - 4)}]$"}), "16384 bytes"),
    "groups": (64, lambda n: chat(guided_regex=f"{'(' * n}a{')' * n}", max_tokens=9), "64 levels"),
    "states": (
        20_000,
        lambda n: chat(guided_regex=f"|b{{{n - 3}}}", max_tokens=9, logit_bias={"98": -100}),
        "20000 states",
    ),
    "a document's nesting": (64, lambda n: with_schema(arrays_of(n)), "no value"),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(shop, name):
    limit, body, refusal = REQUESTS[name]
    (shop / "plain.jinja").write_text("{{ messages[0].content }}")
    shop.write_lines("in.jsonl", [request_line(size, **body(size)) for size in (limit, limit + 1)])
    shop.run("in.jsonl", "out.jsonl", *SMALL, "--chat-template=plain.jinja", code=3, **CAP)
    errors = shop.read("out.jsonl.errors.jsonl")
    assert [error["line"] for error in errors] == [2] and refusal in json.dumps(errors), errors


@pytest.mark.parametrize(("name", "head", "tail"), [("in.csv", "Hi,", ""), ("in.jsonl", '{"text":"Hi","rest":"', '"}')])
def test_the_size_of_a_row(shop, name, head, tail):
    rows = [head + "x" * (size - len(head + tail)) + tail for size in (16 * MIB, 16 * MIB + 1, 99)]
    shop.write_lines(name, ["text,rest", *rows] if name == "in.csv" else rows)
    shop.run(name, "out.jsonl", "--prompt={text}", *SMALL, code=3, **CAP)
    largest, too_large, small = shop.read("out.jsonl")
    assert (len(largest["rest"]), largest["output"]) == (16 * MIB - len(head + tail), small["output"])
    assert "limit of 16 MiB" in too_large["error"]


@pytest.mark.parametrize("columns", [16_384, 16_385])
def test_columns(shop, columns):
    names = [f"c{column}" for column in range(columns)]
    fits = columns == 16_384
    shop.write_csv("in.csv", [names, names])
    log = shop.run("in.csv", "a.jsonl", "--prompt={c0}", *SMALL, code=0 if fits else 1, **CAP)
    assert fits or "more than 16384 columns" in log
    shop.write_lines("in.jsonl", [{"c0": "Hi"}, dict.fromkeys(names, 0)])
    shop.run("in.jsonl", "b.jsonl", "--prompt={c0}", *SMALL, code=0 if fits else 3, **CAP)
    last = shop.read("b.jsonl")[1]
    assert last["c16383"] == 0 if fits else "limit of 16384 columns" in last["error"]


@pytest.mark.parametrize(("titles", "code"), [(20, 0), (21, 1)])
def test_title_rows(shop, titles, code):
    shop.write_lines("in.csv", ["A report"] * titles + ["id,text", "1,Hi"])
    log = shop.run("in.csv", "out.csv", "--prompt={text}", *SMALL, code=code, **CAP)
    assert ("header of in.csv is on line 21" if code == 0 else "does not have") in log


TEMPLATES = {
    "a text": (64 * MIB, lambda n: f"{{{{ ('x' * {n}) | length }}}}", "limit of 64 MiB"),
    "a list": (MIB, lambda n: f"{{{{ ([0] * {n}) | length }}}}", "limit of 1048576 items"),
    "nesting": (
        160,
        lambda n: f"{{% set n = namespace(v=0) %}}{{% for i in range({n}) %}}{{% set n.v = [n.v] %}}{{% endfor %}}",
        "limit of 160 levels",
    ),
    "steps": (
        8,
        lambda n: f"{{% for i in range({n}) %}}{{% for j in range(500000) %}}{{% endfor %}}{{% endfor %}}",
        "steps",
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_chat_template(millrace, toy_model, tmp_path, name):
    limit, source, refusal = TEMPLATES[name]
    at_limit, past = (f"{{% if messages[0].content == '{n}' %}}{source(n)}{{% endif %}}" for n in (limit, limit + 1))
    (tmp_path / "template").write_text(at_limit + past + "{{ messages[0].content }}")
    chats = "".join(json.dumps(user_turn(str(size))) + "\n" for size in (limit, limit + 1))
    process = millrace("tokenize", toy_model, "--chat-template", tmp_path / "template", input=chats, code=3, **CAP)
    assert [line.startswith("[") for line in process.stdout.splitlines()] == [True, False] and refusal in process.stderr


@pytest.mark.parametrize(("size", "code"), [(100_000_000, 0), (100_000_001, 1)])
def test_a_safetensors_header(millrace, tmp_path, size, code):
    path = write_toy_checkpoint(tmp_path) / "model.safetensors"
    whole = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", whole)[0]
    path.write_bytes(struct.pack("<Q", size) + whole[8:end].ljust(size) + whole[end:])
    log = millrace("chat", tmp_path, "-p", "Hi", "--device=cpu", "--threads=1", *SMALL, code=code, **CAP).stderr
    path.unlink()
    assert ("header" in log) == bool(code)
