"""Embedding models, classifiers and rerankers through Python and the server, against `millrace run`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from encoders import LONG_TEXT, MINI, RERANKER, SENTIMENT, TEXTS, answer_rows, outputs, published
from serving import Server

import millrace as package

QUERY = "Was the film good?"


def serve(build_dir, name, folder):
    return Server(build_dir, published(name), folder / "state", "--device=cpu", "--served-model-name=m")


def test_vectors(millrace, build_dir, tmp_path):
    expected = outputs(answer_rows(millrace, published(MINI), tmp_path, TEXTS, "--embed", "--dimensions", 64))
    with package.LLM(published(MINI), device="cpu") as llm:
        array = llm.embed_array(pd.Series(TEXTS), dimensions=64)
        assert array.dtype == np.float32 and np.allclose(array, expected, atol=1e-6)
        assert [result.truncated for result in llm.embed(["Hi", LONG_TEXT], truncate=True)] == [False, True]
        with pytest.warns(UserWarning, match="1 of 2 texts were cut"):
            llm.embed_array(["Hi", LONG_TEXT], truncate=True)
        with pytest.raises(package.InputError, match="256"):
            llm.embed_array([LONG_TEXT])
        with pytest.raises(ValueError, match="needs labels"):
            llm.classify("Hi")
    with serve(build_dir, MINI, tmp_path) as server, server.client() as client:
        data = client.embeddings.create(model="m", input=TEXTS, dimensions=64).data
        assert np.allclose([item.embedding for item in data], expected, atol=1e-6)
        for path, body in [
            ("/v1/completions", {"prompt": "Hi"}),
            ("/classify", {"input": "Hi"}),
            ("/v1/embeddings", {"input": LONG_TEXT}),
        ]:
            assert server.request("POST", path, body)[0] == 400


def test_classes(millrace, build_dir, tmp_path):
    expected = [
        (row["output"], pytest.approx(row["confidence"], abs=1e-5))
        for row in answer_rows(millrace, published(SENTIMENT), tmp_path, TEXTS)
    ]
    with package.LLM(published(SENTIMENT), device="cpu") as llm:
        assert [(result.label, result.confidence) for result in llm.classify(TEXTS)] == expected
    with serve(build_dir, SENTIMENT, tmp_path) as server:
        data = server.request("POST", "/classify", {"model": "m", "input": TEXTS})[1]["data"]
    assert [(item["label"], max(item["probs"])) for item in data] == expected and data[0]["num_classes"] == 2


def test_scores(millrace, build_dir, tmp_path):
    rows = [{"text": QUERY, "passage": text} for text in TEXTS]
    expected = outputs(answer_rows(millrace, published(RERANKER), tmp_path, rows, "--pair", "{passage}"))
    with package.LLM(published(RERANKER), device="cpu") as llm:
        assert np.allclose([result.outputs.score for result in llm.score(QUERY, TEXTS)], expected)
    with serve(build_dir, RERANKER, tmp_path) as server:
        scored = server.request("POST", "/score", {"text_1": QUERY, "text_2": TEXTS})[1]["data"]
        ranked = server.request("POST", "/v1/rerank", {"query": QUERY, "documents": TEXTS, "top_n": 2})[1]["results"]
    assert np.allclose([item["score"] for item in scored], expected)
    assert [item["index"] for item in ranked] == list(np.argsort(-expected)[:2])
    assert ranked[0]["document"]["text"] == TEXTS[2]


def test_a_job_has_a_model_for_each_kind_of_column():
    columns = {
        "mood": {"model": published(SENTIMENT), "prompt": "{text}"},
        "fit": {"model": published(RERANKER), "prompt": QUERY, "pair": "{text}", "when": {"mood": "POSITIVE"}},
        "vector": {"model": published(MINI), "prompt": "{text}", "embed": True},
    }
    frame = package.apply(pd.DataFrame({"text": TEXTS}), {"columns": columns}, device="cpu", progress=False)
    assert frame["fit"].idxmax() == 2 and list(frame["fit"].notna()) == list(frame["mood"] == "POSITIVE")
    assert len(frame["vector"][0]) == 384


def test_the_example_finds_near_duplicates_and_searches():
    published(MINI)
    folder = Path(__file__).parents[2] / "examples/search"
    command = [sys.executable, folder / "search.py", folder / "questions.csv", "Where is my delivery?"]
    _, twins, _, best, *_ = subprocess.check_output(command, text=True).splitlines()
    assert twins.count("reset my password") == 2 and best.endswith("My parcel has not arrived yet.")
