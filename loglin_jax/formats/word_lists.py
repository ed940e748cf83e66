"""This module reads a list of words: a vocabulary, a symbol table or a pronouncing dictionary."""

import itertools
import re
from typing import NamedTuple

from loglin_jax.formats import tables
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.markers import UNK
from loglin_jax.formats.reading import ASCII_SPACES, ending_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import SPREADSHEETS
from loglin_jax.settings.config import MAX_VOCABULARY

EPSILON = "<eps>"
UNKNOWN_SPELLINGS = UNK, "<UNK>", "[unk]", "[UNK]"
_HEADINGS = "word|token", r"[^\W\d_]{2,}|n"  # as in "word count"
_NUMBER = re.compile(r"[-+.,]*\d[-+\d.,eE]*")
# A few letters of an alphabet, or any with a tone or a stress; a whole word in IPA or in kana; or
# HTK's output symbol.
_PHONE = re.compile(
    r"(?![A-Za-z][a-z]{2}$)[^\u2e80-\ud7af]{1,3}(_\w+)?|\S*\d|sil|spn|[aeiou]ng|"
    r"/.*/|.*[\u0250-\u02ff].*|[\u3040-\u30ff]+|\[.*\]"
)


class WordList(NamedTuple):
    words: list[str]  # as they are written
    unknown: str | None  # how it spells the unknown word. None if a symbol table has none


def read_word_list(path: str, layout: Layout, is_table: bool = False) -> WordList:
    """Reads a word from each line, and ignores any numbers or phones after it.

    `is_table` says that the file is a decoder's symbol table, even if it has no `<eps>`.
    """
    lines = layout.lines(path, as_written=True, columns=_HEADINGS[:1])
    if ending_of(path) in ("csv", *SPREADSHEETS):
        separator = "," if ending_of(path) == "csv" else "\t"
        table = tables.read(lines, path, _HEADINGS, separator, leading=True)
    else:  # a title could not be told from the words, so only the first line may be a header
        table = tables.read(lines, path, _HEADINGS, ASCII_SPACES, leading=True, title_lines=0)
    rows = []
    for number, cells in table.rows:
        word, *rest = filter(None, cells)
        if not word.startswith(";;;"):  # a comment
            rows.append(
                (number, word, [x for x in " ".join(rest).split() if not _NUMBER.fullmatch(x)])
            )
        if len(rows) > MAX_VOCABULARY + 3:
            raise InputError(f"{path} lists over {MAX_VOCABULARY:,} words, the limit. Shorten it.")
    if not rows:
        raise InputError(f"{path} is empty. List one word on each line.")
    headwords = _headwords([(word, rest) for _, word, rest in rows])
    if not headwords and (bad := [number for number, word, rest in rows if " " in word or rest]):
        raise InputError(f"{path}, line {bad[0]}: several words. List one on each line.")
    words = headwords or [word for _, word, _ in rows]
    is_table = is_table or EPSILON in words
    if not (is_table or headwords):
        return WordList(words, UNK)
    # Kaldi's and OpenFst's tables also number the empty string, and marks that tell paths apart.
    unknown = next((x for x in UNKNOWN_SPELLINGS if x in words), None if is_table else UNK)
    real = [x for x in words if x not in (EPSILON, unknown) and not re.fullmatch(r"#\d+", x)]
    return WordList(real, unknown)


def _headwords(entries: list[tuple[str, list[str]]]) -> list[str]:
    """Returns the words of a pronouncing dictionary, or none if the rest are not mostly phones."""
    words, are_phones = [], []
    for word, rest in entries:
        if word.strip("#;"):  # and so the line is no comment
            words.append(re.sub(r"(?<=.)\(\d+\)$", "", word))
            spoken = itertools.takewhile("#".__ne__, rest)
            are_phones += [bool(_PHONE.fullmatch(x) or x in word) for x in spoken] or [False]
    return words if sum(are_phones) > 0.9 * len(are_phones) and " " not in "".join(words) else []
