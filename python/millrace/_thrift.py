"""Thrift's compact protocol, as far as a Parquet file's footer and page headers use it."""

from typing import Any, BinaryIO

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST = range(1, 10)
STRUCT = 12
LONG_LIST = 15

# Each field's type and value by its number. A list's value is the type of its items, and the items.
Struct = dict[int, tuple[int, Any]]


def varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 128:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def _read_varint(source: BinaryIO) -> int:
    number = shift = 0
    while (digit := source.read(1)[0]) >= 128:
        number |= (digit & 127) << shift
        shift += 7
    return number | digit << shift


def _read(source: BinaryIO, kind: int) -> Any:
    if kind in (I16, I32, I64):
        zigzag = _read_varint(source)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind in (TRUE, FALSE, BYTE, DOUBLE):
        return source.read(8 if kind == DOUBLE else 1)
    if kind == BINARY:
        return source.read(_read_varint(source))
    if kind == LIST:
        count, item_kind = divmod(source.read(1)[0], 16)
        return item_kind, [
            _read(source, item_kind) for _ in range(_read_varint(source) if count == LONG_LIST else count)
        ]
    if kind == STRUCT:
        return read_struct(source)
    raise ValueError(f"pyarrow wrote a footer that holds the unknown type {kind}")


def read_struct(source: BinaryIO) -> Struct:
    fields: Struct = {}
    number = 0
    while head := source.read(1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else _read(source, I16)
        fields[number] = kind, b"" if kind in (TRUE, FALSE) else _read(source, kind)
    return fields


def _encoded(kind: int, value: Any) -> bytes:
    if kind == BINARY:
        return varint(len(value)) + bytes(value)
    if isinstance(value, bytes):
        return value
    if kind == LIST:
        item_kind, items = value
        head = bytes([min(len(items), LONG_LIST) << 4 | item_kind])
        count = varint(len(items)) if len(items) >= LONG_LIST else b""
        return head + count + b"".join(_encoded(item_kind, item) for item in items)
    return encoded(value) if kind == STRUCT else varint(value << 1 ^ value >> 63)


def encoded(fields: Struct) -> bytes:
    """A struct within it may be encoded already."""
    parts, last = [], 0
    for number, (kind, value) in sorted(fields.items()):
        head = bytes([number - last << 4 | kind]) if number - last < 16 else bytes([kind]) + _encoded(I16, number)
        parts += [head, _encoded(kind, value)]
        last = number
    return b"".join(parts) + b"\0"
