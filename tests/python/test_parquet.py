"""Parquet in and out, through the package's command, against the same job on JSON Lines."""

import datetime
import decimal
import json
import signal
import subprocess
import sys

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import Workshop

from millrace._values import as_text

ASK = ["--deterministic", "--prompt", "{text}", "--max-tokens", 4]
TYPED = pa.table(
    {
        "text": pa.array(["a", None, 'b "c"\nd', "é" * 3000]).dictionary_encode(),
        "id": pa.array([2**64 - 1, 0, None, 3], pa.uint64()),
        "when": pa.array([1, 10**18, None, 0], pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2024, 1, 2), None, None, None],
        "price": [decimal.Decimal("1.10"), None, None, None],
        "ratio": pa.array([0.1, float("inf"), None, 1], pa.float32()),
        "took": pa.array([1, None, None, None], pa.duration("ns")),
        "pair": pa.array([[1, 2]] * 4, pa.list_(pa.int8(), 2)),
        "blob": [b"\xff\x00", None, b"", b"x"],
        "nested": [{"at": [datetime.time(1, 2)], "n": 1}, None, {"at": [], "n": None}, None],
        "output": pa.array([[("k", 1)], [], None, None], pa.map_(pa.string(), pa.int8())),
    }
)


def numbered(shop, rows):
    table = pa.table({"id": pa.array(range(rows), pa.int16()), "text": [f"row {n}" for n in range(rows)]})
    pq.write_table(table, shop / "in.parquet", row_group_size=700)
    return table


@pytest.mark.sanitize
def test_columns_keep_their_types_and_values(shop):
    pq.write_table(TYPED, shop / "in.parquet")
    shop.run("in.parquet", "out.parquet", *ASK, code=3)
    shop.run("in.parquet", "out.jsonl", *ASK, code=3)
    table, lines = pq.read_table(shop / "out.parquet"), shop.read("out.jsonl")
    source = pq.read_table(shop / "in.parquet").rename_columns({"output": "input_output"})
    assert table.select(source.column_names).equals(source)
    own = ["output", "finish_reason", "error"]
    assert table.select(own).to_pylist() == [{name: line[name] for name in own} for line in lines]
    assert [bool(line["error"]) for line in lines] == [False, False, False, True]
    assert {name: lines[0][name] for name in TYPED.column_names[1:-1]} == {
        "id": 2**64 - 1,
        "when": "1970-01-01 00:00:00.000000001Z",
        "day": "2024-01-02",
        "price": "1.10",
        "ratio": 0.1,
        "took": "1",
        "pair": [1, 2],
        "blob": "/wA=",
        "nested": {"at": ["01:02:00.000000"], "n": 1},
    }


@pytest.mark.parametrize(("unit", "count"), [("us", 253402214400 * 10**6), ("ns", 1)], ids=["year 9999", "nanosecond"])
def test_sparks_timestamps_neither_wrap_nor_round(shop, unit, count):
    times = pa.array([count, None], pa.timestamp(unit))
    table = pa.table({"text": times, "nested": pa.StructArray.from_arrays([times], ["at"])})
    pq.write_table(table, shop / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    shop.run("in.parquet", "out.parquet", *ASK)
    shop.run("in.parquet", "out.csv", *ASK)
    assert pq.read_table(shop / "out.parquet").select(table.column_names).equals(table)
    assert shop.read("out.csv")[0]["text"] == times.cast(pa.string())[0].as_py()


def test_a_long_fraction_keeps_its_digits(shop):
    nested = '{"a":[12345678901234567.89,"b"]}'
    numbers = '"long": 1.123456789012345678, "double": 0.10000000000000001'
    shop.write_lines("in.jsonl", [f'{{"text": {nested}, {numbers}}}'])
    shop.run("in.jsonl", "out.parquet", *ASK)
    [row] = pq.read_table(shop / "out.parquet").to_pylist()
    assert (row["text"], row["long"], row["double"]) == (nested, "1.123456789012345678", 0.1)


def test_missing_values_times_and_decimals_are_spelled_as_people_write_them():
    missing = [pandas.NaT, pandas.NA, pa.scalar(None), np.datetime64("NaT", "ns"), pa.scalar(float("nan"))]
    assert [as_text(value) for value in missing] == [""] * 5
    assert as_text(np.array(["2024-01-02"], "datetime64[ns]")) == '["2024-01-02 00:00:00.000000000"]'
    assert as_text(decimal.Decimal("1.200E-7")) == "0.0000001200"


def test_a_data_frame_keeps_its_index_and_its_nullable_types(shop):
    frame = pandas.DataFrame({"text": ["a", "b"], "n": pandas.array([2**60 + 1, None], "Int64")}, index=["x", "y"])
    frame.to_parquet(shop / "in.parquet")
    shop.run("in.parquet", "out.parquet", *ASK)
    assert pandas.read_parquet(shop / "out.parquet")[["text", "n"]].equals(frame)


def test_text_input_gets_types_that_lose_nothing(shop):
    rows = [
        {"text": "007", "n": 1, "x": 1, "big": 2**60, "mixed": True, "tree": {"a": [1]}},
        {"text": "b", "n": None, "x": 0.5, "big": 0.5, "mixed": 1, "late": False},
    ]
    shop.write_lines("in.jsonl", rows)
    shop.run("in.jsonl", "out.parquet", "--prompt", "{text}", "--embed", "--pooling=last")
    table = pq.read_table(shop / "out.parquet")
    assert table.drop_columns(["output", "finish_reason", "error"]).to_pydict() == {
        "text": ["007", "b"],
        "n": [1, None],
        "x": [1.0, 0.5],
        "big": [str(2**60), "0.5"],
        "mixed": ["true", "1"],
        "tree": ['{"a":[1]}', None],
        "late": [None, False],
    }
    assert table["output"].type == pa.list_(pa.float32()) and len(table["output"][0]) == 64


def test_columns_of_vectors_with_gaps_are_as_in_json_lines(shop):
    shop.write_lines("in.jsonl", [{"a": f"a{n}", "b": f"b{n}", "third": n % 3} for n in range(20)])
    vector = {"embed": True, "pooling": "last"}
    columns = {"x": vector | {"prompt": "{a}", "when": {"third": 1}}, "y": vector | {"prompt": "{b}", "dimensions": 8}}
    (shop / "job.yaml").write_text(json.dumps({"columns": columns}))
    for output in "out.jsonl", "out.parquet":
        shop.run("in.jsonl", output, "--job", "job.yaml", "--journal", "both.journal")
    table, rows = pq.read_table(shop / "out.parquet"), shop.read("out.jsonl")
    assert table["x"].null_count == 13
    for name in columns:
        assert table[name].to_pylist() == [row[name] and np.float32(row[name]).tolist() for row in rows]


def embed_many(shop, output):
    """More bytes of vectors than a row group or a pipe holds, of which few have to be computed."""
    shop.write_csv("in.csv", [["text"], *([n * n % 101] for n in range(70_000))])
    flags = ["--prompt", "{text}", "--embed", "--pooling=last", "--journal", "many.journal"]
    return shop.start("in.csv", output, *flags)


def test_vectors_stay_with_their_rows_across_row_groups(shop):
    process = embed_many(shop, "out.parquet")
    process.communicate()
    assert process.returncode == 0 and pq.ParquetFile(shop / "out.parquet").num_row_groups > 1
    table = pq.read_table(shop / "out.parquet")
    vectors = table["output"].combine_chunks().flatten().to_numpy().reshape(70_000, 64)
    assert (vectors == vectors[np.arange(70_000) % 101]).all()
    assert len(np.unique(vectors[:101], axis=0)) == len(table["text"].unique())


def test_a_helper_that_dies_among_the_vectors_leaves_no_output(shop, build_dir, monkeypatch):
    python = shop / "python"
    python.write_text('#!/bin/sh\n[ "$4" = check-parquet ] || { sleep 0.2; kill -9 $$; }\n')
    python.chmod(0o755)
    monkeypatch.setenv("MILLRACE_PYTHON", str(python))
    process = embed_many(Workshop(build_dir / "millrace", shop.model, shop.folder), "out.parquet")
    assert "was ended by signal 9" in process.communicate()[1]
    assert process.returncode == 1 and not (shop / "out.parquet").exists()


def test_extracted_json_is_text_and_an_empty_table_keeps_its_columns(shop):
    (shop / "schema.json").write_text('{"enum": ["yes"]}')
    pq.write_table(TYPED.slice(0, 1), shop / "one.parquet")
    pq.write_table(TYPED.slice(0, 0), shop / "none.parquet")
    for name in "one", "none":
        shop.run(f"{name}.parquet", f"{name}-out.parquet", "--prompt", "{text}", "--schema", "schema.json")
    one, none = pq.read_table(shop / "one-out.parquet"), pq.read_table(shop / "none-out.parquet")
    assert json.loads(one["output"][0].as_py()) == "yes" and none.schema == one.schema and len(none) == 0


def test_samples_shards_and_a_resumed_job_keep_rows_together(shop, package_command):
    table = numbered(shop, 2500)
    process = shop.start("in.parquet", "whole.parquet", *ASK)
    shop.wait_for_rows(process, "whole.parquet", 100)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 4
    part = pq.read_table(shop / "whole.parquet").to_pylist()
    shop.run("in.parquet", "whole.parquet", *ASK)
    assert shop.summary["resumed_rows"] == len(part) >= 100
    written = (shop / "whole.parquet").stat().st_mtime_ns
    assert "already finished" in shop.run("in.parquet", "whole.parquet", *ASK)
    assert (shop / "whole.parquet").stat().st_mtime_ns == written
    whole = pq.read_table(shop / "whole.parquet")
    assert whole.select(["id", "text"]).equals(table)

    for shard in 0, 1:
        shop.run("in.parquet", f"{shard}.parquet", *ASK, "--sample", 50, "--shard", f"{shard}/2")
    subprocess.run([package_command, "join", "0.parquet", "1.parquet", "-o", "j.parquet"], cwd=shop.folder, check=True)
    sample, rows = pq.read_table(shop / "j.parquet").to_pylist(), whole.to_pylist()
    assert len(sample) == 50 and all(row == rows[row["id"]] for row in sample + part)


def test_an_input_that_is_rewritten_does_not_get_the_old_rows_answers(shop):
    table = numbered(shop, 2500)
    process = shop.start("in.parquet", "out.parquet", *ASK)
    shop.wait_for_rows(process, "out.parquet", 1)
    process.send_signal(signal.SIGSTOP)
    pq.write_table(table.sort_by([("id", "descending")]), shop / "in.parquet")
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGCONT)
    assert "in.parquet changed while the job was running" in process.communicate()[1]
    assert process.returncode == 1 and not (shop / "out.parquet").exists()


def test_files_that_cannot_be_read_are_refused(shop):
    numbered(shop, 10)
    (shop / "cut.parquet").write_bytes((shop / "in.parquet").read_bytes()[:-20])
    (shop / "text.parquet").write_text("text\na\n")
    pq.write_table(pa.table([["a"], ["b"]], ["text", "text"]), shop / "twice.parquet")
    for name, words in ("cut", "cannot read cut.parquet"), ("text", "not a Parquet file"), ("twice", "two columns"):
        log = shop.run(f"{name}.parquet", "out.csv", *ASK, code=1)
        assert words in log and "Traceback" not in log
    assert "give --prompt" in shop.run("in.parquet", "out.parquet", code=2)


def test_what_is_missing_is_named_before_any_work(shop, build_dir, toy_model, monkeypatch):
    numbered(shop, 1)
    shop.write_csv("in.csv", [["text"], ["a"]])
    plain = Workshop(build_dir / "millrace", toy_model, shop.folder)
    (shop / "pyarrow.py").write_text("raise ImportError('No module named pyarrow')")
    shop.run("in.parquet", "out.csv", *ASK)  # The current folder is not searched for modules.
    monkeypatch.setenv("PYTHONPATH", str(shop.folder), prepend=":")
    for files in ("in.parquet", "new.csv"), ("in.csv", "new.parquet"):
        assert "pip install '.[parquet]'" in plain.run(*files, *ASK, code=1)
        log = shop.run(*files, *ASK, code=1)
        assert f"{sys.executable} -m pip install pyarrow" in log and "Loaded" not in log
