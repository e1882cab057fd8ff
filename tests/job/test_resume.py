"""A job loses no row, doubles none, and overwrites nothing that is not its own."""

import json
import os
import random
import resource
import shutil
import signal
import time

import pytest
from jobs import request_line, user_turn
from safetensors.numpy import save_file
from toy_model import write_toy_model
from toy_weights import toy_tensors, write_toy_checkpoint

TABLE = ["--prompt", "{text}", "--max-tokens", 8, "--temperature", 1, "--deterministic"]
SLOWLY = ["--max-num-seqs", 1]


def write_table(shop, rows):
    shop.write_csv("in.csv", [("id", "text"), *((row, f"ticket {row}") for row in range(rows))])


def write_batch(shop, rows):
    """Greedy rows with duplicates, sampled rows, one that is too long (line 8) and one that is broken (line 10)."""
    lines = [request_line(n, messages=user_turn(str(n % 701)), max_tokens=6, temperature=n % 3) for n in range(rows)]
    lines[7]["body"]["messages"] = user_turn("x" * 5000)
    lines[9] = '{"custom_id": "9", "body": {'
    shop.write_lines("in.jsonl", lines)


def same_bytes(shop, first, second):
    return (shop / first).read_bytes() == (shop / second).read_bytes()


def test_twenty_kills_and_torn_writes_change_nothing(shop):
    write_batch(shop, 1000)
    shop.run("in.jsonl", "whole.jsonl", "--deterministic", code=3)
    rng = random.Random(0)
    for rows in sorted(rng.sample(range(1, 600), 20)):
        with shop.start("in.jsonl", "out.jsonl", "--deterministic", "--max-num-seqs", rng.randint(1, 4)) as process:
            shop.wait_for_rows(process, "out.jsonl", max(rows, shop.journalled_rows("out.jsonl") + 1))
            process.kill()
        if rows % 2:
            journal = shop / "out.jsonl.journal"
            os.truncate(journal, journal.stat().st_size - rng.randint(1, 100))
    shop.run("in.jsonl", "out.jsonl", "--deterministic", code=3)
    assert shop.summary["resumed_rows"] > 500
    assert same_bytes(shop, "out.jsonl", "whole.jsonl")
    assert len(shop.read("out.jsonl")) == 998
    assert [line["line"] for line in shop.read("out.jsonl.errors.jsonl")] == [8, 10]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_what_is_finished_and_the_job_resumes_elsewhere(shop, stop):
    write_table(shop, 1000)
    with shop.start("in.csv", "out.csv", *TABLE, *SLOWLY, "--overwrite") as process:
        shop.wait_for_rows(process, "out.csv", 5)
        process.send_signal(signal.SIGSTOP)
        try:
            assert "another run" in shop.run("in.csv", "out.csv", *TABLE, "--overwrite", code=1)
        finally:
            process.send_signal(stop)
            process.send_signal(signal.SIGCONT)
    assert process.returncode == 4
    partial = shop.read("out.csv")
    assert 5 <= len(partial) == shop.summary["finished_rows"] < 1000

    shutil.copytree(shop.model, shop / "model")
    for old, new in {"in.csv": "a.csv", "out.csv": "b.csv", "out.csv.journal": "b.csv.journal"}.items():
        (shop / old).rename(shop / new)
    shop.run("a.csv", "b.csv", *TABLE, "--overwrite", model="model")
    assert shop.summary["resumed_rows"] == len(partial)
    rows = shop.read("b.csv")
    assert [int(row["id"]) for row in rows] == list(range(1000))
    assert all(rows[int(row["id"])] == row for row in partial)


def test_stop_at(shop):
    write_table(shop, 20_000)
    soon = time.strftime("%H:%M:%S", time.localtime(time.time() + 3))
    shop.run("in.csv", "out.csv", *TABLE, *SLOWLY, "--max-tokens", 200, "--ignore-eos", "--stop-at", soon, code=4)
    assert shop.summary["finished"] is False
    assert shop.journalled_rows("out.csv") == shop.summary["finished_rows"]


def test_a_full_disk_stops_the_job_and_loses_nothing(shop):
    def disk_of(size):
        return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}

    shop.write_csv("in.csv", [("text", "filler"), *((row, "x" * 1000) for row in range(100))])
    shop.run("in.csv", "whole.csv", *TABLE)
    assert "out.csv.journal: File too large. Make room" in shop.run(
        "in.csv", "out.csv", *TABLE, code=1, **disk_of(3000)
    )
    assert "Make room" in shop.run("in.csv", "out.csv", *TABLE, code=1, **disk_of(50_000))
    assert [path.name for path in shop.folder.glob("out.*")] == ["out.csv.journal"]
    shop.run("in.csv", "out.csv", *TABLE)
    assert shop.summary["resumed_rows"] == 100
    assert same_bytes(shop, "out.csv", "whole.csv")


def test_a_resumed_job_keeps_its_date(shop):
    (shop / "dated").mkdir()
    write_toy_model(shop / "dated", "{{ strftime_now('%d %b %Y') }}{{ messages[0].content }}<|im_end|>")
    shop.write_lines(
        "in.jsonl", [request_line(n, messages=user_turn(""), max_tokens=1, return_token_ids=True) for n in "ab"]
    )
    shop.run("in.jsonl", "out.jsonl", model="dated", env=os.environ | {"SOURCE_DATE_EPOCH": "86400"})
    journal = shop / "out.jsonl.journal"
    journal.write_bytes(journal.read_bytes().rpartition(b" answer ")[0])
    (shop / "out.jsonl").unlink()
    shop.run("in.jsonl", "out.jsonl", model="dated", env=os.environ | {"TZ": "UTC+11"})
    assert shop.summary["resumed_rows"] == 1
    bodies = [line["response"]["body"] for line in shop.read("out.jsonl")]
    assert [(body["created"], bytes(body["prompt_token_ids"][:-1])) for body in bodies] == [(86400, b"02 Jan 1970")] * 2


@pytest.mark.sanitize
def test_a_finished_job_repairs_a_torn_output_and_leaves_an_edited_one(shop):
    write_table(shop, 5)
    output = shop / "out.csv"
    shop.run("in.csv", "out.csv", *TABLE)
    whole, written = output.read_bytes(), output.stat().st_mtime_ns
    log = shop.run("in.csv", "out.csv", *TABLE)
    assert "already finished" in log and "Loaded" not in log
    assert (output.stat().st_mtime_ns, shop.summary["resumed_rows"], shop.summary["output_tokens"]) == (written, 5, 0)

    output.write_bytes(whole[:-7])
    shop.run("in.csv", "out.csv", *TABLE)
    assert output.read_bytes() == whole
    output.write_text("my corrections")
    assert "left as it is" in shop.run("in.csv", "out.csv", *TABLE)
    assert output.read_text() == "my corrections"
    shop.run("in.csv", "out.csv", *TABLE, "--overwrite")
    assert (output.read_bytes(), shop.summary["new_answers"]) == (whole, 0)
    assert (shop / "out.csv.saved").read_text() == "my corrections"


def test_a_retry_keeps_an_edited_output(shop):
    shop.write_csv("in.csv", [("text",), ("x" * 100,)])
    shop.run("in.csv", "out.csv", *TABLE, "--max-model-len", 64, code=3)
    (shop / "out.csv").write_text("my corrections")
    shop.run("in.csv", "out.csv", *TABLE, "--retry-failed")
    assert (shop / "out.csv.saved").read_text() == "my corrections"
    assert shop.read("out.csv")[0]["error"] == ""


def test_the_weights_that_count_are_those_that_the_index_lists(shop):
    write_table(shop, 1)
    model = write_toy_checkpoint(shop / "model")
    (model / "model.safetensors").rename(model / "a.safetensors")
    save_file({name: -tensor for name, tensor in toy_tensors().items()}, model / "b.safetensors")
    for name, code in [("a", 0), ("b", 1)]:
        index = {"weight_map": dict.fromkeys(toy_tensors(), f"{name}.safetensors")}
        (model / "model.safetensors.index.json").write_text(json.dumps(index))
        log = shop.run("in.csv", "out.csv", *TABLE, "--load-format", "auto", model=model, code=code)
    assert "What changed: the model" in log


def test_a_changed_job_is_refused(shop):
    write_table(shop, 5)
    shop.run("in.csv", "out.csv", *TABLE)
    before = {path: path.read_bytes() for path in shop.folder.glob("out.*")}
    for flag, value in [("--prompt", "{id}"), ("--system", "s"), ("--top-p", 0.5), ("--seed", 1), ("--limit", 2)]:
        assert f"What changed: {flag}" in shop.run("in.csv", "out.csv", *TABLE, flag, value, code=1)
    assert "--max-tokens" in shop.run("in.csv", "out.csv", *TABLE, "--retry-failed", "--max-tokens", 7, code=1)
    (shop / "other").mkdir()
    write_toy_model(shop / "other", "{{ messages[0].content }}")
    assert "What changed: the model" in shop.run("in.csv", "out.csv", *TABLE, model="other", code=1)
    write_table(shop, 4)
    assert "What changed: the input" in shop.run("in.csv", "out.csv", *TABLE, code=1)
    assert "no row can fit" in shop.run("in.csv", "out.csv", *TABLE, "--overwrite", "--max-tokens", 5000, code=1)
    assert {path: path.read_bytes() for path in shop.folder.glob("out.*")} == before


def test_other_files_are_never_overwritten(shop):
    write_table(shop, 2)
    (shop / "mine.csv").write_text("precious")
    (shop / "link.csv").symlink_to("in.csv")
    (shop / "hard.csv").hardlink_to(shop / "in.csv")
    before = {path: path.read_bytes() for path in shop.folder.iterdir()}
    assert "--overwrite" in shop.run("in.csv", "mine.csv", *TABLE, code=1)
    assert "--overwrite" in shop.run("in.csv", "out.csv", *TABLE, "--errors", "mine.csv", code=1)
    for name in ["./in.csv", "link.csv", "hard.csv"]:
        assert "is the job's input" in shop.run("in.csv", name, *TABLE, "--overwrite", code=1)
    assert "--json would overwrite" in shop.run("in.csv", "out.csv", *TABLE, "--json", "in.csv", code=1)
    assert {path: path.read_bytes() for path in shop.folder.iterdir()} == before


@pytest.mark.sanitize
@pytest.mark.parametrize(("kind", "flags", "codes"), [("csv", TABLE, [0, 0, 0]), ("jsonl", TABLE[-1:], [3, 3, 0])])
def test_joined_shards_equal_the_whole(shop, millrace, kind, flags, codes):
    write_table(shop, 25)
    write_batch(shop, 25)
    shop.run(f"in.{kind}", f"whole.{kind}", *flags, code=max(codes))
    for index, code in enumerate(codes):
        shop.run(f"in.{kind}", f"{index}.{kind}", *flags, "--shard", f"{index}/3", code=code)
    millrace("join", f"2.{kind}", f"0.{kind}", f"1.{kind}", "-o", f"all.{kind}", cwd=shop.folder, code=max(codes))
    assert same_bytes(shop, f"all.{kind}", f"whole.{kind}")
    assert kind == "csv" or same_bytes(shop, "all.jsonl.errors.jsonl", "whole.jsonl.errors.jsonl")


def test_join_warns_of_shards_with_different_token_limits(shop, millrace):
    write_table(shop, 4)
    for index in range(2):
        shop.run("in.csv", f"{index}.csv", "--prompt", "{text}", "--max-tokens", 1 + index, "--shard", f"{index}/2")
    log = millrace("join", "0.csv", "1.csv", "-o", "all.csv", cwd=shop.folder).stderr
    assert "different values of --max-tokens" in log


def test_join_follows_a_link_and_refuses_a_shard_whose_retry_was_cut_short(shop, millrace):
    shop.write_csv("in.csv", [("text",), ("x" * 100,), ("y" * 100,)])
    jobs = [["in.csv", f"{index}.csv", *TABLE, "--max-model-len", 64, "--shard", f"{index}/2"] for index in range(2)]
    shop.run(*jobs[0], "--errors", "0.errors", code=3)
    shop.run(*jobs[1], code=3)
    (shop / "link.csv").symlink_to("all.csv")
    assert (
        "1.csv ran without --errors"
        in millrace("join", "0.csv", "1.csv", "-o", "link.csv", cwd=shop.folder, code=3).stderr
    )
    assert (shop / "link.csv").is_symlink() and len(shop.read("all.csv")) == 2

    before = (shop / "1.csv").read_bytes()
    for job in jobs:
        shop.run(*job, "--retry-failed", "--truncate", "text")
    (shop / "1.csv").write_bytes(before)
    (shop / "1.csv.journal").write_bytes((shop / "1.csv.journal").read_bytes().rpartition(b" output ")[0])
    assert "--truncate" in millrace("join", "0.csv", "1.csv", "-o", "new.csv", cwd=shop.folder, code=1).stderr


def test_join_refuses_anything_but_the_whole_job(shop, millrace):
    def refusal(*shards):
        return millrace("join", *shards, "-o", "all.csv", cwd=shop.folder, code=1).stderr

    write_table(shop, 6)
    for name, flags in {"0.csv": ["0/2"], "1.csv": ["1/2"], "other.csv": ["1/2", "--seed", 1]}.items():
        shop.run("in.csv", name, *TABLE, "--shard", *flags)
    assert "missing: 1/2" in refusal("0.csv")
    assert "both shard 0" in refusal("0.csv", "0.csv", "1.csv")
    assert "--seed" in refusal("0.csv", "other.csv")
    shop.run("in.csv", "raw.csv", *TABLE, "--shard", "1/2", "--no-escape-formulas")
    assert "--no-escape-formulas" in refusal("0.csv", "raw.csv")
    (shop / "1.csv").write_text("edited")
    assert "has changed" in refusal("0.csv", "1.csv")
    journal = shop / "1.csv.journal"
    journal.write_bytes(journal.read_bytes().rpartition(b" answer ")[0])
    assert "unfinished" in refusal("0.csv", "1.csv")
    assert not (shop / "all.csv").exists()
