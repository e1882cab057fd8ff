"""What earlier builds stored, which this one must open. record.py says how a version is added.

If a test here fails, mend the build and not the files.
"""

import json
import re

import pytest
from serving import Server, wait_for
from stored_formats import ENGINE, STORED, decoded_digest, rebuild_checkpoint, set_up


def recordings(pattern):
    found = sorted(STORED.glob(pattern))
    assert found
    return pytest.mark.parametrize("recorded", found, ids=lambda path: str(path.relative_to(STORED)))


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


@recordings("journals-*/*.journal")
def test_a_job_is_known_as_finished_gives_its_output_again_and_resumes(millrace, tmp_path, recorded):
    output, journal = set_up(tmp_path, recorded.parent) / recorded.stem, tmp_path / recorded.name
    job = json.loads((tmp_path / "jobs.json").read_text())[output.name]

    def run():
        log = millrace("run", *ENGINE, "-o", output.name, *job["flags"], cwd=tmp_path, code=job["exit_code"]).stderr
        assert "damaged" not in log
        return log

    def outputs(folder):
        files = contents(folder, f"{output.name}*")
        routes = rb"'url' must be [^\"]*"  # Releases add to the list.
        return {name: re.sub(routes, b"", data) for name, data in files.items() if name != journal.name}

    for _ in range(2):
        log = run()
        assert "already finished" in log and "Loaded" not in log
        assert outputs(tmp_path) == outputs(recorded.parent)
        for name in outputs(tmp_path):
            (tmp_path / name).unlink()

    journal.write_bytes(recorded.read_bytes()[: max(map(recorded.read_bytes().rfind, [b" row ", b" answer "]))])
    assert "Resuming" in run()
    before, after = (path.read_bytes().split(b"\n") for path in (recorded.with_suffix(""), output))
    assert len(set(before) - set(after)) <= 2 and len(after) >= len(before)  # A row and its twin may have run again.


@recordings("journals-*")
def test_a_row_that_is_added_is_the_only_one_computed(millrace, tmp_path, recorded):
    flags = json.loads((set_up(tmp_path, recorded) / "jobs.json").read_text())["whole.csv"]["flags"]
    command = ["run", *ENGINE, "-o", "whole.csv", *flags, "--json=summary.json"]
    millrace(*command, cwd=tmp_path, code=3)
    with (tmp_path / "in.csv").open("a") as table:
        table.write("7,New\n")
    millrace(*command, cwd=tmp_path, code=3)
    assert json.loads((tmp_path / "summary.json").read_text())["new_answers"] == 1
    assert (tmp_path / "whole.csv").read_bytes().startswith((recorded / "whole.csv").read_bytes())


@recordings("journals-*")
def test_shards_are_joined(millrace, tmp_path, recorded):
    millrace("join", "shard-0.csv", "shard-1.csv", "-o", "joined.csv", cwd=set_up(tmp_path, recorded), code=3)
    assert (tmp_path / "joined.csv").read_bytes() == (recorded / "whole.csv").read_bytes()


@pytest.mark.sanitize
@recordings("state-*")
def test_a_server_lists_its_files_and_finishes_its_batches(build_dir, tmp_path, recorded):
    def records(kind):
        stored = [json.loads(path.read_text()) for path in (recorded / kind).glob("*.json")]
        return [record["object"] for record in sorted(stored, key=lambda record: record["sequence"])]

    def get(path):
        status, body = server.request("GET", f"/v1/{path}")
        assert status == 200
        return body

    batches = records("batches")
    assert [batch["status"] for batch in batches] == ["completed", "failed", "in_progress", "cancelled", "validating"]
    with Server(build_dir, ENGINE[0], ".", *ENGINE[1:], cwd=set_up(tmp_path, recorded)) as server:
        for file in records("files"):
            assert get(f"files/{file['id']}").items() >= file.items()
            assert len(get(f"files/{file['id']}/content").encode()) == file["bytes"]
        wait_for(lambda: get(f"batches/{batches[-1]['id']}")["status"] == "completed")
        now = get("batches")["data"][::-1]
        assert all(now[index].items() >= batches[index].items() for index in (0, 1, 3))
        assert now[2]["request_counts"] == {"total": 5, "completed": 5, "failed": 0}
        assert len(get(f"files/{now[2]['output_file_id']}/content").split("\n")) == 5 + 1
        kept = next(recorded.rglob("*.journal")).read_bytes().count(b" row ")
        assert kept > 0 and server.metric("vllm:generation_tokens_total") == 2 * (5 - kept + 1)


@recordings("results-*")
def test_results_are_reported_and_planned_with(millrace, tmp_path, recorded):
    set_up(tmp_path, recorded)
    bench, evaluation, plan = (
        json.loads((recorded / f"{name}.json").read_text()) for name in ("bench", "eval", "plan")
    )
    report = millrace("report", "bench.json", "eval.json", "plan.json", cwd=tmp_path).stdout
    assert bench["cells"][0]["device"] in report and plan["options"][0]["model"] in report
    assert f"{evaluation['results'][0]['score']:.2f}" in report

    load = ["--gpu=cpu", "--threads=1", "--quantization=none", "--num-prompts=4", "--input-len=16", "--output-len=4"]
    millrace("plan", "model", *load, "--results", "bench.json", "eval.json", "--json=new.json", cwd=tmp_path)
    option = json.loads((tmp_path / "new.json").read_text())["options"][0]
    assert option["basis"] == "measured"


@recordings("results-*/bench.json")
def test_a_sweep_resumes_in_its_own_release_and_is_left_alone_by_others(millrace, tmp_path, recorded):
    stored = json.loads(recorded.read_text())
    path = set_up(tmp_path) / "bench.json"
    path.write_text(json.dumps(stored | {"cells": stored["cells"][:1], "complete": False}))
    is_own = millrace("--version").stdout.split()[1] == stored["version"]
    command = ["bench", *ENGINE, "--workload=16/4x4,16/4x1@1", "--json=bench.json", "--resume"]
    log = millrace(*command, cwd=tmp_path, code=0 if is_own else 1).stderr
    cells = json.loads(path.read_text())["cells"]
    assert (cells[0], len(cells)) == (stored["cells"][0], 2 if is_own else 1) and (is_own or "`version`" in log)


@recordings("checkpoints-*/*.json")
def test_a_quantised_checkpoint_means_the_same_and_runs(millrace, build_dir, tmp_path, recorded):
    description = json.loads(recorded.read_text())
    checkpoint = rebuild_checkpoint(description, tmp_path / "checkpoint")
    assert decoded_digest(build_dir, checkpoint) == description["decoded_sha256"]
    millrace("chat", checkpoint, "-p", "Hi", "--max-tokens=2", *ENGINE[1:])
