"""A Parquet file with gaps, which the binary fills with the values of vectors.

Those are most of the bytes, and a plain page holds them as they are. So pyarrow encodes each row group with nulls in
their place, and this gives their columns new pages and joins the footers. The fields' numbers are parquet.thrift's.
"""

import array
import functools
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from millrace._thrift import I32, I64, LIST, STRUCT, Struct, encoded, read_struct, varint

MAGIC = b"PAR1"
PAGE_BYTES = 1 << 20
FLOAT_BYTES = 4

DATA_PAGE = PLAIN = UNCOMPRESSED = 0
RLE = 3
FILE_ROWS, FILE_GROUPS = 3, 4
GROUP_CHUNKS, GROUP_SIZE, GROUP_ROWS, GROUP_START, GROUP_STORED_SIZE = 1, 2, 3, 5, 6
CHUNK_OLD_START, CHUNK_FACTS = 2, 3
TYPE, ENCODINGS, PATH, CODEC, VALUES, SIZE, STORED_SIZE, DATA_START, DICTIONARY_START = 1, 2, 3, 4, 5, 6, 7, 9, 11
PAGE_TYPE, PAGE_SIZE, PAGE_STORED_SIZE, PAGE_FACTS = 1, 2, 3, 5
PAGE_VALUES, PAGE_ENCODING, PAGE_DEFINITIONS, PAGE_REPETITIONS = 1, 2, 3, 4


class Pieces:
    """The output, in the pieces that parquet_writer.cpp describes."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self.size = 0  # Of the file so far.

    def write(self, data: Any, vectors: Sequence[int] = (), gap: int = 0) -> int:
        self._output.write(array.array("Q", [len(data), len(vectors), gap]))
        self._output.write(data)
        self._output.write(array.array("Q", vectors))
        self.size += len(data) + gap
        return len(data)


def _run(count: int, level: int) -> bytes:
    return varint(2 * count) + bytes([level]) if count else b""


@functools.cache
def _repetitions(length: int) -> bytes:
    """A row's first value starts a list, and the others continue it."""
    return _run(1, 0) + _run(max(length - 1, 0), 1)


def _levels(lengths: list[int]) -> bytes:
    """The definition level of a value in a list is 3, and that of a null list 0."""
    repetitions = b"".join(map(_repetitions, lengths))
    definitions = b"".join(
        _run(sum(rows), 3) if are_lists else _run(len(list(rows)), 0)
        for are_lists, rows in itertools.groupby(lengths, bool)
    )
    return b"".join(len(runs).to_bytes(4, "little") + runs for runs in (repetitions, definitions))


def _footer(file: bytes) -> Struct:
    return read_struct(io.BytesIO(file[-8 - int.from_bytes(file[-8:-4], "little") :]))


class VectorWriter:
    """Like a ParquetWriter, but the columns that `names` lists come as the lengths of their vectors."""

    def __init__(self, output: Pieces, schema: Any, names: list[str], plain_writer: Callable[[Any, Any], Any]) -> None:
        self._output, self._schema, self._names, self._plain_writer = output, schema, names, plain_writer
        self._groups: list[bytes] = []
        self._rows = self._vectors = 0

    def __enter__(self) -> "VectorWriter":
        self._output.write(MAGIC)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            groups = {FILE_ROWS: (I64, self._rows), FILE_GROUPS: (LIST, (STRUCT, self._groups))}
            footer = encoded(_footer(self._plain_file()) | groups)
            self._output.write(footer + len(footer).to_bytes(4, "little") + MAGIC)

    def write_table(self, table: Any) -> None:
        given = [table[name].to_pylist() for name in self._names]
        lengths = [[length or 0 for length in column] for column in given]
        # The binary numbers the vectors row after row.
        are_there = [length is not None for row in zip(*given, strict=True) for length in row]
        numbers = list(itertools.accumulate(are_there, initial=self._vectors))
        self._vectors = numbers.pop()
        columns = [
            pa.nulls(len(table), own.type) if own.name in self._names else table[own.name] for own in self._schema
        ]
        file = self._plain_file(pa.table(columns, schema=self._schema))
        _, (_, [group]) = _footer(file)[FILE_GROUPS]
        start, chunks = self._output.size, []
        for chunk in group[GROUP_CHUNKS][1][1]:
            facts = chunk[CHUNK_FACTS][1]
            if (name := facts[PATH][1][1][0].decode()) in self._names:
                place = self._names.index(name)
                chunks.append(self._vector_chunk(facts, lengths[place], numbers[place :: len(lengths)]))
            else:
                chunks.append(self._copied_chunk(facts, file))
        listed = [{CHUNK_OLD_START: (I64, 0), CHUNK_FACTS: (STRUCT, facts)} for facts in chunks]
        moved: Struct = {
            GROUP_CHUNKS: (LIST, (STRUCT, listed)),
            GROUP_SIZE: (I64, sum(facts[SIZE][1] for facts in chunks)),
            GROUP_ROWS: (I64, len(table)),
            GROUP_START: (I64, start),
            GROUP_STORED_SIZE: (I64, self._output.size - start),
        }
        self._groups.append(encoded(moved))
        self._rows += len(table)

    def _plain_file(self, *tables: Any) -> bytes:
        file = io.BytesIO()
        with self._plain_writer(file, self._schema) as writer:
            for table in tables:
                writer.write_table(table, row_group_size=len(table))
        return file.getvalue()

    def _copied_chunk(self, facts: Struct, file: bytes) -> Struct:
        starts = {field: facts[field][1] for field in (DATA_START, DICTIONARY_START) if field in facts}
        first = min(starts.values())
        shift = self._output.size - first
        self._output.write(file[first : first + facts[STORED_SIZE][1]])
        return facts | {field: (I64, start + shift) for field, start in starts.items()}

    def _vector_chunk(self, nulls: Struct, lengths: list[int], numbers: list[int]) -> Struct:
        start, values = self._output.size, 0
        step = PAGE_BYTES // (FLOAT_BYTES * max(*lengths, 1)) + 1
        for first in range(0, len(lengths), step):
            values += self._page(lengths[first : first + step], numbers[first : first + step])
        return {
            TYPE: nulls[TYPE],
            ENCODINGS: (LIST, (I32, [PLAIN, RLE])),
            PATH: nulls[PATH],
            CODEC: (I32, UNCOMPRESSED),
            VALUES: (I64, values),
            SIZE: (I64, self._output.size - start),
            STORED_SIZE: (I64, self._output.size - start),
            DATA_START: (I64, start),
        }

    def _page(self, lengths: list[int], numbers: list[int]) -> int:
        """Returns its count of values, where a null counts as one."""
        levels, gap, values = _levels(lengths), FLOAT_BYTES * sum(lengths), sum(lengths) + lengths.count(0)
        facts = {
            PAGE_VALUES: (I32, values),
            PAGE_ENCODING: (I32, PLAIN),
            PAGE_DEFINITIONS: (I32, RLE),
            PAGE_REPETITIONS: (I32, RLE),
        }
        size = I32, len(levels) + gap
        header = encoded(
            {PAGE_TYPE: (I32, DATA_PAGE), PAGE_SIZE: size, PAGE_STORED_SIZE: size, PAGE_FACTS: (STRUCT, facts)}
        )
        self._output.write(header + levels, list(itertools.compress(numbers, lengths)), gap)
        return values
