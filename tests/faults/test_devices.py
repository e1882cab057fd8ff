"""A device that has no memory, fails, hangs or computes a NaN, under `run` and `serve`."""

import json
import os

import pytest
from confinement import with_limits
from jobs import request_line
from serving import TOY_FLAGS, Server, wait_for
from toy_weights import write_nan_checkpoint, write_toy_checkpoint

ON_GPU = ["--device=cuda", "--max-num-seqs=4", "--deterministic"]
TABLE = ["--prompt", "{text}", "--max-tokens", 4, "--ignore-eos", "--temperature", 1, *ON_GPU]


def gpu(**settings):
    return {"env": os.environ | {f"FAKE_GPU_{name}": str(value) for name, value in settings.items()}}


@pytest.fixture
def whole(shop):
    """The rows of an unbroken job on in.csv."""
    shop.write_csv("in.csv", [("id", "text"), *((row, f"ticket {row}") for row in range(60))])
    shop.run("in.csv", "whole.csv", *TABLE)
    return shop.read("whole.csv")


def assert_resumes(shop, whole):
    kept = shop.journalled_rows("out.csv")
    assert 0 < kept < len(whole)
    shop.run("in.csv", "out.csv", *TABLE)
    assert (shop.summary["resumed_rows"], shop.read("out.csv")) == (kept, whole)


def test_a_failed_device_stops_the_job_and_fails_no_row(shop, whole):
    log = shop.run("in.csv", "out.csv", *TABLE, code=1, **gpu(FAILS_AFTER=30))
    assert "fell off the bus" in log and "The same command resumes" in log
    assert all(row in whole for row in shop.read("out.csv"))
    assert_resumes(shop, whole)


def test_a_signal_ends_a_job_whose_device_hangs(shop, whole):
    with shop.start("in.csv", "out.csv", *TABLE, **gpu(HANGS_AFTER=30)) as process:
        shop.wait_for_rows(process, "out.csv", 4)
        process.terminate()
    assert process.returncode == 4
    assert_resumes(shop, whole)


@pytest.mark.slow
def test_a_job_gives_up_a_device_that_hangs(shop, whole):
    assert "the GPU does not answer" in shop.run("in.csv", "out.csv", *TABLE, code=1, **gpu(HANGS_AFTER=30))
    assert_resumes(shop, whole)


def test_no_memory_at_the_start_costs_a_job_nothing(shop, whole):
    shop.run("in.csv", "out.csv", *TABLE, code=1, **gpu(FAILS_AFTER=30))
    assert "no memory is left" in shop.run("in.csv", "out.csv", *TABLE, code=1, **gpu(FREE_MIB=200))
    assert "no memory is left" in shop.run("in.csv", "out.csv", *TABLE, "--device=cpu", "--memory-limit=1K", code=1)
    assert_resumes(shop, whole)


def test_a_model_that_the_system_has_no_memory_for(shop, whole):
    config = json.loads((shop.model / "config.json").read_text()) | {"hidden_size": 8192, "num_attention_heads": 64}
    large = write_toy_checkpoint(shop / "large")
    (large / "config.json").write_text(json.dumps(config))
    log = shop.run("in.csv", "out.csv", *TABLE, "--device=cpu", model=large, code=1, **with_limits(DATA=200 << 20))
    assert "memory" in log.splitlines()[-1] and not list(shop.folder.glob("out.*"))


@pytest.fixture(scope="module")
def nan_model(tmp_path_factory):
    return write_nan_checkpoint(tmp_path_factory.mktemp("nan"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("task", ["--max-tokens=1", "--labels=yes,no", "--embed", "--schema=schema.json"])
def test_a_nan_fails_its_own_row_even_if_that_computed_the_shared_prefix(shop, nan_model, device, task):
    (shop / "schema.json").write_text('{"enum": ["left", "right"]}')
    flags = ["--load-format=auto", f"--device={device}", "--deterministic", task, "--prompt", "{text}"]
    flags += ["--pooling=last"] if task == "--embed" else []
    # The NaN lies just past a page's end, with and without the six tokens that the chat template puts first.
    prefix = "x" * (64 if task == "--embed" else 58)
    texts = [f"{prefix}#first", *(f"{prefix}row {row}" for row in range(20)), f"{prefix}#last"]
    shop.write_csv("in.csv", [("text",), *zip(texts)])
    shop.write_csv("sound.csv", [("text",), *zip(texts[1:-1])])
    shop.run("sound.csv", "sound.jsonl", *flags, model=nan_model)
    shop.run("in.csv", "out.jsonl", *flags, model=nan_model, code=3)
    first, *others, last = shop.read("out.jsonl")
    assert others == shop.read("sound.jsonl")
    assert all(row["output"] is None and "not finite" in row["error"] for row in (first, last))


def test_a_nan_does_not_stay_in_a_servers_prefix_cache(build_dir, nan_model, tmp_path):
    def complete(ending):
        return server.request("POST", "/v1/completions", {"prompt": "x" * 64 + ending, "max_tokens": 1})

    with Server(build_dir, nan_model, tmp_path, *TOY_FLAGS, "--load-format=auto") as server:
        assert complete("#")[1]["error"]["code"] == "unusable_model_output"
        assert [complete("a")[1]["usage"]["prompt_tokens_details"]["cached_tokens"] for _ in range(2)] == [0, 64]


def test_a_server_whose_device_fails_exits_and_its_batch_resumes(shop, build_dir):
    def start(**options):
        return Server(build_dir, shop.model, shop / "state", *TOY_FLAGS, *ON_GPU, program=shop.binary.name, **options)

    shop.write_lines("in.jsonl", (request_line(row, prompt=f"Row {row}", max_tokens=4) for row in range(60)))
    with start(**gpu(FAILS_AFTER=30)) as server, server.client() as client:
        file = client.files.create(file=shop / "in.jsonl", purpose="batch")
        batch = client.batches.create(input_file_id=file.id, endpoint="/v1/completions", completion_window="24h")
        client.close()
        assert server.process.wait(120) == 1 and "fell off the bus" in server.log.read_text()
    with start() as server, server.client() as client:
        output = client.files.content(wait_for(lambda: client.batches.retrieve(batch.id).output_file_id)).content
        assert server.metric("vllm:generation_tokens_total") < 4 * 55
    shop.run("in.jsonl", "out.jsonl", *TOY_FLAGS, *ON_GPU)
    assert output == (shop / "out.jsonl").read_bytes()
