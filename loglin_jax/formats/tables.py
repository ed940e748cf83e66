"""This module reads every table: it finds the separator and the header, and numbers the rows.

A caller says which columns it wants, as patterns of their headings. The header is the first row
that has those columns, and whatever stands above it is a title.
"""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from loglin_jax.formats.reading import ASCII_SPACES, ascii_split, clean
from loglin_jax.runtime.errors import InputError

MOST_TITLE_LINES = 10
SAMPLE_LINES = 20
# Spreadsheets label a last row that sums up the others like this.
TOTAL = r"(?i)(grand |sub)?totals?:?|sum|summe|gesamt|average|mean|合计|总计"
_OPENING_FENCE = re.compile(r"(`{3,}|~{3,}) *\w*")  # of a block of code in Markdown
ANY_SPACE = " "  # as a separator, it stands for a run of spaces of any kind
# A spreadsheet would take such a cell for a formula, unless an apostrophe stands before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole book


class Row(NamedTuple):
    line: int  # on which it starts
    cells: list[str]


class Table(NamedTuple):
    path: str
    separator: str
    header: list[str]  # empty if no row has the wanted columns
    rows: Iterator[Row]  # below the header, without blank rows and repeats of the header
    sample: Sequence[list[str]] = ()  # the first rows' cells, if there is no header

    @property
    def headings(self) -> list[str]:
        """Returns the header, or else the numbers of the first row's columns."""
        return self.header or _column_numbers(self.sample[0] if self.sample else [])

    def by_heading(
        self, required: str | None = None, old_rules: bool = False
    ) -> Iterator[tuple[int, dict[str, str]]]:
        """Yields each row's line, and its cells under their headings.

        A column with no heading, such as the row numbers of pandas and R, is left out. A short
        row is filled with empty cells, but is refused if it ends before the `required` column.
        """
        headings = self.headings
        if twice := [name for name in headings if name and headings.count(name) > 1]:
            raise InputError(f"{self.path} has two columns named {twice[0]}. Rename one.")
        for line, cells in self.rows:
            if old_rules and cells[: len(headings)] == headings:
                continue  # formats 1 and 2 took even a row of 1, 2, ... for a repeated header
            if any(cells[len(headings) :]):
                if self.header or self.separator != "\t":
                    raise InputError(
                        f"{self.path}, line {line} has more cells than the "
                        f"{'header' if self.header else 'first row'}. Quote the text, and give "
                        "every column a heading."
                    )
                headings = _column_numbers(cells)
            if required and len(cells) <= headings.index(required):
                raise InputError(
                    f"{self.path}, line {line} ends before the column {required}. Put each row on "
                    "one line, with all its cells."
                )
            pairs = itertools.zip_longest(headings, cells, fillvalue="")
            yield line, {name: cell for name, cell in pairs if name}


def read(
    lines: Iterable[str],
    path: str,
    columns: Sequence[str],
    separator: str | None = None,
    leading: bool = False,
    title_lines: int = MOST_TITLE_LINES,
) -> Table:
    """Returns the table in these lines, whose rows are read only as they are asked for.

    `columns` has a pattern for each wanted heading, or else numbers, which say that there is no
    header. With `leading`, the header must start with them. At most `title_lines` stand above it.
    A `separator` is given for a list, such as a lexicon, in which each line is one entry.
    """
    lines, top, start = itertools.tee(lines, 3)
    is_list = separator is not None
    if not all(map(str.isdigit, columns)):
        for number, found, header in possible_headers(top, title_lines, separator):
            if has_columns(header, columns, leading):
                below = _rows(itertools.islice(lines, number, None), path, found, number, is_list)
                # Files that were joined repeat their header.
                rows = (row for row in below if row.cells[: len(header)] != header)
                titles = list(itertools.islice(start, number - 1))
                return Table(path, found, header, _refusing_fence(rows, titles, path))
    first = [line.strip("\n ") for line in itertools.islice(start, SAMPLE_LINES) if line.strip()]
    # Of the separators that most lines have, the one that is rarest in a sentence wins.
    candidates = [separator] if separator else "\t|;,"
    cuts = {x: [cells_of(line, x) for line in first] for x in candidates}
    found = max(cuts, key=lambda x: sum(len(cells) > 1 for cells in cuts[x]))
    every_row = _refusing_fence(_rows(lines, path, found, 0, is_list), [], path)
    return Table(path, found, [], every_row, cuts[found])


def has_columns(cells: list[str], columns: Sequence[str], leading: bool) -> bool:
    """Returns whether a row has a heading for each pattern: with `leading`, first and in order."""
    names = list(filter(None, cells))
    return all(matching(names[k : k + 1] if leading else names, x) for k, x in enumerate(columns))


def named(*names: str) -> str:
    """Returns the pattern of a heading that is one of these names."""
    return "|".join(re.escape(clean(name)) for name in names)


def matching(headings: Iterable[str], pattern: str) -> list[str]:
    """Returns the headings that match the pattern, whatever their case."""
    return [name for name in headings if re.fullmatch(pattern, clean(name), re.IGNORECASE)]


def possible_headers(
    lines: Iterable[str], title_lines: int, separator: str | None = None
) -> Iterator[tuple[int, str, list[str]]]:
    """Yields a line's number, a separator and the cells, for each way to cut the first lines."""
    filled = (pair for pair in enumerate(lines, 1) if re.search(r"[^\s,;]", pair[1]))
    for number, line in itertools.islice(filled, title_lines + 1):
        candidates = [separator] if separator else ("\t" if "\t" in line else "\t,;|")
        cuts = {x: cells_of(line.strip("\n "), x) for x in candidates}
        for found in sorted(cuts, key=lambda x: len(cuts[x]), reverse=True):
            yield number, found, cuts[found]


def separator_of_list(lines: Iterable[str]) -> str:
    """Returns the separator of a list whose lines each start with a word or an id.

    A line votes for a tab, or else for its first comma or semicolon, since any later one may be
    part of a cell. Its first character does not count, because a comma can be a word.
    """
    votes = collections.Counter[str]()
    for line in filter(str.strip, lines):
        mark = re.search("\t", line) or re.search("[,;]", line[1:])
        votes[mark[0] if mark else ANY_SPACE] += 1
    return max(["\t", ",", ";", ANY_SPACE], key=votes.__getitem__)


def without_row_numbers(rows: list[Row]) -> list[Row]:
    """Drops the first of three or more columns if it counts the rows, as pandas and R do."""
    for start in 0, 1:
        if all(row.cells[0] == str(k) and len(row.cells) > 2 for k, row in enumerate(rows, start)):
            return [Row(line, cells[1:]) for line, cells in rows]
    return rows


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
        return next(_csv_rows([line], separator))[1]
    except csv.Error:  # a quotation mark that is a word, and does not quote anything
        return [_unguarded(cell.strip()) for cell in line.split(separator)]


def _csv_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields how many lines have been read, and a row's cells. Bad quoting raises `csv.Error`."""
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [_unguarded(cell.strip()) for cell in cells]


def _refusing_fence(rows: Iterator[Row], titles: list[str], path: str) -> Iterator[Row]:
    """Yields the rows, but refuses one that closes a Markdown code fence around the table.

    Only a title or the first row can open a fence, because ``` may be a word in a list.
    """
    fences = {found[1] for title in titles if (found := _OPENING_FENCE.fullmatch(title.strip()))}
    for number, row in enumerate(rows):
        text = " ".join(row.cells).strip()
        if text in fences:
            raise InputError(
                f"{path}, line {row.line} closes a Markdown code fence. Delete both {text} lines."
            )
        if number == 0 and (found := _OPENING_FENCE.fullmatch(text)):
            fences.add(found[1])
        yield row


def _column_numbers(cells: list[str]) -> list[str]:
    return [str(number) for number in range(1, len(cells) + 1)]


def _rows(
    lines: Iterable[str], path: str, separator: str, skipped: int, is_list: bool
) -> Iterator[Row]:
    """Yields the rows that are not blank, from the lines after the `skipped` ones."""
    cut: Iterator[tuple[int, list[str]]]
    if is_list or separator in "\t|":
        # Here a lone quotation mark is more often a word than the start of a cell that spans lines.
        cut = enumerate((cells_of(line, separator) for line in lines), 1)
    else:
        cut = _csv_rows(lines, separator)
    line = skipped + 1
    try:
        for lines_read, cells in cut:
            if any(cells):
                yield Row(line, cells)
            line = skipped + lines_read + 1
    except csv.Error as error:
        raise InputError(
            f'{path}, line {line}: {error}. Inside a quoted cell, write a quotation mark as "".'
        ) from None
