"""Writes the tables of unicode.cpp from the Unicode database that comes with Python."""

import itertools
import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path


def table(kind: str, name: str, rows: Iterable[tuple[int, ...]]) -> str:
    """One C++ array, sorted for binary search."""
    lines = ("    {" + ", ".join(map(hex, row)) + "},\n" for row in sorted(rows))
    return f"constexpr {kind} {name}[] = {{\n{''.join(lines)}}};\n"


def category_runs() -> Iterable[tuple[int, ...]]:
    """The first code point of each run, and its unicode::Category."""
    numbers = {"Cc": 1, "Cf": 1, "Co": 1, "P": 2, "Mn": 3, "M": 4}
    # Unicode has moved these since the versions that `tokenizers` follows, with which the models were trained.
    earlier = {0x166D: "Po", 0x1734: "Mn", 0x1885: "Mc", 0x1886: "Mc"}
    names = (earlier.get(code) or unicodedata.category(chr(code)) for code in range(sys.maxunicode + 1))
    start = 0
    for number, run in itertools.groupby(numbers.get(name) or numbers.get(name[0], 0) for name in names):
        yield start, number
        start += sum(1 for _ in run)


def compatible_table() -> str:
    lines = []
    for char in map(chr, range(0x30000)):
        if (spelled := unicodedata.normalize("NFKD", char)) != unicodedata.normalize("NFD", char):
            escaped = "".join(f"\\{byte:03o}" for byte in spelled.encode())
            lines.append(f'    {{{hex(ord(char))}, "{escaped}"}},\n')
    return f"constexpr TextRow kCompatible[] = {{\n{''.join(lines)}}};\n"


def main(output: Path) -> None:
    classes: list[tuple[int, ...]] = []
    decompositions: list[tuple[int, ...]] = []
    compositions: list[tuple[int, ...]] = []
    upper: list[tuple[int, ...]] = []
    lower: list[tuple[int, ...]] = []
    for code in range(0x30000):  # No later plane has a character with a class, a decomposition or a case.
        char = chr(code)
        if unicodedata.combining(char):
            classes.append((code, unicodedata.combining(char)))
        mapping = unicodedata.decomposition(char)
        if mapping and not mapping.startswith("<") and not 0xAC00 <= code <= 0xD7A3:
            parts = [int(part, 16) for part in mapping.split()]
            decompositions.append((code, *parts))
            if unicodedata.normalize("NFC", char) == char:
                compositions.append((*parts, code))
        for rows, changed in ((upper, char.upper()), (lower, char.lower())):
            if changed != char:
                rows.append((code, *map(ord, changed)))
    output.write_text(
        table("CodeRow", "kCombiningClasses", classes)
        + table("CodeRow", "kDecompositions", decompositions)
        + table("CodeRow", "kCompositions", compositions)
        + table("CodeRow", "kUpperCase", upper)
        + table("CodeRow", "kLowerCase", lower)
        + table("CodeRow", "kCategoryRuns", category_runs())
        + compatible_table(),
        encoding="ascii",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
