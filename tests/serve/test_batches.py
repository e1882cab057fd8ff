"""/v1/files and /v1/batches, through OpenAI's own client."""

import json
import resource
import shutil

import pytest
from openai.types import Batch, FileObject
from serving import TOY_FLAGS, wait_for
from toy_weights import write_toy_adapter

import openai


def lines(count, max_tokens=3, **body):
    body |= {"model": "gpt-4o-mini", "max_tokens": max_tokens, "ignore_eos": True}
    rows = (
        {"custom_id": f"row-{i}", "method": "POST", "url": "/v1/completions", "body": body | {"prompt": f"Row {i}"}}
        for i in range(count)
    )
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def submit(client, content, **options):
    file = client.files.create(file=("requests.jsonl", content), purpose="batch")
    return client.batches.create(input_file_id=file.id, endpoint="/v1/completions", completion_window="24h", **options)


def await_batch(client, batch, condition):
    return wait_for(lambda: condition(now := client.batches.retrieve(batch.id)) and now)


def await_end(client, batch):
    return await_batch(client, batch, lambda now: now.status in ["completed", "cancelled", "failed"])


def rows_of(client, file_id):
    return [json.loads(line) for line in client.files.content(file_id).content.splitlines()]


@pytest.mark.sanitize
def test_files(start_server, tmp_path):
    content = b"--\r\n\r\n--" + bytes(range(256)) * 3000
    with start_server("--max-upload-size=1MB") as server, server.client() as client:
        files = [client.files.create(file=("../../a;é.jsonl", content), purpose="batch") for _ in range(3)]
        assert (FileObject.model_validate(files[0].to_dict()).filename, files[0].bytes) == (
            "../../a;é.jsonl",
            len(content),
        )
        assert client.files.retrieve(files[0].id) == files[0] and client.files.content(files[0].id).content == content
        assert (
            list(client.files.list(limit=2)) == files[::-1] and list(client.files.list(order="asc", limit=1)) == files
        )
        assert not list(client.files.list(purpose="batch_output"))

        for options in [{"purpose": "fine-tune"}, {"expires_after": {"anchor": "created_at", "seconds": 3600}}]:
            with pytest.raises(openai.BadRequestError):
                client.files.create(**{"file": ("a", b"a"), "purpose": "batch"} | options)
        with pytest.raises(openai.APIStatusError, match="413"):
            client.files.create(file=("a", content * 2), purpose="batch")
        with server.connect() as leaving:
            leaving.sendall(
                b"POST /v1/files HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b\r\n"
                b"Content-Length: 999\r\n\r\n"
                b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nhalf of a file'
            )
        for name in ["../lock", "..%2Flock", f"{files[0].id}.json", f"{files[0].id}%00"]:
            assert server.request("GET", f"/v1/files/{name}/content")[0] == 404
            assert server.request("DELETE", f"/v1/files/{name}")[0] == 404
        assert all(client.files.delete(file.id).deleted for file in files)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["lock"]


@pytest.mark.sanitize
def test_a_batch_from_start_to_end(client):
    created = submit(
        client, lines(2) + b"{broken\n" + lines(1, temperature=-1).replace(b"row-0", b"cold"), metadata={"a": "b"}
    )
    client.files.delete(created.input_file_id)
    batch = Batch.model_validate(await_end(client, created).to_dict())
    assert (created.status, batch.status, batch.metadata) == ("validating", "completed", {"a": "b"})
    assert batch.request_counts.to_dict() == {"total": 4, "completed": 2, "failed": 2}
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert [row["custom_id"] for row in rows_of(client, batch.output_file_id)] == ["row-0", "row-1"]
    assert [row["line"] for row in rows_of(client, batch.error_file_id)] == [3, 4]
    assert client.files.retrieve(batch.output_file_id).purpose == "batch_output"
    assert next(iter(client.batches.list(limit=1))).id == batch.id
    with pytest.raises(openai.ConflictError):
        client.batches.cancel(batch.id)
    with pytest.raises(openai.NotFoundError):
        client.batches.create(input_file_id=created.input_file_id, endpoint="/v1/completions", completion_window="24h")


@pytest.mark.sanitize
def test_a_file_without_requests_fails_its_batch(client):
    batch = await_end(client, submit(client, b"\n\n"))
    assert (batch.status, batch.errors.data[0].code) == ("failed", "invalid_file")


@pytest.mark.sanitize
def test_live_requests_pass_a_batch_and_cancelling_keeps_its_finished_rows(start_server):
    with start_server("--max-num-seqs=2") as server, server.client() as client:
        long, queued = submit(client, lines(3000, max_tokens=200)), submit(client, lines(1))
        await_batch(client, long, lambda now: now.request_counts.completed > 0)
        assert client.completions.create(model="toy", prompt="a", max_tokens=1).usage.completion_tokens == 1
        assert client.batches.cancel(queued.id).status == "cancelled"
        assert client.batches.cancel(long.id).status == "cancelling"
        batch = await_end(client, long)
        assert batch.status == "cancelled"
        assert 0 < len(rows_of(client, batch.output_file_id)) == batch.request_counts.completed < 3000
        wait_for(server.is_idle)


def test_a_batch_survives_kills_restarts_and_a_wrong_server(start_server, millrace, toy_model, tmp_path):
    content, flags = lines(400, max_tokens=30), ["--deterministic", "--max-num-seqs=4"]
    with start_server(*flags) as server, server.client() as client:
        batch = submit(client, content)
        done = await_batch(client, batch, lambda now: now.request_counts.completed > 0).request_counts.completed
        server.kill()
    with start_server(*flags, "--seed=1") as server, server.client() as client:
        paused = await_batch(client, batch, lambda now: now.errors or now.status == "completed")
        assert paused.status == "completed" or "--seed" in paused.errors.data[0].message
    with start_server(*flags) as server, server.client() as client:
        await_batch(client, batch, lambda now: now.request_counts.completed > done or now.status == "completed")
    with start_server(*flags) as server, server.client() as client:
        output = client.files.content(await_end(client, batch).output_file_id).content
        assert server.metric("vllm:generation_tokens_total") <= 30 * (400 - done)

    (tmp_path / "in.jsonl").write_bytes(content)
    millrace("run", toy_model, *TOY_FLAGS, "--deterministic", "-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl")
    assert output == (tmp_path / "out.jsonl").read_bytes()


@pytest.mark.parametrize("change", ["the model", "--tool-call-parser"])
def test_a_waiting_batch_keeps_to_what_its_server_had_loaded(start_server, tmp_path, change):
    def retrain(strength):
        shutil.rmtree(tmp_path / "adapter", ignore_errors=True)
        return write_toy_adapter(tmp_path / "adapter", strength)

    flags = ["--lora-modules", f"tuned={retrain(1)}"]
    with start_server(*flags) as server, server.client() as client:
        retrain(2 if change == "the model" else 1)
        ahead, batch = submit(client, lines(2000, max_tokens=1000)), submit(client, lines(1))
        server.kill()
    parser = ["--tool-call-parser=hermes"] * (change == "--tool-call-parser")
    with start_server(*flags, *parser) as server, server.client() as client:
        paused = await_batch(client, batch, lambda now: now.errors or now.status == "completed")
        assert paused.status == "validating" and f"What changed: {change}" in paused.errors.data[0].message
        client.batches.cancel(ahead.id)
    retrain(1)
    with start_server(*flags) as server, server.client() as client:
        assert await_end(client, batch).request_counts.completed == 1


def test_cancelling_under_another_model_publishes_the_rows_without_waiting_for_a_turn(start_server):
    with start_server("--max-num-seqs=2", "--tool-call-parser=hermes") as server, server.client() as client:
        batch = submit(client, lines(3000, max_tokens=100))
        await_batch(client, batch, lambda now: now.request_counts.completed > 0)
    with start_server("--served-model-name=other", "--seed=1") as server, server.client() as client:
        done = await_batch(client, batch, lambda now: now.errors).request_counts.completed
        running = await_batch(client, submit(client, lines(3000, max_tokens=1000)), lambda now: now.in_progress_at)
        client.batches.cancel(batch.id)
        batch = await_end(client, batch)
        assert (batch.status, batch.errors) == ("cancelled", None)
        assert 0 < done <= len(rows_of(client, batch.output_file_id)) == batch.request_counts.completed
        assert client.batches.retrieve(running.id).status == "in_progress"


@pytest.mark.parametrize("restarts", [False, True])
def test_cancelling_on_a_full_disk(start_server, tmp_path, restarts):
    def check_end(client):
        ended = await_end(client, batch)
        assert ended.status == await_end(client, waiting).status == "cancelled"
        assert 0 < len(rows_of(client, ended.output_file_id)) == ended.request_counts.completed

    with start_server("--max-num-seqs=2") as server, server.client() as client:
        batch, waiting = submit(client, lines(3000, max_tokens=100)), submit(client, lines(1))
        await_batch(client, batch, lambda now: now.request_counts.completed > 0)
        room = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        with pytest.raises(openai.InternalServerError, match="File too large") as refusal:
            submit(client, lines(1))
        assert [client.batches.cancel(each.id).status for each in (waiting, batch)] == ["cancelling"] * 2
        reason = await_batch(client, batch, lambda now: now.errors).errors.data[0].message
        assert "File too large" in reason and "/" not in reason + refusal.value.body["message"]
        if restarts:
            server.kill()
        else:
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, room)
            check_end(client)
    with start_server() as server, server.client() as client:
        check_end(client)


def test_damaged_records_are_skipped_and_named_and_their_files_kept(start_server, tmp_path):
    state = tmp_path / "state"
    with start_server("--max-num-seqs=2") as server, server.client() as client:
        lost, kept = (client.files.create(file=("a", b"text"), purpose="batch") for _ in range(2))
        batch, odd = submit(client, lines(3000, max_tokens=100)), submit(client, lines(1))
        await_batch(client, batch, lambda now: now.request_counts.completed > 0)
    (state / "files" / f"{lost.id}.json").write_text("")
    record = state / "batches" / f"{odd.id}.json"
    record.write_text(record.read_text().replace('"validating"', "7"))
    (state / "batches" / f"{batch.id}.work" / "settings.json").write_text("")
    with start_server() as server, server.client() as client:
        assert f"{lost.id}.json" in server.log.read_text() and f"{odd.id}.json" in server.log.read_text()
        assert kept in client.files.list() and lost not in client.files.list()
        client.batches.cancel(batch.id)
        [error] = await_end(client, batch).errors.data
        assert error.code == "batch_damaged" and "/" not in error.message
    assert (state / "files" / f"{lost.id}.jsonl").read_text() == "text"
    assert (state / "batches" / f"{batch.id}.damaged" / "input.jsonl").exists()


def test_the_files_are_private_and_have_a_quota(start_server, tmp_path):
    def upload(size):
        return client.files.create(file=("a", b"a" * size), purpose="batch")

    (tmp_path / "state" / "files").mkdir(0o755, parents=True)
    with start_server("--max-storage=100000") as server, server.client() as client:
        first = upload(60_000)
        await_end(client, submit(client, lines(1)))
        await_batch(client, submit(client, lines(50, max_tokens=4000)), lambda now: now.in_progress_at)
        made = [path for path in (tmp_path / "state").rglob("*") if path.name != "lock"]
        assert len(made) > 10 and [path for path in made if path.stat().st_mode & 0o077] == []
    with start_server("--max-storage=100000") as server, server.client() as client:
        with pytest.raises(openai.APIStatusError, match="413.*--max-storage"):
            upload(60_000)
        client.files.delete(first.id)
        assert upload(60_000).bytes == 60_000


def test_more_rows_than_openai_allows(client):
    batch = await_end(client, submit(client, lines(50_001, max_tokens=1)))
    assert len(rows_of(client, batch.output_file_id)) == batch.request_counts.completed == 50_001


def test_a_disk_fault_before_the_first_row_pauses_a_batch(start_server, tmp_path):
    with start_server() as server, server.client() as client:
        ahead, batch = submit(client, lines(2000, max_tokens=1000)), submit(client, lines(1))
        (tmp_path / "state" / "batches" / f"{batch.id}.work" / "output.jsonl.journal").mkdir()
        client.batches.cancel(ahead.id)
        paused = await_batch(client, batch, lambda now: now.errors)
        assert (paused.status, paused.errors.data[0].code) == ("validating", "batch_paused")


@pytest.mark.parametrize(("flags", "completed"), [([], 0), (["--tool-call-parser=hermes"], 1)])
def test_the_tool_call_parser_applies_to_batches(start_server, tmp_path, flags, completed):
    (tmp_path / "template").write_text("{{ tools | tojson }}{% for turn in messages %}{{ turn.content }}{% endfor %}")
    tools = [{"type": "function", "function": {"name": "clock"}}]
    body = {"model": "toy", "messages": [{"role": "user", "content": "Hi"}], "tools": tools, "max_tokens": 2}
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    with start_server("--chat-template", tmp_path / "template", *flags) as server, server.client() as client:
        file = client.files.create(file=("requests.jsonl", json.dumps(line).encode()), purpose="batch")
        batch = client.batches.create(input_file_id=file.id, endpoint=line["url"], completion_window="24h")
        assert await_end(client, batch).request_counts.completed == completed
