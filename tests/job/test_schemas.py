"""Answers that are held to a schema or a pattern, on the real model where what it means to write matters."""

import json

import pytest
from evals import ScriptedServer, last_text

REAL = ["--load-format=auto", "--threads=2", "--prompt", "Repeat exactly: {t}"]


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (holding(p={"type": "number", "minimum": 0}), {"p": 3.2e-05}),
        (holding(p={"type": "number", "minimum": 1e-08, "maximum": 1}), {"p": 1.5e-05}),
        (holding(age={"type": "integer", "nullable": True}), {"age": None}),
        (
            {"properties": {"name": {"type": "string"}, "age": {}}, "additionalProperties": True},
            {"age": 31, "name": "Ann"},
        ),
    ],
)
def test_the_model_can_write_what_it_means(shop, real_model, schema, value):
    shop.write_lines("in.jsonl", [{"t": json.dumps(value)}])
    shop.run("in.jsonl", "out.jsonl", *REAL, "--schema", json.dumps(schema), model=real_model)
    assert shop.read("out.jsonl")[0]["output"] == value


def test_a_row_says_that_a_field_was_cut(shop, real_model):
    texts = ["International shipping delays", "Late", "Late order"]
    shop.write_lines("in.jsonl", ({"t": json.dumps({"topic": text})} for text in texts))
    schema = holding(topic={"type": "string", "maxLength": 10})
    assert "1 had a field cut" in shop.run(
        "in.jsonl", "out.jsonl", *REAL, "--schema", json.dumps(schema), model=real_model
    )
    rows = shop.read("out.jsonl")
    assert [row["finish_reason"] for row in rows] == ["field_cut", "stop", "stop"]
    assert [row["output"]["topic"] for row in rows[1:]] == texts[1:]


def test_an_answer_that_breaks_what_masks_cannot_enforce_fails_its_row(shop):
    shop.write_lines("in.csv", ["t", *map(str, range(20))])
    schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2, "uniqueItems": True}
    shop.run("in.csv", "out.jsonl", "--prompt={t}", "--schema", json.dumps(schema), "--temperature=1", code=3)
    outcomes = {str(row["output"] or row["error"].partition(": ")[2]) for row in shop.read("out.jsonl")}
    assert outcomes == {
        "[True, False]",
        "[False, True]",
        "the answer does not meet the schema: it breaks #/uniqueItems",
    }


def test_a_regular_expression(shop):
    shop.write_lines("in.csv", ["t", *"abc"])
    job = ["in.csv", "out.jsonl", "--prompt={t}", "--regex", r"[A-C]{2}-\d{3}"]
    shop.run(*job, "--max-tokens=4", code=3)
    shop.run(*job)
    assert all(row["output"][2] == "-" and len(row["output"]) == 6 for row in shop.read("out.jsonl"))
    assert "cannot be enforced" in shop.run(*job, "--regex", r"(a)\1", model="./no-model", code=1)


def test_a_prompt_shows_the_schema_unless_a_column_has_that_name(shop):
    amount = {"type": "number", "minimum": 0, "description": "In euros"}
    schema = holding(amount=amount, tags={"type": "array", "items": {"enum": ["a", "b"]}})
    schema["properties"]["part"] = {"anyOf": [{"$ref": "#"}, {"type": "null"}]}
    shown = """{
  "amount": number // In euros; minimum 0
  "tags": ["a" | "b", ...]
  "part": (nested, as above) | null // optional
}"""
    for header, expected in [("t,other", shown), ("t,schema", "mine")]:
        shop.write_lines("in.csv", [header, "a,mine"])
        with ScriptedServer(lambda _: '{"amount": 1, "tags": []}') as server:
            flags = ["--prompt={t} {schema}", "--system={schema}", "--schema", json.dumps(schema), "--url", server.url]
            shop.run("in.csv", "out.jsonl", *flags, "--overwrite")
        assert (last_text(server.bodies[0]), server.bodies[0]["messages"][0]["content"]) == (f"a {expected}", shown)
