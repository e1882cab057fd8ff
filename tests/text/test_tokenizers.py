"""Token ids against the tokenizers library, SentencePiece and the makers' own samples."""

import itertools
import json
import shutil

import pytest
from scoring import run_batch
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from text_folders import qwen_tokenizer, random_texts, train_tokenizer
from tokenizers import Tokenizer

AWKWARD = [" Việt", "a\n\nb", "1234567", "\t" * 6 + "x", "<table><td>", " " * 50, "", " ", "q" * 3000, "[INST] <s>a"]


def assert_same(texts, ours, theirs):
    for text, got, expected in zip(texts, ours, theirs, strict=True):
        assert got == expected, ascii(text[:200])


def plain_encoder(name, family):
    if name in ("mistral", "phi-sentencepiece"):
        return SentencePieceProcessor(str(family(name) / "tokenizer.model")).encode
    path = family(name.removesuffix("-ranks")) / "tokenizer.json"
    tokenizer = qwen_tokenizer(family(name)) if name == "qwen" else Tokenizer.from_file(str(path))
    tokenizer.encode_special_tokens = True
    return lambda texts: [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", ["smollm2", "llama", "llama-ranks", "gemma", "phi", "phi-sentencepiece", "mistral", "qwen"]
)
def test_wikitext_and_random_unicode(name, whole, family, tokenize, test_data):
    wikitext = test_data("data/wikitext-2-raw/wiki.test.raw").read_text(encoding="utf-8")
    texts = [*AWKWARD, wikitext if whole else wikitext[:40_000], *random_texts(10_000 if whole else 500, seed=1)]
    assert_same(texts, tokenize(family(name), texts), plain_encoder(name, family)(texts))


@pytest.mark.parametrize(
    ("vocabulary", "name"),
    [
        ("llama-bpe", "llama"),
        ("llama-bpe", "llama-ranks"),
        ("qwen2", "qwen"),
        ("phi-3", "phi"),
        ("phi-3", "phi-sentencepiece"),
        ("phi-3", None),
        ("llama-spm", None),
    ],
)
def test_gguf_vocabulary_samples(vocabulary, name, family, tokenize, test_data):
    stem = f"models/gguf-vocab/ggml-vocab-{vocabulary}.gguf"
    texts = test_data(stem + ".inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in test_data(stem + ".out").read_text().splitlines()]
    assert len(texts) == 46
    assert_same(texts, tokenize(family(name) if name else test_data(stem), texts), expected)


def test_mistral_samples(family, tokenize, test_data):
    samples = sorted(test_data("models/mistral-7b-instruct-v0.3/samples").iterdir())
    prompts = [(sample / "text_v3.txt").read_text().replace("▁", " ").replace("<0x0A>", "\n") for sample in samples]
    expected = [json.loads((sample / "tokens_v3.json").read_text())["tokens"] for sample in samples]
    assert len(samples) == 6
    assert_same(prompts, tokenize(family("mistral"), [{"prompt": prompt} for prompt in prompts]), expected)


@pytest.mark.parametrize("name", ["llama", "gemma", "mistral"])
def test_decoding_gives_the_text_back(name, family, tokenize):
    texts = [text.replace("▁", "") for text in [*AWKWARD, *random_texts(200, seed=2)] if text.strip("▁")]
    assert tokenize(family(name), tokenize(family(name), texts)) == texts


@pytest.mark.parametrize(("name", "bos"), [("llama", "<|begin_of_text|>"), ("gemma", "<bos>"), ("mistral", "<s>")])
def test_a_raw_prompt_gets_one_bos(name, bos, family, tokenize):
    plain, added, written, alone = tokenize(
        family(name), ["Hi", {"prompt": "Hi"}, {"prompt": bos + "Hi"}, {"prompt": ""}]
    )
    assert len(alone) == 1
    assert added == written == alone + plain


@pytest.mark.parametrize("name", ["smollm2", "phi", "qwen"])
def test_a_raw_prompt_gets_no_bos_where_none_is_asked_for(name, family, tokenize):
    plain, prompt = tokenize(family(name), ["Hi", {"prompt": "Hi"}])
    assert plain == prompt


@pytest.mark.sanitize
@pytest.mark.parametrize("style", ["bytes", "prepend", "first", "split"])
def test_trained_tokenizers_with_added_tokens(style, tokenize, tmp_path):
    tokenizer = train_tokenizer(tmp_path, random_texts(300, seed=3), style, size=3000)
    marks = ["<s>", "</s>", "<|end|>", "<m>", " <|end|> \n", "\t <m> ", ""]
    parts = random_texts(600, seed=4)
    texts = [a + marks[i % len(marks)] + b for i, (a, b) in enumerate(zip(parts[::2], parts[1::2], strict=True))]
    assert_same(texts, tokenize(tmp_path, texts, "--parse-control-tokens"), [tokenizer.encode(t).ids for t in texts])
    tokenizer.encode_special_tokens = True
    assert_same(texts, tokenize(tmp_path, texts), [tokenizer.encode(text).ids for text in texts])


def train_sentencepiece(folder, **options):
    (folder / "config.json").write_text("{}")
    settings = {"model_type": "bpe", "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    with (folder / "tokenizer.model").open("wb") as file:
        texts = iter(text.replace("\0", "") for text in random_texts(200, seed=5))
        SentencePieceTrainer.train(
            sentence_iterator=texts,
            model_writer=file,
            vocab_size=2500,
            hard_vocab_limit=False,
            minloglevel=2,
            **(settings | options),
        )
    return SentencePieceProcessor(str(folder / "tokenizer.model"))


@pytest.mark.sanitize
@pytest.mark.parametrize("byte_fallback", [True, False])
def test_trained_sentencepiece(byte_fallback, tokenize, tmp_path):
    options = {"byte_fallback": byte_fallback, "add_dummy_prefix": byte_fallback, "split_by_whitespace": False}
    processor = train_sentencepiece(tmp_path, user_defined_symbols=["<table>", "<td>", "▁▁"], **options)
    texts = AWKWARD + random_texts(300, seed=6)
    assert_same(texts, tokenize(tmp_path, texts), processor.encode(texts))


def test_the_config_can_take_away_the_leading_space(tokenize, tmp_path):
    from transformers import LlamaTokenizer

    spaced = train_sentencepiece(tmp_path, byte_fallback=True).encode("a b")
    (tmp_path / "tokenizer_config.json").write_text('{"add_prefix_space": false}')
    expected = LlamaTokenizer.from_pretrained(tmp_path).encode("a b", add_special_tokens=False)
    assert tokenize(tmp_path, ["a b"]) == [expected] != [spaced]


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_a_megabyte_of_one_character_leaves_its_neighbours_alone(name, family, tokenize):
    runs = [character * 1_000_000 for character in "q ."]
    first, *long, last = tokenize(family(name), ["Hello", *runs, "Hello"])
    assert first == last
    assert tokenize(family(name), long) == runs


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"normalizer": {"type": "Nmt"}}, "Nmt"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"pre_tokenizer": None}, "neither"),
        ({"decoder": {"type": "WordPiece"}}, "WordPiece"),
        ({"post_processor": {"type": "Rotation"}}, "Rotation"),
        ({"model": {"type": "WordLevel", "vocab": {}}}, "WordLevel"),
        ({"model": {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}}, "dropout"),
        ({"model": {"vocab": {"a": 0}, "merges": ["a a"]}}, "merge 1 uses a piece"),
        ({"model": {"vocab": {"a": 10**12}, "merges": []}}, "token id"),
        ({"added_tokens": [{"id": 1, "content": "x", "single_word": True}]}, "single_word"),
        ({"added_tokens": [{"id": 1}]}, "content"),
        ({"added_tokens": []}, "names the token <|im_end|>"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(change, cause, millrace, toy_model, tmp_path):
    path = shutil.copytree(toy_model, tmp_path / "model") / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert cause in millrace("tokenize", path.parent, input="", code=1).stderr


@pytest.mark.sanitize
def test_damaged_files_are_refused(millrace, toy_model, tmp_path):
    train_sentencepiece(tmp_path, normalization_rule_name="nmt_nfkc")
    assert "nmt_nfkc" in millrace("tokenize", tmp_path, input="", code=1).stderr
    for path in [tmp_path / "tokenizer.model", shutil.copytree(toy_model, tmp_path / "toy") / "tokenizer.json"]:
        whole = path.read_bytes()
        for size in range(1, len(whole), len(whole) // 15):
            path.write_bytes(whole[:size])
            assert path.name in millrace("tokenize", path.parent, input="", code=1).stderr


@pytest.mark.sanitize
def test_a_bad_line_fails_alone(millrace, toy_model):
    result = millrace("tokenize", toy_model, input='\ufeff"a"\r\n\r\n{oops\n[999]\n"b"', code=3)
    assert result.stdout.split() == ["[97]", "null", "null", "[98]"]
    assert "line 3" in result.stderr and "line 4" in result.stderr


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("phi", "<|user|>\nI think I am right<|end|>\n<|assistant|>\n\nSo it is"),
        ("mistral", "<s>[INST] a\u2581b c d[/INST]So it is"),
        ("smollm2", "x\x04y then more words"),
        ("qwen", "cafe\u0301 au lait is very good"),
    ],
)
def test_echoed_offsets_lead_to_their_tokens(name, prompt, family, millrace, tmp_path):
    folder = shutil.copytree(family(name), tmp_path / "model")
    size = {"phi": 32064, "mistral": 32768, "smollm2": 49152, "qwen": 151936}[name]
    sizes = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": size} | sizes))
    body = {"prompt": prompt, "echo": True, "logprobs": 0, "max_tokens": 0}
    [response], _ = run_batch(millrace, folder, [body], "--load-format", "dummy", "--device", "cpu")
    logprobs = response["choices"][0]["logprobs"]
    spans = itertools.pairwise([*logprobs["text_offset"], len(prompt)])
    for token, (start, end) in zip(logprobs["tokens"], spans, strict=True):
        assert not token.isascii() or (token == "<s>" and start == end) or prompt[start:end].endswith(token.strip())
