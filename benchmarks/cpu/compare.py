"""Times Millrace and llama.cpp in turn on the same GGUF files, and prints a Markdown table of each one's best round.

llama.cpp comes from `pip install --no-binary llama-cpp-python llama-cpp-python`, which compiles it for this CPU.
"""

import argparse
import json
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import llama_cpp
import numpy as np

PROMPT, OUTPUT, ROWS = 128, 32, 16


class Rates(NamedTuple):
    """In tokens a second. The job's are output tokens over its whole time."""

    prefill: float
    decode_batch: float
    decode_single: float
    job: float


TITLES = (f"Prefill, {PROMPT} tokens", f"Decode, {ROWS} sequences", "Decode, one sequence", f"Job of {ROWS} rows")


class LlamaCpp:
    """Drives libllama as llama-batched-bench does, with its default settings and without sampling."""

    def __init__(self, path: Path, threads: int) -> None:
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        if not self.model:
            sys.exit(f"llama.cpp cannot load {path}")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = ROWS * 256, ROWS
        settings.n_threads = settings.n_threads_batch = threads
        self.context = llama_cpp.llama_init_from_model(self.model, settings)
        self.batch = llama_cpp.llama_batch_init(ROWS * PROMPT, 0, 1)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))
        self.random = np.random.default_rng(0)

    def close(self) -> None:
        llama_cpp.llama_batch_free(self.batch)
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)

    def step(self, sequences: int, positions: range) -> float:
        batch = self.batch
        batch.n_tokens = sequences * len(positions)
        for row, token in enumerate(self.random.integers(self.vocabulary, size=batch.n_tokens)):
            sequence, index = divmod(row, len(positions))
            batch.token[row], batch.pos[row], batch.logits[row] = token, positions[index], index + 1 == len(positions)
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
        start = time.perf_counter()
        if llama_cpp.llama_decode(self.context, batch) != 0:
            sys.exit("llama_decode failed")
        llama_cpp.llama_synchronize(self.context)
        return time.perf_counter() - start

    def generate(self, sequences: int) -> tuple[float, float]:
        """Seconds of prefill and of decode."""
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        prefill = self.step(sequences, range(PROMPT))
        return prefill, sum(self.step(sequences, range(at, at + 1)) for at in range(PROMPT, PROMPT + OUTPUT - 1))


def time_llama_cpp(path: Path, threads: int) -> Rates:
    peer = LlamaCpp(path, threads)
    peer.step(1, range(PROMPT))
    (prefill, single), (job_prefill, batch) = peer.generate(1), peer.generate(ROWS)
    peer.close()
    steps = OUTPUT - 1
    return Rates(PROMPT / prefill, ROWS * steps / batch, steps / single, ROWS * OUTPUT / (job_prefill + batch))


def time_millrace(binary: Path, path: Path, threads: int) -> Rates:
    workloads = f"{PROMPT}/1x1,{PROMPT}/{OUTPUT}x1,{PROMPT}/{OUTPUT}x{ROWS}"  # The first warms up.
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        flags = ["--device", "cpu", "--threads", str(threads), "--warmup", "0", "--workload", workloads]
        process = subprocess.run([binary, "bench", path, *flags, "--json", result], capture_output=True, check=False)
        if process.returncode != 0:
            sys.exit(process.stderr.decode(errors="replace"))
        _, single, job = json.loads(result.read_text(encoding="utf-8"))["cells"]
    prefill = 1000 * PROMPT / single["ttft_ms"]["mean"]
    return Rates(prefill, job["decode_tokens_per_s"], single["per_user_tokens_per_s"], job["output_tokens_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    llama_cpp.llama_backend_init()
    features = llama_cpp.llama_print_system_info().decode()
    if platform.machine() == "x86_64" and "AVX2 = 1" not in features:
        sys.exit(f"This llama.cpp was built without AVX2, so it is no fair peer: {features}")
    print(f"llama-cpp-python {llama_cpp.__version__}, {arguments.threads} threads. {features}\n")
    print("| Model | Workload | Millrace, tokens/s | llama.cpp | Ratio |\n|---|---|---|---|---|")
    for path in arguments.models:
        rounds = [
            (
                time_millrace(arguments.millrace.resolve(), path, arguments.threads),
                time_llama_cpp(path, arguments.threads),
            )
            for _ in range(arguments.rounds)
        ]
        for title, ours, theirs in zip(TITLES, *np.max(rounds, axis=0), strict=True):
            print(f"| {path.stem} | {title} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
