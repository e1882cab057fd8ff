"""Parquet for the binary, a part at a time. parquet_rows.cpp and parquet_writer.cpp in src/table say what passes."""

import array
import bisect
import io
import itertools
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from millrace._arrow import ADDED_TYPES, JSON_TEXT, is_spelled_as_json, spelled, type_of_schema, typed_column
from millrace._values import as_json

BATCH_ROWS = 1024
PIECE_BYTES = 2 << 10  # The binary reads a whole batch for each row, so it gets small ones.
GROUP_BYTES = 16 << 20  # Of JSON Lines and of vectors, for each row group that is written.
DOUBLE_DIGITS = 17
VECTOR = ADDED_TYPES["vector"]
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
    """Vectors neither repeat nor compress, and trying to make them smaller would take most of a job's time."""
    options: dict[str, Any] = {"compression": "zstd"}
    if VECTOR in schema.types:
        others = [field.name for field in schema if field.type != VECTOR]
        options = {"compression": dict.fromkeys(others, "zstd"), "use_dictionary": others, "write_statistics": others}
        options["write_batch_size"] = 1 << 16  # It counts values, and the usual 1,024 are only a few rows.
    return pq.ParquetWriter(_Pipe(output), schema, **options)


def _open(source: BinaryIO) -> Any:
    """Spark's INT96 times reach to the year 9999, and those past 2262 wrap around if they are read in nanoseconds."""
    fine = pq.ParquetFile(source, page_checksum_verification=True)
    paths = [column.path for column in fine.schema if column.physical_type == "INT96"]
    if not paths:
        return fine
    wide = pq.ParquetFile(source, page_checksum_verification=True, coerce_int96_timestamp_unit="us")
    pairs = zip(*(table.iter_batches(BATCH_ROWS, columns=paths) for table in (fine, wide)), strict=True)
    return fine if all(ns.cast(us.schema, safe=False).equals(us) for ns, us in pairs) else wide


def _send_rows(output: BinaryIO, source: BinaryIO) -> None:
    table = _open(source)
    fields = table.schema_arrow
    if repeated := [name for name, count in Counter(fields.names).items() if count > 1]:
        raise ValueError(f"two columns are named {repeated[0]!r}; rename one")
    columns = [
        {"name": field.name, "type": str(field.type), "is_json": is_spelled_as_json(field.type)} for field in fields
    ]
    description = as_json(columns).encode()
    output.write(len(description).to_bytes(8, sys.byteorder) + description)
    schema = pa.schema([(name, pa.string()) for name in fields.names])
    sink = pa.BufferedOutputStream(pa.PythonFile(_Pipe(output), "w"), 1 << 20)
    with sink, pa.ipc.new_stream(sink, schema) as stream:
        for batch in table.iter_batches(BATCH_ROWS):
            texts = pa.table([spelled(column) for column in batch.columns], schema=schema)
            texts.validate(full=True)
            stream.write_table(texts, max(1, len(texts) * PIECE_BYTES // max(texts.nbytes, 1)))


def read(output: BinaryIO, names: BinaryIO, *sources: BinaryIO) -> None:
    for name, source in zip(names, sources, strict=True):
        try:
            _send_rows(output, source)
        except (OSError, ValueError, NotImplementedError) as error:
            raise ValueError(f"cannot read {json.loads(name)}: {error}") from error


def _fraction(text: str) -> float | Decimal:
    exact = Decimal(text)
    return float(text) if len(bytes(exact.as_tuple().digits).rstrip(b"\0")) <= DOUBLE_DIGITS else exact


def _parsed(line: bytes) -> Any:
    # A call for each number would slow embeddings down, and few lines have a number that long.
    has_long_number = b"0" * (DOUBLE_DIGITS + 2) in line.translate(NUMERALS_AS_ZEROS)
    return json.loads(line, parse_float=_fraction if has_long_number else None)


def _parsed_rows(group: bytes) -> list[Any]:
    return [_parsed(line) for line in io.BytesIO(group)]


def _line_groups(lines: BinaryIO) -> Iterator[bytes]:
    lines.seek(0)
    lines.readline()  # The columns.
    while group := lines.read(GROUP_BYTES):
        yield group + lines.readline()


def _kind_of(value: object) -> str:
    if type(value) is int:
        return "small" if abs(value) <= 2**53 else "large" if abs(value) < 2**63 else "huge"
    return type(value).__name__


def _inferred_type(kinds: set[str]) -> Any:
    """A column gets a type that holds all its values exactly, and is text otherwise."""
    choices = [({"str"}, pa.string()), ({"bool"}, pa.bool_()), ({"small", "large"}, pa.int64())]
    choices.append(({"small", "float"}, pa.float64()))
    return next((kind for held, kind in choices if kinds <= held), pa.string())


def _settle_types(lines: BinaryIO, columns: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """Each column's type by its key, and whether Arrow's own reader of JSON can make them all."""
    settled = {key: ADDED_TYPES[column["type"]] for key, column in columns.items() if column.get("type") in ADDED_TYPES}
    objects = {
        key: type_of_schema(column["schema"]) or JSON_TEXT for key, column in columns.items() if "schema" in column
    }
    kinds: dict[str, set[str]] = {key: set() for key, column in columns.items() if "type" not in column}
    for group in _line_groups(lines) if objects or kinds else []:
        rows = _parsed_rows(group)
        for key, found in kinds.items():
            found.update(_kind_of(row[key]) for row in rows if row.get(key) is not None)
        for key, kind in objects.items():
            try:
                typed_column((row[key] for row in rows), kind)
            except OverflowError:
                print(f"warning: {columns[key]['name']} is JSON text, as a number in it is too large.", file=sys.stderr)
                objects[key] = JSON_TEXT
    is_plain = not objects and all(
        len(found) <= 1 and not found & {"huge", "Decimal", "list", "dict"} for found in kinds.values()
    )
    return settled | objects | {key: _inferred_type(found) for key, found in kinds.items()}, is_plain


def _built_columns(group: bytes, kinds: dict[str, Any], is_plain: bool) -> Any:
    """A column of vectors gets their lengths."""
    sent = pa.schema({key: pa.int32() if kind == VECTOR else kind for key, kind in kinds.items()})
    if is_plain:
        reading = pa.json.ReadOptions(use_threads=False, block_size=len(group))
        return pa.json.read_json(pa.BufferReader(group), reading, pa.json.ParseOptions(explicit_schema=sent))
    rows = _parsed_rows(group)
    return pa.table([typed_column((row.get(field.name) for row in rows), field.type) for field in sent], schema=sent)


def _read_vectors(values: BinaryIO, lengths: list[list[int | None]]) -> list[Any]:
    """The next vectors, as a column for each list of lengths."""
    in_turn = list(itertools.chain.from_iterable(zip(*lengths, strict=True)))
    ends = list(itertools.accumulate((length or 0 for length in in_turn), initial=0))
    data = values.read(4 * ends[-1])
    if len(data) < 4 * ends[-1]:
        raise ValueError("the vectors end early")
    floats = pa.Array.from_buffers(pa.float32(), ends[-1], [None, pa.py_buffer(data)])
    vectors = pa.ListArray.from_arrays(pa.array(ends, pa.int32()), floats, mask=pa.array([not n for n in in_turn]))
    columns = len(lengths)
    return [vectors[column::columns] for column in range(columns)]


def _built_groups(lines: BinaryIO, vectors: BinaryIO, kinds: dict[str, Any], is_plain: bool) -> Iterator[Any]:
    keys = [key for key, kind in kinds.items() if kind == VECTOR]
    for group in _line_groups(lines):
        built = _built_columns(group, kinds, is_plain)
        lengths = [built[key].to_pylist() for key in keys]
        widest = 4 * sum(max(filter(None, column), default=0) for column in lengths)
        step = max(GROUP_BYTES // max(widest, 1), 1)
        for first in range(0, len(built), step):
            part = built.slice(first, step)
            read = _read_vectors(vectors, [column[first : first + step] for column in lengths]) if keys else []
            for key, column in zip(keys, read, strict=True):
                part = part.set_column(part.column_names.index(key), key, column)
            yield part


class _SourceRows:
    """Picks ascending rows out of Parquet files in one pass."""

    def __init__(self, tables: Sequence[Any], names: list[str]) -> None:
        batches = itertools.chain.from_iterable(table.iter_batches(BATCH_ROWS, columns=names) for table in tables)
        self._batches = (pa.record_batch([batch[name] for name in names], names) for batch in batches)
        self._batch: Any = None
        self._start = self._end = 0

    def take(self, numbers: Sequence[int]) -> Any:
        parts, at = [], 0
        while at < len(numbers):
            while numbers[at] >= self._end:
                self._batch = next(self._batches)
                self._start, self._end = self._end, self._end + len(self._batch)
            stop = bisect.bisect_left(numbers, self._end, at)
            parts.append(self._rows(numbers[at:stop]))
            at = stop
        return pa.Table.from_batches(parts)

    def _rows(self, numbers: Sequence[int]) -> Any:
        """As slices: unlike `take`, they exist for every type."""
        if numbers[-1] - numbers[0] + 1 == len(numbers):
            return self._batch.slice(numbers[0] - self._start, len(numbers))
        return pa.concat_batches([self._batch.slice(number - self._start, 1) for number in numbers])


def write(output: BinaryIO, vectors: BinaryIO, lines: BinaryIO, rows: BinaryIO, *sources: BinaryIO) -> None:
    columns = {str(key): column for key, column in enumerate(json.loads(lines.readline()))}
    for column, letter in zip(columns.values(), rows.read(len(columns)), strict=True):
        if letter == ord("s"):
            column.setdefault("type", "text")
    copied = {key: column["copy"] for key, column in columns.items() if "copy" in column}
    kinds, is_plain = _settle_types(lines, {key: column for key, column in columns.items() if key not in copied})
    tables = [_open(source) for source in sources] if copied else []
    fields = {
        key: tables[0].schema_arrow.field(name).with_nullable(True)
        if len(tables) > 1
        else tables[0].schema_arrow.field(name)
        for key, name in copied.items()
    }
    fields |= {key: pa.field("", kind) for key, kind in kinds.items()}
    metadata = {}
    # pandas notes its index and its nullable types by name.
    if len(tables) == 1 and [columns[key]["name"] for key in copied] == tables[0].schema_arrow.names:
        metadata = {key: value for key, value in (tables[0].schema_arrow.metadata or {}).items() if key == b"pandas"}
    schema = pa.schema([fields[key].with_name(column["name"]) for key, column in columns.items()], metadata)
    numbers = array.array("I", rows.read())
    originals = _SourceRows(tables, list(copied.values()))
    with _writer(output, schema) as writer, ThreadPoolExecutor(1) as encoder:
        done = 0
        written: Future[None] = encoder.submit(lambda: None)
        for built in _built_groups(lines, vectors, kinds, is_plain):
            taken = originals.take(numbers[done : done + len(built)]) if copied else {}
            group = pa.table([taken[copied[key]] if key in copied else built[key] for key in columns], schema=schema)
            written.result()
            written = encoder.submit(writer.write_table, group)  # While the next one is read.
            done += len(built)
        written.result()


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
    "write-parquet": write,
    "join-parquet": join,
}
