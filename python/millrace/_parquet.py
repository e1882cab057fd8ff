"""Parquet to and from the JSON Lines that the binary works on, a part at a time. See src/table/parquet.h."""

import array
import bisect
import io
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from millrace._arrow import answer_field, plain_values
from millrace._values import as_json

BATCH_ROWS = 1024
GROUP_BYTES = 32 << 20  # Of JSON Lines, for each row group that is written.
DOUBLE_DIGITS = 17
NUMERALS_AS_ZEROS = bytes.maketrans(b"123456789.", b"0" * 10)


class _Pipe(io.RawIOBase):
    """A Parquet writer asks where it is, which a pipe cannot say."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._written = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        count = self._output.write(data)
        self._written += count
        return count

    def tell(self) -> int:
        return self._written


def _writer(output: BinaryIO, schema: Any) -> Any:
    return pq.ParquetWriter(_Pipe(output), schema, compression="zstd")


def _open(source: BinaryIO) -> Any:
    """Spark's INT96 times reach to the year 9999, and those past 2262 wrap around if they are read in nanoseconds."""
    fine = pq.ParquetFile(source, page_checksum_verification=True)
    paths = [column.path for column in fine.schema if column.physical_type == "INT96"]
    if not paths:
        return fine
    wide = pq.ParquetFile(source, page_checksum_verification=True, coerce_int96_timestamp_unit="us")
    pairs = zip(*(table.iter_batches(BATCH_ROWS, columns=paths) for table in (fine, wide)), strict=True)
    return fine if all(ns.cast(us.schema, safe=False).equals(us) for ns, us in pairs) else wide


def read(output: BinaryIO, source: BinaryIO) -> None:
    table = _open(source)
    names = table.schema_arrow.names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}; rename one")
    for batch in table.iter_batches(BATCH_ROWS):
        rows = zip(*map(plain_values, batch.columns), strict=True)
        output.write("".join(as_json(dict(zip(names, row, strict=True))) + "\n" for row in rows).encode())


def _fraction(text: str) -> float | Decimal:
    exact = Decimal(text)
    return float(text) if len(bytes(exact.as_tuple().digits).rstrip(b"\0")) <= DOUBLE_DIGITS else exact


def _parsed(line: bytes) -> Any:
    # A call for each number would slow embeddings down, and few lines have a number that long.
    has_long_number = b"0" * (DOUBLE_DIGITS + 2) in line.translate(NUMERALS_AS_ZEROS)
    return json.loads(line, parse_float=_fraction if has_long_number else None)


def _row_groups(lines: BinaryIO) -> Iterator[list[dict[str, Any]]]:
    lines.seek(0)
    lines.readline()  # The names.
    while group := lines.readlines(GROUP_BYTES):
        yield [_parsed(line) for line in group]


def _kind_of(value: object) -> str:
    if type(value) is int:
        return "small" if abs(value) <= 2**53 else "large" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _inferred_fields(lines: BinaryIO, names: Sequence[str]) -> list[Any]:
    """A column gets a type that holds all its values exactly, and is text otherwise."""
    kinds = defaultdict(set)
    for group in _row_groups(lines):
        for row in group:
            for name in names:
                if row.get(name) is not None:
                    kinds[name].add(_kind_of(row[name]))
    choices = [({"str"}, pa.string()), ({"bool"}, pa.bool_()), ({"small", "large"}, pa.int64())]
    choices.append(({"small", "float"}, pa.float64()))
    return [pa.field(name, next((to for held, to in choices if kinds[name] <= held), pa.string())) for name in names]


def _exact_json(value: object) -> str:
    """As as_json, but a long fraction stays a number."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{as_json(key)}:{_exact_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_exact_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else as_json(value)


def _column(rows: list[dict[str, Any]], field: Any) -> Any:
    values = [row.get(field.name) for row in rows]
    if field.type == pa.string():
        values = [value if value is None or isinstance(value, str) else _exact_json(value) for value in values]
    return pa.array(values, field.type)


class _SourceRows:
    """Picks ascending rows out of a Parquet file in one pass."""

    def __init__(self, table: Any) -> None:
        self._batches = table.iter_batches(BATCH_ROWS)
        self._batch: Any = None
        self._start = self._end = 0

    def take(self, numbers: Sequence[int]) -> Any:
        parts, at = [], 0
        while at < len(numbers):
            while numbers[at] >= self._end:
                self._batch = next(self._batches)
                self._start, self._end = self._end, self._end + len(self._batch)
            stop = bisect.bisect_left(numbers, self._end, at)
            parts.append(self._rows([number - self._start for number in numbers[at:stop]]))
            at = stop
        return pa.Table.from_batches(parts)

    def _rows(self, places: list[int]) -> Any:
        """As slices: unlike `take`, they exist for every type."""
        if places[-1] - places[0] + 1 == len(places):
            return self._batch.slice(places[0], len(places))
        return pa.concat_batches([self._batch.slice(place, 1) for place in places])


def write(output: BinaryIO, lines: BinaryIO, rows: BinaryIO, source: BinaryIO | None = None, *, embeds: bool) -> None:
    names = json.loads(lines.readline())
    input_names, own_names = names[: names.index("output")], names[names.index("output") :]
    own = [answer_field(name, embeds) for name in own_names]
    numbers = array.array("I", rows.read())
    metadata = {}
    if source is None:
        copied, rebuilt = [], _inferred_fields(lines, input_names) + own
    else:
        table = _open(source)
        originals = _SourceRows(table)
        # A file without rows has given the binary no names.
        input_names = input_names or [f"input_{n}" if n in own_names else n for n in table.schema_arrow.names]
        copied = [field.with_name(name) for field, name in zip(table.schema_arrow, input_names, strict=True)]
        rebuilt = own
        if input_names == table.schema_arrow.names:  # pandas notes its index and its nullable types by name.
            metadata = {key: value for key, value in (table.schema_arrow.metadata or {}).items() if key == b"pandas"}
    schema = pa.schema(copied + rebuilt, metadata)
    with _writer(output, schema) as writer:
        done = 0
        for group in _row_groups(lines):
            columns = originals.take(numbers[done : done + len(group)]).columns if copied else []
            writer.write_table(pa.table(columns + [_column(group, field) for field in rebuilt], schema=schema))
            done += len(group)


def join(output: BinaryIO, *parts: BinaryIO) -> None:
    tables = [pq.ParquetFile(part) for part in parts]
    schemas = [table.schema_arrow for table in tables if table.metadata.num_rows] or [tables[0].schema_arrow]
    if any(schema != schemas[0] for schema in schemas):
        raise ValueError("the shards' columns have different types. Have them write .jsonl, or give them Parquet input")
    with _writer(output, schemas[0]) as writer:
        for table in tables:
            for group in range(table.num_row_groups):
                writer.write_table(table.read_row_group(group))


ACTIONS: dict[str, Callable[..., None]] = {
    "check-parquet": lambda output: None,  # Importing this module is the check.
    "read-parquet": read,
    "write-parquet": partial(write, embeds=False),
    "write-embeddings": partial(write, embeds=True),
    "join-parquet": join,
}
