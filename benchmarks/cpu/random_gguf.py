"""Writes a GGUF file of Phi-3 mini's shape with random weights and no tokenizer, for timing."""

import argparse
import functools
from pathlib import Path

import gguf
import numpy as np
import numpy.typing as npt

HIDDEN, FEED_FORWARD, HEADS, VOCABULARY, LAYERS = 3072, 8192, 32, 32064, 32

# Where a block keeps its FP16 scales, and values for them that give random codes a deviation near 0.02.
SCALES = {
    "Q4_0": {0: 4e-3},
    "Q8_0": {0: 3e-4},
    "Q4_K": {0: 8e-5, 2: 6e-4},
    "Q5_K": {0: 4e-5, 2: 6e-4},
    "Q6_K": {208: 1.5e-5},
}


@functools.cache
def random_matrix(kind: str, rows: int, cols: int) -> npt.NDArray[np.uint8]:
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (rows * cols // block_values, block_bytes), np.uint8)
    signs = rng.choice([-1.0, 1.0], (len(blocks), 1))
    for offset, scale in SCALES[kind].items():
        blocks[:, offset : offset + 2] = (signs * scale).astype(np.float16).view(np.uint8)
    return blocks.reshape(rows, -1)


def matrix_type(recipe: str, name: str, layer: int) -> str:
    """The types of llama-quantize's recipes. Half of Q4_K_M's down projections have six bits."""
    if name == "output":
        return "Q8_0" if recipe == "Q8_0" else "Q6_K"
    if recipe != "Q4_K_M":
        return recipe
    return "Q5_K" if name == "attn_qkv" else "Q6_K" if name == "ffn_down" and layer % 2 == 0 else "Q4_K"


def write_model(path: Path, recipe: str, layers: int) -> None:
    writer = gguf.GGUFWriter(path, "phi3")
    writer.add_block_count(layers)
    writer.add_context_length(4096)
    writer.add_rope_scaling_orig_ctx_len(4096)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(1e4)
    writer.add_tokenizer_model("none")
    # With fewer layers the vocabulary shrinks too, so that the output head keeps its share of the time.
    vocabulary = VOCABULARY * layers // LAYERS // 32 * 32
    writer.add_vocab_size(vocabulary)

    def add(prefix: str, name: str, rows: int, cols: int, layer: int = 0) -> None:
        kind = matrix_type(recipe, name, layer)
        values = random_matrix(kind, rows, cols)
        writer.add_tensor(f"{prefix}{name}.weight", values, raw_dtype=gguf.GGMLQuantizationType[kind])

    ones: npt.NDArray[np.float32] = np.ones(HIDDEN, np.float32)
    add("", "token_embd", vocabulary, HIDDEN)
    add("", "output", vocabulary, HIDDEN)
    writer.add_tensor("output_norm.weight", ones)
    for layer in range(layers):
        prefix = f"blk.{layer}."
        writer.add_tensor(f"{prefix}attn_norm.weight", ones)
        writer.add_tensor(f"{prefix}ffn_norm.weight", ones)
        add(prefix, "attn_qkv", 3 * HIDDEN, HIDDEN)
        add(prefix, "attn_output", HIDDEN, HIDDEN)
        add(prefix, "ffn_up", 2 * FEED_FORWARD, HIDDEN)
        add(prefix, "ffn_down", HIDDEN, FEED_FORWARD, layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--recipe", choices=["Q4_K_M", "Q4_0", "Q8_0"], default="Q4_K_M")
    parser.add_argument("--layers", type=int, default=LAYERS)
    arguments = parser.parse_args()
    write_model(arguments.output, arguments.recipe, arguments.layers)


if __name__ == "__main__":
    main()
