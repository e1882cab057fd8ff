"""`millrace quantize`: its files, as transformers, the `gguf` package and llama.cpp read them."""

import json
import os
import resource
import shutil
import subprocess
from functools import partial

import gguf
import pytest
import torch
import transformers
from gguf_models import (
    FAMILIES,
    llama_cpp,
    llama_cpp_perplexity,
    load_gguf,
    perplexity_windows,
    second_half_perplexity,
    write_gguf,
)
from random_models import edit_config, random_model, save_model
from scoring import completion, score
from small_tokenizers import TEXT_FILE, write_byte_level, write_sentencepiece
from weight_checks import EXACT, assert_same_weights, logprob_error

TOLERANCE = 0.002
TOKENIZERS = {
    "llama": partial(write_byte_level, kind="llama"),
    "mistral": partial(write_byte_level, kind="smollm"),
    "gemma2": write_sentencepiece,
    "phi3": write_sentencepiece,
    "qwen2": partial(write_byte_level, kind="qwen"),
    "qwen3": partial(write_byte_level, kind="qwen"),
}


def family_model(family, **changes):
    return random_model(**FAMILIES[family] | {"vocab_size": 512, "sharpness": 1.3} | changes)


def quantize(millrace, source, form, *flags, name="out", **options):
    output = source.parent / name
    process = millrace("quantize", source, "--format", form, "-o", output, "--threads", 1, *flags, **options)
    return process.stderr if options.get("code") else output


def load_in_transformers(folder):
    """With its weights decompressed, and its activations left unrounded."""
    plain = transformers.CompressedTensorsConfig(run_compressed=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", quantization_config=plain
    )
    for module in model.modules():
        module.quantization_enabled = False
    return model.eval()


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
@pytest.mark.parametrize(("family", "form"), [("llama", "fp8"), ("phi3", "fp8"), ("gemma2", "int4"), ("qwen2", "int4")])
def test_transformers_reads_the_checkpoint(millrace, tmp_path, family, form):
    source = save_model(family_model(family), tmp_path / "source")
    output = quantize(millrace, source, form)
    twin = load_in_transformers(output)
    assert logprob_error(millrace, output, twin) < TOLERANCE
    assert logprob_error(millrace, source, twin, "--quantization", form) < TOLERANCE
    assert (output / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()


@pytest.mark.parametrize("family", FAMILIES)
def test_gguf_holds_the_packages_rounding_and_the_tokenizer(millrace, build_dir, tmp_path, family):
    model = family_model(family)
    source = save_model(model, tmp_path / "source")
    TOKENIZERS[family](source)
    form = "q4_0" if family in ("llama", "gemma2", "qwen2") else "q8_0"
    output = quantize(millrace, source, form)

    expected = {kind: gguf.GGUFReader(write_gguf(model, tmp_path / kind, kind)) for kind in {form.upper(), "Q8_0"}}
    head = "token_embd.weight" if model.config.tie_word_embeddings else "output.weight"
    for tensor in gguf.GGUFReader(output).tensors:
        theirs = next(
            t for t in expected["Q8_0" if tensor.name == head else form.upper()].tensors if t.name == tensor.name
        )
        assert tensor.name.startswith("rope_") or tensor.data.tobytes() == theirs.data.tobytes(), tensor.name

    load_gguf(model, output)
    assert_same_weights(build_dir, output, model)
    assert logprob_error(millrace, output, model) < TOLERANCE
    assert logprob_error(millrace, source, model, "--quantization", form) < TOLERANCE

    texts = [TEXT_FILE.read_text(), " cafe\u0301 12345 <s> \U0001f600\n\n", [{"role": "user", "content": "You"}]]
    lines = "".join(json.dumps(text) + "\n" for text in texts)
    assert millrace("tokenize", output, input=lines).stdout == millrace("tokenize", source, input=lines).stdout


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_reads_the_gguf(millrace, tmp_path, family):
    source = save_model(family_model(family), tmp_path / "source")
    encode, bos = TOKENIZERS[family](source)
    output = quantize(millrace, source, "q8_0")
    tokens = encode(TEXT_FILE.read_text())
    listed = llama_cpp("llama-tokenize", "-m", output, "-f", TEXT_FILE, "--ids", "--no-bos", "--no-escape").stdout
    assert json.loads(listed) == tokens
    results = score(millrace, output, list(map(completion, perplexity_windows(tokens, 256, 2, bos))), *EXACT)
    assert second_half_perplexity(results) == pytest.approx(llama_cpp_perplexity(output, TEXT_FILE, 256, 2), rel=0.01)


def test_a_stop_token_that_gguf_cannot_hold_is_named(millrace, tmp_path):
    source = save_model(family_model("llama"), tmp_path / "source")
    TOKENIZERS["llama"](source)
    edit_config(source, eos_token_id=[2, 300])
    warnings = millrace("quantize", source, "--format", "q8_0", "-o", tmp_path / "out.gguf").stderr
    assert "token 300 ends" in warnings
    assert "token 2 ends" not in warnings


def test_a_tokenizer_setting_that_gguf_cannot_hold_is_named(millrace, tmp_path):
    source = save_model(family_model("qwen2"), tmp_path / "source")
    TOKENIZERS["qwen2"](source)
    assert "cannot state" not in millrace("quantize", source, "--format", "q8_0", "-o", tmp_path / "same.gguf").stderr
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    tokenizer["normalizer"], tokenizer["model"]["ignore_merges"] = None, True
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    warnings = millrace("quantize", source, "--format", "q8_0", "-o", tmp_path / "other.gguf").stderr
    assert "tokenizer's normalizer" in warnings and "tokenizer's ignore_merges" in warnings


@pytest.mark.parametrize("form", ["fp8", "q8_0"])
def test_the_template_for_tools_is_read_as_transformers_saves_it_and_passed_on(millrace, tmp_path, form):
    source = save_model(family_model("qwen2"), tmp_path / "source")
    TOKENIZERS["qwen2"](source)
    templates = {"default": "{{ messages[0].content }}", "tool_use": "{{ tools[0].type }}{{ sep_token }}"}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source, chat_template=templates, sep_token="</s>")
    tokenizer.save_pretrained(source)
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"type": "function"}]}
    expected = tokenizer.apply_chat_template(request["messages"], request["tools"], tokenize=False)

    def rendered(model):
        return json.loads(millrace("tokenize", model, "--text", input=json.dumps(request)).stdout)

    assert rendered(source) == expected == "function</s>"
    assert rendered(quantize(millrace, source, form)).startswith("function")


def give_outliers(model):
    """Makes a few inputs of each multiply large, as they are in trained models, and leaves the model's function be."""
    config = model.config
    offset = 1 if config.model_type == "gemma2" else 0
    for layer in model.model.layers:
        matrices = {name.split(".")[1]: m for name, m in layer.named_modules() if isinstance(m, torch.nn.Linear)}
        mlp_norm = layer.pre_feedforward_layernorm if offset else layer.post_attention_layernorm
        for norm in (layer.input_layernorm, mlp_norm):
            norm.weight[::32] = (norm.weight[::32] + offset) * 16 - offset
        for module in matrices.values():
            module.weight[:, ::32] /= 16
        values = matrices.get("v_proj") or matrices["qkv_proj"]
        value_size = config.num_key_value_heads * layer.self_attn.head_dim
        values.weight[-value_size::32] *= 16
        if values.bias is not None:
            values.bias[-value_size::32] *= 16
        (matrices.get("up_proj") or matrices["gate_up_proj"]).weight[-config.intermediate_size :: 32] *= 16
    return model


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
@pytest.mark.parametrize("family", ["gemma2", "phi3", "qwen2"])
def test_calibration_undoes_nine_tenths_of_the_harm_of_outliers(millrace, tmp_path, family):
    model = family_model(family)
    even = save_model(model, tmp_path / "even")
    uneven = save_model(give_outliers(model), tmp_path / "uneven")
    tokens = torch.tensor(list(TEXT_FILE.read_bytes()[:10240])).view(10, -1)[:, -64:]

    def error(source, name, *flags):
        rounded = load_in_transformers(quantize(millrace, source, "int4", *flags, name=name))
        with torch.no_grad():
            return (rounded(tokens).logits - model(tokens).logits).square().mean()

    calibrated = error(uneven, "calibrated", "--calibration", TEXT_FILE, "--calibration-tokens", 2048)
    harmed, unharmed = error(uneven, "with-outliers"), error(even, "without-outliers")
    assert calibrated < harmed / 2
    assert calibrated - unharmed < 0.1 * (harmed - unharmed)


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    return save_model(random_model("llama"), tmp_path_factory.mktemp("saved"))


@pytest.fixture
def source(saved_model, tmp_path):
    return shutil.copytree(saved_model, tmp_path / "source")


def names_beside(source):
    return sorted(path.name for path in source.parent.iterdir())


def test_a_killed_run_leaves_nothing_that_looks_complete(millrace, build_dir, source):
    # The licence is copied after the weights are written. As a pipe, it holds the run at that point.
    os.mkfifo(source / "LICENSE")
    command = [build_dir / "millrace", "quantize", source, "--format", "int4", "-o", source.parent / "out"]
    with subprocess.Popen(command) as process, (source / "LICENSE").open("w"):
        process.kill()
        process.wait()
    assert names_beside(source) == ["out.unfinished", "source"]
    assert not list(source.parent.glob("out*/**/config.json"))

    (source / "LICENSE").unlink()
    quantize(millrace, source, "int4")
    assert names_beside(source) == ["out", "source"]


@pytest.mark.parametrize("form", ["int4", "q8_0"])
def test_a_full_disk_leaves_nothing(millrace, source, form):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert "cannot write" in quantize(millrace, source, form, code=1, preexec_fn=limit)
    assert names_beside(source) == ["source"]


def test_calibration_text_may_be_saved_on_windows(millrace, source, tmp_path):
    (tmp_path / "wide.txt").write_text(TEXT_FILE.read_text(), encoding="utf-16", newline="\r\n")
    plain, wide = (
        quantize(millrace, source, "int4", "--calibration", file, "--calibration-tokens", 128, name=file.stem)
        for file in (TEXT_FILE, tmp_path / "wide.txt")
    )
    assert (plain / "model.safetensors").read_bytes() == (wide / "model.safetensors").read_bytes()


def test_refusals_name_the_cause_and_leave_nothing(millrace, source, tmp_path):
    (tmp_path / "short.txt").write_text("Too short.")
    (tmp_path / "binary.txt").write_bytes(b"\0\0" + TEXT_FILE.read_bytes())
    assert "needs at least" in quantize(millrace, source, "int4", "--calibration", tmp_path / "short.txt", code=1)
    assert "is not UTF-8" in quantize(millrace, source, "int4", "--calibration", tmp_path / "binary.txt", code=1)
    assert "int4 alone" in quantize(millrace, source, "fp8", "--calibration", TEXT_FILE, code=2)
    assert "as a folder" in quantize(millrace, source, "int4", name="out.gguf", code=2)
    assert "exists" in quantize(millrace, source, "int4", name="source", code=1)
    assert "already fp8" in quantize(millrace, quantize(millrace, source, "fp8", name="fp8"), "int4", code=1)
    edit_config(source, hidden_act="gelu_pytorch_tanh")
    assert "cannot describe this model's activation" in quantize(millrace, source, "q8_0", code=1)
    assert not list(tmp_path.glob("out*"))
