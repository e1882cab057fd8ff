"""EleutherAI's lm-eval against the server, through its `local-completions` client."""

import json
import os
import re
import shutil
import subprocess

import pytest
import transformers
from random_models import reference_logprobs
from serving import Server

FACTS = {"The capital of France is": "Paris", "The capital of Japan is": "Tokyo", "The capital of Italy is": "Rome"}


def write_tasks(folder):
    """One task for each way in which lm-eval asks: scoring a choice, scoring a whole text, and generating."""
    rows = ({"text": text, "answer": answer, "gold": gold} for gold, (text, answer) in enumerate(FACTS.items()))
    (folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": str(folder / "facts.jsonl")},
        "test_split": "train",
    }
    tasks = {
        "choose": {"output_type": "multiple_choice", "doc_to_target": "gold", "doc_to_choice": list(FACTS.values())},
        "score": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "{{text}} {{answer}}"},
        "generate": {
            "output_type": "generate_until",
            "doc_to_target": " {{answer}}",
            "generation_kwargs": {"until": [".", ","], "max_gen_toks": 8},
        },
    }
    for name, task in tasks.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name, "doc_to_text": "{{text}}"} | data | task))
    return ",".join(tasks)


def assert_samples_agree_with_transformers(folder, real_model):
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)

    def asked_and_answered(task):
        [path] = folder.rglob(f"samples_{task}_*.jsonl")
        samples = [json.loads(line) for line in path.read_text().splitlines()]
        assert len(samples) == len(FACTS)
        return [pair for row in samples for pair in zip(row["arguments"].values(), row["filtered_resps"], strict=True)]

    def expect_score(score, context, continuation):
        tokens = tokenizer.encode(continuation)
        expected = reference_logprobs(model, context + tokens, len(tokens)).sum().item()
        assert float(score) == pytest.approx(expected, abs=0.002)

    for asked, (score, _) in asked_and_answered("choose"):
        expect_score(score, tokenizer.encode(asked["arg_0"]), asked["arg_1"])
    for asked, score in asked_and_answered("score"):
        expect_score(score, [tokenizer.bos_token_id], asked["arg_0"])
    for asked, text in asked_and_answered("generate"):
        prompt = tokenizer(asked["arg_0"], return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=8, do_sample=False)[0, prompt.input_ids.shape[1] :]
        assert text == re.split("[.,]", tokenizer.decode(tokens, skip_special_tokens=True))[0]


@pytest.mark.slow
def test_local_completions(build_dir, real_model, tmp_path):
    program = shutil.which("lm_eval") or pytest.skip("lm_eval is not on the PATH: pip install 'lm-eval[api]'")
    flags = ["--served-model-name=smol", "--dtype=float32", "--threads=1"]
    with Server(build_dir, real_model, tmp_path / "state", *flags) as server:
        settings = f"model=smol,base_url={server.url}/v1/completions,tokenizer={real_model},num_concurrent=2"
        command = [program, "--model=local-completions", f"--model_args={settings}", "--batch_size=2", "--log_samples"]
        command += [f"--tasks={write_tasks(tmp_path)}", f"--include_path={tmp_path}", f"--output_path={tmp_path}/out"]
        offline = {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
        subprocess.run(command, env=os.environ | offline, check=True)
    assert_samples_agree_with_transformers(tmp_path / "out", real_model)
