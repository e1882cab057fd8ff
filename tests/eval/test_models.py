"""Models of this process, against transformers, `millrace run` and `millrace serve`."""

import json
import math

import pytest
import torch
from evals import read_lines
from random_models import add_random_adapters, choose_adapter, random_model, save_model
from serving import TOY_FLAGS, Server

EXACT = ["--device=cpu", "--dtype=float32", "--threads=1"]
TEXT = "The wheel turns while the water runs, and the miller sleeps. Déjà vu.\n" * 4

torch.set_num_threads(1)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, encoding="utf-8")
    return tmp_path / "text.txt"


@torch.no_grad()
def predictions(model, window):
    """The log-probabilities of the whole vocabulary at each scored position, and the tokens that are there."""
    windows = torch.tensor(list(TEXT.encode())).split(window)
    logits = torch.cat([model(tokens[None]).logits[0, :-1] for tokens in windows])
    return logits.double().log_softmax(-1), torch.cat([tokens[1:] for tokens in windows])


def test_perplexity_and_divergence_agree_with_transformers(evaluate, tmp_path, text):
    model = random_model("llama")
    folder = save_model(model, tmp_path / "model")
    wrapped, flags = add_random_adapters(model, tmp_path, {"tuned": {"r": 2, "target_modules": ["o_proj"]}})
    document = evaluate(folder, *EXACT, "--text", text, "--window=100", "--max-num-batched-tokens=64", *flags)
    base, tuned = document["results"]

    p, tokens = predictions(choose_adapter(wrapped, "base"), 100)
    q, _ = predictions(choose_adapter(wrapped, "tuned"), 100)
    for result, logprobs in (base, p), (tuned, q):
        loss = -logprobs.gather(1, tokens[:, None]).mean().item()
        assert (result["score"], result["n"]) == (pytest.approx(math.exp(loss), rel=1e-4), len(tokens))
        assert result["metrics"]["bits_per_byte"]["score"] == pytest.approx(loss / math.log(2), rel=1e-4)
        assert result["ci95"][0] < result["score"] < result["ci95"][1]
    assert document["comparisons"][0]["difference"] == pytest.approx(tuned["score"] / base["score"] - 1)

    top = p.topk(20).indices
    p_top, q_top = (torch.cat([x := y.gather(1, top).exp(), 1 - x.sum(1, keepdim=True)], 1) for y in (p, q))
    divergence = tuned["metrics"]["kl_divergence"]["score"]
    assert divergence == pytest.approx((p_top * (p_top / q_top).log()).sum(1).mean().item(), rel=1e-3)
    assert 0 < divergence < (p.exp() * (p - q)).sum(1).mean()
    assert tuned["metrics"]["top_token_agreement"]["score"] == (p.argmax(1) == q.argmax(1)).double().mean()
    assert (tuned["reference"], tuned["adapter"]) == (base["label"], "tuned")


@pytest.mark.parametrize("chat", [False, True])
def test_mmlu_agrees_with_transformers(evaluate, tmp_path, chat):
    model = random_model("llama", seed=1)
    flags = ["--tasks=mmlu", "--shots=1", "--subjects=mill_lore", *["--chat"] * chat]
    (result,) = evaluate(save_model(model, tmp_path / "model"), *EXACT, *flags)["results"]
    question = '{0} {1},\n"why"?\nA. None\nB. {1}\nC. c\nD. d\nAnswer:'.format
    shot = "The following are multiple choice questions (with answers) about mill lore.\n\n" + question("dev", 0)
    assert len(result["items"]) == 7
    for number, item in enumerate(result["items"]):
        last = question("test", number)
        prompt = f"user: {shot}\nassistant: A\nuser: {last}\nassistant: " if chat else f"{shot} A\n\n{last} "
        shares = model(torch.tensor([list(prompt.encode())])).logits[0, -1, list(b"ABCD")].softmax(0)
        assert (item["answer"], item["confidence"]) == (
            "ABCD"[shares.argmax()],
            pytest.approx(shares.max().item(), abs=1e-3),
        )


@pytest.mark.sanitize
def test_formats_are_held_against_the_unquantised_model_and_kept(evaluate, toy_model, text):
    flags = [toy_model, *TOY_FLAGS, "-q", "q8_0,none", "--tasks=perplexity,gsm8k", "--text", text, "--limit=2"]
    first, again = (evaluate(*flags, "--max-tokens=3", "--shots=0") for _ in range(2))
    assert [(r["label"], r["quantization"], r["task"], r["reference"]) for r in first["results"]] == [
        ("toy", "none", "perplexity", None),
        ("toy", "none", "gsm8k", None),
        ("toy q8_0", "q8_0", "perplexity", "toy"),
        ("toy q8_0", "q8_0", "gsm8k", None),
    ]
    assert "random weights" in first["stdout"]
    assert again["results"] == first["results"] and again["stderr"].count("kept from an earlier run") == 4


def test_answers_under_a_shorter_context_are_not_reused_and_an_alias_is_only_the_label(evaluate, toy_model):
    flags = [toy_model, *TOY_FLAGS, "--tasks=gsm8k", "--shots=0", "--limit=1", "--max-tokens=20"]
    evaluate(*flags, "--no-enable-chunked-prefill", "--max-num-batched-tokens=32")
    document = evaluate(*flags)
    assert "kept from an earlier run" not in document["stderr"]
    assert [(result["model"], result["label"]) for result in document["results"]] == [(str(toy_model), "toy")]


def test_a_format_that_cannot_load_does_not_stop_the_rest(evaluate, tmp_path, text):
    folder = save_model(random_model("llama"), tmp_path / "model")
    results = evaluate(folder, *EXACT, "-q", "awq,fp8", "--text", text, code=1)["results"]
    assert [(result["score"] is None, result["error"] is None) for result in results] == [(True, False), (False, True)]


def test_a_local_judge_and_a_prompt_that_does_not_fit(evaluate, tmp_path):
    folder = save_model(random_model("llama", eos_token_id=list(range(128))), tmp_path / "model")
    (result,) = evaluate(folder, *EXACT, "--tasks=mt_bench", "--judge", folder, "--limit=1")["results"]
    assert (result["score"], result["counts"]["unparsed"], result["judge"]) == (None, 2, str(folder))
    (result,) = evaluate(folder, *EXACT, "--tasks=mmlu", "--max-model-len=64", code=1)["results"]
    assert result["score"] is None and "context length" in result["error"]


@pytest.mark.sanitize
def test_a_table_scores_as_its_job_does(millrace, evaluate, toy_model, tmp_path):
    (tmp_path / "t.csv").write_text("text,gold\n" + "".join(f"{'mill ' * i}{i},{'xyz'[i % 3]}\n" for i in range(30)))
    flags = [toy_model, *TOY_FLAGS, "--deterministic", "-i", tmp_path / "t.csv", "--prompt={text}", "--labels=x,y"]
    flags += ["--gold=gold", "--sample=20", "--max-model-len=100", "--truncate=text"]
    millrace("run", *flags, "-o", tmp_path / "out.jsonl", "--json", tmp_path / "run.json")
    (result,) = evaluate(*flags)["results"]
    rows = read_lines(tmp_path / "out.jsonl")
    assert [(i["output"], i["confidence"]) for i in result["items"]] == [(r["output"], r["confidence"]) for r in rows]
    assert result["score"] == json.loads((tmp_path / "run.json").read_text())["accuracy"]
    assert result["counts"]["truncated"] == sum(row["truncated"] for row in rows) > 0


def test_a_served_model_scores_as_it_does_in_process(evaluate, build_dir, toy_model, tmp_path, text):
    flags = ["--tasks=gsm8k,perplexity", "--text", text, "--limit=2", "--max-tokens=8", "--chat"]
    local = evaluate(toy_model, *TOY_FLAGS, "--deterministic", *flags)["results"]
    with Server(build_dir, toy_model, tmp_path / "state", *TOY_FLAGS, "--deterministic") as server:
        served = evaluate("--url", server.url, *flags)["results"]
    assert [result["items"] for result in served] == [result["items"] for result in local]
