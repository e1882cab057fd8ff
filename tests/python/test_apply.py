"""`millrace.apply`, on every kind of frame."""

import os
import signal
import threading

import duckdb
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from evals import ScriptedServer, last_text

import millrace

TEXTS = ["plain", 'a "quote", {braces} and\na line', "naïve 日本語 🙂", "007"]


class Money(pydantic.BaseModel):
    cents: int = pydantic.Field(ge=0, le=9)
    late: bool


JOB = {
    "columns": {
        "kind": {"prompt": "🙂 {text}", "labels": {"no": "calm", "yes": "cross"}},
        "money": {"prompt": "{kind} {text}", "schema": Money, "when": {"n": {"above": 0}}},
        "reply": {"prompt": "@{text}", "max_tokens": 3},
    }
}
ADDED = ["kind", "kind_confidence", "money", "reply", "reply_finish_reason", "error"]
TABLE = pa.table({"text": TEXTS, "n": range(4)})


@pytest.fixture(scope="module")
def apply(toy_model):
    def call(table, job=JOB, **flags):
        return millrace.apply(table, job, model=toy_model, load_format="dummy", device="cpu", threads=1, **flags)

    return call


@pytest.fixture(scope="module")
def expected(apply):
    return apply(TABLE)


def test_the_new_columns_are_typed(expected):
    assert expected.column_names == ["text", "n", *ADDED]
    assert expected["money"].type == pa.struct({"cents": pa.int64(), "late": pa.bool_()})
    assert expected["kind_confidence"].type == pa.float64()
    assert [value is None for value in expected["money"].to_pylist()] == [True, False, False, False]


def test_every_kind_of_frame_gets_the_same_answers(apply, expected):
    from_polars = apply(polars.from_arrow(TABLE))
    assert isinstance(from_polars, polars.DataFrame) and from_polars.to_dicts() == expected.to_pylist()
    assert apply(duckdb.from_arrow(TABLE)).to_pylist() == expected.to_pylist()


def test_pandas_keeps_its_index_and_what_arrow_cannot_hold(apply, expected):
    frame = TABLE.to_pandas().assign(odd=[object(), 1, "x", None], level=pandas.Categorical(list("abab")))
    frame.index = pandas.MultiIndex.from_tuples([(2, "a"), (2, "a"), (1, "b"), (0, "c")], names=["i", None])
    before = frame.copy()
    result = apply(frame)
    pandas.testing.assert_frame_equal(frame, before)
    pandas.testing.assert_frame_equal(result[before.columns], before)
    assert result["reply"].tolist() == expected["reply"].to_pylist()
    assert result["money"].iloc[1] == expected["money"][1].as_py()


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.jsonl", "in.json", "in.xlsx", "in.parquet", "parts"])
def test_every_format_of_file_gets_them_too(shop, expected, name):
    frame, path = TABLE.to_pandas(), shop / name
    {
        "in.csv": lambda: frame.to_csv(path, index=False),
        "in.tsv": lambda: frame.to_csv(path, sep="\t", index=False),
        "in.jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "in.json": lambda: frame.to_json(path, orient="records"),
        "in.xlsx": lambda: frame.to_excel(path, index=False),
        "in.parquet": lambda: frame.to_parquet(path),
        "parts": lambda: pq.write_to_dataset(TABLE, path, partition_cols=["n"]),
    }[name]()
    shop.run(name, "out.parquet", *millrace._apply.job_flags(JOB, shop.folder))
    assert pq.read_table(shop / "out.parquet").select(ADDED).equals(expected.select(ADDED))


def test_a_bad_row_does_not_lose_the_call(apply):
    errors = apply(pa.table({"text": ["x" * 5000, "fine"], "n": [0, 0]}))["error"].to_pylist()
    assert "too long" in errors[0] and errors[1] is None
    assert apply(TABLE.slice(0, 0)).column_names == ["text", "n", *ADDED]


def test_mistakes_raise_before_any_work(apply):
    with pytest.raises(ValueError, match='"text", "n"'):
        apply(TABLE, {"columns": {"a": {"prompt": "{body}"}}})
    with pytest.raises(ValueError, match="max_tokens"):
        apply(TABLE, {"columns": {"a": {"prompt": "{text}", "max_token": 1}}})
    with pytest.raises(TypeError):
        apply([{"text": "a"}])


@pytest.mark.parametrize("has_journal", [True, False])
def test_ctrl_c_keeps_what_is_done(tmp_path, capsys, has_journal):
    interrupted = threading.Event()

    def answer(body):
        if len(server.bodies) == 30:
            os.kill(os.getpid(), signal.SIGINT)
            interrupted.wait(60)
        return last_text(body)

    table, job = pa.table({"n": range(50)}), {"columns": {"copy": {"prompt": "{n}"}}}
    with ScriptedServer(answer) as server:
        flags = {"model": "m", "url": server.url, "concurrency": 1, "journal": tmp_path / "j" if has_journal else None}
        with pytest.raises(KeyboardInterrupt):
            millrace.apply(table, job, **flags)
        interrupted.set()
        assert millrace.apply(table, job, **flags)["copy"].to_pylist() == [str(n) for n in range(50)]
    assert len(server.bodies) < 50 + 10 and "50/50" in capsys.readouterr().err
