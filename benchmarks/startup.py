"""Times a process from its start to a finished one-token job, on a full-size checkpoint in the page cache.

Usage: python benchmarks/startup.py MILLRACE MODEL

MODEL is a folder with a Llama or Mistral config.json, a tokenizer and a chat template. Random BF16 weights for it go
to a temporary folder (14.5 GB for Mistral 7B), and so do copies quantised to 8 and 4 bits.
"""

import argparse
import json
import math
import re
import shutil
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

REQUEST = {
    "custom_id": "0",
    "method": "POST",
    "url": "/v1/chat/completions",
    "body": {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1},
}


def tensor_shapes(config: dict[str, Any]) -> Iterator[tuple[str, list[int]]]:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [hidden, hidden],
        "self_attn.k_proj": [keys, hidden],
        "self_attn.v_proj": [keys, hidden],
        "self_attn.o_proj": [hidden, hidden],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [inner, hidden],
        "mlp.up_proj": [inner, hidden],
        "mlp.down_proj": [hidden, inner],
    }
    yield "model.embed_tokens.weight", [config["vocab_size"], hidden]
    for index in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{index}.{name}.weight", shape) for name, shape in layer.items())
    yield "model.norm.weight", [hidden]
    yield "lm_head.weight", [config["vocab_size"], hidden]


def write_weights(folder: Path) -> None:
    shapes = dict(tensor_shapes(json.loads((folder / "config.json").read_text())))
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    normal = np.random.default_rng(0).standard_normal(max(map(math.prod, shapes.values())), np.float32)
    values = ((normal * np.float32(0.02)).view(np.uint32) >> 16).astype(np.uint16)
    with (folder / "model.safetensors").open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            out.write(values[: math.prod(shape)].data)


def unmapped_bytes(pid: int) -> int:
    """A process's resident memory, less the pages of mapped files."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"^Rss(?:Anon|Shmem):\s+(\d+)", status, re.MULTILINE)))


def measure(name: str, millrace: Path, model: Path, *flags: str) -> None:
    requests = model.parent / "requests.jsonl"
    requests.write_text(json.dumps(REQUEST) + "\n")
    command = [str(millrace), "run", str(model), "-i", str(requests), "-o", str(model.parent / f"{name}.jsonl"), *flags]
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = max(peak, unmapped_bytes(process.pid))
            time.sleep(0.005)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    print(
        f"{name}: {time.monotonic() - start:.2f} s, {peak / 1e9:.2f} GB of host memory beyond mapped files", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("millrace", type=Path)
    parser.add_argument("model", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch) / "bf16"
        shutil.copytree(args.model, plain)
        write_weights(plain)
        measure("bf16", args.millrace, plain)
        measure("bf16-to-fp8", args.millrace, plain, "--quantization", "fp8", "--kv-cache-dtype", "fp8")
        measure("bf16-to-int4", args.millrace, plain, "--quantization", "int4")
        for name in ("fp8", "int4"):
            small = plain.with_name(name)
            subprocess.run([args.millrace, "quantize", plain, "--format", name, "-o", small], check=True)
            measure(name, args.millrace, small)


if __name__ == "__main__":
    main()
