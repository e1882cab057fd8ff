"""Between Arrow's columns and a job's values."""

import itertools
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import types

from millrace._values import as_json

# By the names that src/table/writers/parquet_writer.cpp gives them.
ADDED_TYPES = {
    "text": pa.string(),
    "number": pa.float64(),
    "count": pa.int64(),
    "truth": pa.bool_(),
    "vector": pa.list_(pa.float32()),
    "texts": pa.list_(pa.string()),
}
SCALAR_TYPES = {"string": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
OPEN_KEYWORDS = ("patternProperties", "prefixItems", "allOf", "if", "dependencies", "dependentSchemas")


def type_of_schema(schema: Any, root: Any = None, seen: tuple[str, ...] = ()) -> Any:
    """The type that holds every value of a JSON Schema, or None for one that has to stay JSON text."""
    root = schema if root is None else root
    if not isinstance(schema, Mapping) or any(keyword in schema for keyword in OPEN_KEYWORDS):
        return None
    if (reference := schema.get("$ref")) is not None:
        target = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        return None if reference in seen else type_of_schema(target, root, (*seen, reference))
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        found = {type_of_schema(branch, root, seen) for branch in branches if branch != {"type": "null"}}
        return found.pop() if len(found) == 1 and "properties" not in schema else None
    kinds = _kinds_in(schema) - {"null"}
    kind = "number" if kinds == {"integer", "number"} else kinds.pop() if len(kinds) == 1 else ""
    if kind == "array":
        return pa.list_(type_of_schema(schema.get("items"), root, seen) or JSON_TEXT)
    properties = schema.get("properties")
    if kind != "object" or not properties or schema.get("additionalProperties", False) is not False:
        return SCALAR_TYPES.get(kind)
    if not set(schema.get("required", [])) <= set(properties):
        return None
    return pa.struct([(name, type_of_schema(part, root, seen) or JSON_TEXT) for name, part in properties.items()])


JSON_TEXT = pa.large_string()  # Only tells such values from plain strings.


def _kinds_in(schema: Mapping[str, Any]) -> set[str]:
    if "type" in schema:
        return {schema["type"]} if isinstance(schema["type"], str) else set(schema["type"])
    names = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
    listed = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return {names.get(type(value), "") for value in listed} or ({"object"} if "properties" in schema else set())


def exact_json(value: object) -> str:
    """As as_json, but a long fraction stays a number."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{exact_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(exact_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else as_json(value)


def _fitted(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if kind == JSON_TEXT or (kind == pa.string() and not isinstance(value, str)):
        return exact_json(value)
    if types.is_struct(kind):
        return {field.name: _fitted(value.get(field.name), field.type) for field in kind}
    if types.is_list(kind) and not types.is_float32(kind.value_type):
        return [_fitted(item, kind.value_type) for item in value]
    return float(value) if kind == pa.float64() else int(value) if kind == pa.int64() else value


def typed_column(values: Iterable[Any], kind: Any) -> Any:
    """From values as JSON has them. Raises OverflowError for a whole number past 64 bits."""
    return pa.array([_fitted(value, kind) for value in values], kind)


def names_beside(names: list[Any], added: list[str]) -> list[Any]:
    """As in `run`, an input's `output` becomes `input_output`, so that jobs can follow one another."""

    def free_name(stem: str) -> str:
        copies = itertools.chain([stem], (f"{stem}_{copy}" for copy in itertools.count(2)))
        return next(name for name in copies if name not in names and name not in added)

    return [free_name(f"input_{name}") if name in added else name for name in names]


def with_columns(table: Any, added: Any) -> Any:
    names = names_beside(table.column_names, added.column_names)
    table = table if names == table.column_names else table.rename_columns(names)
    for field, column in zip(added.schema, added.columns, strict=True):
        table = table.append_column(field, column)
    return table


def _readable_type(kind: Any) -> Any:
    """Arrow spells times itself: Python's own types lack nanoseconds and some years."""
    if types.is_dictionary(kind):
        return _readable_type(kind.value_type)
    if types.is_temporal(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return pa.string()
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.large_list(_readable_type(kind.value_type))
    if types.is_map(kind):
        return pa.map_(_readable_type(kind.key_type), _readable_type(kind.item_type))
    if types.is_struct(kind):
        return pa.struct([field.with_type(_readable_type(field.type)) for field in kind])
    return kind


def plain_values(column: Any) -> list[Any]:
    if types.is_float32(column.type):  # By way of its shortest spelling, so that 0.1 stays 0.1.
        column = column.cast(pa.string()).cast(pa.float64())
    values: list[Any] = column.cast(_readable_type(column.type)).to_pylist()
    return values


def is_spelled_as_json(kind: Any) -> bool:
    return bool(_readable_type(kind) != pa.string())


def spelled(column: Any) -> Any:
    """A column of strings: the text itself, or else each value's JSON."""
    kind = _readable_type(column.type)
    if kind == pa.string() or types.is_integer(kind) or types.is_boolean(kind):
        return column.cast(kind).cast(pa.string())
    return pa.array(map(as_json, plain_values(column)), pa.string())
