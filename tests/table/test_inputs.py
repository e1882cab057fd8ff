"""Several files as one table, documents, and what of the input reaches the output."""

import gzip
import json

import openpyxl
import pytest

ASK = ["--prompt", "{text}", "--max-tokens", 3]


def column(shop, name, output="out.jsonl"):
    return [row.get(name) for row in shop.read(output)]


@pytest.fixture
def days(shop):
    (shop / "days/more").mkdir(parents=True)
    shop.write_lines("days/1.csv", ["id,text", "1,a"])
    (shop / "days/2.tsv.gz").write_bytes(gzip.compress(b"text\tid\nb\t2\n"))
    shop.write_lines("days/more/3.jsonl", [{"text": "c", "id": "3", "late": True}])
    book = openpyxl.Workbook()
    for row in [("id", "text"), ("4", "d")]:
        book.active.append(row)
    book.save(shop / "days/more/4.xlsx")
    for litter in (".DS_Store", "_SUCCESS", "~$4.xlsx"):
        (shop / "days" / litter).write_bytes(b"\0\1")


@pytest.mark.sanitize
@pytest.mark.usefixtures("days")
def test_a_folder_of_mixed_formats_is_one_table(shop):
    shop.write_lines("one.csv", ["text", *"abcd"])
    shop.run("one.csv", "one.jsonl", *ASK)
    shop.run("days", "out.jsonl", *ASK, "--source-column", "file")
    assert column(shop, "output") == column(shop, "output", "one.jsonl")
    assert (column(shop, "id"), column(shop, "late")) == (list("1234"), [None, None, True, None])
    assert column(shop, "file") == ["days/1.csv", "days/2.tsv.gz", "days/more/3.jsonl", "days/more/4.xlsx"]
    shop.write_lines("days/0.csv", ["text", "new"])
    shop.run("days", "out.jsonl", *ASK, "--source-column", "file")
    assert shop.answers == (1, 4)


@pytest.mark.usefixtures("days")
def test_inputs_keep_their_order_and_a_pattern_is_sorted(shop):
    shop.run(["days/more/3.jsonl", "days/[12].*"], "out.jsonl", *ASK)
    assert column(shop, "text") == list("cab")
    assert "*.json" in shop.run("days/*.json", "new.csv", *ASK, code=1)
    assert "a folder that this command reads" in shop.run("days", "days/out.csv", *ASK, code=1)
    shop.write_lines("days/5.csv", ["id,body", "5,e"])
    assert "days/5.csv" in shop.run("days", "new.csv", *ASK, code=3)


def test_documents(shop):
    (shop / "docs").mkdir()
    texts = {"a.txt": b"One,\n\ntwo.", "b.md": "Drei é".encode("utf-16"), "c.txt": b"caf\xe9"}
    for name, data in texts.items():
        (shop / "docs" / name).write_bytes(data)
    shop.run("docs", "out.jsonl", *ASK, "--documents", code=3)
    assert column(shop, "path") == [f"docs/{name}" for name in texts]
    assert column(shop, "text")[:2] == ["One,\n\ntwo.", "Drei é"] and "--encoding" in column(shop, "error")[2]


def test_a_table_without_a_header(shop):
    shop.write_lines("in.csv", ["sport;A late goal", "web;A new phone"])
    shop.run("in.csv", "out.jsonl", "--prompt={2}", "--max-tokens=1", "--no-header")
    assert (column(shop, "1"), column(shop, "2")) == (["sport", "web"], ["A late goal", "A new phone"])


def test_nested_values_and_kept_columns(shop):
    shop.write_lines("in.jsonl", [{"id": 1, "a": {"b": "nested", "c": {"d": 2}}, "a.b": "flat"}])
    assert "flat 2<|im_end|>" in shop.run("in.jsonl", "out.jsonl", "--prompt={a.b} {a.c.d}", "--dry-run")
    shop.run("in.jsonl", "out.jsonl", "--prompt={a.c.d}", "--max-tokens=1", "--keep=id")
    assert list(shop.read("out.jsonl")[0]) == ["id", "output", "finish_reason", "error"]
    assert '"id"' in shop.run("in.jsonl", "new.jsonl", "--prompt={id}", "--keep=di", code=1)


def test_standard_output_has_the_rows_in_order(shop):
    shop.write_lines("in.csv", ["text", *("x" * (row * 37 % 101 + 1) for row in range(300))])
    shop.run("in.csv", "out.jsonl", *ASK)
    assert shop.start("in.csv", "-", *ASK).communicate()[0] == (shop / "out.jsonl").read_text()


@pytest.mark.parametrize(("encoding", "text"), [("gbk", "房间很干净"), ("cp1251", "Чисто"), ("cp1252", "café €")])
def test_an_encoding_is_never_guessed(shop, encoding, text):
    (shop / "in.csv").write_bytes(f"text\n{text}\nplain\n".encode(encoding))
    shop.run("in.csv", "out.jsonl", *ASK, code=3)
    assert column(shop, "output")[0] is None and "--encoding" in column(shop, "error")[0]
    shop.run("in.csv", "out.jsonl", *ASK, "--encoding", encoding)
    assert column(shop, "text") == [text, "plain"] and shop.answers == (1, 1)


def test_the_summary_counts_what_was_odd(shop):
    shop.write_lines("in.csv", ["text,note", "short", "", ",", "=1+1,x"])
    shop.run("in.csv", "out.csv", "--prompt={text}", "--labels=a,b")
    assert [shop.summary[name] for name in ("rows", "short_rows", "blank_rows", "escaped_cells")] == [2, 1, 2, 1]


def test_nan_is_null(shop):
    shop.write_lines("in.jsonl", [json.dumps({"id": 1, "text": "NaN", "score": float("nan")})])
    shop.run("in.jsonl", "out.jsonl", *ASK)
    assert list(shop.read("out.jsonl")[0].values())[:3] == [1, "NaN", None]


def test_a_dry_run_gives_the_lengths_of_rows_that_are_all_too_long(shop):
    shop.write_lines("in.csv", ["text", "x" * 5000])
    assert "longest 5,019" in shop.run("in.csv", "out.csv", *ASK, "--dry-run")
