"""Measures cascades on Banking77. A server on this machine plays the large model, and replays the published labels.

Usage: python benchmarks/cascades.py MILLRACE BANKING77 [--proxy MODEL] [--device DEVICE] [--seeds N]
                                     [--first-seed N] [--only NAME,...] [--shape MODEL [--timed-rows N]]

BANKING77 is the folder with train.csv and test.csv. With --shape, the folder of a chat model's config and tokenizer,
that model is timed too, with random weights in FP8: on all rows, and on those that the first seed asked about.
--timed-rows times only a random sample of each, and scales its time up.
"""

import argparse
import collections
import csv
import json
import random
import statistics
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

RARE = "rare"
RARE_INTENTS = ("atm_support", "receiving_money")  # 2.0% of the rows.
TASKS: dict[str, Callable[[str], str]] = {
    "77 labels": lambda intent: intent,
    "card or not": lambda intent: "card" if "card" in intent else "other",
    "a rare label": lambda intent: RARE if intent in RARE_INTENTS else "other",
}


def replaying(labels: dict[str, str]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
            body = json.dumps({"choices": [{"message": {"content": json.dumps({"label": labels[text]})}}]}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def run_job(args: argparse.Namespace, texts: Iterable[str], *flags: object) -> tuple[dict[str, Any], list[Any]]:
    with tempfile.TemporaryDirectory() as name:
        source, output, summary = (Path(name, file) for file in ("in.jsonl", "out.jsonl", "summary.json"))
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command = [args.millrace, "run", *flags, "-i", source, "-o", output, "--json", summary, "--device", args.device]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        with output.open(encoding="utf-8") as lines:
            return json.loads(summary.read_text()), list(map(json.loads, lines))


def seconds_of(summary: dict[str, Any]) -> float:
    return float(summary["read_seconds"] + summary["run_seconds"] + summary["write_seconds"])


def time_shape(args: argparse.Namespace, labels: str, summary: dict[str, Any], rows: list[Any]) -> None:
    model = [args.shape, "--load-format", "dummy", "--quantization", "fp8", "--kv-cache-dtype", "fp8"]
    question = [
        "--prompt",
        "Pick the best of these labels for the message: {labels}\n\nMessage: {text}",
        "--labels",
        labels,
    ]

    def seconds_for(texts: list[str]) -> float:
        timed = random.Random(0).sample(texts, min(len(texts), args.timed_rows or len(texts)))
        return seconds_of(run_job(args, timed, *model, *question)[0]) * len(texts) / len(timed)

    whole = seconds_for([row["text"] for row in rows])
    asked = seconds_for([row["text"] for row in rows if row["answered_by"] == "model"])
    fitting = summary["fit_seconds"]
    total = asked + seconds_of(summary) + fitting
    print(f"  without the cascade: {whole:.1f} s. With it: {total:.1f} s, of which the model takes {asked:.1f} s")
    print(f"  and fitting {fitting:.2f} s ({fitting / total:.1%}). The rest is the proxy and the replay.")


def measure(args: argparse.Namespace, name: str, texts: list[str], truth: dict[str, str]) -> None:
    figures = collections.defaultdict(list)
    labels = ",".join(sorted(set(truth.values())))
    with replaying(truth) as server:
        large = ["--url", f"http://127.0.0.1:{server.server_port}", "--model", "replay", "--concurrency", 4]
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            cascade = ["--agreement", 0.95, "--proxy", args.proxy, "--seed", seed]
            summary, rows = run_job(args, texts, *large, "--prompt", "{text}", "--labels", labels, *cascade)
            figures["asked"].append(summary["model_rows"] / len(rows))
            figures["agreement"].append(statistics.mean(row["output"] == truth[row["text"]] for row in rows))
            figures["fitting seconds"].append(summary["fit_seconds"])
            if RARE in truth.values():
                figures["found"].append(
                    statistics.mean(row["output"] == RARE for row in rows if truth[row["text"]] == RARE)
                )
                figures["estimated"].append(summary["cascades"]["output"]["estimated_recall"][RARE])
            if seed == args.first_seed:
                first = summary, rows
        server.shutdown()
    print(
        f"{name}:",
        "; ".join(
            f"{key} {statistics.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"
            for key, values in figures.items()
        ),
        flush=True,
    )
    if args.shape and RARE not in truth.values():
        time_shape(args, labels, *first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("banking77", type=Path)
    parser.add_argument("--proxy", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--shape", type=Path)
    parser.add_argument("--timed-rows", type=int)
    parser.add_argument("--only", default=",".join(TASKS), help="default: %(default)s")
    args = parser.parse_args()
    if unknown := set(args.only.split(",")) - set(TASKS):
        parser.error(f"there is no task {', '.join(sorted(unknown))}")
    rows = []
    for part in ("train.csv", "test.csv"):
        with (args.banking77 / part).open(newline="", encoding="utf-8") as file:
            rows += [(row["text"], row["category"]) for row in csv.DictReader(file)]
    for name in args.only.split(","):
        measure(args, name, [text for text, _ in rows], {text: TASKS[name](intent) for text, intent in rows})


if __name__ == "__main__":
    main()
