"""GGUF files written and decoded by the `gguf` package, and llama.cpp's programs."""

import math
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch

SHORT, LONG = ([1 + index * step for index in range(32)] for step in (0.05, 0.9))
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}

# Arguments of random_model. Rows are whole K-quant blocks, except in the Qwen2, where llama.cpp falls back.
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
FAMILIES = {
    "llama": {
        "model_type": "llama",
        "attention_bias": True,
        "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e4, **LLAMA3},
    },
    "mistral": {"model_type": "mistral", "sliding_window": None, "tie_word_embeddings": True},
    "gemma2": {"model_type": "gemma2", "head_dim": 128, "query_pre_attn_scalar": 128, "sliding_window": 16},
    "phi3": {
        "model_type": "phi3",
        "original_max_position_embeddings": 32,
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": SHORT, "long_factor": LONG},
    },
    "qwen2": {"model_type": "qwen2", "hidden_size": 192, "num_attention_heads": 3, "num_key_value_heads": 1},
    "qwen3": {
        "model_type": "qwen3",
        "head_dim": 128,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e6,
            "factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    },
}
FAMILIES = {name: SIZES | config for name, config in FAMILIES.items()}


def llama_cpp(program, *arguments):
    """Runs one of llama.cpp's programs, or skips the test."""
    path = shutil.which(program) or pytest.skip(f"{program} is not on the PATH")
    process = subprocess.run(
        [path, *map(str, arguments)], capture_output=True, text=True, errors="replace", check=False
    )
    assert process.returncode == 0, process.stderr
    return process


def llama_cpp_perplexity(path, text_file, window, windows, threads=1):
    # On a busy machine the program exits before its logging thread has printed the last lines. So it scores one window
    # more than is wanted, whose running figure is not needed, and is run again if even that was not enough.
    flags = ["-c", window, "-b", window, "--chunks", windows + 1, "-t", threads, "--no-warmup", "--no-escape"]
    for _ in range(5):
        output = llama_cpp("llama-perplexity", "-m", path, "-f", text_file, *flags).stdout
        if found := re.search(rf"\[{windows}\]([\d.]+),", output):
            return float(found[1])
    raise AssertionError(f"llama-perplexity printed no figure for window {windows}: {output}")


def _architecture(config):
    return "llama" if config.model_type == "mistral" else config.model_type


def _placed_parameters(model):
    """Each parameter with its GGUF name, the order of its rows there, and what is added to it."""
    config = model.config
    architecture = _architecture(config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        order = torch.arange(len(parameter))
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            order = order.view(-1, 2, config.head_dim // 2).transpose(1, 2).flatten()
        added = 1 if architecture == "gemma2" and name.endswith("norm.weight") else 0
        yield parameter, names.get_name(name, try_suffixes=(".weight", ".bias")), order, added


def _add_rope(writer, model, head_dim):
    rope = model.config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** (-torch.arange(0, head_dim, 2) / head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    elif rope["rope_type"] == "longrope":
        writer.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for length in ("short", "long"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))
    elif rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] in ("longrope", "yarn"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _add_byte_vocabulary(writer, size):
    kinds = gguf.TokenType
    spare = range(259, size)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(
        ["<unk>", "<s>", "</s>", *(f"<0x{i:02X}>" for i in range(256)), *(f"[PAD{i}]" for i in spare)]
    )
    writer.add_token_types(
        [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL] + [kinds.BYTE] * 256 + [kinds.UNUSED] * len(spare)
    )
    writer.add_token_scores([0.0] * size)


def write_gguf(model, path, kind="F32", add_vocabulary=_add_byte_vocabulary):
    """As llama.cpp's converter would, with matrices of the type `kind`."""
    config = model.config
    head_dim = model.model.layers[0].self_attn.head_dim
    writer = gguf.GGUFWriter(path, _architecture(config))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if config.model_type == "gemma2":
        writer.add_sliding_window(config.sliding_window)
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    _add_rope(writer, model, head_dim)
    add_vocabulary(writer, config.vocab_size)
    for parameter, name, order, added in _placed_parameters(model):
        stored = gguf.GGMLQuantizationType[kind if parameter.dim() == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize((parameter.detach()[order] + added).numpy(), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def load_gguf(model, path):
    """Turns `model` into the file's twin. Returns the types of the file's matrices."""
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for parameter, name, order, added in _placed_parameters(model):
        values = torch.tensor(gguf.dequantize(tensors[name].data, tensors[name].tensor_type))
        parameter.data[order] = values - added
    return {tensor.tensor_type.name for tensor in tensors.values() if len(tensor.shape) == 2}


def perplexity_windows(tokens, window, windows, bos=None):
    """As llama-perplexity cuts them: each begins with BOS, in place of its first token, if the model has one."""
    tokens = tokens if bos is None else [bos, *tokens]
    cut = [tokens[start : start + window] for start in range(0, window * windows, window)]
    return cut if bos is None else [[bos, *part[1:]] for part in cut]


def second_half_perplexity(results):
    """Of a list of scoring.Scored."""
    logprobs = [value for result in results for value in result.logprobs[len(result.tokens) // 2 :]]
    return math.exp(-sum(logprobs) / len(logprobs))
