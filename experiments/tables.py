"""Writes rows as aligned text, Markdown, LaTeX and CSV."""

import csv
import io
import itertools
import json
import re
import textwrap
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from loglin_jax.formats.tables import guarded
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import text_writer

Cells = Container[tuple[int, str]]  # each by its row's number and its column
TERMINAL = 100  # columns
NARROWEST = 12  # that a column is made, to fit
_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater"}
_LATEX = str.maketrans(
    {sign: rf"\text{name}{{}}" for sign, name in (_NAMED | {"|": "bar"}).items()}
    | {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "†": r"$^\dagger$", "…": r"\ldots{}"}
)


def as_setting(value: Any) -> str:
    """Returns a config value as it would be typed."""
    if value is None:
        return "none"
    if isinstance(value, tuple | list) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    if isinstance(value, float):
        fraction = Fraction(value).limit_denominator(100)
        repeating = len(repr(value)) > 16 and float(fraction) == value
        return str(fraction) if repeating else repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_text(rows: Sequence[Mapping[str, str]], left: Container[str] = (), most: int = 0) -> str:
    """Returns aligned text. The first column and those named are set to the left.

    To fit lines into the `most` columns of a terminal, the widest cells go on in further lines.
    """
    head, lines = list(rows[0]), [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    while 0 < most < sum(widths) + 2 * (len(widths) - 1) and max(widths) > NARROWEST:
        widths[widths.index(max(widths))] -= 1

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column and head[column] not in left else cell + space

    wrapped = (itertools.zip_longest(*map(_wrapped, line, widths), fillvalue="") for line in lines)
    return "\n".join(
        "  ".join(pad(*cell) for cell in enumerate(line)).rstrip()
        for line in itertools.chain(*wrapped)
    )


def _wrapped(cell: str, width: int) -> list[str]:
    if _width(cell) <= width:
        return [cell]
    return textwrap.wrap(cell, width if _width(cell) == len(cell) else width // 2)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def by_sign(number: float, positive: str, negative: str) -> str:
    """Returns the label for the number's sign. Zero has no label."""
    if number > 0:
        return positive
    return negative if number < 0 else ""


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _lines(
    rows: Sequence[Mapping[str, str]], escape: Callable[[str], str], bold: Cells, emphasis: str
) -> list[list[str]]:
    """Returns the escaped cells of the heading and then of each row."""
    return [list(map(escape, rows[0]))] + [
        [(emphasis if (k, c) in bold else "%s") % escape(cell) for c, cell in row.items()]
        for k, row in enumerate(rows)
    ]


def as_markdown(rows: Sequence[Mapping[str, str]], bold: Cells = ()) -> str:
    def escape(cell: str) -> str:
        # An underscore inside a word is no emphasis.
        return re.sub(r"[\\`*<>|\[\]&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)

    head, *body = (f"| {' | '.join(line)} |\n" for line in _lines(rows, escape, bold, "**%s**"))
    return head + "|---" * len(rows[0]) + "|\n" + "".join(body)


def _latex_lines(rows: Sequence[Mapping[str, str]], bold: Cells = ()) -> list[str]:
    lines = _lines(rows, lambda cell: cell.translate(_LATEX), bold, r"\textbf{%s}")
    return [" & ".join(line) + r" \\" for line in lines]


def as_latex(rows: Sequence[Mapping[str, str]]) -> str:
    """Returns a `tabular` that needs no package."""
    head, *body = _latex_lines(rows)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def as_booktabs(rows: Sequence[Mapping[str, str]], bold: Cells, names: int, note: str) -> str:
    """Returns a `tabular` for the package booktabs, with any note at its foot.

    The first `names` columns name the rows. All but the last of those head a block of rows.
    """
    columns = list(rows[0])
    blocks = [[row[column] for column in columns[: names - 1]] for row in rows]
    starts = [k == 0 or block != blocks[k - 1] for k, block in enumerate(blocks)]
    blank = dict.fromkeys(columns[: names - 1], "")
    once = [row if start else {**row, **blank} for row, start in zip(rows, starts, strict=True)]
    head, *body = _latex_lines(once, bold)
    lines = [
        rf"\begin{{tabular}}{{{'l' * names}{'r' * (len(columns) - names)}}}",
        r"\toprule",
        head,
    ]
    for line, start in zip(body, starts, strict=True):
        lines += [r"\midrule", line] if start else [line]
    foot = rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {note.translate(_LATEX)}}} \\"
    lines += [r"\bottomrule", foot] if note else [r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerows(map(_csv_cell, line) for line in [rows[0], *(row.values() for row in rows)])
    return output.getvalue()


def write_sheet(path: str, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Writes a table, with commas if the file's name says CSV, and otherwise with tabs."""
    if {".json", ".jsonl", ".xlsx"} & set(Path(path.lower()).suffixes):
        raise InputError(f"{path} would hold CSV or TSV. Name it .csv or .tsv.")
    delimiter = "," if ".csv" in Path(path.lower()).suffixes else "\t"
    with text_writer(path) as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerow(map(_csv_cell, header))
        writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        value = as_setting(value)
    return guarded(value) if isinstance(value, str) else value
