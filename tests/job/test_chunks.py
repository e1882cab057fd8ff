"""Rows that are longer than the context, with --chunk and --reduce. The toy model's tokens are bytes."""

import itertools
import json
import re

import pytest
from confinement import with_disk_of

CHUNKED = ["--prompt", "Part: {text}", "--chunk", "text", "--reduce", "All of {id}: {parts}"]
STORY = "\n\n".join(" ".join(f"Sentence {part}.{n} is café news." for n in range(5)) for part in range(30))


def stored_cuts(shop, output):
    records = (line.partition(b"{") for line in (shop / f"{output}.journal").read_bytes().splitlines())
    return [json.loads(b"{" + rest)["cuts"] for head, _, rest in records if b" answer " in head and b'"cuts"' in rest]


def parts_of(text, cuts):
    data = text.encode()
    return [data[start:end].decode() for start, end in itertools.pairwise([0, *cuts, len(data)])]


@pytest.mark.sanitize
def test_a_long_row_gets_the_answer_of_its_parts_joined(shop):
    shop.write_csv("in.csv", [("id", "text"), ("long", STORY), ("short", "Hi")])
    small = ["--max-model-len", 512, "--max-tokens", 4]
    shop.run("in.csv", "out.jsonl", *CHUNKED, *small)
    long, short = shop.read("out.jsonl")
    [cuts] = stored_cuts(shop, "out.jsonl")
    parts = parts_of(STORY, cuts)
    assert (long["chunks"], short["chunks"]) == (len(parts), 1)
    assert all(re.match(r"Sentence \d+\.0 ", part.lstrip()) for part in parts)

    shop.write_lines("parts.jsonl", ({"text": text} for text in [*parts, "Hi"]))
    shop.run("parts.jsonl", "answers.jsonl", "--prompt", "Part: {text}", *small)
    *answers, whole = (row["output"] for row in shop.read("answers.jsonl"))
    shop.write_lines("joined.jsonl", [{"parts": "\n\n".join(answer.strip() for answer in answers)}])
    shop.run("joined.jsonl", "last.jsonl", "--prompt", "All of long: {parts}", *small)
    assert (long["output"], short["output"]) == (shop.read("last.jsonl")[0]["output"], whole)


def test_rounds_of_joining_resume(shop):
    shop.write_csv("in.csv", [("id", "text"), ("long", STORY)])
    flags = [*CHUNKED, "--max-model-len", 256, "--max-tokens", 12, "--ignore-eos"]
    shop.run("in.csv", "whole.csv", *flags)
    answers = shop.answers[0]
    assert len(stored_cuts(shop, "whole.csv")) > 1
    shop.run("in.csv", "out.csv", *flags, code=1, **with_disk_of((shop / "whole.csv.journal").stat().st_size // 2))
    shop.run("in.csv", "out.csv", *flags)
    assert shop.answers[0] < answers and (shop / "out.csv").read_bytes() == (shop / "whole.csv").read_bytes()


def test_every_sentence_of_squalitys_stories_is_in_exactly_one_part(shop, test_data, real_model):
    stories = [json.loads(line)["document"] for line in test_data("data/squality/dev.jsonl").open()]
    (shop / "model").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (shop / "model" / name).symlink_to(real_model / name)
    config = json.loads((shop.model / "config.json").read_text()) | {"vocab_size": 49152, "eos_token_id": 2}
    (shop / "model/config.json").write_text(json.dumps(config))
    for number, story in enumerate(stories):
        shop.write_lines("in.jsonl", [{"id": number, "text": story}])
        shop.run("in.jsonl", f"{number}.jsonl", *CHUNKED, "--max-model-len=2048", "--max-tokens=2", model="model")
        parts = parts_of(story, stored_cuts(shop, f"{number}.jsonl")[0])
        assert shop.read(f"{number}.jsonl")[0]["chunks"] == len(parts) > 2
        for part in parts[:-1]:
            assert re.search(r"""([.!?]["'”’)_\]]*\s|\n\s*\n)\s*$""", part), part[-200:]
