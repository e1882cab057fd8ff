"""Between Arrow's columns and a job's values."""

from typing import Any

import pyarrow as pa
from pyarrow import types


def answer_field(name: str, embeds: bool) -> Any:
    """One of the columns that a job adds. Extracted JSON is text: a schema can say more than an Arrow type."""
    special = {"confidence": pa.float64(), "truncated": pa.bool_()}
    return pa.field(name, pa.list_(pa.float32()) if embeds and name == "output" else special.get(name, pa.string()))


def _readable_type(kind: Any) -> Any:
    """Arrow spells times itself: Python's own types lack nanoseconds and some years."""
    if types.is_dictionary(kind):
        return _readable_type(kind.value_type)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind) or types.is_duration(kind):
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
