"""Writes the tables of unicode.cpp from the Unicode database that comes with Python."""

import sys
import unicodedata
from collections.abc import Iterable
from pathlib import Path


def table(kind: str, name: str, rows: Iterable[tuple[int, ...]]) -> str:
    """One C++ array, sorted for binary search."""
    lines = ("    {" + ", ".join(map(hex, row)) + "},\n" for row in sorted(rows))
    return f"constexpr {kind} {name}[] = {{\n{''.join(lines)}}};\n"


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
        + table("CodeRow", "kLowerCase", lower),
        encoding="ascii",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
