"""This module reads a list of words: a vocabulary, or a decoder's symbol table."""

import re
from typing import NamedTuple

from loglin_jax.formats import tables
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.markers import UNK
from loglin_jax.formats.reading import ASCII_SPACES, ending_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import MAX_VOCABULARY

EPSILON = "<eps>"
UNKNOWN_SPELLINGS = UNK, "<UNK>", "[unk]", "[UNK]"
_HEADINGS = "word|token", r"[^\W\d_]+"  # as in "word count"


class WordList(NamedTuple):
    words: list[str]  # as they are written
    unknown: str | None  # how it spells the unknown word. None if a symbol table has none


def read_word_list(path: str, layout: Layout, is_table: bool = False) -> WordList:
    """Reads a word from each line, and ignores any numbers after it, such as its count.

    `is_table` says that the file is a decoder's symbol table, even if it has no `<eps>`.
    """
    lines = layout.lines(path, as_written=True)
    if ending_of(path) == "csv":
        table = tables.read(lines, path, _HEADINGS, ",", leading=True)
    else:  # a title could not be told from the words, so only the first line may be a header
        table = tables.read(lines, path, _HEADINGS, ASCII_SPACES, leading=True, title_lines=0)
    words = []
    for number, cells in table.rows:
        word, *rest = filter(None, cells)
        if " " in word or not all(re.fullmatch(r"[-+\d.,eE]+", field) for field in rest):
            raise InputError(f"{path}, line {number}: several words. List one on each line.")
        words.append(word)
        if len(words) > MAX_VOCABULARY + 3:
            raise InputError(f"{path} lists over {MAX_VOCABULARY:,} words, the limit. Shorten it.")
    if not words:
        raise InputError(f"{path} is empty. List one word on each line.")
    if not (is_table or EPSILON in words):
        return WordList(words, UNK)
    # Kaldi's and OpenFst's tables also number the empty string, and marks that tell paths apart.
    unknown = next((spelling for spelling in UNKNOWN_SPELLINGS if spelling in words), None)
    real = [x for x in words if x not in (EPSILON, unknown) and not re.fullmatch(r"#\d+", x)]
    return WordList(real, unknown)
