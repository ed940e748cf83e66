"""Lists of words: a vocabulary, or a decoder's symbol table."""

import re
from typing import NamedTuple

from loglin_jax.formats.delimited import cells_of
from loglin_jax.formats.layouts import WORD_HEADINGS, Layout
from loglin_jax.formats.markers import UNK
from loglin_jax.formats.reading import ascii_split, ending_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import MAX_VOCABULARY

EPSILON = "<eps>"
UNKNOWN_SPELLINGS = UNK, "<UNK>", "[unk]", "[UNK]"


class WordList(NamedTuple):
    words: list[str]  # as they are written
    unknown: str | None  # how it spells the unknown word. None if a symbol table has none


def read_word_list(path: str, layout: Layout, is_table: bool = False) -> WordList:
    """One word a line, perhaps with numbers after it, such as its count or its id."""
    words, is_csv = list[str](), ending_of(path) == "csv"
    for number, line in enumerate(layout.lines(path, as_written=True), 1):
        cells = cells_of(line, ",") if is_csv else ascii_split(line)
        word, *rest = list(filter(None, cells)) or [""]
        if not words and word.lower() in WORD_HEADINGS and rest and rest[0].isalpha():
            continue  # a header
        if " " in word or not all(re.fullmatch(r"[-+\d.,eE]+", field) for field in rest):
            raise InputError(f"{path}, line {number}: several words. List one on each line.")
        words += [word] * bool(word)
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
