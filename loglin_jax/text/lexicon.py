"""Lexicons: files of words and their tags."""

import collections
import csv
import re

from loglin_jax.errors import InputError
from loglin_jax.text.reading import read_lines

_WORD_HEADINGS = re.compile(
    r"(word|token|term|form|lemma|entry|name)s?|单?词[语条]?", re.IGNORECASE
)


def read_lexicon(path: str, encoding: str, lowercase: bool) -> dict[str, tuple[str, ...]]:
    """Each word's sorted tags. A row is a word and one tag or more; a word may have many rows."""
    lines = [line.rstrip("\r\n") for line in read_lines(path, encoding, "data.encoding")]
    # Tabs win a tie, since words and tags may hold the others. Spaces are the last resort.
    separator = max("\t,;", key=lambda mark: sum(mark in line.strip() for line in lines))
    if 2 * sum(separator in line for line in lines) < sum(bool(line.strip()) for line in lines):
        separator = " "
    rows = [(number, _cells(line, separator)) for number, line in enumerate(lines, 1)]
    rows = [(number, cells) for number, cells in rows if cells]
    # A title has no tags, or several words where a word should be.
    while rows and (len(rows[0][1]) == 1 or len(rows[0][1][0].split()) > 1):
        del rows[0]
    if len(rows) > 1 and _is_header(rows[0][1], [cells for _, cells in rows[1:]]):
        del rows[0]
    if not rows:
        raise InputError(f"{path} has no tags. Put a word, a tab or comma, and a tag on each line.")
    tags = collections.defaultdict(set)
    for number, (word, *cells) in rows:
        if not cells:
            raise InputError(
                f"{path}, line {number}: {word} has no tag. Add one, or drop the line."
            )
        tags[word.lower() if lowercase else word].update(_tags(cells))
    return {word: tuple(sorted(own)) for word, own in tags.items()}


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        cells = next(
            csv.reader([line], delimiter=separator, strict=True, skipinitialspace=True), []
        )
    except csv.Error:  # a quotation mark that is a word, not quoting
        cells = line.split(separator)
    return [cell.strip() for cell in cells if cell.strip()]


def _tags(cells: list[str]) -> list[str]:
    return " ".join(cells).replace("|", " ").split()


def _is_header(first: list[str], others: list[list[str]]) -> bool:
    """It calls its first column a word, and its other cells are no other word's tags."""
    used = {tag for cells in others for tag in _tags(cells[1:])}
    return bool(_WORD_HEADINGS.fullmatch(first[0])) and used.isdisjoint(first[1:])
