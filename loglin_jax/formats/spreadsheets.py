"""Reads a workbook as lines of tab-separated cells, so that it serves wherever a table does."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from loglin_jax.formats import tables
from loglin_jax.runtime.errors import InputError, import_extra


def read_lines(path: str, columns: Sequence[str] | None) -> Iterator[str]:
    """Returns the rows of the only visible sheet that has data, or else that has these `columns`.

    They are patterns of headings. For None, it returns the rows of all those sheets.
    """
    calamine = import_extra("python_calamine", "A spreadsheet")
    try:
        with calamine.load_workbook(path) as book:
            shown = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
            rows = {x: _rows(book.get_sheet_by_name(x)) for x in names}
    except (OSError, calamine.CalamineError) as error:
        raise InputError(f"{path} cannot be read: {error}. Check that it is whole.") from None
    sheets = {name: list(map(_line, each)) for name, each in rows.items() if any(map(any, each))}
    if len(sheets) > 1 and columns is not None:
        headed = {k: x for k, x in sheets.items() if tables.read(x, path, columns).header}
        if len(headed) != 1:
            raise InputError(
                f"{path} has the sheets {', '.join(headed or sheets):.200}, and "
                f"{'each' if headed else 'none'} has the columns that are wanted. Check their "
                "names, or save the right sheet on its own."
            )
        sheets = headed
    return itertools.chain.from_iterable(sheets.values())


def _rows(sheet: Any) -> list[list[Any]]:
    """Returns a sheet's cells. One that was merged down a column stands in each of its rows."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _line(row: list[Any]) -> str:
    """Returns a row's line. Even one cell ends in a tab, so that no comma is taken for one."""
    return "\t".join(map(_cell, row)) + ("\t\n" if len(row) == 1 else "\n")


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):  # as all numbers are, even ids
        return repr(value).removesuffix(".0")
    text = re.sub(r"[\t\r\n]", " ", str(value))
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text
