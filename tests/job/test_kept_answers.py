"""Answers are kept by content: a changed input or job computes only what is new."""

import json
import os
import random

import pytest
from confinement import with_disk_of
from jobs import request_line

ASK = ["--prompt", "{text}", "--max-tokens", 4]
COLUMNS = {
    "kind": {"prompt": "{text}", "labels": ["a", "b"]},
    "gist": {"prompt": "{kind}: {text}", "max_tokens": 5, "temperature": 1},
    "more": {"prompt": "{gist}{text}", "max_tokens": 3, "when": {"id": {"above": 99}}},
}


def write_rows(shop, numbers):
    shop.write_csv("in.csv", [("id", "text"), *((number, f"ticket {number}") for number in numbers)])


def assert_as_if_new(shop, *flags):
    shop.run("in.csv", "new.csv", *flags, "--overwrite", "--fresh")
    assert (shop / "out.csv").read_bytes() == (shop / "new.csv").read_bytes()


@pytest.mark.sanitize
def test_rows_that_are_appended_moved_or_repaired(shop):
    write_rows(shop, range(10))
    shop.run("in.csv", "out.csv", *ASK)
    write_rows(shop, [11, *reversed(range(10)), 10])
    with (shop / "in.csv").open("a") as table:
        table.write("12,a cell,too many\n")
    shop.run("in.csv", "out.csv", *ASK, code=3)
    assert shop.answers == (2, 10)
    write_rows(shop, range(13))
    shop.run("in.csv", "out.csv", *ASK)
    assert shop.answers == (1, 12)
    assert_as_if_new(shop, *ASK)


def test_sampled_answers_stay_with_their_rows(shop):
    flags = [*ASK, "--temperature", 1]
    shop.write_csv("in.csv", [("id", "text"), *((row, "same") for row in range(6))])
    shop.run("in.csv", "out.csv", *flags)
    before = shop.read("out.csv")
    assert len({row["output"] for row in before}) == 6
    shop.write_csv("in.csv", [("id", "text"), ("new", "other"), *((row, "same") for row in range(7))])
    shop.run("in.csv", "out.csv", *flags)
    assert shop.answers == (2, 6) and shop.read("out.csv")[1:7] == before


def test_a_batch_file_grows_too(shop):
    for count in (3, 5):
        shop.write_lines("in.jsonl", (request_line(n, prompt=str(n), max_tokens=2) for n in reversed(range(count))))
        shop.run("in.jsonl", "out.jsonl")
    assert shop.answers == (2, 3) and [line["custom_id"] for line in shop.read("out.jsonl")] == list("43210")


def test_overwrite_deletes_no_answer_and_prune_does(shop):
    write_rows(shop, range(10))
    shop.run("in.csv", "out.csv", *ASK)
    write_rows(shop, range(7))
    assert "3 of the answers in out.csv would be dropped" in shop.run("in.csv", "out.csv", *ASK, code=1)
    shop.run("in.csv", "out.csv", *ASK, "--overwrite")
    assert shop.answers == (0, 7) and len(shop.read("out.csv")) == 7
    write_rows(shop, range(8))
    assert "2 stored answers that no row uses were deleted" in shop.run("in.csv", "out.csv", *ASK, "--prune")
    assert shop.answers == (0, 8) and shop.journalled_rows("out.csv") == 8
    write_rows(shop, range(10))
    shop.run("in.csv", "out.csv", *ASK)
    assert shop.answers == (2, 8)


def test_fresh_computes_again_and_itself_resumes(shop):
    write_rows(shop, range(100))
    shop.run("in.csv", "out.csv", *ASK)
    room = (shop / "out.csv.journal").stat().st_size * 3 // 2
    shop.run("in.csv", "out.csv", *ASK, "--fresh", code=1, **with_disk_of(room))
    shop.run("in.csv", "out.csv", *ASK, "--fresh")
    assert 0 < shop.answers[0] < 100
    shop.run("in.csv", "out.csv", *ASK, "--fresh")
    assert shop.answers == (100, 0)


def test_a_preview_writes_no_output_and_its_answers_are_reused(shop):
    write_rows(shop, range(10))
    flags = ["--prompt", "{text}", "--labels", "short,a much longer label"]
    shown = shop.run("in.csv", None, *flags, "--preview", 3)
    assert "ticket 2" in shown and "ticket 3" not in shown and "short" in shown
    assert sorted(os.listdir(shop.folder)) == ["in.csv", "summary.json"]
    shop.run("in.csv", "out.csv", *flags, "--preview", 3)
    assert not (shop / "out.csv").exists()
    shop.run("in.csv", "out.csv", *flags)
    assert shop.answers == (7, 3)


def test_a_retry_with_a_higher_limit_finishes_what_was_cut_off(shop):
    write_rows(shop, range(3))
    shop.run("in.csv", "out.csv", *ASK)
    assert shop.summary["length_rows"] == 3
    shop.run("in.csv", "out.csv", *ASK, "--retry-failed", "--max-tokens", 30)
    assert shop.answers == (3, 0)
    assert_as_if_new(shop, *ASK, "--max-tokens", 30)


def test_shards_of_an_input_that_grew_compute_only_its_new_rows(shop, millrace):
    for count, expected in [(30, 30), (45, 15)]:
        write_rows(shop, range(count))
        new = 0
        for index in range(3):
            shop.run("in.csv", f"{index}.csv", *ASK, "--shard", f"{index}/3")
            new += shop.answers[0]
        assert new == expected
    millrace("join", "0.csv", "1.csv", "2.csv", "-o", "out.csv", cwd=shop.folder)
    assert_as_if_new(shop, *ASK)


@pytest.mark.parametrize("kills", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_kills_and_a_full_disk_change_nothing_in_a_job_of_several_columns(shop, kills):
    write_rows(shop, range(kills * 25))
    (shop / "job.yaml").write_text(json.dumps({"columns": COLUMNS}))
    rng, journal = random.Random(0), shop / "out.csv.journal"
    for _ in range(kills):
        kept = shop.journalled_rows("out.csv")
        with shop.start("in.csv", "out.csv", "--job=job.yaml", "--max-num-seqs", rng.randint(1, 4)) as process:
            shop.wait_for_rows(process, "out.csv", kept + rng.randint(0, 12))
            process.kill()
        assert shop.journalled_rows("out.csv") >= kept - 1  # The last may have been torn.
    shop.run("in.csv", "out.csv", "--job=job.yaml", "--fresh", code=1, **with_disk_of(journal.stat().st_size + 4000))
    shop.run("in.csv", "out.csv", "--job=job.yaml")
    assert shop.answers[1] > 0
    assert_as_if_new(shop, "--job=job.yaml")
