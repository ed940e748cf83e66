"""Lexicons: files of words and their tags."""

import collections
import re

from loglin_jax.errors import InputError
from loglin_jax.text.delimited import cells_of, separator_of
from loglin_jax.text.reading import read_lines

# Only these mark a last column as the words': "name" or "term" there could well be a tag.
_SURE_WORD_HEADING = re.compile(r"(?i)((head)?word|token|lemma|wort)s?|单?词[语条]?")
_WORD_HEADING = re.compile(_SURE_WORD_HEADING.pattern + r"|(term|form|entry|name)s?")
_TAG_HEADING = re.compile(r"(?i).*(tag|pos\b|speech|class|categor|label|type|wortart|词性|类).*")


def read_lexicon(path: str, encoding: str, lowercase: bool) -> dict[str, tuple[str, ...]]:
    """Each word's sorted tags. A row is a word and one tag or more; a word may have many rows."""
    lines = [line.strip() for line in read_lines(path, encoding, "data.encoding")]
    separator = separator_of(lines)
    rows = list(enumerate((list(filter(None, cells_of(line, separator))) for line in lines), 1))
    rows = [(number, cells) for number, cells in rows if cells]
    headers = [place for place, (_, cells) in enumerate(rows[:5]) if _is_header(cells)]
    word_last = bool(headers) and _has_word_last(rows[headers[0]][1])
    if headers:
        del rows[: headers[0] + 1]
    while rows and len(rows[0][1]) == 1:  # a title
        del rows[0]
    if all(cells[0] == str(place) and len(cells) > 2 for place, (_, cells) in enumerate(rows)):
        rows = [(number, cells[1:]) for number, cells in rows]  # row numbers, as pandas writes
    if not rows:
        raise InputError(f"{path} has no tags. Put a word, a tab or comma, and a tag on each line.")
    tags = collections.defaultdict(set)
    for number, row in rows:
        word, *cells = row[::-1] if word_last else row
        if not cells:
            raise InputError(
                f"{path}, line {number}: {word} has no tag. Add one, or drop the line."
            )
        tags[word.lower() if lowercase else word].update(_tags(cells))
    return {word: tuple(sorted(own)) for word, own in tags.items()}


def _tags(cells: list[str]) -> list[str]:
    """A mark that stands alone, such as the comma's tag in Penn Treebank, is itself a tag."""
    return [tag for cell in cells for tag in re.findall(r"[^\s,;|]+", cell) or [cell]]


def _is_header(cells: list[str]) -> bool:
    return _has_word_first(cells) or _has_word_last(cells)


def _has_word_last(cells: list[str]) -> bool:
    return bool(_TAG_HEADING.fullmatch(cells[0]) and _SURE_WORD_HEADING.fullmatch(cells[-1]))


def _has_word_first(cells: list[str]) -> bool:
    first, second = [*cells, ""][:2]
    return bool(_WORD_HEADING.fullmatch(first) and _TAG_HEADING.fullmatch(second))
