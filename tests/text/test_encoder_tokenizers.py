"""WordPiece, Unigram, normalizers and pairs against the tokenizers library and transformers."""

import json
import random
import shutil
import sys
import unicodedata

import pytest
from huggingface_hub import hf_hub_download
from text_folders import random_texts
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

MINI = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
ROBERTA = "FacebookAI/roberta-base"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
REAL = [MINI, MPNET, "intfloat/e5-small-v2", MULTILINGUAL, ROBERTA, XLM_ROBERTA]

SENTENCES = [
    "The naïve café's résumé costs $1,299.99 (approx.) — isn't it?",
    "İSTANBUL'da ıslak ŞEKER; Straße, ΟΔΥΣΣΕΥΣ, Ǆungla",
    "Съешь ещё этих мягких французских булок",
    "敏捷的棕色狐狸跳过了懒狗。𠮷野家でｶﾞｿﾘﾝを買う",
    "다람쥐 헌 쳇바퀴에 타고파 \u1112\u1161\u11ab",
    "اَلْعَرَبِيَّةُ لغة جميلة ﷺ می\u200cخواهم",
    "דג סקרן שט בים מְאֻכְזָב",
    "हिन्दी में क्\u200dषमा, বাংলা ভাষা, தமிழ் மொழி",
    "น้ำเป็นสิ่งจำเป็นสำหรับชีวิต ພາສາລາວ မြန်မာ ភាសាខ្មែរ",
    "Tiếng Việt, Tie\u0302\u0301ng Vie\u0323\u0302t, ﬁne ①½ Ｆｕｌｌ™",
    "👩\u200d👩\u200d👧 👍🏽 🇫🇷🇩🇪 1\ufe0f\u20e3 ™\ufe0f 🥲",
    "a\r\nb\x00c\ufffdd\u00ade\u200bf\ufeff ▁g▁▁h ##ing",
    "[CLS] x [SEP] [MASK][UNK] <s>a</s> <mask> <pad><unk>",
    *["", " ", "a" * 100, "é" * 101, "nooooooo wwwww 10000000 ......... !!!!! hahahaha"],
]


def download(repo, folder, names=("tokenizer.json", "tokenizer_config.json", "config.json")):
    try:
        for name in names:
            shutil.copy(hf_hub_download(repo, name), folder)
    except OSError as error:
        pytest.skip(f"{repo} cannot be downloaded: {error}")
    return folder


def load_reference(folder):
    """The library's tokenizer, which also keeps control tokens' spellings as text."""
    description = json.loads((folder / "tokenizer.json").read_text()) | {"truncation": None, "padding": None}
    if isinstance(vocab := description["model"]["vocab"], list):
        # Unigram would find them as ordinary pieces. No word holds a space.
        for token in description["added_tokens"]:
            if token["special"]:
                vocab[token["id"]][0] = token["content"] = " " + token["content"]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.encode_special_tokens = True
    return tokenizer


def assert_same_ids(tokenize, folder, reference, texts, *flags):
    answers = tokenize(folder, [{"text": text} for text in texts], *flags)
    for text, answer, expected in zip(texts, answers, reference.encode_batch_fast(texts), strict=True):
        assert answer["ids"] == expected.ids, ascii(text[:200])


def assert_same_pairs(tokenize, folder, reference):
    generator = random.Random(1)
    words = ["the", "cat", "sat", "on", "a", "mat"]

    def text():
        return " ".join(generator.choices(words, k=generator.randint(1, 12)))

    lines = [{"text": text(), "pair": text() if i % 3 else None, "truncate": 6 + i % 23} for i in range(200)]
    for line, answer in zip(lines, tokenize(folder, lines), strict=True):
        reference.no_truncation()
        whole = reference.encode(line["text"], line["pair"])
        reference.enable_truncation(line["truncate"])
        cut = reference.encode(line["text"], line["pair"])
        assert answer == {"ids": cut.ids, "types": cut.type_ids, "cut": len(whole) - len(cut)}, line


@pytest.mark.parametrize("repo", REAL)
def test_real_tokenizers(repo, tokenize, tmp_path):
    reference = load_reference(download(repo, tmp_path))
    assert_same_ids(tokenize, tmp_path, reference, [*SENTENCES, *random_texts(1000, seed=7)])
    assert_same_pairs(tokenize, tmp_path, reference)


@pytest.mark.parametrize("repo", REAL)
def test_real_tokenizers_on_wikitext_and_every_old_character(repo, tokenize, test_data, tmp_path):
    lines = test_data("data/wikitext-2-raw/wiki.test.raw").read_text(encoding="utf-8").splitlines()
    old = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")]
    texts = [" ".join(f"a{c}b" for c in old[i : i + 8]) for i in range(0, len(old), 8)]
    assert_same_ids(tokenize, tmp_path, load_reference(download(repo, tmp_path)), lines + texts)


@pytest.mark.parametrize("repo", [MINI, MPNET, MULTILINGUAL])
def test_a_word_list_alone_gives_the_same(repo, tokenize, tmp_path):
    reference = load_reference(download(repo, tmp_path))
    (download(repo, tmp_path, ["vocab.txt"]) / "tokenizer.json").unlink()
    assert_same_ids(tokenize, tmp_path, reference, SENTENCES)
    path = tmp_path / "vocab.txt"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    assert_same_ids(tokenize, tmp_path, reference, SENTENCES)
    assert_same_pairs(tokenize, tmp_path, reference)


def test_the_config_overrules_berts_normalizer(tokenize, tmp_path):
    from transformers import AutoTokenizer

    path = download(MULTILINGUAL, tmp_path) / "tokenizer_config.json"
    path.write_text(json.dumps({"do_lower_case": True, "strip_accents": False, "tokenize_chinese_chars": False}))
    reference = AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer
    assert_same_ids(tokenize, tmp_path, reference, SENTENCES, "--parse-control-tokens")


def train(folder, kind, normalizer, pre_tokenizer):
    special = {"special_tokens": ["<s>", "</s>", "<unk>"], "vocab_size": 2500, "show_progress": False}
    model, trainer = {
        "unigram": (models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **special)),
        "word_piece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**special)),
        "bpe": (models.BPE(), trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **special)),
    }[kind]
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence(normalizer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(pre_tokenizer)
    tokenizer.train_from_iterator(random_texts(100, seed=8), trainer)
    tokenizer.post_processor = processors.BertProcessing(("</s>", 1), ("<s>", 0))
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("<LATE>", normalized=True)])
    description = json.loads(tokenizer.to_str())
    for piece in description["model"]["vocab"] if kind == "unigram" else []:
        piece[1] = round(piece[1] * 1024) / 1024  # Exact sums, or rounding would choose among equally good cuts.
    (folder / "tokenizer.json").write_text(json.dumps(description))
    (folder / "config.json").write_text("{}")
    (folder / "tokenizer_config.json").write_text("{}")
    return load_reference(folder)


n, p = normalizers, pre_tokenizers
PIPELINES = [
    ("unigram", [n.NFKC(), n.Replace(Regex(" {2,}"), " ")], [p.Metaspace()]),
    ("unigram", [n.Strip(left=False), n.Replace(Regex(" {2,}"), "▁")], [p.Metaspace(prepend_scheme="first")]),
    ("unigram", [n.NFKD(), n.StripAccents(), n.Lowercase()], [p.WhitespaceSplit(), p.Metaspace()]),
    ("unigram", [n.Replace("> <", "."), n.Strip()], [p.Metaspace(split=False)]),
    ("word_piece", [n.NFD(), n.Lowercase()], [p.BertPreTokenizer()]),
    ("word_piece", [n.BertNormalizer(False, False, strip_accents=True, lowercase=False)], [p.BertPreTokenizer()]),
    ("bpe", [n.NFKC()], [p.ByteLevel(add_prefix_space=True)]),
]


@pytest.mark.sanitize
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_trained_pipelines(pipeline, tokenize, tmp_path):
    reference = train(tmp_path, *pipeline)
    assert_same_ids(tokenize, tmp_path, reference, [*SENTENCES, *random_texts(300, seed=9)])
    assert_same_pairs(tokenize, tmp_path, reference)


@pytest.mark.parametrize("repo", [MINI, XLM_ROBERTA])
def test_a_megabyte_of_one_character_is_cut_to_the_limit(repo, tokenize, tmp_path):
    lines = [{"text": run * 250_000 + " a" * 9, "truncate": 8} for run in ["q", "\u0301\u0323", "🇫", "的"]]
    assert [len(answer["ids"]) for answer in tokenize(download(repo, tmp_path), lines)] == [8] * 4


@pytest.mark.sanitize
def test_what_cannot_be_done_is_refused(millrace, tmp_path):
    def error(line="", code=1):
        return millrace("tokenize", tmp_path, input=line, code=code).stderr

    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\na\n")
    assert "lacks the token [SEP]" in error()
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\n", encoding="utf-16")
    assert "not UTF-8" in error()
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\n")
    assert "no room for text" in error('{"text": "a", "pair": "a", "truncate": 3}', code=3)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    assert "BertJapaneseTokenizer" in error()
