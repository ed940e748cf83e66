"""Rows as aligned text and as CSV."""

import csv
import io
import json
import unicodedata
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any


def as_setting(value: Any) -> str:
    """A config value as it would be typed."""
    if isinstance(value, tuple | list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if isinstance(value, float):
        fraction = Fraction(value).limit_denominator(100)
        repeating = len(repr(value)) > 16 and float(fraction) == value
        return str(fraction) if repeating else repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_text(rows: Sequence[Mapping[str, str]]) -> str:
    """The first column is set to the left, and the others to the right."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column else cell + space

    return "\n".join("  ".join(pad(*cell) for cell in enumerate(line)).rstrip() for line in lines)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows(map(_csv_cell, line) for line in [rows[0], *(row.values() for row in rows)])
    return output.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        value = as_setting(value)
    # Spreadsheets would take these for formulas.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
