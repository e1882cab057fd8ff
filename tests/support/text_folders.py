"""Folders with a tokenizer and a template, each with an outside implementation to compare against."""

import json
import lzma
import random
import unicodedata
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# For each folder, the reference files that it is made of.
FAMILIES = {
    "smollm2": ["smollm2-135m-instruct/" + name for name in ("tokenizer.json", "tokenizer_config.json")],
    "llama": ["llama-3.1-8b-instruct/tokenizer.json.xz", "llama-3.2-3b-instruct/tokenizer_config.json"],
    "llama-ranks": ["llama-3.1-8b-instruct/tokenizer.model", "llama-3.2-3b-instruct/tokenizer_config.json"],
    "gemma": ["gemma-2-9b-it/tokenizer.json.xz", "gemma-2-9b-it/tokenizer_config.json"],
    "phi": ["phi-3-mini-4k-instruct/" + name for name in ("tokenizer.json", "tokenizer_config.json")],
    "phi-sentencepiece": ["phi-3-mini-4k-instruct/" + name for name in ("tokenizer.model", "tokenizer_config.json")],
    "mistral": ["mistral-7b-instruct-v0.3/tokenizer.model"],
    "qwen": ["qwen2.5-7b-instruct/vocab.json", "qwen2.5-7b-instruct/merges.txt", "qwen3-8b/tokenizer_config.json"],
}


def assemble(family, models_folder, folder):
    (folder / "config.json").write_text("{}")
    for source in FAMILIES[family]:
        contents = (models_folder / source).read_bytes()
        (folder / Path(source).name.removesuffix(".xz")).write_bytes(
            lzma.decompress(contents) if source.endswith(".xz") else contents
        )
    return folder


def qwen_tokenizer(folder):
    """As transformers' Qwen2Tokenizer builds it."""
    tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    tokenizer.add_tokens([AddedToken(**entry) for entry in added.values()])
    return tokenizer


def train_tokenizer(folder, texts, style, size=900):
    """A small BPE tokenizer: "bytes", or SentencePiece's style with "prepend", "first" or "split" for its spaces."""
    byte_level = style == "bytes"
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.normalizer = normalizers.NFC()
        words = pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, pre_tokenizers.ByteLevel(False, use_regex=False)])
        tokenizer.decoder = decoders.ByteLevel()
    else:
        if style == "prepend":
            tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        else:
            scheme = "first" if style == "first" else "always"
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=style == "split")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        tokenizer.decoder = decoders.Sequence(steps)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if byte_level else []
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, max_token_length=12, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)

    description = json.loads(tokenizer.to_str())
    if not byte_level:
        vocab = description["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
        description["model"]["byte_fallback"] = True
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_special_tokens(["<s>", "</s>", AddedToken("<|end|>", rstrip=True), AddedToken("<m>", lstrip=True)])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<late>", normalized=True)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    (folder / "config.json").write_text("{}")
    return tokenizer


def random_texts(count, seed):
    """Scripts, combining marks, white space and markup in any order. Only characters that Unicode 3.2 had, and emoji:
    the implementations know different versions, and disagree about the latest letters and marks."""
    generator = random.Random(seed)

    def assigned(begin, end):
        return [chr(code) for code in range(begin, end) if unicodedata.ucd_3_2_0.category(chr(code)) not in "Cn Cs"]

    blocks = [(0, 0x80), (0x80, 0x250), (0x300, 0x370), (0x370, 0x1100), (0x1100, 0x1200), (0x1200, 0x3400)]
    pools = [assigned(*block) for block in [*blocks, (0x4E00, 0x5200), (0xAC00, 0xAD00), (0xF900, 0x10000)]]
    pools += [
        [chr(code) for code in range(0x1F300, 0x1F650)],
        [" ", "  ", "\n", "\r\n", "\t", "\n\n", "\xa0", "\x85", "\u180e", "\u3000", "\x1f", "▁", " " * 40],
        ["the", " the", "'s", "'LL", "'ſ", "123", "4", "e", "Việt", "<table>", "<td>", "> </", "<think>", "<late>"],
    ]
    return [
        "".join(
            "".join(generator.choices(generator.choice(pools), k=generator.randint(1, 4)))
            for _ in range(generator.randint(0, 12))
        )
        for _ in range(count)
    ]
