"""The CPU back end through the binary: the choice of instruction set, int8's cost in quality, and memory."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from scoring import completion, random_prompt, score

DUMMY = ("--load-format", "dummy", "--device", "cpu")


def test_the_environment_forces_an_instruction_set(millrace, toy_model):
    command = ("bench", toy_model, *DUMMY, "--workload", "4/2x1", "--warmup", 0)
    forced = millrace(*command, env=os.environ | {"MILLRACE_CPU": "portable"})
    assert "CPU (portable" in forced.stdout + forced.stderr
    assert "MILLRACE_CPU" in millrace(*command, env=os.environ | {"MILLRACE_CPU": "mmx"}, code=1).stderr


@pytest.mark.parametrize("quantization", ["none", "q4_0"])
def test_bits_depend_on_neither_threads_nor_batching(millrace, toy_model, quantization):
    requests = [completion(random_prompt(length, 256, length), 8) for length in (3, 40, 130)]
    flags = (*DUMMY, "--deterministic", "--quantization", quantization)
    together = score(millrace, toy_model, requests, *flags, "--threads", 5)
    alone = score(
        millrace, toy_model, requests, *flags, "--threads", 1, "--max-num-seqs", 1, "--max-num-batched-tokens", 17
    )
    assert together == alone


@pytest.mark.slow
def test_int8_activations_keep_the_perplexity(millrace, real_model, test_data):
    from gguf_models import perplexity_windows, second_half_perplexity
    from tokenizers import Tokenizer

    text = test_data("data/wikitext-2-raw/wiki.test.raw").read_text(encoding="utf-8")[:100_000]
    tokens = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text).ids
    requests = list(map(completion, perplexity_windows(tokens, 512, 16)))
    fast, exact = (
        second_half_perplexity(
            score(millrace, real_model, requests, "--device", "cpu", "--quantization", "q4_0", *flags)
        )
        for flags in ((), ("--dtype", "float32"))
    )
    print(f"q4_0: int8 {fast:.3f}, float32 {exact:.3f}")
    assert fast == pytest.approx(exact, rel=0.01)


@pytest.mark.slow
def test_phi_3_mini_with_a_full_context_fits_its_memory(build_dir, tmp_path):
    model = tmp_path / "phi-3-mini.gguf"
    subprocess.run([sys.executable, Path(__file__).parents[2] / "benchmarks/cpu/random_gguf.py", model], check=True)
    flags = ["--device", "cpu", "--warmup", "0", "--workload", "4090/6x1"]
    with subprocess.Popen([build_dir / "millrace", "bench", model, *flags]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    model.unlink()
    print(f"peak resident memory: {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
    assert status == 0
    assert usage.ru_maxrss * 1024 < 4.5e9
