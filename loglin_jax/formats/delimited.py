"""Rows of cells, as people and spreadsheets save them."""

import collections
import csv
import re
from collections.abc import Iterable, Iterator

from loglin_jax.runtime.errors import InputError

# A spreadsheet would take such a cell for a formula, unless an apostrophe stands before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")
# How spreadsheets label a last row that sums up the others.
TOTAL = r"(?i)(grand |sub)?totals?:?|sum|summe|gesamt|average|mean|合计|总计"


def guarded(cell: str) -> str:
    return "'" * bool(_FORMULA.match(cell) and not _NUMBER.fullmatch(cell)) + cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guarded(cell[1:]) == cell else cell


def separator_of(lines: list[str]) -> str:
    """Each line votes for a tab, or else its first comma or semicolon, or else a space."""
    firsts = collections.Counter(
        "\t" if "\t" in line else found[0] if (found := re.search("[,;]", line[1:])) else " "
        for line in lines
        if line.strip()
    )
    return max("\t,; ", key=firsts.__getitem__)


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        rows = csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True)
        cells = next(rows, [])
    except csv.Error:  # a quotation mark that is a word, not quoting
        cells = line.split(separator)
    return [unguarded(cell.strip()) for cell in cells]


def rows_of(
    lines: Iterable[str], separator: str, name: str, first: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and cells. Between commas or semicolons, a quoted cell may span lines."""
    if separator in "\t|":  # there, quotation marks are more often part of the text
        yield from enumerate((cells_of(line, separator) for line in lines), first)
        return
    reader, number = (
        csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True),
        first,
    )
    try:
        for cells in reader:
            yield number, [unguarded(cell.strip()) for cell in cells]
            number = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f'{name}, line {number}: {error}. Inside a quoted cell, write a quotation mark as "".'
        ) from None
