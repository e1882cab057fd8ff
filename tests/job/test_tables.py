"""Tables through `millrace run --prompt`. The toy model's tokens are bytes."""

import gzip
import json
import math
import os
import random
import subprocess

import jsonschema
import pytest
from jobs import SMALL_CACHE, request_line, user_turn
from toy_weights import write_toy_adapter

TICKETS = [("id", "text", "team"), (1, 'café, "twice"', "bill"), (2, "two\nlines", "Other"), (3, "{text}", "")]
ASK = ["--prompt", "Q: {text}", "--max-tokens", 6]


@pytest.fixture
def shop(shop):
    shop.write_csv("in.csv", TICKETS)
    return shop


def test_a_row_gets_the_answer_of_its_chat_request(shop):
    shop.run("in.csv", "out.jsonl", *ASK, "--system", "Be {brief}", "--deterministic", "--price-per-hour", 3600)
    assert shop.summary["cost"] == pytest.approx(shop.summary["seconds"])
    turns = [[{"role": "system", "content": "Be {brief}"}, *user_turn(f"Q: {text}")] for _, text, _ in TICKETS[1:]]
    shop.write_lines(
        "in.jsonl", [request_line(n, messages=m, max_tokens=6, temperature=0) for n, m in enumerate(turns)]
    )
    shop.run("in.jsonl", "batch.jsonl", "--deterministic")
    for row, line in zip(shop.read("out.jsonl"), shop.read("batch.jsonl"), strict=True):
        choice = line["response"]["body"]["choices"][0]
        assert list(row) == ["id", "text", "team", "output", "finish_reason", "error"]
        assert list(row.values())[3:] == [choice["message"]["content"], choice["finish_reason"], None]


@pytest.mark.sanitize
def test_labels_equal_brute_force_in_any_order(shop):
    labels = ["bill", "bilk", "billing dispute", "misc"]
    shop.run("in.csv", "out.csv", "--prompt", "{text}", "--labels", ",".join(labels))
    shop.run("in.csv", "reversed.csv", "--prompt", "{text}", "--labels", ",".join(reversed(labels)))
    prompts = [f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n" for _, text, _ in TICKETS[1:]]
    scored = [[f"{prompt}{label}<|im_end|>" for label in labels] for prompt in prompts]
    lines = [request_line(n, prompt=texts, echo=True, logprobs=0, max_tokens=0) for n, texts in enumerate(scored)]
    shop.write_lines("in.jsonl", lines)
    shop.run("in.jsonl", "scores.jsonl")
    for row, other, line in zip(*map(shop.read, ["out.csv", "reversed.csv", "scores.jsonl"]), strict=True):
        tails = [choice["logprobs"]["token_logprobs"] for choice in line["response"]["body"]["choices"]]
        odds = [math.exp(sum(tail[-len(label) - 1 :])) for tail, label in zip(tails, labels, strict=True)]
        assert row["output"] == other["output"] == labels[odds.index(max(odds))]
        assert float(row["confidence"]) == pytest.approx(max(odds) / sum(odds), abs=0.01)


def test_accuracy_counts_rows_that_have_a_gold_value(shop):
    # A random model finds the shorter label likelier by far.
    flags = ["--prompt", "{text}", "--labels", "bill,other team", "--gold", "Team"]
    assert "1 gold values are none of the labels" in shop.run("in.csv", "out.csv", *flags)
    assert shop.summary["accuracy"] == 0.5
    assert "already finished" in shop.run("in.csv", "out.csv", *flags)
    assert shop.summary["accuracy"] == 0.5


def test_a_cut_off_object_fails_and_a_retry_may_raise_the_limit(shop):
    fields = {"name": {"type": "string", "maxLength": 5}, "size": {"type": "integer", "minimum": 1, "maximum": 9}}
    schema = {"type": "object", "properties": fields, "required": [*fields]}
    (shop / "schema.json").write_text(json.dumps(schema), encoding="utf-16")
    job = ["in.csv", "out.jsonl", "--prompt", "{text}", "--schema", "schema.json", "--max-tokens"]
    shop.run(*job, 5, code=3)
    assert {(row["output"], row["finish_reason"]) for row in shop.read("out.jsonl")} == {(None, "length")}
    assert "already finished" in shop.run(*job, 5, code=3)
    shop.run(*job, 200, "--retry-failed")
    for row in shop.read("out.jsonl"):
        jsonschema.validate(row["output"], schema)


def test_embed_gives_the_vector_of_the_embeddings_route(shop):
    shop.run("in.csv", "out.tsv", "--prompt", "{text}", "--embed", "--pooling", "mean", "--deterministic")
    shop.write_lines("in.jsonl", [request_line(0, input=[text for _, text, _ in TICKETS[1:]])])
    shop.run("in.jsonl", "batch.jsonl", "--pooling", "mean", "--deterministic")
    vectors = [item["embedding"] for item in shop.read("batch.jsonl")[0]["response"]["body"]["data"]]
    assert [json.loads(row["output"]) for row in shop.read("out.tsv")] == vectors


@pytest.mark.sanitize
def test_a_long_row_fails_alone_or_is_truncated(shop):
    text = "é" * 300
    shop.write_csv("in.csv", [("text", "tail"), ("short", "!"), (text, "!")])
    job = ["in.csv", "out.jsonl", "--prompt", "{text}{tail}", "--max-tokens", 8, "--max-model-len", 128]
    assert "é" not in shop.run(*job, "--deterministic", code=3)
    short, long = shop.read("out.jsonl")
    assert short["error"] is None and long["error"].startswith("line 3: the row is too long")

    shop.run(*job, "--deterministic", "--retry-failed", "--truncate", "text")
    assert (shop.summary["resumed_rows"], shop.summary["prompt_tokens"]) == (1, 120)
    short, long = shop.read("out.jsonl")
    assert (short["truncated"], long["truncated"], long["text"]) == (False, True, text)
    shop.write_csv("in.csv", [("text", "tail"), (text[:50], "!")])
    shop.run(*job, "--deterministic", "--overwrite")
    assert shop.read("out.jsonl")[0]["output"] == long["output"]


def zstd_frame(data):
    """One frame with one uncompressed block, as RFC 8878 lays it out."""
    return b"\x28\xb5\x2f\xfd\x20" + bytes([len(data)]) + (len(data) << 3 | 1).to_bytes(3, "little") + data


@pytest.mark.sanitize
def test_every_way_of_saving_gives_one_result(shop):
    shop.run("in.csv", "clean.csv", *ASK)
    data = (shop / "in.csv").read_bytes()
    records = [dict(zip(TICKETS[0], row, strict=True)) for row in TICKETS[1:]]
    files = {
        "a.csv.gz": gzip.compress(data[:20]) + gzip.compress(data[20:]),
        "a.csv.zst": zstd_frame(data[:20]) + zstd_frame(data[20:]),
        "utf16.csv": f"Tickets\r\n\r\n{data.decode()}".encode("utf-16"),
        "excel.csv": 'id;text;team\n1;"café, ""twice""";bill\n;;\n2;"two\nlines";Other\n3;{text};'.encode(),
        "array.json": json.dumps(records, indent=2).encode(),
    }
    for name, contents in files.items():
        (shop / name).write_bytes(contents)
        shop.run(name, "out.csv", *ASK, "--overwrite")
        assert (shop / "out.csv").read_bytes() == (shop / "clean.csv").read_bytes(), name
    with subprocess.Popen(["cat", shop / "a.csv.gz"], stdout=subprocess.PIPE) as pipe:
        shop.run("-", "piped.csv", *ASK, stdin=pipe.stdout)
    assert (shop / "piped.csv").read_bytes() == (shop / "clean.csv").read_bytes()


def test_values_pass_through_and_a_clash_loses_nothing(shop):
    values = '"n":123456789012345678901234567890,"price":1.10,"nested":{"b": [1, null]},"input_output":"x"'
    shop.write_lines("in.jsonl", ['{"output":"mine",' + values + "}"])
    shop.run("in.jsonl", "out.jsonl", "--prompt", "{output}", "--labels", "a,bbbbbb")
    assert (shop / "out.jsonl").read_text().startswith('{"input_output_2":"mine",' + values + ',"output":"a",')


def test_formulas_stay_text_unless_asked(shop):
    shop.write_csv("in.csv", [("text", "=head"), ("=1+1", "-2.5")])
    job = ["in.csv", "out.csv", "--prompt", "{text}", "--labels", '["@a", "@bbbbbb"]']
    shop.run(*job)
    assert (shop / "out.csv").read_text().splitlines()[1].startswith("'=1+1,-2.5,'@a,")
    assert "'=head" in shop.read("out.csv")[0]
    shop.run(*job, "--no-escape-formulas")
    assert (shop / "out.csv").read_text().splitlines()[1].startswith("=1+1,-2.5,@a,")


def test_rows_with_one_document_run_together(shop):
    rng = random.Random(0)
    documents = [rng.randbytes(160).hex() for _ in range(12)]
    rows = [(document, question) for document in documents for question in range(4)]
    rng.shuffle(rows)
    shop.write_csv("in.csv", [("document", "question"), *rows, rows[0]])
    shop.run("in.csv", "out.csv", "--prompt", "{document} {question}", "--max-tokens", 1, *SMALL_CACHE)
    assert shop.summary["duplicate_rows"] == 1
    assert shop.summary["cached_tokens"] >= 12 * 3 * 320
    assert [(row["document"], int(row["question"])) for row in shop.read("out.csv")] == [*rows, rows[0]]


def test_limit_and_sample_keep_each_rows_random_draws(shop):
    shop.write_csv("in.csv", [("id", "text"), *((row, "same") for row in range(20))])
    flags = [*ASK, "--temperature", 1, "--deterministic"]
    for name, selection in {"all.jsonl": [], "head.jsonl": ["--limit", 3], "some.jsonl": ["--sample", 5]}.items():
        shop.run("in.csv", name, *flags, *selection)
    everything, sample = shop.read("all.jsonl"), shop.read("some.jsonl")
    assert len({row["output"] for row in everything}) > 15
    assert shop.read("head.jsonl") == everything[:3]
    assert len(sample) == 5 and sample != everything[:5] and sample == [row for row in everything if row in sample]


def test_the_adapter_that_is_named_answers(shop):
    modules = [f"{name}={write_toy_adapter(shop / name, strength)}" for name, strength in [("mild", 1), ("strong", 9)]]
    flags = ["--pooling", "last", "--lora-modules", *modules]
    names = ["base", "mild", "strong"]
    shop.write_lines("in.jsonl", [request_line(name, input="two\nlines", model=name) for name in names])
    shop.run("in.jsonl", "batch.jsonl", *flags)
    vectors = [line["response"]["body"]["data"][0]["embedding"] for line in shop.read("batch.jsonl")]
    table = ["in.csv", "out.jsonl", "--prompt", "{text}", "--embed", *flags, "--adapter"]
    shop.run(*table, "strong")
    assert [shop.read("out.jsonl")[1]["output"] == vector for vector in vectors] == [False, False, True]
    assert '--adapter (was "strong", now "mild")' in shop.run(*table, "mild", code=1)


@pytest.mark.parametrize(
    ("name", "contents", "warning"),
    [
        ("in.csv", 'id,text\n1,"a ""b"""\n2,"He said \\"hi\\" to me"\n', "not read as quoted, first at line 3"),
        ("in.tsv", 'id\ttext\n1\t"So" it is\n2\t"def f():\n\treturn"\n', "not read as quoted, first at line 3"),
        ("in.tsv", 'id\ttext\n1\t"So" it is\n2\t"a \\"b\\" c"\n', "not read as quoted, first at line 3"),
        ("in.json", '{"id": {"0": 1, "1": 2}, "text": {"0": "a", "1": "b"}}\n', 'orient="records"'),
    ],
)
def test_a_doubtful_reading_is_warned_of(shop, name, contents, warning):
    (shop / name).write_text(contents)
    assert warning in shop.run(name, "out.jsonl", *ASK)


@pytest.mark.parametrize(
    ("task", "gold", "accuracy"),
    [
        (["--labels", "2,a long label"], "-2", 0),
        (["--labels", "a_1,a long label"], "A-1", 1),
        (["--schema", "s"], "1", 1),
    ],
)
def test_gold_keeps_its_sign_and_may_be_a_string_of_digits(shop, task, gold, accuracy):
    (shop / "s").write_text('{"const": "1"}')
    shop.write_csv("in.csv", [("text", "gold"), ("a", gold)])
    shop.run("in.csv", "out.csv", "--prompt", "{text}", "--gold", "gold", *task)
    assert shop.summary["accuracy"] == accuracy


def test_a_dry_run_reports_and_writes_nothing(shop):
    shop.write_csv("in.csv", [*TICKETS, (4, "x" * 5000, ""), TICKETS[1]])
    report = shop.run("in.csv", "out.csv", *ASK, "--dry-run", "--price-per-hour", 2)
    assert '<|im_start|>user\nQ: café, "twice"<|im_end|>\n<|im_start|>assistant\n' in report
    assert "line 6: the row is too long" in report and "an estimate" in report
    assert [shop.summary[name] for name in ["rows", "too_long_rows", "duplicate_rows", "sampled_rows"]] == [5, 1, 1, 3]
    assert shop.summary["estimated_cost"] > 0
    assert sorted(os.listdir(shop.folder)) == ["in.csv", "summary.json"]


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--prompt", "{body}"], 1, 'Its columns are: "id", "text", "team"'),
        (["--prompt", "{text}", "--gold", "label"], 1, "--gold label names a column"),
        (["--prompt", "@absent.txt"], 1, "absent.txt"),
        (["--prompt", "{text"], 2, "for braces"),
        (["--prompt", "{text}", "--truncate", "team"], 2, "does not use"),
        (["--prompt", "{text}", "--labels", "a,b", "--embed"], 2, "cannot go with --labels"),
        (["--prompt", "{text}", "--embed", "--chat-template", "t"], 2, "uses no chat template"),
        (["--prompt", "{text}", "--shard", "2/2"], 2, "from 0 to N-1"),
        (["--prompt", "{text}", "-o", "out.xls"], 2, ".parquet"),
        (["--prompt", "{text}", "-o", "absent/out.csv"], 1, "does not exist"),
        (["--prompt", "{text}", "--lora-modules", "a=folder"], 2, "Add --adapter a"),
        (["--prompt", "{text}", "--lora-modules", "a=folder", "--adapter", "b"], 2, 'no adapter named "b"'),
        (["--lora-modules", "a=folder", "--adapter", "a"], 2, "needs --prompt"),
        (["--labels", "a,b"], 2, "needs --prompt"),
        ([], 2, "give --prompt"),
    ],
)
def test_mistakes_show_before_the_weights_are_looked_for(shop, flags, code, message):
    assert message in shop.run("in.csv", "out.csv", *flags, "--load-format", "auto", code=code)
    assert os.listdir(shop.folder) == ["in.csv"]
