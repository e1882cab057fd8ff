"""Times whole jobs through `millrace run` with random weights, reading and writing included.

Usage: python benchmarks/jobs.py MILLRACE MODEL [--banking77 FOLDER] [--only NAME,...] [--json FILE] [-- ENGINE FLAGS]

MODEL is a folder with a config.json, a tokenizer and a chat template. The default sizes take 5 to 10 seconds each
for Mistral 7B on an H100. Loading the model is not timed.
"""

import argparse
import csv
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

Figures = dict[str, float]

FP8 = ["--quantization", "fp8", "--kv-cache-dtype", "fp8"]
VOCABULARY = """account address amount balance bank bill card cash change charge check code cost credit date delay
delivery email error fee form help invoice issue item limit loan lost message money month name new number order payment
phone plan price problem rate refund report return service status support time transfer week wrong"""
WORDS = VOCABULARY.split()

# Random weights never choose to end a string or a list, so each has a limit.
SCHEMA = {
    "type": "object",
    "properties": {
        "customer": {"type": "string", "maxLength": 24},
        "product": {"type": "string", "maxLength": 24},
        "summary": {"type": "string", "maxLength": 120},
        "priority": {"enum": ["low", "normal", "high", "urgent"]},
        "amount": {"type": "number", "minimum": 0, "maximum": 100000},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "minItems": 1, "maxItems": 4},
    },
    "required": ["customer", "product", "summary", "priority", "amount", "tags"],
    "additionalProperties": False,
}


@dataclass
class Bench:
    millrace: Path
    model: Path
    flags: list[str]
    scale: float
    folder: Path
    banking77: Path | None
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def count(self, usual: int) -> int:
        return max(2, round(usual * self.scale))

    @cached_property
    def vocab_size(self) -> int:
        return int(json.loads((self.model / "config.json").read_text())["vocab_size"])

    def ids(self, length: int) -> list[int]:
        return self.rng.choices(range(self.vocab_size), k=length)

    def words(self, count: int) -> str:
        return " ".join(self.rng.choices(WORDS, k=count))

    def tokens_in(self, prompt: object) -> int:
        command = [str(self.millrace), "tokenize", str(self.model)]
        done = subprocess.run(command, input=json.dumps(prompt), stdout=subprocess.PIPE, text=True, check=True)
        return len(json.loads(done.stdout))

    def write_requests(self, prompts: Iterable[list[int]], output_tokens: int) -> Path:
        path = self.folder / "requests.jsonl"
        with path.open("w") as out:
            for number, prompt in enumerate(prompts):
                body = {"prompt": prompt, "max_tokens": output_tokens, "temperature": 0, "ignore_eos": True}
                line = {"custom_id": str(number), "method": "POST", "url": "/v1/completions", "body": body}
                print(json.dumps(line), file=out)
        return path

    def write_table(self, rows: int, tokens: int) -> Path:
        """A column `text`, with about `tokens` tokens in each row."""
        words = max(1, round(tokens * 1000 / self.tokens_in(self.words(1000))))
        path = self.folder / "table.csv"
        with path.open("w", newline="") as out:
            csv.writer(out).writerows([("id", "text"), *((row, self.words(words)) for row in range(rows))])
        return path

    def run(self, source: Path, *flags: object) -> Figures:
        summary_path = self.folder / "summary.json"
        for earlier in self.folder.glob("out.*"):
            earlier.unlink()
        command = [self.millrace, "run", self.model, "--load-format", "dummy", "-i", source]
        arguments = [*command, "-o", self.folder / "out.jsonl", "--json", summary_path, *flags, *self.flags]
        subprocess.run([str(argument) for argument in arguments], check=True)
        summary: dict[str, Any] = json.loads(summary_path.read_text())
        seconds = summary["read_seconds"] + summary["run_seconds"] + summary["write_seconds"]
        names = ["rows", "prompt_tokens", "cached_tokens", "output_tokens", "read_seconds", "write_seconds"]
        return {name: summary[name] for name in names} | {
            "seconds": seconds,
            "rows_per_s": summary["rows"] / seconds,
            "output_tokens_per_s": summary["output_tokens"] / seconds,
        }


def shared_prefix(bench: Bench) -> Figures:
    """1,024 shared and 64 own tokens in, 1 out."""
    prefix = bench.ids(1024)
    return bench.run(bench.write_requests((prefix + bench.ids(64) for _ in range(bench.count(8192))), 1))


def documents(bench: Bench) -> Figures:
    """8 questions after each of 200 documents of 2,000 tokens, shuffled, in 24 GiB. --scale 10 gives 2,000."""
    texts = [bench.ids(2000) for _ in range(bench.count(200))]
    rows = texts * 8
    bench.rng.shuffle(rows)
    figures = bench.run(bench.write_requests((text + bench.ids(24) for text in rows), 8), "--memory-limit", "24GiB")
    return figures | {"share_reused": figures["cached_tokens"] / (len(texts) * 7 * 2000)}


def schema(bench: Bench) -> Figures:
    """300 tokens in and an object of six fields out, against as many tokens of free text."""
    template_tokens = bench.tokens_in([{"role": "user", "content": ""}])
    table = bench.write_table(bench.count(1200), 300 - template_tokens)
    schema_path = bench.folder / "schema.json"
    schema_path.write_text(json.dumps(SCHEMA))
    held = bench.run(table, "--prompt", "{text}", "--schema", schema_path)
    length = round(held["output_tokens"] / held["rows"])
    free = bench.run(table, "--prompt", "{text}", "--ignore-eos", "--max-tokens", length)
    free_rate = free["output_tokens_per_s"]
    return held | {"free_tokens_per_s": free_rate, "share_of_free": held["output_tokens_per_s"] / free_rate}


def labels(bench: Bench, count: int, rows: int, search: str = "exact") -> Figures:
    """64 tokens of text after a list of the labels, which have three words and share their first words."""
    names = [f"{WORDS[label % 26]}_{WORDS[label // 26 + 30]}_{bench.words(1)}" for label in range(count)]
    return classify(bench, bench.write_table(bench.count(rows), 64), names, search)


def banking77(bench: Bench, search: str) -> Figures:
    """Banking77's test set, with its 77 labels in the prompt."""
    if bench.banking77 is None:
        sys.exit("the banking77 jobs need --banking77")
    names = json.loads((bench.banking77 / "categories.json").read_text())
    return classify(bench, bench.banking77 / "test.csv", names, search)


def classify(bench: Bench, table: Path, names: list[str], search: str) -> Figures:
    prompt = "Pick the best of these labels for the message: {labels}\n\nMessage: {text}"
    figures = bench.run(table, "--prompt", prompt, "--labels", ",".join(names), "--label-search", search)
    return figures | {"label_tokens_per_row": figures["output_tokens"] / figures["rows"]}


def embeddings(bench: Bench) -> Figures:
    """512 tokens in and their mean vector out, against the same rows with one token out."""
    table = bench.write_table(bench.count(850), 512)
    embedded = bench.run(table, "--prompt", "{text}", "--embed", "--pooling", "mean")
    prefilled = bench.run(table, "--prompt", "{text}", "--max-tokens", 1)
    rate, prefill_rate = (figures["prompt_tokens"] / figures["seconds"] for figures in (embedded, prefilled))
    return embedded | {"prompt_tokens_per_s": rate, "share_of_prefill": rate / prefill_rate}


JOBS: dict[str, Callable[[Bench], Figures]] = {
    "shared-prefix": shared_prefix,
    "documents": documents,
    "schema": schema,
    "labels-3": lambda bench: labels(bench, 3, rows=5000),
    "labels-77": lambda bench: labels(bench, 77, rows=2000),
    "labels-77-greedy": lambda bench: labels(bench, 77, rows=5000, search="greedy"),
    "banking77": lambda bench: banking77(bench, "exact"),
    "banking77-greedy": lambda bench: banking77(bench, "greedy"),
    "embeddings": embeddings,
}


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--banking77", type=Path, help="the folder of its test.csv and categories.json; adds its jobs")
    parser.add_argument("--only", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--json", type=Path, help="write the figures there too")
    parser.epilog = f"Engine flags after -- replace the default: {' '.join(FP8)}"
    args = parser.parse_args(sys.argv[1:split])
    names = args.only.split(",") if args.only else [name for name in JOBS if args.banking77 or "banking77" not in name]
    if unknown := set(names) - set(JOBS):
        parser.error(f"there is no job {', '.join(sorted(unknown))}")

    flags = sys.argv[split + 1 :] or FP8
    results = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(args.millrace.resolve(), args.model, flags, args.scale, Path(folder), args.banking77)
            results[name] = JOBS[name](bench)
        print(f"{name}:", ", ".join(f"{key} {round(value, 3):,}" for key, value in results[name].items()), flush=True)
        if args.json:
            args.json.write_text(json.dumps({"format": 1, "flags": flags, "jobs": results}, indent=2) + "\n")


if __name__ == "__main__":
    main()
