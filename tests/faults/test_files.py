"""Disks that are full, folders that cannot be written, and files that change under a job.

tests/job/test_resume.py has the full disk under `run`, and tests/hub the downloads that go wrong.
"""

import contextlib
import os
import resource
import signal

import pytest
from confinement import bound_by_permissions, with_disk_of
from jobs import request_line
from serving import TOY_FLAGS, Server, wait_for
from toy_weights import write_toy_checkpoint

import openai

ROWS = 500
TABLE = ["--prompt", "{text}", "--max-tokens", 8, "--ignore-eos", "--temperature", 1, "--deterministic"]


@pytest.fixture
def table(shop):
    shop.write_csv("in.csv", [("id", "text"), *((row, f"ticket {row}") for row in range(ROWS))])
    return shop / "in.csv"


@contextlib.contextmanager
def paused_job(shop, *flags, **options):
    """The block runs while a job on in.csv is in its first rows. The job then ends, and `log` has what it said."""
    with shop.start("in.csv", "out.csv", *TABLE, "--max-num-seqs=1", *flags, **options) as process:
        shop.wait_for_rows(process, "out.csv", 1)
        process.send_signal(signal.SIGSTOP)
        try:
            assert 0 < shop.journalled_rows("out.csv") < ROWS
            yield process
        finally:
            process.send_signal(signal.SIGCONT)
        process.log = process.communicate()[1]


def assert_resumes_to_the_whole(shop, *flags, **options):
    shop.run("in.csv", "out.csv", *TABLE, *flags, **options)
    assert shop.summary["resumed_rows"] > 0
    shop.run("in.csv", "whole.csv", *TABLE, *flags, **options)
    assert (shop / "out.csv").read_bytes() == (shop / "whole.csv").read_bytes()


@pytest.mark.parametrize("change", [lambda text: text.replace(b"ticket", b"packet"), lambda text: text[:200]])
def test_an_input_that_is_rewritten_stops_the_job_until_it_is_restored(shop, table, change):
    original = table.read_bytes()
    with paused_job(shop) as process:
        table.write_bytes(change(original))
    assert process.returncode == 1 and "in.csv changed at line" in process.log
    table.write_bytes(original)
    assert_resumes_to_the_whole(shop)


def test_an_input_that_is_replaced_is_read_as_it_was(shop, table):
    with paused_job(shop) as process:
        table.rename(shop / "first.csv")
        table.write_text("id,text\n0,another\n")
    assert process.returncode == 0
    assert "What changed: the input" in shop.run("in.csv", "out.csv", *TABLE, code=1)
    (shop / "first.csv").rename(table)
    assert_resumes_to_the_whole(shop)


def test_rows_that_are_added_are_not_left_out_in_silence(shop, table):
    with paused_job(shop) as process, table.open("a") as file:
        file.write("late,one more\n")
    assert (process.returncode, len(shop.read("out.csv"))) == (0, ROWS)
    assert f"The same command adds the rows after that at line {ROWS + 1}" in process.log
    shop.run("in.csv", "out.csv", *TABLE)
    assert (shop.summary["new_answers"], len(shop.read("out.csv"))) == (1, ROWS + 1)


def test_an_input_that_was_still_being_copied_gives_no_answer_to_half_a_row(shop, table):
    original = table.read_bytes()
    table.write_bytes(original[:-6])
    with paused_job(shop) as process, table.open("ab") as file:
        file.write(original[-6:])
    assert process.returncode == 1 and "was still being written" in process.log
    assert not (shop / "out.csv").exists()


def test_weights_that_are_overwritten_once_loaded_change_no_row(shop, table):
    model = write_toy_checkpoint(shop / "model")
    with paused_job(shop, "--load-format=auto", model=model) as process:
        os.truncate(model / "model.safetensors", 0)
    assert process.returncode == 0
    assert_resumes_to_the_whole(shop, "--load-format=auto", model=write_toy_checkpoint(model))


def test_a_folder_that_cannot_be_written_is_named_before_the_model_loads(shop, table):
    (shop / "locked").mkdir(0o555)
    for flags in (["locked/out.csv"], ["out.csv", "--errors=locked/failed.jsonl"], ["out.csv", "--json=locked/s.json"]):
        log = shop.run("in.csv", *flags, *TABLE, code=1, **bound_by_permissions())
        assert "locked" in log and "Permission denied" in log and "Loaded" not in log


def test_a_folder_that_is_locked_during_the_job_loses_no_row(shop, table):
    with paused_job(shop, **bound_by_permissions()) as process:
        shop.folder.chmod(0o555)
    shop.folder.chmod(0o755)
    assert process.returncode == 1 and "out.csv: Permission denied" in process.log
    assert shop.journalled_rows("out.csv") == ROWS
    assert_resumes_to_the_whole(shop)


@pytest.mark.parametrize("form", ["int4", "q8_0"])
def test_quantize_leaves_nothing_on_a_full_disk(millrace, tmp_path, form):
    command = ["quantize", write_toy_checkpoint(tmp_path / "model"), "--format", form, "-o", tmp_path / "small"]
    assert "File too large" in millrace(*command, code=1, **with_disk_of(20_000)).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    millrace(*command)


def test_a_server_on_a_full_disk_keeps_serving_and_its_batch_resumes(shop, build_dir):
    def start():
        return Server(build_dir, shop.model, shop / "state", *TOY_FLAGS, "--deterministic")

    shop.write_lines("in.jsonl", (request_line(row, prompt=f"Row {row}", max_tokens=4) for row in range(60)))
    with start() as server, server.client() as client:
        file = client.files.create(file=shop / "in.jsonl", purpose="batch")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (5000, 5000))
        with pytest.raises(openai.InternalServerError, match="File too large"):
            client.files.create(file=shop / "in.jsonl", purpose="batch")
        assert list(client.files.list()) == [file]
        batch = client.batches.create(input_file_id=file.id, endpoint="/v1/completions", completion_window="24h")
        [error] = wait_for(lambda: client.batches.retrieve(batch.id).errors).data
        assert error.code == "batch_paused" and "File too large" in error.message
        assert client.completions.create(model="toy", prompt="a", max_tokens=1).usage.completion_tokens == 1
    with start() as server, server.client() as client:
        output = client.files.content(wait_for(lambda: client.batches.retrieve(batch.id).output_file_id)).content
    shop.run("in.jsonl", "out.jsonl", *TOY_FLAGS, "--deterministic")
    assert output == (shop / "out.jsonl").read_bytes()


def test_a_state_folder_that_cannot_be_written(millrace, toy_model, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    command = ["serve", toy_model, *TOY_FLAGS, "--port=0", "--state-dir", tmp_path / "locked" / "state"]
    log = millrace(*command, code=1, timeout=120, **bound_by_permissions()).stderr
    assert "locked/state" in log and "Permission denied" in log
