"""How `plan` ranks, constrains and explains, and what it does with a user's files."""

import bisect
import json
import math
import os
import shutil
import subprocess

import pytest
from jobs import request_line

BIG_JOB = ["--num-prompts", 2_000_000, "--input-len", 400, "--output-len", 30]
PLAIN = ["-q", "none", "--kv-cache-dtype", "auto"]
MISTRAL = "mistral-7b-instruct-v0.3"


def write_json(path, **fields):
    path.write_text(json.dumps({"format": 1} | fields))
    return path


@pytest.mark.sanitize
def test_the_whole_catalogue_is_ranked_by_cost(plan):
    answer = plan(*BIG_JOB, "--deadline", "8h", "--min-score", "mmlu=0.6", "--license", "permissive")
    options = answer["options"]
    meeting = [option for option in options if option["meets_constraints"]]
    assert len({option["model"] for option in options}) == 34 and len({option["gpu"] for option in options}) == 12
    assert meeting == options[: len(meeting)] and meeting[0]["command"] in answer["text"]
    assert [option["cost"] for option in meeting] == sorted(option["cost"] for option in meeting)
    assert options[answer["fastest"]]["hours"] == min(option["hours"] for option in meeting) < meeting[0]["hours"]
    for option in options:
        allowed = option["license"] in {"MIT", "Apache-2.0"} and option["scores"].get("mmlu", {}).get("score", 0) >= 0.6
        assert option["meets_constraints"] == (allowed and option["fits"] and option["hours_range"][1] <= 8)
        if option["fits"]:
            assert (
                option["basis"] == "predicted" and option["hours_range"][0] < option["hours"] < option["hours_range"][1]
            )
            assert option["cost"] == pytest.approx(option["hours"] * option["price_per_hour"])
            assert option["cost_per_million_output_tokens"] == pytest.approx(option["cost"] / 60)
            assert option["output_tokens_per_s"] * option["hours"] * 3600 == pytest.approx(60e6)


def test_interruptible_prices_are_not_ranked_against_rentals(plan):
    flags = [MISTRAL, "--gpu", "rtx-3060,rtx-3090", "-q", "int4", "--kv-cache-dtype", "fp8"]
    rental, batch = plan(*flags)["options"]
    assert (rental["gpu"], batch["price_tier"]) == ("rtx-3090", "batch") and batch["cost"] < rental["cost"]
    own_prices = plan(*flags, "--price-per-hour", "0.5,rtx-3060=0.04")["options"]
    assert [(option["gpu"], option["price_per_hour"]) for option in own_prices] == [
        ("rtx-3060", 0.04),
        ("rtx-3090", 0.5),
    ]


def test_a_deadline_counts_cards_at_the_slow_end(plan):
    flags = [MISTRAL, "--gpu", "h100", *PLAIN, *BIG_JOB, "--deadline", "2h"]
    refused = plan(*flags)
    cards = math.ceil(refused["options"][0]["hours_range"][1] / 2)
    assert cards > math.ceil(refused["options"][0]["hours"] / 2)
    assert "In the way: --deadline" in refused["text"] and f"--max-cards {cards}" in refused["text"]
    [option] = plan(*flags, "--max-cards", cards)["options"]
    assert option["meets_constraints"] and option["cards_needed"] == cards > 1
    assert option["command"].endswith(f"--shard 0/{cards}") and option["cost_per_month"] == pytest.approx(
        2.69 * 730 * cards
    )


def test_several_cards_cost_what_their_shards_do(plan):
    flags = [MISTRAL, "--gpu", "h100", *PLAIN, "--input-len", 500, "--output-len", 4000, "--num-prompts"]
    answer = plan(*flags, 2000, "--deadline", "60s", "--max-cards", 64)
    [option], cards = answer["options"], answer["options"][0]["cards_needed"]
    [shard] = plan(*flags, math.ceil(2000 / cards))["options"]
    assert option["cost"] == pytest.approx(cards * shard["cost"]) and option["billed_hours"] > 1.05 * option["hours"]
    assert f"on {cards} of them" in answer["advice"]


def test_a_model_does_not_win_by_leaving_rows_out(plan, toy_model, tmp_path):
    short = shutil.copytree(toy_model, tmp_path / "short")
    config = json.loads((short / "config.json").read_text())
    (short / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 64}))
    (tmp_path / "in.csv").write_text("\n".join(["text", "a", "b" * 500, "c" * 5000]))
    job = ["-i", "in.csv", "--prompt", "{text}", "--max-tokens", 1]
    best, other = plan(short, toy_model, "--gpu", "cpu", "-q", "none", *job)["options"]
    assert best["meets_constraints"] and (other["model"], other["obstacles"][0]["constraint"]) == (
        str(short),
        "context",
    )


def test_the_longest_label_must_fit(plan, toy_model, tmp_path):
    (tmp_path / "in.csv").write_text("text\n" + "a" * 300)
    job = ["-i", "in.csv", "--prompt", "{text}", "--labels", "a,b," + "z" * 400]

    def option(kib):
        return plan(toy_model, "--gpu", "cpu", "-q", "none", *job, "--memory-limit", f"{kib}KiB")["options"][0]

    least = bisect.bisect(range(8192), False, lo=1, key=lambda kib: option(kib)["fits"])
    assert 700 < option(least)["max_model_len"] < 800


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--budget", 0.000001], "In the way: --budget"),
        (["--min-score", "mmlu=0.9"], "mmlu is 0.848, under 0.9"),
        (["gemma-2-9b-it", "--license", "permissive"], "its licence is Gemma Terms of Use"),
        (["qwen3-8b", "--min-score", "mmlu=0.5"], "no mmlu score, only mmlu_redux"),
        ([MISTRAL, "--gpu", "rtx-3060", "-q", "none"], "In the way: memory"),
        ([MISTRAL, "--gpu", "cpu", "--memory-limit", "3GiB"], "In the way: memory"),
        (["phi-3-mini-4k-instruct", "--input-len", 5000], "the context holds 4,096"),
        ([MISTRAL, "--deadline", "1ms", "--max-cards", 1_000_000], "one request alone takes longer"),
        (["gemma-2-9b-it", "--license", "permissive", "--budget", 0], "No single constraint"),
    ],
)
def test_it_names_what_is_in_the_way(plan, flags, message):
    answer = plan(*flags)
    assert answer["recommended"] is None and message in answer["advice"]


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--gpu", "4090"], 2, "Did you mean rtx-4090?"),
        (["--gpu", "trainium"], 2, "These are known: cpu, rtx-3060"),
        (["--price-per-hour", "h10=2"], 2, "Did you mean h100"),
        (["mistrel-7b"], 1, f"Did you mean {MISTRAL}?"),
        (["google/gemma-2-9b-i"], 1, "Did you mean gemma-2-9b-it"),
        (["--min-score", "mlmu=0.5"], 2, "mmlu"),
        (["--min-score", "mmlu=60"], 2, "from 0 to 1"),
        (["--min-score", "perplexity=9"], 2, "lower is better"),
        (["--prompt", "{text}"], 2, "needs -i"),
        (["--rows", 5], 2, "needs -i"),
        (["-i", "in.csv", "--rows", 5, "--shard", "0/2"], 2, "cannot go with --rows"),
        (["-i", "in.csv", "--journal", "none"], 1, "no file none"),
        (["-i", "in.csv", "--num-prompts", 5], 2, "cannot go with -i"),
        (["--device", "cpu", "--gpu", "h100"], 2, "contradicts"),
        (["--results", "a.json", "--json", "a.json"], 1, "would overwrite"),
    ],
)
def test_refusals(millrace, flags, code, message):
    assert message in millrace("plan", *flags, code=code, env=os.environ | {"HF_HUB_OFFLINE": "1"}).stderr


def test_a_users_catalogue_adds_and_replaces(millrace, plan, toy_model, tmp_path):
    card = {"compute_capability": 8.6, "usable_gib": 47, "gb_per_s": 768, "fp16_tflops": 155, "price_per_hour": 0.4}
    config = json.loads((toy_model / "config.json").read_text())
    own = write_json(
        tmp_path / "own.json",
        cards=[card | {"name": "a6000"}, card | {"name": "h100"}],
        models=[{"name": "toy", "license": "MIT", "config": config, "scores": [{"source": "us", "tickets": 0.9}]}],
    )
    options = plan("toy", "--gpu", "a6000,h100", *PLAIN, "--catalogue", own, "--min-score", "tickets=0.8")["options"]
    assert [(option["price_per_hour"], option["meets_constraints"]) for option in options] == [(0.4, True)] * 2
    assert options[0]["hours_range"] == options[1]["hours_range"]  # Its name alone does not make it a fitted card.
    assert "tickets 0.9" in millrace("plan", "--list", "--catalogue", own).stdout
    write_json(own, cards=[card | {"name": "a6000", "gb_per_s": "768"}])
    assert '"gb_per_s" of cards[0]' in millrace("plan", "--catalogue", own, code=1).stderr


def test_own_scores_override_published_ones(plan, tmp_path):
    score = {"model": "mistralai/Mistral-7B-Instruct-v0.3", "task": "mmlu", "n": 500}
    results = [
        score | {"quantization": "none", "score": 0.65},
        score | {"quantization": "int4", "score": 0.58},
        score | {"quantization": "fp8", "score": 0.25, "random_weights": True},
    ]
    path = write_json(tmp_path / "eval.json", results=results)
    answer = plan(MISTRAL, "--gpu", "h100", "--kv-cache-dtype", "auto", "--min-score", "mmlu=0.62", "--results", path)
    seen = {
        option["quantization"]: (option["scores"]["mmlu"], option["meets_constraints"]) for option in answer["options"]
    }
    assert {name: (score["score"], score["of_this_format"], meets) for name, (score, meets) in seen.items()} == {
        "none": (0.65, True, True),
        "int8": (0.65, False, True),
        "fp8": (0.65, False, True),
        "int4": (0.58, True, False),
    }
    assert "random weights" in answer["text"]


def test_a_score_with_the_same_cache_comes_first(plan, tmp_path):
    score = {"model": "mistralai/Mistral-7B-Instruct-v0.3", "task": "mmlu", "quantization": "fp8"}
    results = [
        score | {"kv_cache_dtype": "bfloat16", "score": 0.65, "n": 500},
        score | {"kv_cache_dtype": "fp8", "score": 0.55, "n": 100},
    ]
    path = write_json(tmp_path / "eval.json", results=results)
    options = plan(MISTRAL, "--gpu", "h100", "-q", "fp8", "--results", path)["options"]
    scores = {option["kv_cache_dtype"]: option["scores"]["mmlu"]["score"] for option in options}
    assert scores == {"auto": 0.65, "fp8": 0.55}


def test_a_deterministic_run_on_a_gpu_measures_only_such_jobs(plan, tmp_path):
    cell = {"model": MISTRAL, "input_len": 128, "output_len": 128, "requests": 1000, "seconds": 9}
    settings = {"models": [{"deterministic": True}]}
    path = write_json(tmp_path / "bench.json", cells=[cell], settings=settings, hardware={"device": "h100"})
    flags = [MISTRAL, "--gpu", "h100", "-q", "none", "--kv-cache-dtype", "auto", "--results", path]
    flags += ["--input-len", 128, "--output-len", 128, "--num-prompts", 1000]
    assert plan(*flags, "--deterministic")["options"][0]["basis"] == "measured"
    answer = plan(*flags)
    assert answer["options"][0]["basis"] == "predicted" and "ran with --deterministic" in answer["text"]


def test_measured_cells_take_precedence_and_calibrate_the_rest(result_of, plan, toy_model):
    flags = [toy_model, "--load-format", "dummy", "--device", "cpu", "-q", "none"]
    # An answer so short that it arrives in one piece would have no time between its tokens.
    cells = result_of("bench", *flags, "--threads", 1, "--workload", "64/8x32,64/240x16@1")["cells"]
    flags += ["--results", "bench.json", "--output-len", 8, "--input-len"]
    [measured] = plan(*flags, 64, "--num-prompts", 1000)["options"]
    assert measured["basis"] == measured["single_stream_basis"] == "measured" and measured["hours_range"] is None
    assert measured["output_tokens_per_s"] == pytest.approx(cells[0]["output_tokens_per_s"])
    assert measured["single_stream_tokens_per_s"] == cells[1]["per_user_tokens_per_s"]
    other = plan(*flags, 900, "--num-prompts", 1000)
    assert other["options"][0]["basis"] == "predicted" and other["hardware"]["devices"][0]["fitted_cells"] == 2
    assert "other than --threads 3" in plan(*flags, 64, "--threads", 3)["text"]


@pytest.mark.sanitize
def test_a_real_job_is_counted_as_it_then_runs(result_of, plan, build_dir, toy_model, tmp_path):
    documents = [f"{letter * 150} question {number}" for number in range(5) for letter in "abcd"]
    (tmp_path / "my rows.csv").write_text("\n".join(["text", *documents, documents[0], "x" * 5000]))
    job = ["-i", "my rows.csv", "--prompt", "It's $HOME; `id`:\n{text}", "--max-tokens", 3, "--ignore-eos"]
    flags = [toy_model, "--load-format", "dummy", "--device", "cpu", "--threads", 1, "-q", "none", *job]
    [option] = plan(*flags)["options"]

    environment = os.environ | {"PATH": f"{build_dir}:{os.environ['PATH']}"}
    line = option["command"] + " --json run.json"
    assert subprocess.run(["sh", "-c", line], cwd=tmp_path, env=environment, check=False).returncode == 3
    ran, counted = json.loads((tmp_path / "run.json").read_text()), option["job"]
    assert (counted["num_prompts"], counted["unusable_rows"]) == (20, 1) and (tmp_path / "my rows.out.csv").exists()
    totals = [20 * counted[name] for name in ["input_len", "cached_len", "output_len"]]
    assert totals == pytest.approx([ran["prompt_tokens"], ran["cached_tokens"], ran["output_tokens"]])
    assert result_of("run", *flags, "--dry-run")["shared_prefix_tokens"] == ran["cached_tokens"] > 2000


def test_without_a_tokenizer_it_says_that_it_estimates(plan, tmp_path):
    (tmp_path / "in.csv").write_text("text\n" + "word" * 100)
    answer = plan(MISTRAL, "--gpu", "h100", "-i", "in.csv", "--prompt", "{text}", "--output-len", 5)
    job = answer["options"][0]["job"]
    assert job["tokens_estimated"] and job["output_len"] == 5 and 100 < job["input_len"] < 120
    assert "for want of a tokenizer" in answer["advice"]


def test_without_a_tokenizer_choices_truncation_and_the_context_count(plan, tmp_path):
    def counted(*flags):
        [option] = plan(MISTRAL, "--gpu", "h100", "-q", "fp8", "--kv-cache-dtype", "fp8", *flags)["options"]
        assert option["fits"]
        return [option["job"][name] for name in ["num_prompts", "input_len", "output_len"]]

    (tmp_path / "in.jsonl").write_text(json.dumps(request_line(0, prompt="Hi", n=8)))
    assert counted("-i", "in.jsonl")[0] == 8
    (tmp_path / "in.csv").write_text("text\n" + "word" * 1000)
    table = ["-i", "in.csv", "--prompt", "{text}"]
    assert sum(counted(*table, "--max-model-len", 1100)[1:]) == 1100
    whole_steps = ["--no-enable-chunked-prefill", "--max-num-batched-tokens", 512]
    assert counted(*table, "--truncate", "text", "--max-tokens", 12, *whole_steps) == [1, 500, 12]


@pytest.mark.parametrize(
    ("fields", "words"), [({"protocol": {"subjects": ["law"]}}, "some subjects"), ({"model": "prod"}, '"prod", which')]
)
def test_a_score_of_something_else_is_left_out_aloud(plan, tmp_path, fields, words):
    score = {"model": "mistralai/Mistral-7B-Instruct-v0.3", "task": "mmlu", "n": 5, "score": 0.2} | fields
    answer = plan(MISTRAL, "--gpu", "h100", "--results", write_json(tmp_path / "eval.json", results=[score]))
    assert words in answer["text"] and answer["options"][0]["scores"]["mmlu"]["score"] > 0.5


def test_float32_gains_nothing_from_integer_kernels_and_takes_no_fp8_cache(plan):
    def options(*flags):
        return plan(MISTRAL, "--gpu", "cpu", "--memory-limit", "64GiB", "--output-len", 1, *flags)["options"]

    [rounded], [exact] = (options("-q", "q4_0", "--dtype", dtype) for dtype in ["bfloat16", "float32"])
    assert exact["hours"] > 1.5 * rounded["hours"]
    assert not any(option["fits"] for option in options("--dtype", "float32", "--kv-cache-dtype", "fp8"))


def test_a_small_cell_does_not_stand_for_a_large_job(plan, tmp_path):
    cell = {"model": "elsewhere/configs/mistral-7b", "quantization": "int4", "input_len": 128, "output_len": 128}
    cells = [cell | {"requests": 64, "seconds": 0.94}, cell | {"requests": 8, "seconds": 1, "device": "Abacus"}]
    results = write_json(tmp_path / "bench.json", hardware={"device": "NVIDIA H100 80GB HBM3"}, cells=cells)
    flags = [MISTRAL, "--gpu", "h100", "-q", "int4", "--kv-cache-dtype", "auto", "--results", results, "--num-prompts"]
    answers = [plan(*flags, prompts) for prompts in [4, 64, 50_000]]
    assert [answer["options"][0]["basis"] for answer in answers] == ["predicted", "measured", "predicted"]
    assert '"Abacus", which no catalogue describes' in answers[0]["text"]
