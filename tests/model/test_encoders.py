"""Published embedding models, classifiers and rerankers against sentence-transformers and transformers."""

import numpy as np
import pytest
import torch
from encoders import (
    E5,
    LONG_TEXT,
    MINI,
    MPNET,
    MULTILINGUAL,
    RERANKER,
    SENTIMENT,
    TEXTS,
    answer_rows,
    least_cosine,
    outputs,
    published,
)
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@torch.no_grad()
def reference_logits(folder, *texts):
    batch = AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(folder).eval()(**batch).logits


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [MINI, MPNET, E5, MULTILINGUAL])
def test_vectors_are_those_of_sentence_transformers(millrace, tmp_path, name, device):
    folder, texts = published(name), [*TEXTS, LONG_TEXT]
    reference = SentenceTransformer(str(folder), device="cpu")
    rows = answer_rows(millrace, folder, tmp_path, texts, "--embed", "--truncate", "text", "--device", device)
    ours, theirs = outputs(rows), reference.encode(texts)
    assert least_cosine(ours, theirs) >= (0.9999 if device == "cpu" else 0.999)
    assert np.allclose(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1), rtol=0.01)
    assert [row["truncated"] for row in rows] == [
        len(reference.tokenizer(text).input_ids) > reference.max_seq_length for text in texts
    ]


def test_the_model_is_fetched_by_name_and_stays_close_in_8_bits(millrace, tmp_path):
    theirs = SentenceTransformer(str(published(MINI)), device="cpu").encode(TEXTS)
    assert (
        least_cosine(outputs(answer_rows(millrace, MINI, tmp_path, TEXTS, "--embed", "--quantization", "q8_0")), theirs)
        >= 0.995
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_vector_does_not_depend_on_its_neighbours(millrace, tmp_path, device):
    folder = published(MINI)
    together = answer_rows(millrace, folder, tmp_path, TEXTS, "--embed", "--device", device)
    assert (
        answer_rows(millrace, folder, tmp_path, TEXTS[2:3], "--embed", "--fresh", "--device", device) == together[2:3]
    )


def test_a_text_past_the_limit_fails_alone(millrace, tmp_path):
    rows = answer_rows(millrace, published(MINI), tmp_path, ["Hi", LONG_TEXT], "--embed", code=3)
    assert rows[0]["error"] is None and "256" in rows[1]["error"] and "--truncate" in rows[1]["error"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_classifier_gives_its_own_labels(millrace, tmp_path, device):
    folder = published(SENTIMENT)
    best = reference_logits(folder, TEXTS).softmax(-1).max(-1)
    rows = answer_rows(millrace, folder, tmp_path, TEXTS, "--device", device)
    assert [row["output"] for row in rows] == [["NEGATIVE", "POSITIVE"][index] for index in best.indices]
    assert np.allclose([row["confidence"] for row in rows], best.values, atol=1e-4 if device == "cpu" else 0.02)


@pytest.mark.parametrize("device", DEVICES)
def test_a_reranker_scores_pairs(millrace, tmp_path, device):
    folder, queries = (
        published(RERANKER),
        ["Where is my card?", "Hello", "Was the film good?", "price", "fox", "weather"],
    )
    rows = [{"text": query, "passage": text} for query, text in zip(queries, TEXTS, strict=True)]
    scores = outputs(answer_rows(millrace, folder, tmp_path, rows, "--pair", "{passage}", "--device", device))
    assert np.allclose(
        np.log(scores / (1 - scores)),
        reference_logits(folder, queries, TEXTS)[:, 0],
        atol=1e-3 if device == "cpu" else 0.15,
    )


@pytest.mark.parametrize(
    ("name", "flags", "code", "message"),
    [
        (MINI, [], 2, "--embed"),
        (MINI, ["--labels", "a,b"], 2, "--examples"),
        (MINI, ["--embed", "--dimensions", 385], 1, "at most 384"),
        (MINI, ["--embed", "--prompt-name", "nothing"], 1, "no prompt of that name"),
        (RERANKER, [], 1, "--pair"),
        (RERANKER, ["--embed"], 1, "no vectors"),
        (SENTIMENT, ["--labels", "good,bad"], 2, "NEGATIVE, POSITIVE"),
        (SENTIMENT, ["--system", "Be kind"], 2, "--system"),
    ],
)
def test_what_a_model_cannot_do_is_refused(millrace, tmp_path, name, flags, code, message):
    (tmp_path / "in.csv").write_text("text\nHi\n")
    files = ["-i", tmp_path / "in.csv", "-o", tmp_path / "out.jsonl"]
    assert (
        message
        in millrace("run", published(name), *files, "--prompt", "{text}", "--device", "cpu", *flags, code=code).stderr
    )
    assert not (tmp_path / "out.jsonl").exists()
