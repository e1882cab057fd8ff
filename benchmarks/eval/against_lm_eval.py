"""Holds `millrace eval` against lm-eval and transformers: the same model, items and threads, all in FP32.

Needs `pip install lm-eval`. The peers' results stay in the work folder, so a second run repeats only Millrace's side.
It exits with 1 if a target is missed.
"""

import argparse
import csv
import json
import math
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

SUBJECTS = ["anatomy", "conceptual_physics", "miscellaneous", "world_religions"]  # Short prompts, for lm-eval's sake.
MMLU_ITEMS = 500
GSM8K_ITEMS = 40
WINDOW = 1024
WINDOWS = 4
BATCH_SIZE = 8


def write_task(folder: Path, name: str, template: Path, files: dict[str, Path], **settings: Any) -> None:
    """One of lm-eval's own tasks, reading local files."""
    source: dict[str, Any] = {"dataset_path": "json", "dataset_name": None, "tag": []}
    data = {"dataset_kwargs": {"data_files": {split: str(path) for split, path in files.items()}}}
    (folder / f"{name}.yaml").write_text(
        json.dumps({"include": str(template), "task": name} | source | data | settings)
    )


def write_tasks(data: Path, folder: Path, templates: Path) -> None:
    folder.mkdir(exist_ok=True)
    for subject in SUBJECTS:
        files = {split: folder / f"{subject}_{split}.jsonl" for split in ("dev", "test")}
        for split, path in files.items():
            with (data / "mmlu" / split / f"{subject}_{split}.csv").open(newline="", encoding="utf-8") as table:
                rows = [{"question": r[0], "choices": r[1:5], "answer": "ABCD".index(r[5])} for r in csv.reader(table)]
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        write_task(folder, f"local_{subject}", templates / f"mmlu/default/mmlu_{subject}.yaml", files)
    files = {"train": data / "gsm8k/train_first200.jsonl", "test": data / "gsm8k/test.jsonl"}
    write_task(folder, "local_gsm8k", templates / "gsm8k/gsm8k.yaml", files, fewshot_config={"sampler": "first_n"})


def run_peers(args: argparse.Namespace) -> dict[str, Any]:
    import lm_eval
    import torch
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    torch.set_num_threads(args.threads)
    write_tasks(args.data, args.work / "tasks", Path(lm_eval.__file__).parent / "tasks")
    manager = TaskManager(include_path=str(args.work / "tasks"), include_defaults=False)
    peer = HFLM(args.model, dtype="float32", device="cpu", batch_size=BATCH_SIZE)

    def samples(tasks: list[str], limit: int) -> Any:
        kept = args.work / f"{tasks[0]}.json"
        if not kept.exists():
            start = time.process_time()
            found = lm_eval.simple_evaluate(peer, tasks=tasks, num_fewshot=5, limit=limit, task_manager=manager)
            kept.write_text(json.dumps({"seconds": time.process_time() - start} | found["samples"], default=str))
        return json.loads(kept.read_text())

    mmlu = samples([f"local_{subject}" for subject in SUBJECTS], MMLU_ITEMS // len(SUBJECTS))
    letters = {
        f"{subject}/{sample['doc_id']}": max(zip(sample["filtered_resps"], "ABCD", strict=True))[1]
        for subject in SUBJECTS
        for sample in mmlu[f"local_{subject}"]
    }
    gsm8k: dict[str, dict[str, str]] = {}
    for sample in samples(["local_gsm8k"], GSM8K_ITEMS)["local_gsm8k"]:
        item = gsm8k.setdefault(str(sample["doc_id"]), {"output": sample["resps"][0][0]})
        item[sample["filter"]] = sample["filtered_resps"][0]

    text = (args.data / "wikitext-2-raw/wiki.test.raw").read_text(encoding="utf-8")
    windows = torch.tensor(peer.tokenizer.encode(text)[: WINDOW * WINDOWS]).view(WINDOWS, 1, WINDOW)
    with torch.no_grad():
        loss = sum(peer.model(window, labels=window).loss.item() for window in windows) / WINDOWS
    return {"mmlu": letters, "mmlu_seconds": mmlu["seconds"], "gsm8k": gsm8k, "perplexity": math.exp(loss)}


def run_millrace(args: argparse.Namespace, task: str, *flags: object) -> tuple[Any, list[Any], float]:
    """The result, its items, and the CPU seconds of the whole process."""
    path = args.work / f"millrace-{task}.json"
    command = [args.millrace, "eval", args.model, "--tasks", task, "--data", args.data, "--json", path, "--overwrite"]
    command += ["--device", "cpu", "--dtype", "float32", "--threads", args.threads, *flags]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    result = json.loads(path.read_text())["results"][0]
    return result, [json.loads(line) for line in Path(result["items_file"]).read_bytes().splitlines()], seconds


def compare(args: argparse.Namespace, peers: dict[str, Any]) -> dict[str, bool]:
    _, items, seconds = run_millrace(args, "mmlu", "--subjects", ",".join(SUBJECTS), "--limit", MMLU_ITEMS)
    letters = sum(item["answer"] == peers["mmlu"][item["id"]] for item in items)

    texts = numbers = 0
    for item in run_millrace(args, "gsm8k", "--limit", GSM8K_ITEMS)[1]:
        theirs = peers["gsm8k"][item["id"]]
        texts += item["output"] == theirs["output"]
        ours = [item[name] or "[invalid]" for name in ("strict_answer", "flexible_answer")]
        numbers += ours == [theirs["strict-match"], theirs["flexible-extract"]]

    perplexity = run_millrace(args, "perplexity", "--window", WINDOW, "--limit", WINDOWS)[0]["score"]
    gap = abs(perplexity / peers["perplexity"] - 1)
    share = seconds / peers["mmlu_seconds"]
    return {
        f"MMLU: the same letter on {letters} of {MMLU_ITEMS}": letters >= 0.99 * MMLU_ITEMS,
        f"MMLU: {seconds:.0f} CPU seconds against {peers['mmlu_seconds']:.0f}": share < 0.5,
        f"GSM8K: the same numbers on {numbers} of {GSM8K_ITEMS}, the same text on {texts}": numbers
        >= 0.95 * GSM8K_ITEMS,
        f"Perplexity: {perplexity:.5f} against {peers['perplexity']:.5f}": gap <= 0.005,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder for `millrace eval --data`")
    parser.add_argument("work", type=Path, help="a folder of its own for each model and number of threads")
    parser.add_argument("--millrace", default="build/release/millrace")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one that adds no BOS token")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    kept = args.work / "peers.json"
    if not kept.exists():
        kept.write_text(json.dumps(run_peers(args)))
    verdicts = compare(args, json.loads(kept.read_text()))
    for line, is_met in verdicts.items():
        print(line, "" if is_met else "MISSED")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
