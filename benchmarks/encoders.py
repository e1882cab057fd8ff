"""Times an embedding job beside sentence-transformers and ONNX Runtime.

Usage: python benchmarks/encoders.py MILLRACE MODEL TEXTS [--rows N] [--device cpu|cuda] [--onnx FILE]

TEXTS is a CSV file with a column `text`. Where it has too few, its texts repeat with a number, so that all rows differ.
Millrace's time covers reading a CSV file, the journal and writing Parquet. The others embed a list in memory.
Loading the model is not timed.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sentence_transformers import SentenceTransformer

PEER_ROWS = 100_000


def read_texts(path: Path, rows: int) -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        texts = list(dict.fromkeys(row["text"] for row in csv.DictReader(file)))
    return [texts[row % len(texts)] + (f" {row // len(texts)}" if row >= len(texts) else "") for row in range(rows)]


def run_job(args: argparse.Namespace, texts: list[str], *flags: str) -> tuple[dict[str, float], Any]:
    with tempfile.TemporaryDirectory() as name:
        source, output, summary = (Path(name, file) for file in ("in.csv", "out.parquet", "summary.json"))
        with source.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text",), *zip(texts)])
        command = [
            args.millrace,
            "run",
            args.model,
            "-i",
            source,
            "-o",
            output,
            "--json",
            summary,
            "--device",
            args.device,
        ]
        python = {"MILLRACE_PYTHON": sys.executable, "PYTHONPATH": str(Path(__file__).parents[1] / "python")}
        subprocess.run([*command, "--prompt", "{text}", "--embed", *flags], env=os.environ | python, check=True)
        figures = json.loads(summary.read_text())
        first = next(pq.ParquetFile(output).iter_batches(1000, columns=["output"]))["output"]
        return {part: figures[f"{part}_seconds"] for part in ("read", "run", "write")}, np.array(first.to_pylist())


def onnx_embedder(path: Path, tokenizer: Any) -> Callable[[list[str]], Any]:
    """In batches of similar lengths, with a mean over the tokens, as sentence-transformers does."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def embed(texts: list[str]) -> Any:
        order, vectors = np.argsort([len(text) for text in texts]), []
        for first in range(0, len(texts), 32):
            batch = tokenizer([texts[row] for row in order[first : first + 32]], padding=True, return_tensors="np")
            hidden = session.run(None, {given.name: batch[given.name] for given in session.get_inputs()})[0]
            vectors.append((hidden * batch["attention_mask"][..., None]).sum(1))
        return np.concatenate(vectors)[np.argsort(order)]

    return embed


def timed(embed: Callable[[list[str]], Any], texts: list[str]) -> tuple[float, Any]:
    embed(texts[:256])
    start = time.perf_counter()
    vectors = embed(texts)
    return len(texts) / (time.perf_counter() - start), vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("model")
    parser.add_argument("texts", type=Path)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--onnx", type=Path, help="the same model's ONNX file, to time on the CPU")
    args = parser.parse_args()
    texts, on_gpu = read_texts(args.texts, args.rows), args.device == "cuda"

    peer = SentenceTransformer(args.model, device=args.device)
    exact = peer.encode(texts[:1000], normalize_embeddings=True)

    def report(name: str, rate: float, vectors: Any, more: str = "") -> None:
        cosines = np.sum(vectors[: len(exact)] * exact, 1) / np.linalg.norm(vectors[: len(exact)].astype(float), axis=1)
        print(f"{name}: {rate:,.0f} rows/s, least cosine with FP32 {cosines.min():.6f}{more}", flush=True)

    peer = peer.half() if on_gpu else peer
    report(
        "sentence-transformers",
        *timed(lambda some: peer.encode(some, batch_size=1024 if on_gpu else 32), texts[:PEER_ROWS]),
    )
    if args.onnx:
        report("ONNX Runtime", *timed(onnx_embedder(args.onnx, peer.tokenizer), texts[:PEER_ROWS]))
    for flags in [[]] if on_gpu else [[], ["--quantization", "q8_0"]]:
        seconds, vectors = run_job(args, texts, *flags)
        parts = "".join(f", {part} {value:.2f} s" for part, value in seconds.items())
        report(" ".join(["millrace", *flags]), len(texts) / sum(seconds.values()), vectors, parts)


if __name__ == "__main__":
    main()
