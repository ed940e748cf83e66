"""This module cuts a table's lines into cells, and undoes a spreadsheet's quoting."""

import csv
import re
from collections.abc import Iterable, Iterator

from loglin_jax.formats.reading import ASCII_SPACES, ascii_split

ANY_SPACE = " "  # as a separator, it stands for a run of spaces of any kind
# A spreadsheet would take such a cell for a formula, unless an apostrophe stands before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")


def guarded(cell: str) -> str:
    """Returns the cell in a form that a spreadsheet will not run as a formula."""
    is_formula = _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return "'" + cell if is_formula else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guarded(cell[1:]) == cell else cell


def cells_of(line: str, separator: str) -> list[str]:
    """Returns a line's cells. The separator is one character, ANY_SPACE or ASCII_SPACES."""
    if separator == ANY_SPACE:
        return line.split()
    if separator == ASCII_SPACES:
        return ascii_split(line)
    try:
        return next(csv_rows([line], separator))[1]
    except csv.Error:  # a quotation mark that is a word, and does not quote anything
        return [_unguarded(cell.strip()) for cell in line.split(separator)]


def csv_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields how many lines have been read, and a row's cells. Bad quoting raises `csv.Error`."""
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [_unguarded(cell.strip()) for cell in cells]
