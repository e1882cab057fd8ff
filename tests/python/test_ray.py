"""`millrace ray` and the Ray Data stage, on a cluster of this machine alone, against `millrace run`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from toy_weights import write_toy_adapter

TOY = ["--load-format", "dummy", "--device", "cpu", "--threads", "1", "--deterministic"]
SAMPLE = ["--prompt", "{text}", "--temperature", "1", "--seed", "3", "--max-tokens", "48", "--ignore-eos"]
HEAD = """if True:
    import ray, sys
    context = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=200_000_000)
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
"""
PIPELINE = """if True:
    import millrace.ray, pyarrow.parquet, ray, sys
    options = dict(load_format="dummy", deterministic=True, seed=3, workers=2, batch_size=16)
    task = dict(prompt="{text}", temperature=1, max_tokens=48, ignore_eos=True, row_number="id")
    rows = ray.data.from_arrow(pyarrow.parquet.read_table("in.parquet"))
    batches = millrace.ray.apply(rows, sys.argv[1], **task, **options).iter_batches(batch_format="pyarrow")
    pyarrow.parquet.write_table(pyarrow.concat_tables(batches), "staged.parquet")
"""


@pytest.fixture(scope="module")
def cluster(package_environment):
    """The head's process. Nothing in the cluster reaches past the loopback interface."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)  # Short, as the paths of sockets must be.
        patch.setenv("RAY_worker_niceness", "0")  # At Ray's 15 they starve on a busy machine.
        patch.setenv("RAY_enable_worker_prestart", "0")  # Ray gives a node only 30 s to start.
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Makes every address a loopback one, on Linux too.
        # Even with statistics off, a head that lacks this file asks the clouds' metadata services where it is.
        patch.setenv("HOME", folder)
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD], **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            patch.setenv("RAY_ADDRESS", address)
            yield psutil.Process(head.pid)


def write_rows(shop, rows):
    texts = [f"row {n % (rows - 5)}" for n in range(rows)]  # Equal rows must still draw their own numbers.
    texts[7] = "too long " * 600
    pq.write_table(pa.table({"id": pa.array(range(rows), pa.int16()), "text": texts}), shop / "in.parquet")


def start_on_ray(shop, *flags, source="in.parquet", output="ray.parquet"):
    command = [shop.binary, "ray", shop.model, "-i", source, "-o", output, "--json", "summary.json", *TOY, *flags]
    return subprocess.Popen(command, cwd=shop.folder, stderr=subprocess.PIPE, text=True)


def finish(process, code):
    log = process.communicate(timeout=300)[1]
    assert process.returncode == code, log
    return log


def new_engine(cluster, job, known):
    """Waits for one that is not among those known."""
    while job.poll() is None:
        for process in set(cluster.children(recursive=True)) - set(known):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.cmdline()[1:] == ["__engine"]:
                    return process
        time.sleep(0.1)
    pytest.fail(f"the job ended first: {job.stderr.read()}")


def test_two_workers_give_the_rows_of_one_process_though_both_are_killed(cluster, shop):
    write_rows(shop, 1500)
    shop.run("in.parquet", "one.parquet", "--deterministic", *SAMPLE, code=3)
    process = start_on_ray(shop, *SAMPLE, "--workers", "2", "--batch-size", "8")
    first = new_engine(cluster, process, [])
    first.suspend()  # Or it could do the whole job while the other starts.
    second = new_engine(cluster, process, [first])
    first.resume()
    shop.wait_for_rows(process, "ray.parquet", 600)
    first.parent().kill()  # Ray's worker, which Ray replaces.
    second.kill()  # An engine alone, which its worker replaces.
    new_engine(cluster, process, [first, second])
    finish(process, 3)
    assert (shop / "ray.parquet").read_bytes() == (shop / "one.parquet").read_bytes()
    assert shop.summary["failed_rows"] == 1 and shop.summary["output_tokens"] == 1499 * 48


def test_a_stopped_job_resumes_even_without_ray(cluster, shop):
    shop.write_csv("in.csv", [["id", "text"], [0, "too", "wide"], *([n, f"={n:05}" * 20] for n in range(1500))])
    write_toy_adapter(shop / "adapter", 1)  # The workers have another current folder.
    task = ["--prompt", "{text} {TEXT}", "--labels", "yes,no", "--truncate", "Text", "--max-model-len", "128"]
    task += ["--lora-modules", "tuned=adapter", "--adapter", "tuned"]
    process = start_on_ray(shop, *task, source="in.csv", output="ray.csv")
    shop.wait_for_rows(process, "ray.csv", 1)
    process.send_signal(signal.SIGINT)
    finish(process, 4)
    shop.run("in.csv", "ray.csv", "--deterministic", *task, code=3)
    assert 0 < shop.summary["resumed_rows"] < 1500
    shop.run("in.csv", "one.csv", "--deterministic", *task, code=3)
    assert shop.summary["truncated_rows"] == 1500
    assert (shop / "ray.csv").read_bytes() == (shop / "one.csv").read_bytes()


def test_the_stage_gives_the_rows_of_one_process(cluster, shop):
    write_rows(shop, 100)
    shop.run("in.parquet", "one.parquet", "--deterministic", *SAMPLE, code=3)
    subprocess.run([sys.executable, "-c", PIPELINE, shop.model], cwd=shop.folder, check=True, timeout=300)
    staged, one = pq.read_table(shop / "staged.parquet").sort_by("id"), pq.read_table(shop / "one.parquet")
    assert staged.drop_columns("error").equals(one.drop_columns("error"))
    assert one["error"][7].as_py() == f"line 8: {staged['error'][7]}" and staged["error"].null_count == 99


def test_the_stage_takes_a_job(cluster, shop):
    write_rows(shop, 40)
    columns = {"side": {"prompt": "{text}", "labels": ["up", "down"]}, "why": {"prompt": "{side}", "max_tokens": 3}}
    shop.write_lines("job.yaml", [{"columns": columns}])
    shop.run("in.parquet", "one.parquet", "--job", "job.yaml", code=3)
    pipeline = re.sub("task = .*", "task = dict(job=sys.argv[2], threads=1)", PIPELINE.replace("seed=3, ", ""))
    subprocess.run(
        [sys.executable, "-c", pipeline, shop.model, shop / "job.yaml"], cwd=shop.folder, check=True, timeout=300
    )
    staged, one = pq.read_table(shop / "staged.parquet").sort_by("id"), pq.read_table(shop / "one.parquet")
    assert staged.drop_columns("error").equals(one.drop_columns("error")) and staged["error"].null_count == 39


def test_a_job_that_cannot_start_says_why_and_spares_the_old_output(cluster, shop):
    write_rows(shop, 20)
    (shop / "ray.parquet").write_text("precious")
    log = finish(start_on_ray(shop, "--prompt", "{text}", "--max-model-len", "9999", "--overwrite"), 1)
    assert "error: --max-model-len is 9999" in log and "Traceback" not in log
    assert (shop / "ray.parquet").read_text() == "precious"


@pytest.mark.parametrize("option", ["seed=0", "deterministic=True"])
def test_repeatable_sampling_needs_row_numbers(option):
    stage = f"import millrace.ray; millrace.ray.Stage('model', prompt='{{text}}', temperature=1, {option})"
    process = subprocess.run([sys.executable, "-c", stage], capture_output=True, text=True, check=False)
    assert "name its column in row_number" in process.stderr


def test_the_plain_binary_says_how_to_get_ray(millrace, toy_model):
    log = millrace("ray", toy_model, "-i", os.devnull, "-o", "out.csv", "--prompt", "{text}", code=1).stderr
    assert "pip install '.[ray]'" in log
