"""Rows of cells, as people and spreadsheets save them."""

import collections
import csv
import re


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
    return [cell.strip() for cell in cells]
