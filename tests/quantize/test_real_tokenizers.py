"""Each family's real tokenizer and chat template, through a GGUF file and back, in Millrace and in llama.cpp."""

import json
import lzma
import shutil

import numpy as np
import pytest
from gguf_models import llama_cpp
from safetensors.numpy import save_file

WIDTH = 32
CHAT = [{"role": "user", "content": "Is 12345 <|end|> <end_of_turn> [INST]?"}, {"role": "assistant", "content": "No."}]


def write_hollow_model(folder, files):
    """The real small files around one narrow layer of zeros."""
    folder.mkdir()
    for path in files.iterdir():
        if path.suffix == ".xz":
            (folder / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
        elif path.is_file() and path.name != "config.json":
            shutil.copyfile(path, folder / path.name)
    real = json.loads((files / "config.json").read_text())
    fused = real["model_type"] == "phi3"
    config = {"model_type": "phi3" if fused else "llama", "vocab_size": real["vocab_size"], "tie_word_embeddings": True}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "hidden_size": WIDTH, "intermediate_size": WIDTH}
    (folder / "config.json").write_text(json.dumps(config))
    apart = dict.fromkeys(["self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"], 1)
    heights = ({"self_attn.qkv": 3, "mlp.gate_up": 2} if fused else apart) | {"self_attn.o": 1, "mlp.down": 1}
    shapes = {f"layers.0.{name}_proj": (height * WIDTH, WIDTH) for name, height in heights.items()}
    shapes |= dict.fromkeys(["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"], WIDTH)
    shapes["embed_tokens"] = (real["vocab_size"], WIDTH)
    save_file(
        {f"model.{name}.weight": np.zeros(shape, np.float16) for name, shape in shapes.items()},
        folder / "model.safetensors",
    )
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "mistral-7b-instruct-v0.3",
        "llama-3.1-8b-instruct",
        "gemma-2-9b-it",
        "phi-3-mini-4k-instruct",
        "qwen2.5-7b-instruct",
        "smollm2-135m-instruct",
    ],
)
def test_tokenizer_survives_gguf(millrace, test_data, tmp_path, name):
    source = write_hollow_model(tmp_path / "source", test_data(f"models/{name}"))
    output = tmp_path / "out.gguf"
    millrace("quantize", source, "--format", "q8_0", "-o", output)

    samples = test_data("models/gguf-vocab/ggml-vocab-qwen2.gguf.inp").read_bytes().decode()
    text = test_data("data/wikitext-2-raw/wiki.test.raw").read_text()[:20_000] + samples
    lines = "".join(json.dumps(item) + "\n" for item in [text, [*CHAT, CHAT[0]]])
    expected = list(map(json.loads, millrace("tokenize", source, input=lines).stdout.splitlines()))
    assert list(map(json.loads, millrace("tokenize", output, input=lines).stdout.splitlines())) == expected

    (tmp_path / "text").write_bytes(text.encode())
    listed = llama_cpp("llama-tokenize", "-m", output, "-f", tmp_path / "text", "--ids", "--no-bos", "--no-escape")
    assert json.loads(listed.stdout) == expected[0]
