"""Reads the CoNLL layouts, which have a word on each line and a blank line after a sentence."""

import re
from collections.abc import Iterable, Iterator

from loglin_jax.formats.markers import SPACE
from loglin_jax.formats.reading import blocks
from loglin_jax.formats.text_tables import Record, sentence_of
from loglin_jax.runtime.errors import InputError, suggest

CONLLU_FIELDS = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
# In the older layouts # is a word too, so only these are comments.
_NO_WORD = re.compile(r"-DOCSTART-|#(begin|end) document|# *[\w. -]+ = |# +\S*[a-z][^\t]*$")
_HEADER = re.compile(r"(?i)(word|token|form)s?\s+\w*(tag|pos|label|ner)")
WORDS_CHECKED = 40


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
    firsts: list[str] = []  # the first words, if the user has not said where they are
    for block in blocks(lines):
        rows = [
            (number, re.split(r"\s*\t\s*", line) if "\t" in line else line.split())
            for number, line in block
            if not (_NO_WORD.match(line) or (number == 1 and _HEADER.match(line)))
        ]
        for number, cells in rows:
            if len(cells) != len(rows[0][1]):  # which may differ between sentences
                raise InputError(
                    f"{path}, line {number} has {len(cells)} columns, and line {rows[0][0]} has "
                    f"{len(rows[0][1])}. Mend one, or name the file's real layout."
                )
            if not 1 <= place <= len(cells):
                raise InputError(f"{path}, line {number} has no column {column}. Give its number.")
        if place > 1 and any(cells[0] == "1" for _, cells in rows[:2]):
            # Where the words are numbered, a range or an empty node is no word.
            rows = [row for row in rows if not re.fullmatch(r"\d+[-.]\d+", row[1][0])]
        words = [Record(number, SPACE.join(cells[place - 1].split())) for number, cells in rows]
        if not column and len(firsts) < WORDS_CHECKED:
            firsts += (word.text for word in words)
            _refuse_ids(firsts, WORDS_CHECKED, path, prefix)
        if words:
            yield sentence_of(words)
    _refuse_ids(firsts, 2, path, prefix)


def _refuse_ids(cells: list[str], least: int, path: str, prefix: str) -> None:
    """Refuses a first column of at `least` so many cells that number words or name a document."""
    if len(cells) >= least and (len(set(cells)) == 1 or re.fullmatch(r"[\d_.-]+", "".join(cells))):
        raise InputError(
            f"The first column of {path} has ids. Set {prefix}column to the number of the one with "
            "the words, which is mostly 2, or 4 in OntoNotes."
        )
