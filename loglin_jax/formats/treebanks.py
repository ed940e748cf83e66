"""Reads the CoNLL layouts, which have a word on each line and a blank line after a sentence."""

import re
from collections.abc import Iterable, Iterator

from loglin_jax.formats.markers import SPACE
from loglin_jax.formats.reading import blocks
from loglin_jax.formats.text_tables import Record, sentence_of
from loglin_jax.runtime.errors import InputError, suggest

CONLLU_FIELDS = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
# In the older layouts # is a word too, so only these are comments.
_NO_WORD = re.compile(r"-DOCSTART-|#(begin|end) document|# *[\w. -]+ = |# (id|newdoc|newpar)\b")


def read_conllu(
    lines: Iterable[str], path: str, column: str | None, old_rules: bool
) -> Iterator[Record]:
    """Yields the sentences of Universal Dependencies, whose ten columns have names."""
    column = (column or "form").lower()
    if column not in CONLLU_FIELDS:
        raise InputError(f"A treebank has no column {column}. {suggest(column, CONLLU_FIELDS)}")
    for block in blocks(lines):
        words: list[Record] = []
        for number, line in block:
            if line.startswith("#"):  # a comment
                continue
            cells = [cell.strip() for cell in line.split("\t")]
            if len(cells) != len(CONLLU_FIELDS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
                raise InputError(
                    f"{path}, line {number} is not a word's number and nine more fields, between "
                    "tabs. Mend it, or name the layout conll, which may have any columns."
                )
            fields = dict(zip(CONLLU_FIELDS, cells, strict=True))
            if fields["id"].isdigit():  # and so neither a range nor an empty node
                if int(fields["id"]) != len(words) + 1:
                    raise InputError(
                        f"{path}, line {number} should have word {len(words) + 1}. "
                        "Put a blank line between sentences, and none inside one."
                    )
                word = fields.pop(column)  # a row is one token, even with a space in it
                word = word if old_rules else SPACE.join(word.split())
                words.append(Record(number, word, fields))
        if words:
            yield sentence_of(words)


def read_conll(
    lines: Iterable[str], path: str, column: str | None, prefix: str
) -> Iterator[Record]:
    """Yields the sentences of a file with any columns. By default, the words are in the first."""
    place = int(column) if column and column.isdecimal() else 0 if column else 1
    width, is_checked = None, bool(column)
    for block in blocks(lines):
        words = []
        for number, line in block:
            if _NO_WORD.match(line):
                continue
            cells = re.split(r"\s*\t\s*", line) if "\t" in line else line.split()
            if len(cells) != (width := width or len(cells)):
                raise InputError(
                    f"{path}, line {number} has {len(cells)} columns, and the first word has "
                    f"{width}. Mend it, or name the file's real layout."
                )
            if not 1 <= place <= width:
                raise InputError(f"{path} has no column {column}. Give a number from 1 to {width}.")
            words.append(Record(number, SPACE.join(cells[place - 1].split())))
        if not is_checked and len(words) > 2:
            is_checked = True
            _refuse_ids([word.text for word in words], path, prefix)
        if words:
            yield sentence_of(words)


def _refuse_ids(cells: list[str], path: str, prefix: str) -> None:
    """Refuses a sentence's first column if it numbers the words, or names their document."""
    if len(set(cells)) == 1 or all(re.fullmatch(r"\d+([-.]\d+)?", cell) for cell in cells):
        raise InputError(
            f"The first column of {path} has ids. Set {prefix}column to the number of the one with "
            "the words, which is mostly 2, or 4 in OntoNotes."
        )
