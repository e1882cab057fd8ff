"""Whatever a grammar lets through passes jsonschema, and what passes jsonschema gets through."""

import datetime
import decimal
import enum
import fractions
import gzip
import ipaddress
import itertools
import json
import random
import re
import subprocess
import uuid
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field
from text_folders import assemble, train_tokenizer

pytestmark = pytest.mark.sanitize


class Colour(enum.Enum):
    red = "red"
    reddish = "reddish"
    green = "grün"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    kind: Literal["dog"] = "dog"
    weight: float = Field(gt=0, lt=120.5)


class Owner(BaseModel):
    name: str = Field(min_length=1, max_length=12, description="As written")
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")] | None = None
    born: datetime.date
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)
    likes: set[Colour]
    place: tuple[float, bool]
    scores: dict[Annotated[str, Field(pattern="^[a-c]+$")], int] = {}
    stock: dict[Colour, int] = {}
    price: decimal.Decimal = Field(max_digits=5, decimal_places=2)
    heir: "Owner | None" = None


OWNER = {
    "name": "Zoë",
    "code": "AB-123",
    "born": "2024-02-29",
    "pets": [{"kind": "dog", "weight": 0.25}, {"kind": "cat", "lives": 9}],
    "likes": ["grün", "red"],
    "place": [-1.5e-7, False],
    "scores": {"ab": -3, "c": 0},
    "stock": {"reddish": 2},
    "price": 123.45,
}
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


# A schema, and documents of which jsonschema says whether they must get through.
CASES = {
    "pydantic": (
        Owner.model_json_schema(),
        [OWNER, OWNER | {"heir": OWNER}]
        + [
            OWNER | change
            for change in ({"likes": ["red", "red"]}, {"born": "2023-02-29"}, {"name": ""}, {"code": "A"})
        ],
    ),
    "anything": ({}, [None, 1.5, 'a\n"\\', [[], {}], {"a": {"b": [1, "c"]}}]),
    "lengths": (STRING | {"minLength": 2, "maxLength": 4}, ["a", "ab", '"\t\\🦉', "小小小小小", "é" * 4]),
    "far bounds": (
        {"type": "array", "items": STRING | {"minLength": 20, "maxLength": 40}, "minItems": 7, "maxItems": 15},
        [["a" * length] * size for length in (19, 20, 40, 41) for size in (6, 7, 15, 16)],
    ),
    "large bounds": (
        {
            "$defs": {
                "a/b": closed(text=STRING | {"maxLength": 5000}, id={"anyOf": [{"pattern": "^x+$"}, {"type": "null"}]})
            },
            "type": "array",
            "items": {"$ref": "#/$defs/a~1b"},
            "maxItems": 1000,
        },
        [[{"text": "a" * n, "id": "xx"}] for n in (5000, 5001)]
        + [[{"text": "", "id": None}] * n for n in (1000, 1001)],
    ),
    "enum": (
        {"enum": ["größer", "小", 'a"b', 1, 10, 1.5, None, {"a": [1, 2]}]},
        ["小", 'a"b', 1, 10, 100, {"a": [1, 2]}],
    ),
    "narrowed enum": (
        {"enum": ["a", "bb", "cc", 3, 4], "pattern": "[ab]", "minLength": 2, "maximum": 3},
        ["a", "bb", "cc", 3, 4],
    ),
    "optional": (
        {"properties": {"a": INTEGER, "ab": INTEGER, "never": False, "c": INTEGER}, "required": ["ab"]},
        [{}, {"ab": 1}, {"a": 1, "ab": 2, "c": 3}, {"a": 1, "c": 3}, {"ab": 1, "never": 1}],
    ),
    "extra members": (
        {"properties": {"a": STRING}, "additionalProperties": INTEGER, "maxProperties": 3},
        [{"a": "x", "aa": 1, "": 2}, {"a": 1}, {"b": 1}, {"a": "", "b": 1, "c": 1, "d": 1}],
    ),
    "late members": (
        {"properties": {"name": STRING, "age": INTEGER}, "additionalProperties": True},
        [{"age": 1, "name": "a"}, {"x": 1, "age": 1, "names": 2, "name": "a"}, {"age": 1, "name": 2}],
    ),
    "never": (closed(a={"anyOf": [{"not": {}}, INTEGER]}), [{"a": 1}, {"a": ""}]),
    "unknown format": (STRING | {"format": "cuid2", "pattern": "^[a-c]+$"}, ["abc", "d"]),
    "anchors": ({"$id": "urn:a", "items": {"$ref": "#n"}, "$defs": {"n": INTEGER | {"$anchor": "n"}}}, [[1], [""]]),
    "map": ({"propertyNames": {"maxLength": 2}, "minProperties": 1}, [{}, {"ab": []}, {"abc": 1}]),
    "tuple": ({"prefixItems": [INTEGER, STRING], "items": False, "minItems": 1}, [[], [1], [1, "a"], [1, "a", 2]]),
    "allOf": (
        {
            "allOf": [
                {"properties": {"n": INTEGER | {"minimum": 3}}},
                {"properties": {"n": {"maximum": 5}}, "required": ["n"]},
            ]
        },
        [{"n": n} for n in range(8)],
    ),
    "overlapping choices": (
        {"anyOf": [closed(a={"$ref": "#"}, b={"const": 1}), closed(a={"$ref": "#"}, b={"const": 12}), INTEGER]},
        [{"a": {"a": 1, "b": 12}, "b": 1}, {"a": 1, "b": 2}],
    ),
    "oneOf": ({"oneOf": [INTEGER, STRING, {"type": ["null", "boolean"]}]}, [1, "a", None, True, 1.5]),
    "pattern and length": (
        STRING | {"pattern": "^(abc)+(é|🦉\t)?$", "minLength": 7, "maxLength": 8},
        ["abcabc", "abcabcé", "abcabc🦉\t", "abcabcabc"],
    ),
    "impossible branch": ({"anyOf": [closed(a={"$ref": "#/anyOf/0"}), STRING | {"maxLength": 0}]}, ["", "a", {"a": 1}]),
}


def spell(document):
    return json.dumps(document, ensure_ascii=False)


@pytest.fixture(scope="module", params=["bytes", "first"])
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param)
    texts = [spell(document)[:300] for _, documents in CASES.values() for document in documents]
    train_tokenizer(path, texts + [json.dumps("🦉é\x01") * 9], request.param)
    return path


@pytest.fixture(scope="module")
def probe(build_dir):
    def run(folder, **request):
        command = [build_dir / "grammar_probe", folder]
        result = subprocess.run(command, input=json.dumps(request), capture_output=True, encoding="utf-8", check=False)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def check(probe, folder, schema, documents, walks=60, favour="", is_exact=True):
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    result = probe(folder, schema=schema, walks=walks, favour=favour, documents=list(map(spell, documents)))
    assert len(result.get("walks", [])) == walks or (not is_exact and "walks" in result), result
    for text in result["walks"]:
        validator.validate(json.loads(text))
    for document, forced in zip(documents, result["documents"], strict=True):
        assert (forced is not None) == validator.is_valid(document), document
    return [json.loads(text) for text in result["walks"]]


@pytest.mark.parametrize("name", CASES)
def test_schemas(name, probe, folder):
    # A key that has its full length and is one of the earlier ones has no way on, and fails at the end.
    check(probe, folder, *CASES[name], favour="\\u[{,", is_exact=name != "map")


# The same, where masks let some invalid documents through, which the validator then stops.
CHECKED_CASES = {
    "not": ({"type": "integer", "not": {"enum": [1, 2]}}, [0, 1]),
    "overlap": ({"oneOf": [INTEGER, {"type": "number", "minimum": 5}]}, [1, 5, 5.5, 1.5]),
    "set": ({"items": STRING | {"maxLength": 1}, "uniqueItems": True}, [["a", "b"], ["a", "a"]]),
    "contains": ({"type": "array", "items": INTEGER, "contains": {"const": 1}, "maxContains": 1}, [[], [0, 1], [1, 1]]),
    "needs": (
        {"properties": {"a": INTEGER}, "dependentRequired": {"a": ["b"]}},
        [{}, {"a": 1}, {"a": 1, "b": 2}, {"b": 2}],
    ),
    "if": (
        {
            "properties": {"a": INTEGER},
            "if": {"required": ["a"]},
            "then": {"properties": {"b": STRING}, "required": ["b"]},
        },
        [{}, {"a": 1}, {"a": 1, "b": 2}, {"a": 1, "b": ""}],
    ),
    "patterns": (
        {
            "properties": {"xa": {"minimum": 3}},
            "patternProperties": {"^x": INTEGER, "y$": {"maximum": 5}},
            "additionalProperties": STRING,
        },
        [{"xa": 3, "xb": 1, "c": ""}, {"xa": 3.5}, {"xy": 5}, {"xy": 6}, {"c": 1}, {"xb": ""}],
    ),
    "counts": (
        {"properties": dict.fromkeys("abc", INTEGER), "minProperties": 2, "maxProperties": 2},
        [{"a": 1}, {"a": 1, "c": 1}, dict.fromkeys("abc", 1)],
    ),
    "back reference": (STRING | {"pattern": r"^(.)\1$"}, ["aa", "ab"]),
    "many states": (STRING | {"pattern": "a.{40}$"}, ["a" * 41, "b" * 41]),
}


@pytest.mark.parametrize("name", CHECKED_CASES)
def test_what_masks_cannot_enforce_is_checked_afterwards(name, probe, toy_model):
    check(probe, toy_model, *CHECKED_CASES[name], is_exact=False)


def test_nullable_allows_null(probe, toy_model):
    for schema in [INTEGER, {"enum": [1]}, {"allOf": [{"$ref": "#/$defs/n"}], "$defs": {"n": INTEGER}}]:
        result = probe(toy_model, schema=schema | {"nullable": True}, documents=["null", "1", '""'])
        assert [forced is not None for forced in result["documents"]] == [True, True, False]


def test_a_key_cannot_come_twice(probe, folder):
    keys = {"propertyNames": {"pattern": "^[ab]{0,2}c?$"}, "maxProperties": 3}
    schema = keys | {"additionalProperties": keys | {"additionalProperties": {"type": "boolean"}}}
    result = probe(folder, schema=schema, walks=300, favour=",a")
    assert len(result["walks"]) > 200  # The others were left with no key to write.
    for text in result["walks"]:
        json.loads(text, object_pairs_hook=lambda pairs: len(dict(pairs)) == len(pairs) or pytest.fail(str(pairs)))
    documents = [
        '{"tea": 1, "teas": {"tea": 2}}',
        '{"tea": "\\", \\"tea", "": 1}',
        '{"tea": 1, "tea": 2}',
        '{"a": 1, "\\u0061": 2}',
    ]
    assert [forced is not None for forced in probe(folder, documents=documents)["documents"]] == [
        True,
        True,
        False,
        False,
    ]


def test_an_exponent_holds_under_any_bounds(probe, toy_model):
    generator = random.Random(3)
    edges = [0, 1e-300, 1e-25, 1e-8, 1.5e-5, 0.25, 1, 99.5, 100, 2.5e22, 1e300]
    edges += [-edge for edge in edges[1:]]
    for _ in range(60):
        low, high = sorted(generator.sample(edges, 2))
        schema = {"type": "number", generator.choice(["minimum", "exclusiveMinimum", "default"]): low}
        schema[generator.choice(["maximum", "exclusiveMaximum", "default"])] = high
        values = [edge * factor for edge in (low, high, generator.choice(edges)) for factor in (0.1, 0.99, 1, 1.01, 32)]
        texts = [form.format(value + 0.0) for value in values for form in ("{!r}", "{:e}", "{:.2E}")]
        result = probe(toy_model, schema=schema, walks=40, favour="e", documents=texts)
        is_valid = Draft202012Validator(schema).is_valid
        assert len(result["walks"]) == 40 and all(is_valid(float(text)) for text in result["walks"]), schema
        assert [forced is not None for forced in result["documents"]] == [is_valid(float(text)) for text in texts], (
            schema
        )
    odd = probe(toy_model, schema={"minimum": 0, "maximum": 2e4}, documents=["12.5e3", "0.32e-4", "25e3"])
    assert [forced is not None for forced in odd["documents"]] == [True, True, False]


def test_multiples_are_decimal(probe, toy_model):
    result = probe(toy_model, schema={"multipleOf": 0.01}, walks=50, favour=".", documents=["0.07", "19.9", "0.075"])
    assert [forced is not None for forced in result["documents"]] == [True, True, False]
    assert all(fractions.Fraction(text) * 100 % 1 == 0 for text in result["walks"])


def test_a_regular_expression_holds_the_whole_text(probe, folder):
    pattern = r'(yes|no|"é\\"\n)?( \d{2})*'
    texts = ["yes", "no 12 34", '"é\\"\n', "yes ", "maybe", "no 1"]
    result = probe(folder, regex=pattern, walks=100, documents=texts)
    assert [forced is not None for forced in result["documents"]] == [True] * 3 + [False] * 3
    assert len(set(result["walks"])) > 5 and all(re.fullmatch(pattern, text) for text in result["walks"])


@pytest.mark.parametrize(
    ("settings", "passing", "failing"),
    [
        ({}, ["Hi {", '<<c>\n{"a": 1}</c> and <c>{"a": 2}'], ['<c>{"a": ""}', "<c>", '<c>{"a": 1}<c>x']),
        ({"unmarked": True}, ["Hi {", '{"a": 1}; x'], ['{"b": 1}']),
        ({"answer": {"const": 5}}, ["5", '<c> {"a": 1}</c>'], ["Hi", "6", "<"]),
        ({"answer": {"const": 5}, "reasoning_end": "</t>"}, ["<c> </</t>\n\n5"], ["5", "x</t>6", "x</t>"]),
    ],
)
def test_a_call_is_held_to_its_schema_once_its_marker_appears(probe, toy_model, settings, passing, failing):
    schema = {
        "$defs": {"call": closed(a=INTEGER | {"not": {"const": 0}})}
        | {key: settings[key] for key in settings.keys() & {"answer"}}
    }
    result = probe(toy_model, schema=schema, marker="<c>", **settings, documents=[*passing, *failing, '<c>{"a": 0}'])
    assert [forced is not None for forced in result["documents"]] == [True] * len(passing) + [False] * (
        len(failing) + 1
    )


PYDANTIC_FIELDS = [
    (set[str], {"a"}),
    (frozenset[int], {1, 2}),
    (Annotated[float, Field(multiple_of=0.01, ge=0)], 0.07),
    (Annotated[str, Field(pattern="(?i)^[a-cé]+$")], "aBÉ"),
    (Annotated[str, Field(pattern=r"^.{0,2}\bab\b.?$")], "- ab."),
    (pydantic.UUID7, "01890a5d-ac96-774b-bcce-b302099a8057"),
    (pydantic.IPvAnyAddress, "::1"),
    (pydantic.IPvAnyInterface, "10.0.0.1/8"),
    (pydantic.IPvAnyNetwork, "10.0.0.0/8"),
    (ipaddress.IPv6Network, "2001:db8::/32"),
    (pydantic.NaiveDatetime, "2024-01-31T10:00:00"),
    (pydantic.AwareDatetime, "2024-01-31T10:00:00+01:00"),
    (datetime.time, "10:00:00"),
    (datetime.timedelta, 3600),
    (pydantic.PastDate, "2000-01-01"),
    (decimal.Decimal, "1.50"),
    (fractions.Fraction, "1/3"),
    (complex, 1j),
    (bytes, b"abc"),
    (pydantic.Base64Str, "YQ=="),
    (pydantic.Base64UrlBytes, "YQ=="),
    (pydantic.EmailStr, "a@example.org"),
    (pydantic.NameEmail, "A <a@example.org>"),
    (pydantic.HttpUrl, "https://example.org/a?b"),
    (pydantic.PostgresDsn, "postgres://example.org/a"),
    (pydantic.SecretStr, "a"),
    (pydantic.ByteSize, 1024),
    (pydantic.FiniteFloat, 3.2e-05),
    (pydantic.NegativeInt, -1),
    (pydantic.JsonValue, {"a": [None]}),
    (Path, "a/b"),
    (re.Pattern, "a+"),
    (tuple[int, ...], (1, 2)),
    (dict[int, float], {1: 0.5}),
    (dict[uuid.UUID, bool], {uuid.UUID(int=1): True}),
    (Literal[1, "a", None], None),
]


@pytest.mark.parametrize(("kind", "value"), PYDANTIC_FIELDS, ids=range(len(PYDANTIC_FIELDS)))
def test_what_pydantic_writes_can_be_written(probe, toy_model, kind, value):
    adapter = pydantic.TypeAdapter(kind)
    text = spell(adapter.dump_python(adapter.validate_python(value), mode="json"))
    result = probe(toy_model, schema=adapter.json_schema(), walks=3, documents=[text])
    assert result.get("documents", [None]) != [None], result


def random_schema_and_value(generator, depth=0):
    """The value is valid, and has its keys in the schema's order."""
    kind = generator.choice(["number", "integer", "string", "enum"] + ["array", "object", "anyOf"] * (2 * (depth < 3)))
    if kind in ("number", "integer"):
        value = (
            generator.randint(-999, 999)
            if kind == "integer"
            else generator.uniform(-1, 1) * 10.0 ** generator.randint(-30, 30)
        )
        bounds = {
            "minimum": value - generator.choice([0, abs(value), 5]),
            "maximum": value + generator.choice([0, abs(value), 5]),
        }
        return {"type": kind} | dict(generator.sample(sorted(bounds.items()), generator.randint(0, 2))), value
    if kind in ("string", "enum"):
        value = "".join(generator.choices('ab é"\\\n🦉', k=generator.randint(0, 5)))
        limits = {"minLength": generator.randint(0, len(value)), "maxLength": len(value) + generator.randint(0, 2)}
        return STRING | limits if kind == "string" else {"enum": [value, value + "a", None]}, value
    parts = [random_schema_and_value(generator, depth + 1) for _ in range(generator.randint(1, 3))]
    schemas, values = map(list, zip(*parts, strict=True))
    if kind == "anyOf":
        return {"anyOf": schemas}, generator.choice(values)
    if kind == "array":
        return {"type": "array", "items": {"anyOf": schemas}, "maxItems": 3}, values
    names = generator.sample(["a", "ab", "é", "a b"], len(parts))
    value = {name: inner for name, inner in zip(names, values, strict=True) if generator.random() < 0.7}
    schema = {"properties": dict(zip(names, schemas, strict=True)), "required": list(value)[: generator.randint(0, 2)]}
    return (
        (schema | {"additionalProperties": True}, value | {"abc": 1}) if generator.random() < 0.3 else (schema, value)
    )


@pytest.fixture(scope="module")
def probe_many(build_dir, toy_model):
    def run(requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        result = subprocess.run(
            [build_dir / "grammar_probe", toy_model], input=lines, capture_output=True, text=True, check=True
        )
        return [json.loads(line) for line in result.stdout.split("\n")[:-1]]

    return run


def test_every_valid_value_can_be_written(probe_many):
    generator = random.Random(4)
    cases = [random_schema_and_value(generator) for _ in range(150)]
    results = probe_many({"schema": schema, "documents": [spell(value)]} for schema, value in cases)
    for (schema, value), result in zip(cases, results, strict=True):
        Draft202012Validator(schema).validate(value)
        assert result.get("documents", [None]) != [None], (schema, value, result)


def test_the_json_schema_test_suite(probe_many, test_data):
    # These need other documents, or the dialect's own machinery. Formats and \d, \w and \s are asserted as in docs/.
    apart = re.compile("refRemote|ynamicRef|vocabulary|/format.json|/optional/")
    groups = [
        group
        for group in map(json.loads, test_data("data/schemas/test-suite.jsonl").open())
        if not apart.search(group["source"])
    ]
    requests = [{"schema": group["schema"], "validate": [test["data"] for test in group["tests"]]} for group in groups]
    verdicts = probe_many(requests)
    masked = probe_many(
        {"schema": each["schema"], "documents": list(map(spell, each["validate"]))} for each in requests
    )
    refused, unwritten = [], []
    for group, verdict, result in zip(groups, verdicts, masked, strict=True):
        if "error" in verdict:
            refused.append(verdict["error"])
            continue
        assert verdict["valid"] == [test["valid"] for test in group["tests"]], group["description"]
        for test, forced in zip(group["tests"], result.get("documents", [None] * len(group["tests"])), strict=True):
            assert forced is None or test["valid"], group["description"]
            if forced is None and test["valid"] and not is_never_written(group["schema"], test["data"]):
                unwritten.append((group["schema"], test["data"]))
    assert len(refused) < 25
    assert [error for error in refused if not re.search("own parts|not in the schema|ynamicRef|no effect", error)] == []
    assert not unwritten, json.dumps(unwritten)


def is_never_written(schema, value):
    """The kinds of valid values that docs/schemas.md lists, taken widely."""
    text = json.dumps(schema)
    if isinstance(value, dict) and len(value) > 0 and ("roperties" in text or '"required"' in text or "const" in text):
        declared = [name for name in schema.get("properties", {}) if name in value]
        return list(value) != declared or any(
            is_never_written(schema if part == {"$ref": "#"} else part, value[name])
            for name, part in schema.get("properties", {}).items()
            if name in value
        )
    hints = {
        dict: "roperties|required|propertyNames",
        list: "[iI]tems",
        str: "Length|pattern|format",
        float: "imum|multipleOf",
    }
    own = hints.get(float if type(value) is int else type(value), "^$")
    is_other_type = any(re.search(f'(?:{hint})"', text) for hint in hints.values() if hint != own)
    return is_other_type or re.search(r"\.0\b|e\+", json.dumps([schema, value])) is not None


def test_real_schemas_are_accepted(probe_many, test_data):
    lines = gzip.decompress(test_data("data/schemas/jsonschemabench.jsonl.gz").read_bytes()).splitlines()
    schemas = [json.loads(line)["schema"] for line in lines]
    refusals = [result["error"] for result in probe_many({"schema": schema} for schema in schemas) if "error" in result]
    assert len(refusals) <= 15, refusals
    talks = json.loads(test_data("data/conversations/glaive_toolcall_en_demo.json").read_text())
    tools = [tool["parameters"] for talk in talks for tool in json.loads(talk["tools"] or "[]")]
    for schema, result in zip(tools, probe_many({"schema": schema, "walks": 1} for schema in tools), strict=True):
        Draft202012Validator(schema).validate(json.loads(result["walks"][0]))


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_real_vocabularies(name, probe, test_data, tmp_path):
    check(probe, assemble(name, test_data("models"), tmp_path), *CASES["pydantic"], walks=20)


def test_any_object(probe, folder):
    deep = "[" * 63 + "]" * 63
    documents = ['{"a": [1e5, "\\ud83e\\udd89\\u00E9\\/"]}', f'{{"a": {deep}}}']
    refused = [
        "[]",
        '{"a": 01}',
        '{"a": "\t"}',
        '{"a": "\\ud83e"}',
        '{"a": "\\udd89"}',
        '{"a": 1, }',
        f'{{"a": [{deep}]}}',
    ]
    result = probe(folder, walks=200, favour="[{\\u", documents=documents + refused)
    assert [forced is not None for forced in result["documents"]] == [True] * 2 + [False] * len(refused)
    for text in result["walks"]:
        assert isinstance(json.loads(text), dict)
        assert "\ufffd" not in text
        spell(json.loads(text)).encode()  # A lone surrogate would raise.


def test_white_space_cannot_run_on(probe, folder):
    walks = probe(folder, schema=closed(ok={"type": "boolean"}), walks=20, favour=" \n\t")["walks"]
    assert set(walks) == {'{"ok": true}', '{"ok": false}'}


def test_keys_come_in_their_declared_order(probe, folder):
    assert all(list(walk) == ["why", "answer"] for walk in check(probe, folder, closed(why=STRING, answer=INTEGER), []))


def test_forced_text_stops_short_of_the_models_own_tokens(probe, test_data, tmp_path):
    schema = closed(summary=STRING, is_urgent={"type": "boolean"}, team={"enum": ["billing_and_refunds", "sales"]})
    document = spell({"summary": "Late", "is_urgent": True, "team": "billing_and_refunds"})
    (forced,) = probe(assemble("llama", test_data("models"), tmp_path), schema=schema, documents=[document])[
        "documents"
    ]
    assert {'{"summary":', ' "is_urgent":', ', "team": "', '_and_refunds"}'} <= set(forced)


def test_random_numeric_ranges(probe, toy_model):
    generator = random.Random(1)
    edges = [0, 1, -1, 0.5, -0.25, 0.1, 0.001, 9, 10, 99.99, -100, 1234.5, 2**53 + 1, -(2**63), 1e21]
    for _ in range(120):
        low, high = sorted(generator.sample(edges, 2))
        schema = {"type": generator.choice(["integer", "number"])}
        schema[generator.choice(["minimum", "exclusiveMinimum", "default"])] = low
        schema[generator.choice(["maximum", "exclusiveMaximum", "default"])] = high
        if generator.random() < 0.3 and max(-low, high) < 1e9:
            schema["multipleOf"] = generator.choice([0.25, 1.5, 7, 10])
        near = [
            edge + step for edge in (low, high) for step in (0, 1, -1, 0.5, -0.001, 7) if abs(edge) < 1e9 or step == 0
        ]
        values = [int(value) if value == int(value) else value for value in near if abs(value) < 1e19]
        if "error" in probe(toy_model, schema=schema):
            assert not any(map(Draft202012Validator(schema).is_valid, values)), schema
        else:
            check(probe, toy_model, schema, values, walks=30, favour=generator.choice(["9", "0", "."]))


def random_pattern(generator, depth=0):
    atoms = ["a", "b", "é", ".", "[ab]", "[^a]", r"\d", r"\D", r"\s", "[a-é]", r"\."]
    if depth == 3 or generator.random() < 0.25:
        return generator.choice(atoms) + generator.choice(["", "", "*", "+", "?", "{2}", "{1,2}", "*?"])
    left, right = random_pattern(generator, depth + 1), random_pattern(generator, depth + 1)
    forms = ["{}{}", "{}{}", "({}|{})", "(?:{})*{}", "(?={}){}", "(?!{}){}", "(^{}|{}$)", "({}){{0,2}}{}"]
    forms += ["{}(?<!a){}", "(?i:{}){}"]
    return generator.choice(forms).format(left, right)


def test_random_patterns(probe, toy_model):
    generator = random.Random(2)
    texts = ["".join(letters) for size in range(4) for letters in itertools.product("abé1 ", repeat=size)]
    enforced = 0
    for _ in range(100):
        pattern = generator.choice(["{}", "^{}$", "^{}"]).format(random_pattern(generator))
        schema = STRING | {"pattern": pattern, "maxLength": 6}
        error = probe(toy_model, schema=schema).get("error")
        if error is None:
            check(probe, toy_model, schema, texts, walks=20)
            enforced += 1
        elif "repeats an anchor or a look-ahead" not in error:
            assert not any(re.search(pattern, text) for text in texts), pattern
    assert enforced >= 70


@pytest.mark.parametrize(
    ("name", "parse", "examples"),
    [
        ("date", datetime.date.fromisoformat, ["2000-02-29", "1999-12-31"]),
        ("time", datetime.time.fromisoformat, ["23:59:59.5+01:00"]),
        ("date-time", datetime.datetime.fromisoformat, ["2024-01-31T10:00:00Z"]),
        ("duration", re.compile(r"P(\d+[YMWD])*(T(\d+[HMS])+)?(?<!P)").fullmatch, ["P1Y2DT3M", "P2W", "PT5S"]),
        ("email", re.compile(r"[^@\s]+@[^@\s]+\.\w+").fullmatch, ["first.last+tag@mail.example.org"]),
        ("hostname", lambda text: text.encode("idna"), ["a-b.example.org"]),
        ("ipv4", ipaddress.IPv4Address, ["255.0.10.199"]),
        ("ipv6", ipaddress.IPv6Address, ["::1", "2001:db8::8:800", "1:2:3:4:5:6:7:8"]),
        ("uri", re.compile(r"[a-zA-Z][\w+.-]*:[!-~]+").fullmatch, ["https://example.org:80/a%20b?c=d#e", "urn:a:b"]),
        ("uuid", uuid.UUID, ["123e4567-e89b-12d3-a456-426614174000"]),
        ("uuid4", pydantic.TypeAdapter(pydantic.UUID4).validate_python, ["123e4567-e89b-42d3-a456-426614174000"]),
    ],
)
def test_formats(name, parse, examples, probe, toy_model):
    for value in check(probe, toy_model, STRING | {"format": name}, examples, walks=200, favour="29@.:"):
        assert parse(value) is not None, value


@pytest.mark.parametrize(
    ("part", "place", "cause"),
    [
        ({"pattern": "(["}, "/pattern", "not valid"),
        ({"not": {"patternProperties": {"(": {}}}}, "/not/patternProperties", "not valid"),
        ({"$dynamicRef": "#a"}, "/$dynamicRef", "not supported"),
        ({"$ref": "#/$defs/absent"}, "/$ref", "not in the schema"),
        ({"$ref": "other.json"}, "/$ref", "#/"),
        ({"type": "text"}, "/type", "not a type"),
        ({"maxLength": -1}, "/maxLength", "whole number"),
        ({"enum": "a"}, "/enum", "array"),
        (INTEGER | {"minimum": 1.2, "maximum": 1.8}, "", "no value"),
        ({"$ref": "#"}, "", "no value"),
        (5, "", "a schema is"),
        ({"name": "answer", "strict": True, "schema": {"type": "boolean"}}, "/schema", "no effect here"),
        ({"type": "object", "size": {"enum": [1]}}, "/size", "no effect here"),
        ({"$defs": {"size": {"enum": [1]}}}, "/$defs", "no effect here"),
    ],
)
def test_what_cannot_be_enforced_is_refused_with_its_path(part, place, cause, probe, toy_model):
    _, _, problem = probe(toy_model, schema=closed(field=part))["error"].partition(f" at #/properties/field{place}: ")
    assert problem and cause in problem
