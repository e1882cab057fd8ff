"""Weights for the toy model, for tests that need a checkpoint's files but no framework."""

import json

import numpy as np
from safetensors.numpy import save_file
from toy_model import write_toy_model

WIDTH, INNER, VOCABULARY = 64, 128, 258
MATRICES = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
MATRICES |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}


def toy_tensors():
    """The same on every machine and in every version of NumPy, whose older generator is frozen."""
    shapes = {"model.embed_tokens": (VOCABULARY, WIDTH), "lm_head": (VOCABULARY, WIDTH), "model.norm": (WIDTH,)}
    for layer in range(2):
        parts = MATRICES | {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in parts.items()}
    random = np.random.RandomState(0)
    return {f"{name}.weight": random.randint(-64, 65, shape).astype(np.float32) / 128 for name, shape in shapes.items()}


def write_toy_checkpoint(folder, tensors=None):
    folder.mkdir(exist_ok=True)
    save_file(tensors or toy_tensors(), write_toy_model(folder) / "model.safetensors")
    return folder


def write_nan_checkpoint(folder):
    """A prompt that holds # is not finite from there on."""
    tensors = toy_tensors()
    tensors["model.embed_tokens.weight"][ord("#")] = np.nan
    return write_toy_checkpoint(folder, tensors)


def write_toy_adapter(folder, strength):
    folder.mkdir()
    stem = "base_model.model.model.layers.0.mlp.up_proj.lora_"
    down, up = np.eye(1, WIDTH, dtype=np.float32), np.full((INNER, 1), strength, np.float32)
    save_file({f"{stem}A.weight": down, f"{stem}B.weight": up}, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": 1, "lora_alpha": 1}))
    return folder
