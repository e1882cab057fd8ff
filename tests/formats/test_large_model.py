"""Memory when Mistral 7B loads at 4 bits. The files have the real sizes, but are holes that read as zeros."""

import json
import math
import re
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
CONFIG = Path(__file__).parents[2] / "benchmarks/configs/mistral-7b/config.json"
LAYERS, HIDDEN, KEYS, WIDE, VOCAB = 32, 4096, 1024, 14336, 32768
MATRICES = {
    ("self_attn.q_proj", "attn_q"): (HIDDEN, HIDDEN),
    ("self_attn.k_proj", "attn_k"): (KEYS, HIDDEN),
    ("self_attn.v_proj", "attn_v"): (KEYS, HIDDEN),
    ("self_attn.o_proj", "attn_output"): (HIDDEN, HIDDEN),
    ("mlp.gate_proj", "ffn_gate"): (WIDE, HIDDEN),
    ("mlp.up_proj", "ffn_up"): (WIDE, HIDDEN),
    ("mlp.down_proj", "ffn_down"): (HIDDEN, WIDE),
}


def write_folder(folder, method):
    tables = ("model.embed_tokens.weight", "lm_head.weight")
    tensors = {name: ("F16", [VOCAB, HIDDEN], b"") for name in tables} | {"model.norm.weight": ("F16", [HIDDEN], b"")}
    for prefix in (f"model.layers.{layer}." for layer in range(LAYERS)):
        for norm in ("input", "post_attention"):
            tensors[f"{prefix}{norm}_layernorm.weight"] = ("F16", [HIDDEN], b"")
        for (module, _), (rows, cols) in MATRICES.items():
            name, groups = prefix + module, cols // 128
            tensors[f"{name}.qweight"] = ("I32", [cols, rows // 8] if method == "awq" else [cols // 8, rows], b"")
            tensors[f"{name}.qzeros"] = ("I32", [groups, rows // 8], b"\1")  # Equal zeros would not be kept.
            tensors[f"{name}.scales"] = ("F16", [groups, rows], b"")
            if method == "gptq":
                tensors[f"{name}.g_idx"] = ("I32", [cols], struct.pack(f"<{groups}i", *range(groups)) * 128)
    header, end = {}, 0
    for name, (kind, shape, _) in tensors.items():
        start, end = end, end + math.prod(shape) * int(kind[1:]) // 8
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode().ljust(2**18 - 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(2**18 + end)
        for name, (_, _, first_bytes) in tensors.items():
            file.seek(2**18 + header[name]["data_offsets"][0])
            file.write(first_bytes)
    settings = {"quant_method": method, "bits": 4, "group_size": 128}
    (folder / "config.json").write_text(json.dumps(json.loads(CONFIG.read_text()) | {"quantization_config": settings}))
    return folder


def write_q4_k_m(folder):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    f32, q4_k, q6_k = (0, 1024), (12, 144), (14, 210)  # The type's number, and its bytes for 256 values.
    tensors = [
        ("token_embd", q4_k, (VOCAB, HIDDEN)),
        ("output", q6_k, (VOCAB, HIDDEN)),
        ("output_norm", f32, (HIDDEN,)),
    ]
    for layer in range(LAYERS):
        tensors += [(f"blk.{layer}.{norm}_norm", f32, (HIDDEN,)) for norm in ("attn", "ffn")]
        finer = ("attn_v", "ffn_down") if not 4 <= layer < 28 or layer % 3 == 0 else ()
        tensors += [
            (f"blk.{layer}.{name}", q6_k if name in finer else q4_k, shape) for (_, name), shape in MATRICES.items()
        ]
    sizes = {"block_count": LAYERS, "context_length": 32768, "embedding_length": HIDDEN, "feed_forward_length": WIDE}
    sizes |= {"attention.head_count": 32, "attention.head_count_kv": 8}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(sizes) + 2)
    header += text("general.architecture") + struct.pack("<I", 8) + text("llama")
    header += text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5)
    header += b"".join(text(f"llama.{key}") + struct.pack("<II", 4, value) for key, value in sizes.items())
    offset = 0
    for name, (kind, block_bytes), shape in tensors:
        header += text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        offset += math.prod(shape) // 256 * block_bytes
    with (folder / "model.gguf").open("wb") as file:
        file.write(header)
        file.truncate(len(header) + 32 + offset)
    return folder / "model.gguf"


def peak_private_bytes(command):
    """Resident memory that is not a mapped file, sampled while the command runs."""
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max(peak, 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))))
            time.sleep(0.02)
    assert process.returncode == 0
    return peak or pytest.skip("this kernel does not report RssAnon")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("method", ["awq", "gptq", "gguf"])
def test_memory(build_dir, tmp_path, method, device):
    model = write_q4_k_m(tmp_path) if method == "gguf" else write_folder(tmp_path, method)
    workload = ["--input-len", "1", "--output-len", "1", "--num-prompts", "1", "--warmup", "0", "--max-model-len", "64"]
    report = tmp_path / "report.json"
    peak = peak_private_bytes([build_dir / "millrace", "bench", model, "--device", device, *workload, "--json", report])
    cell = json.loads(report.read_text())["cells"][0]
    shutil.rmtree(tmp_path)
    weights = cell["weight_bytes"]
    extra = peak - weights if device == "cpu" else peak
    print(
        f"{method} on {device}: weights {weights / 1e9:.2f} GB, host {extra / 1e9:.2f} GB, {cell['load_seconds']:.1f} s"
    )
    assert weights <= 4.6e9
    assert extra <= 2e9
