"""Downloading the data sets, from a mirror on loopback."""

import io
import tarfile
import zipfile

import pytest
from evals import Loopback, ScriptedServer

DUMMY = ["--load-format=dummy", "--device=cpu", "--threads=1"]


class Mirror(Loopback):
    def __init__(self, files, monkeypatch):
        super().__init__(self.answer)
        self.files = files
        self.paths = []
        monkeypatch.setenv("MILLRACE_DATA_MIRROR", self.url)

    def answer(self, path, *_):
        self.paths.append(path[1:])
        return (200, self.files[path[1:]]) if path[1:] in self.files else (404, b"")


def tar_of(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, contents in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))
    return packed.getvalue()


def zip_of(text):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("wikitext-2-raw/wiki.valid.raw", "Another split.")
        archive.writestr("wikitext-2-raw/wiki.test.raw", text)
    return packed.getvalue()


def test_each_file_is_downloaded_once(evaluate, test_data, toy_model, tmp_path, monkeypatch):
    data = test_data("data")
    tables = {f"data/{path.relative_to(data / 'mmlu')}": path.read_bytes() for path in data.glob("mmlu/*/*.csv")}
    files = {
        "data.tar": tar_of(tables | {"data/val/anatomy_val.csv": b"x", "data/test/._anatomy_test.csv": b"x"}),
        "test.jsonl": (data / "gsm8k/test.jsonl").read_bytes(),
        "train.jsonl": (data / "gsm8k/train_first200.jsonl").read_bytes() + b'{"question": "201"}\n',
        "judge_prompts.jsonl": (data / "mt_bench/judge_prompts.jsonl").read_bytes(),
        "wikitext-2-raw-v1.zip": zip_of((data / "wikitext-2-raw/wiki.test.raw").read_bytes()),
    }
    files |= {
        name: (data / name).read_bytes()
        for name in ("mt_bench/question.jsonl", "mt_bench/reference_answer/gpt-4.jsonl")
    }
    with Mirror(files, monkeypatch) as mirror, ScriptedServer(lambda _: "[[5]]") as judge:
        flags = ["--tasks=mmlu,gsm8k,mt_bench,perplexity", "--limit=1", "--shots=1", "--max-tokens=2", "--window=64"]
        for _ in range(2):
            results = evaluate(toy_model, *DUMMY, *flags, "--judge=j", "--judge-url", judge.url, data=None)["results"]
    assert sorted(mirror.paths) == sorted(files)
    assert [result["total"] for result in results[:3]] == [14042, 1319, 160]
    kept = [path for path in (tmp_path / "cache/millrace/data").rglob("*") if path.is_file()]
    assert len(kept) == 114 + 6
    for path in kept:
        assert path.read_bytes() == (data / path.relative_to(tmp_path / "cache/millrace/data")).read_bytes()


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("task", "files", "words"),
    [
        ("gsm8k", {}, "HTTP 404"),
        ("gsm8k", {"test.jsonl": b"{}\n"}, "SHA-256"),
        ("mmlu", {"data.tar": tar_of({"data/test/a_test.csv": b"x"})}, "SHA-256"),
        ("mmlu", {"data.tar": tar_of({"data/test/a_test.csv": b"x" * 600})[:700]}, "cut short"),
        ("perplexity", {"wikitext-2-raw-v1.zip": zip_of("Another text.")}, "SHA-256"),
        ("perplexity", {"wikitext-2-raw-v1.zip": zip_of("Another text.")[40:]}, "archive"),
        ("perplexity", {"wikitext-2-raw-v1.zip": b"<html>"}, "Unrecognized archive format"),
    ],
)
def test_a_wrong_download_is_refused_and_not_kept(evaluate, toy_model, tmp_path, monkeypatch, task, files, words):
    with Mirror(files, monkeypatch):
        message = evaluate(toy_model, *DUMMY, "--tasks", task, data=None, code=1)["stderr"]
    assert words in message and "--data" in message
    assert not (tmp_path / "cache").exists()
