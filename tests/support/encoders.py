"""Published encoders, and their vectors and scores through `millrace run`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

MINI = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
E5 = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

TEXTS = [
    "I still have not received my new card, I ordered over a week ago.",
    "Hi",
    "What a wonderful, moving film!",
    "The naïve café's résumé costs $1,299.99 (approx.) — isn't it awful?",
    "Съешь ещё этих мягких французских булок. 敏捷的棕色狐狸跳过了懒狗。",
    " ".join(f"Day {day} brought rain to the hills." for day in range(14)),
]
LONG_TEXT = " ".join(f"Chapter {chapter} tells of the river and its mills." for chapter in range(80))


def published(name):
    """The model's folder in the Hugging Face cache, or in $MILLRACE_TEST_MODELS on a machine with no network."""
    from huggingface_hub import snapshot_download

    if root := os.environ.get("MILLRACE_TEST_MODELS"):
        folder = Path(root, name.split("/")[1])
        return folder if folder.exists() else pytest.skip(f"{folder} is absent")
    try:
        patterns = {
            "allow_patterns": ["*.json", "*.txt", "model.safetensors"],
            "ignore_patterns": ["onnx/*", "openvino/*"],
        }
        return Path(snapshot_download(name, **patterns))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def answer_rows(millrace, model, folder, rows, *flags, code=0):
    """`rows` are texts, or dicts with a `text`."""
    rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    device = [] if "--device" in flags else ["--device", "cpu"]
    files = ["-i", folder / "rows.jsonl", "-o", folder / "answers.jsonl", "--overwrite"]
    millrace("run", model, *files, "--prompt", "{text}", *device, *flags, code=code)
    return [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]


def outputs(rows):
    return np.array([row["output"] for row in rows])


def least_cosine(ours, theirs):
    return np.min(np.sum(ours * theirs, 1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))
