"""The real small model's perplexity on WikiText-2: the second halves of its first 16 windows of 512 tokens."""

import json

import gguf
import pytest
import transformers
from gguf_models import llama_cpp, llama_cpp_perplexity, perplexity_windows, second_half_perplexity, write_gguf
from scoring import completion, score
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow
WINDOW, WINDOWS = 512, 16


@pytest.fixture(scope="module")
def text_file(test_data):
    return test_data("data/wikitext-2-raw/wiki.test.raw")


@pytest.fixture(scope="module")
def perplexity(millrace, real_model, text_file):
    tokens = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(text_file.read_text()[:100_000]).ids
    requests = list(map(completion, perplexity_windows(tokens, WINDOW, WINDOWS)))
    return lambda path: second_half_perplexity(score(millrace, path, requests, "--device", "cpu"))


@pytest.fixture(scope="module")
def converted(real_model, tmp_path_factory):
    tokenizer = json.loads((real_model / "tokenizer.json").read_text())
    control = {token["id"] for token in tokenizer["added_tokens"]}
    vocab = tokenizer["model"]["vocab"]

    def add_vocabulary(writer, size):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(sorted(vocab, key=vocab.get))
        writer.add_token_types([gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL for i in range(size)])
        writer.add_token_merges(tokenizer["model"]["merges"])
        writer.add_bos_token_id(1)
        writer.add_eos_token_id(2)

    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype="float32")
    return write_gguf(model, tmp_path_factory.mktemp("gguf") / "bf16.gguf", "BF16", add_vocabulary)


@pytest.mark.parametrize("recipe", ["Q4_K_M", "Q5_K_M"])
def test_k_quants_agree_with_llama_cpp(converted, perplexity, text_file, tmp_path, recipe):
    path = tmp_path / "model.gguf"
    llama_cpp("llama-quantize", converted, path, recipe)
    ours, theirs = perplexity(path), llama_cpp_perplexity(path, text_file, WINDOW, WINDOWS, threads=2)
    print(f"{recipe}: Millrace {ours:.3f}, llama.cpp {theirs:.3f}")
    assert ours == pytest.approx(theirs, rel=0.01)


def test_calibrated_int4_beats_plain_rounding(millrace, real_model, perplexity, text_file, tmp_path):
    sample = tmp_path / "sample.txt"
    sample.write_text(text_file.read_text()[200_000:])  # Other articles than those that are scored.
    millrace("quantize", real_model, "--format", "int4", "-o", tmp_path / "plain")
    flags = ["--calibration", sample, "--calibration-tokens", 4096]
    millrace("quantize", real_model, "--format", "int4", "-o", tmp_path / "calibrated", *flags)
    plain, calibrated = perplexity(tmp_path / "plain"), perplexity(tmp_path / "calibrated")
    print(f"int4: plain {plain:.3f}, calibrated {calibrated:.3f}")
    assert calibrated < plain
