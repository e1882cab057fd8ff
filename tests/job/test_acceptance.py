"""Whole jobs at their real sizes: public data on the real model, and a million rows on the toy one."""

import csv
import json
import os
import random
import re
from pathlib import Path

import jsonschema
import pytest
from jobs import request_line, user_turn

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = int(os.environ.get("MILLRACE_ACCEPTANCE_ROWS", 200))


@pytest.fixture
def run_real(shop, millrace, real_model):
    def run(source, output, *flags):
        log = millrace("run", real_model, "-i", source, "-o", output, *flags, "--json", "summary.json", cwd=shop.folder)
        print(log.stderr)
        return shop.read(output)

    return run


def test_banking_questions_as_a_batch_file(shop, run_real, test_data):
    with test_data("data/banking77/test.csv").open(newline="") as file:
        questions = random.Random(0).sample([row["text"] for row in csv.DictReader(file)], ROWS)
    system = {"role": "system", "content": "You work in a bank's customer support. Answer in two short sentences."}
    lines = [
        request_line(n, messages=[system, *user_turn(text)], max_tokens=64, temperature=0)
        for n, text in enumerate(questions)
    ]
    shop.write_lines("in.jsonl", lines)
    results = run_real("in.jsonl", "out.jsonl")
    assert [line["custom_id"] for line in results] == [str(n) for n in range(ROWS)]
    replies = [line["response"]["body"]["choices"][0]["message"]["content"] for line in results]
    print(*(f"{question!r}: {reply!r}" for question, reply in zip(questions[:10], replies, strict=False)), sep="\n")
    assert all(len(re.findall(r"[A-Za-z][a-z']+", reply)) >= 3 for reply in replies)


def test_banking_intents_are_labelled_and_graded(shop, run_real, test_data):
    """A model this small does no better than chance on 77 labels, so no level of accuracy is asked for."""
    labels = test_data("data/banking77/categories.json")
    prompt = "Intents: {labels}\n\nMessage: {text}\n\nWhich intent is it? Answer with its name alone."
    flags = ["--prompt", prompt, "--labels", f"@{labels}", "--gold", "category", "--sample", ROWS]
    rows = run_real(test_data("data/banking77/test.csv"), "out.csv", *flags)
    assert {row["output"] for row in rows} <= set(json.loads(labels.read_text()))
    assert shop.summary["accuracy"] == sum(row["output"] == row["category"] for row in rows) / ROWS


def test_every_extraction_is_valid(shop, run_real, test_data):
    fields = {
        "topic": {"type": "string", "maxLength": 30},
        "mood": {"enum": ["calm", "worried", "angry"]},
        "amount": {"anyOf": [{"type": "integer", "minimum": 0, "maximum": 9999}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
    (shop / "schema.json").write_text(json.dumps(schema))
    flags = ["--prompt", "{text}", "--system", "Give the topic, mood and amount as JSON.", "--schema", "schema.json"]
    rows = run_real(test_data("data/banking77/test.csv"), "out.jsonl", *flags, "--sample", ROWS)
    assert len(rows) == ROWS
    for row in rows:
        jsonschema.validate(row["output"], schema)


def test_stories_are_truncated_and_summarised(run_real, test_data):
    flags = ["--prompt", "{document}\n\nSummarise this story.", "--truncate", "document", "--max-tokens", 48]
    rows = run_real(test_data("data/squality/dev.jsonl"), "out.jsonl", *flags, "--max-model-len", 2048)
    assert [(row["truncated"], len(row["output"].split()) > 10) for row in rows] == [(True, True)] * 25
    print(*(repr(row["output"]) for row in rows[:3]), sep="\n")


def test_the_examples_run(run_real):
    classify, extract = EXAMPLES / "classify", EXAMPLES / "extract"
    flags = ["--prompt", f"@{classify}/prompt.txt", "--labels", f"@{classify}/labels.txt", "--gold", "sentiment"]
    assert len(run_real(classify / "reviews.csv", "labelled.csv", *flags)) == 6
    flags = ["--prompt", "{text}", "--system", f"@{extract}/system.txt", "--schema", extract / "order.json"]
    for row in run_real(extract / "orders.jsonl", "orders.jsonl", *flags):
        jsonschema.validate(row["output"], json.loads((extract / "order.json").read_text()))
    flags = ["--prompt", f"@{EXAMPLES}/summarise/prompt.txt", "--truncate", "document", "--max-tokens", 60]
    assert all(row["output"] for row in run_real(EXAMPLES / "summarise/reports.jsonl", "summaries.jsonl", *flags))


def test_memory_hardly_grows_with_the_rows(shop):
    """Each row is 200 bytes and has a prompt of its own. Prints the processor time, which should grow linearly."""
    (shop / "bare.jinja").write_text("{{ messages[0].content }}")
    flags = ["--prompt", "{id}", "--chat-template", "bare.jinja", "--max-tokens", 1, "--max-model-len", 64]
    peaks = []
    for rows in (100_000, 1_000_000):
        with (shop / "in.csv").open("w") as file:
            file.write("id,filler\n")
            file.writelines(f"{row:06},{'x' * 192}\n" for row in range(rows))
        with shop.start("in.csv", "out.csv", *flags, "--overwrite") as process:
            process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert (status, shop.summary["finished_rows"]) == (0, rows)
        print(f"{rows} rows: {usage.ru_maxrss * 1024 / 1e6:.0f} MB, {usage.ru_utime + usage.ru_stime:.1f} CPU seconds")
        peaks.append(usage.ru_maxrss * 1024)
    assert peaks[1] - peaks[0] < 200e6
