"""Rows as aligned text, Markdown, LaTeX and CSV."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from loglin_jax.errors import InputError
from loglin_jax.files import text_writer


def as_setting(value: Any) -> str:
    """A config value as it would be typed."""
    if value is None:
        return "none"
    if isinstance(value, tuple | list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if isinstance(value, float):
        fraction = Fraction(value).limit_denominator(100)
        repeating = len(repr(value)) > 16 and float(fraction) == value
        return str(fraction) if repeating else repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_text(rows: Sequence[Mapping[str, str]], left: Container[str] = ()) -> str:
    """The first column and those named are set to the left, and the others to the right."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column and lines[0][column] not in left else cell + space

    return "\n".join("  ".join(pad(*cell) for cell in enumerate(line)).rstrip() for line in lines)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def as_markdown(rows: Sequence[Mapping[str, str]]) -> str:
    def line(cells: Any) -> str:
        return "| " + " | ".join(re.sub(r"[\\`*<>|\[\]&]", r"\\\g<0>", c) for c in cells) + " |\n"

    return line(rows[0]) + "|---" * len(rows[0]) + "|\n" + "".join(line(r.values()) for r in rows)


def as_latex(rows: Sequence[Mapping[str, str]]) -> str:
    """A `tabular` that needs no package."""
    named = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
    escapes = {sign: rf"\text{name}{{}}" for sign, name in (named | {"|": "bar"}).items()}
    table = str.maketrans(escapes | {sign: rf"\{sign}" for sign in "&%$#_{}"} | {"[": "{[}"})
    head, *body = (
        " & ".join(cell.translate(table) for cell in cells) + r" \\"
        for cells in [rows[0], *(row.values() for row in rows)]
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows(map(_csv_cell, line) for line in [rows[0], *(row.values() for row in rows)])
    return output.getvalue()


def write_sheet(path: str, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """With commas if the file's name says CSV, and otherwise with tabs."""
    if {".json", ".jsonl", ".xlsx"} & set(Path(path.lower()).suffixes):
        raise InputError(f"{path} would hold CSV or TSV. Name it .csv or .tsv.")
    delimiter = "," if ".csv" in Path(path.lower()).suffixes else "\t"
    with text_writer(path) as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        value = as_setting(value)
    # Spreadsheets would take these for formulas.
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return value
