"""Whatever a grammar lets through passes jsonschema, and what passes jsonschema gets through."""

import datetime
import decimal
import enum
import ipaddress
import itertools
import json
import random
import re
import subprocess
import uuid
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


def check(probe, folder, schema, documents, walks=60, favour=""):
    validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
    result = probe(folder, schema=schema, walks=walks, favour=favour, documents=list(map(spell, documents)))
    assert len(result.get("walks", [])) == walks, result
    for text in result["walks"]:
        validator.validate(json.loads(text))
    for document, forced in zip(documents, result["documents"], strict=True):
        assert (forced is not None) == validator.is_valid(document), document
    return [json.loads(text) for text in result["walks"]]


@pytest.mark.parametrize("name", CASES)
def test_schemas(name, probe, folder):
    check(probe, folder, *CASES[name], favour="\\u[{,")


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
        ({"pattern": "(["}, "/pattern", "cut short"),
        ({"pattern": r"(a)\1"}, "/pattern", r"\1"),
        ({"pattern": "(?<=a)b"}, "/pattern", "look-behind"),
        ({"pattern": "a.{40}$"}, "/pattern", ""),
        ({"pattern": "((a{9999}){9999}){9999}"}, "/pattern", "too complex"),
        ({"patternProperties": {"(": {}}}, "/patternProperties", "cut short"),
        ({"format": "postcode"}, "/format", "postcode"),
        ({"not": INTEGER}, "/not", "not"),
        ({"items": {"if": {}}}, "/items/if", "if"),
        ({"items": STRING, "uniqueItems": True}, "/uniqueItems", "enum"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "/oneOf", "anyOf"),
        ({"multipleOf": 0.01}, "/multipleOf", "cents"),
        ({"minProperties": 2}, "/minProperties", "required"),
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
