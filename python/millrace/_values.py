"""Python's values as JSON and as a prompt's text, spelled one way for Parquet files, Ray's batches and plain dicts."""

import base64
import json
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any


def _stand_in(value: Any) -> object:
    """One step towards the types that JSON has."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    if type(value).__name__ in ("NAType", "NaTType"):  # Of pandas, which may not be installed.
        return None
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":  # NumPy's times, whose tolist() can be a count.
        return list(value) if value.ndim else None if str(value) == "NaT" else str(value).replace("T", " ")
    if hasattr(value, "as_py"):
        return value.as_py()
    return value.tolist() if hasattr(value, "tolist") else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_stand_in).encode


def _finite(value: Any) -> object:
    """JSON has neither: NaN is a missing value, as in a data frame, and an infinity is text."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else _finite(_stand_in(value))


def as_json(value: object) -> str:
    try:
        return _encode(value)
    except ValueError:
        return _encode(_finite(value))


def as_text(value: object) -> str:
    """As `millrace run` reads JSON: a string is its contents, null is empty, and the rest is its spelling."""
    if isinstance(value, str):
        return value
    text = as_json(value)
    return "" if text == "null" else str(json.loads(text)) if text.startswith('"') else text
