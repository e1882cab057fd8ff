"""`millrace bench` on an engine in its own process."""

import json
from pathlib import Path

import pytest


@pytest.fixture
def bench(millrace, toy_model, tmp_path):
    """Runs a sweep on the toy model, and returns its result file."""

    def run(*flags, code=0):
        result = tmp_path / "result.json"
        millrace(
            "bench",
            toy_model,
            "--load-format=dummy",
            "--device=cpu",
            "--threads=1",
            "--json",
            result,
            *flags,
            code=code,
        )
        return json.loads(result.read_text())

    return run


@pytest.mark.sanitize
def test_lists_are_swept_with_fresh_prompts(bench):
    result = bench(
        "--input-len=40,70", "--output-len=5", "--num-prompts=6", "--concurrency=1,3", "--price-per-hour=3.6"
    )
    assert (result["format"], result["complete"]) == (1, True)
    assert [(cell["input_len"], cell["concurrency"]) for cell in result["cells"]] == [
        (40, 1),
        (40, 3),
        (70, 1),
        (70, 3),
    ]
    for cell in result["cells"]:
        assert (cell["requests"], cell["failed"], cell["cached_tokens"], cell["random_weights"]) == (6, 0, 0, True)
        assert cell["output_tokens_per_s"] * cell["seconds"] == pytest.approx(6 * 5)
        assert cell["total_tokens_per_s"] * cell["seconds"] == pytest.approx(6 * (5 + cell["input_len"]))
        assert cell["cost_per_million_output_tokens"] == pytest.approx(1000 / cell["output_tokens_per_s"])
        assert cell["ttft_ms"]["samples"] == 6
        assert cell["peak_memory_bytes"] > 0 and cell["load_seconds"] > 0
        assert cell["tokens_per_joule"] is None


def test_a_shared_prefix_is_reused_but_not_from_the_warm_up(bench):
    [cell] = bench("--workload=128+8/1x5@1", "--warmup=50ms")["cells"]
    assert (cell["input_len"], cell["cached_tokens"], cell["tpot_ms"]["mean"]) == (136, 4 * 128, None)


def test_what_does_not_fit_is_recorded_and_the_sweep_goes_on(bench):
    cells = bench("--workload=5000/1x1,8/2x2", "--quantization=awq,q8_0", "--kv-cache-dtype=fp8", code=3)["cells"]
    assert [cell["error"] is None for cell in cells[2:]] == [False, True]
    assert "does not fit" in cells[2]["error"] and cells[2]["output_tokens_per_s"] is None
    assert (cells[3]["quantization"], cells[3]["kv_cache_dtype"]) == ("q8_0", "fp8")


def test_a_stopped_sweep_resumes(bench, tmp_path):
    flags = ["--workload=8/2x2,9/2x2", "--resume"]
    whole = bench(*flags)
    (tmp_path / "result.json").write_text(json.dumps(whole | {"complete": False, "cells": whole["cells"][:1]}))
    resumed = bench(*flags)
    assert resumed["cells"][0] == whole["cells"][0] and resumed["cells"][1]["input_len"] == 9
    assert bench("--workload=7/2x2", "--resume", code=1) == resumed


def test_timed_and_open_loads(bench):
    [timed] = bench("--workload=8/2@2", "--duration=100ms")["cells"]
    assert timed["requests"] >= 1 and timed["output_tokens"] == 2 * timed["requests"]
    [poisson] = bench("--workload=8/2x20", "--request-rate=500", "--goodput=e2e:1e9")["cells"]
    assert poisson["goodput_per_s"] == poisson["requests_per_s"]


def test_data_sets(bench, tmp_path):
    turns = [{"from": "human", "value": "abc"}, {"from": "gpt", "value": "unsent"}]
    (tmp_path / "sharegpt.json").write_text(json.dumps([{"conversations": turns}]))
    (tmp_path / "batch.jsonl").write_text(json.dumps({"body": {"messages": [{"role": "user", "content": "abc"}]}}))
    for name in ["sharegpt.json", "batch.jsonl"]:
        [cell] = bench("--dataset", tmp_path / name, "--num-prompts=1", "--output-len=2")["cells"]
        assert (cell["input_len"], cell["prompt_tokens"]) == (None, len("<user\nabc>\n<assistant\n"))


@pytest.mark.parametrize(
    "shape", sorted((Path(__file__).parents[2] / "benchmarks/configs").iterdir()), ids=lambda p: p.name
)
def test_shape_files_agree_with_the_published_configs(shape, test_data):
    published = json.loads(
        next(test_data("models").glob(f"{shape.name.replace('mini', 'mini-4k')}*/config.json")).read_text()
    )
    ours = json.loads((shape / "config.json").read_text())
    assert ours == {key: published.get(key, key == "tie_word_embeddings") for key in ours}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "MODEL or --url is required"),
        (["m", "--input-len=8", "--shared-prefix-len=9"], "includes the shared prefix"),
        (["m", "--duration=1s"], "needs --concurrency or --request-rate"),
        (["m", "--workload=8/8", "--output-len=4"], "--workload gives the lengths"),
        (["m", "--timeout=1s"], "--timeout needs --url"),
        (["--url=unused", "--quantization=fp8"], "cannot change a server"),
        (["--url=unused"], "must begin with http"),
    ],
)
def test_contradictions_are_refused(millrace, flags, message):
    assert message in millrace("bench", *flags, code=2).stderr
