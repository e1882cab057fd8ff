"""A checkpoint or an adapter that cannot be run faithfully is refused at load, with the cause."""

import shutil

import pytest
import torch
from random_models import add_random_adapters, edit_config, random_model, save_model
from safetensors.torch import load_file, save_file

LORA = "base_model.model.model.layers.0.self_attn.q_proj.lora_"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    model = random_model("llama")
    save_model(model, folder / "model")
    add_random_adapters(model, folder, {"adapter": {"r": 4, "target_modules": ["q_proj"]}})
    return folder


@pytest.fixture
def load(millrace, originals, tmp_path):
    """Loads the copies in tmp_path, and returns standard error."""
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    flags = ["--device", "cpu", "--max-tokens", 1, "--lora-modules", f"tuned={tmp_path / 'adapter'}"]
    return lambda code=1: millrace("chat", tmp_path / "model", "-p", "Hi", *flags, code=code).stderr


def edit_tensors(path, changes):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    tensors |= {name: shape and torch.ones(shape) for name, shape in changes.items()}
    save_file({name: tensor for name, tensor in tensors.items() if tensor is not None}, path)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("model.layers.1.mlp.up_proj.weight", None),
        ("model.norm.weight", None),
        ("lm_head.weight", None),
        ("model.layers.0.self_attn.k_proj.weight", (128, 128)),
        ("model.layers.0.self_attn.k_proj.bias", (64,)),
        ("model.layers.2.input_layernorm.weight", (128,)),
    ],
)
def test_a_missing_misshapen_or_unused_tensor_is_named(load, tmp_path, name, shape):
    edit_tensors(tmp_path / "model" / "model.safetensors", {name: shape})
    assert name in load()


def test_stored_rope_frequencies_are_harmless(load, tmp_path):
    edit_tensors(tmp_path / "model" / "model.safetensors", {"model.layers.0.self_attn.rotary_emb.inv_freq": (16,)})
    assert "inv_freq" not in load(code=0)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("peft_type", "IA3"),
        ("use_dora", True),
        ("bias", "all"),
        ("lora_bias", True),
        ("modules_to_save", ["lm_head"]),
        ("layer_replication", [[0, 2], [1, 2]]),
        ("init_lora_weights", "pissa"),
        ("alpha_pattern", {"q_proj(": 4}),
        ("an_option_of_the_future", 1),
    ],
)
def test_an_unsupported_adapter_option_is_named(load, tmp_path, option, value):
    edit_config(tmp_path / "adapter", "adapter_config.json", **{option: value})
    assert f": {option}" in load()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        (f"{LORA}B.weight", None),
        (f"{LORA}A.weight", (4, 96)),
        (f"{LORA}A.weight", (8, 128)),
        ("base_model.model.model.layers.2.self_attn.q_proj.lora_A.weight", (4, 128)),
        ("base_model.model.lm_head.lora_A.weight", (4, 128)),
        ("base_model.model.model.embed_tokens.lora_embedding_A", (4, 320)),
    ],
)
def test_an_adapter_tensor_that_does_not_fit_is_named(load, tmp_path, name, shape):
    edit_tensors(tmp_path / "adapter" / "adapter_model.safetensors", {name: shape})
    assert name in load()


def test_an_adapter_that_changes_nothing(load, tmp_path):
    save_file({}, tmp_path / "adapter" / "adapter_model.safetensors")
    assert "would change nothing" in load()


def test_an_adapter_on_rescaled_matrices_gets_a_warning(load, tmp_path):
    assert "rescaled" not in load(code=0)
    edit_config(tmp_path / "model", millrace_calibration={})
    assert "rescaled" in load(code=0)


def test_a_pickled_adapter(load, tmp_path):
    (tmp_path / "adapter" / "adapter_model.safetensors").rename(tmp_path / "adapter" / "adapter_model.bin")
    assert "is a pickle" in load()
