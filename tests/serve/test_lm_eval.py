"""EleutherAI's lm-eval against the server, through its `local-completions` client."""

import json
import math
import os
import shutil
import subprocess

import pytest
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


@pytest.mark.slow
def test_local_completions(build_dir, real_model, tmp_path):
    program = shutil.which("lm_eval") or pytest.skip("lm_eval is not on the PATH: pip install 'lm-eval[api]'")
    with Server(build_dir, real_model, tmp_path / "state", "--served-model-name=smol", "--threads=1") as server:
        settings = f"model=smol,base_url={server.url}/v1/completions,tokenizer={real_model},num_concurrent=2"
        command = [program, "--model=local-completions", f"--model_args={settings}", "--batch_size=2", "--log_samples"]
        command += [f"--tasks={write_tasks(tmp_path)}", f"--include_path={tmp_path}", f"--output_path={tmp_path}/out"]
        offline = {"HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
        subprocess.run(command, env=os.environ | offline, check=True)
    [results] = [json.loads(path.read_text())["results"] for path in (tmp_path / "out").rglob("results_*.json")]
    print(results)
    assert results["choose"]["acc,none"] == results["generate"]["exact_match,none"] == 1
    assert 0 < results["score"]["bits_per_byte,none"] < math.log2(3)
