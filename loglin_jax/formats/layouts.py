"""Each layout in which people keep sentences has a reader here, from lines to records."""

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loglin_jax.formats import looks, text_tables
from loglin_jax.formats.markers import SPACE
from loglin_jax.formats.reading import ASCII_SPACES, as_paths, clean, ending_of, read_lines
from loglin_jax.formats.text_tables import NO_GROUP as NO_GROUP, TEXT_HEADINGS, Record, sentence_of
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings.config import Data

CONLLU_FIELDS = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
ENDINGS = {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "conllu": "conllu"}
ENDINGS |= {"csv": "table", "tsv": "table", "trn": "trn"}

Lines = Iterable[str]


@dataclasses.dataclass(frozen=True)
class Layout:
    """A layout says how to read the sentences of a file."""

    format: str | None = None  # by default, what a file's ending says
    column: str | None = None
    group: str | None = None
    encoding: str = "utf-8-sig"
    prefix: str = "--"  # of these settings' names, in messages
    old_rules: bool = False  # whether to read as formats 1 and 2 did, which refused less

    @classmethod
    def of(cls, data: Data) -> "Layout":
        settings = data.format, data.column, data.group, data.encoding
        return cls(*settings, prefix="data.", old_rules=data.has_old_rules())

    def name_for(self, path: str) -> str:
        """Returns the name of this file's layout, and refuses settings that do not suit it."""
        name = self.format or ENDINGS.get(ending_of(path), "text")
        if name not in READERS:
            raise InputError(f"{self.prefix}format cannot be {name}. {suggest(name, READERS)}")
        lacks_columns = self.column and name not in ("jsonl", "conllu", "table")
        if lacks_columns or (self.group and name != "table"):
            setting = "column" if lacks_columns else "group"
            raise InputError(
                f"{path} is read as {name}, which has no {setting}s. "
                f"Set {self.prefix}format=table, or drop {self.prefix}{setting}."
            )
        return name

    def lines(self, path: str, as_written: bool = False) -> Iterator[str]:
        """Yields a file's lines, which are cleaned unless they are wanted as written."""
        option = self.prefix.removesuffix("references_") + "encoding"
        lines = read_lines(path, self.encoding, option)
        return lines if as_written else map(clean, lines)

    def records(self, path: str, as_written: bool = False) -> Iterator[Record]:
        return READERS[self.name_for(path)](self._checked(path, as_written), path, self)

    def sentences(self, path: str) -> Iterator[str]:
        """Yields the sentences as written, among blank lines that keep their lines' numbers."""
        if self.name_for(path) == "text":
            yield from self._checked(path, as_written=True)
            return
        last_line = 0
        for record in self.records(path, as_written=True):
            yield from [""] * (record.line - last_line - 1)
            yield record.text
            last_line = record.line

    def sources(self, paths: Any) -> list[tuple[str, Iterator[str]]]:
        return [(path, self.sentences(path)) for path in as_paths(paths)]

    def _checked(self, path: str, as_written: bool) -> Iterator[str]:
        """Yields a file's lines, unless the first ones show that it has another layout."""

        def check(first: list[str]) -> None:
            name = self.name_for(path)
            if name == "kaldi" and looks.starts_with_words(first):
                raise InputError(
                    f"The lines of {path} start with words, and not with ids. "
                    f"Every file must have the layout that {self.prefix}format names."
                )
            if name == "text" and not self.format and (like := looks.of(first)):
                remedy = like.remedy or f"Set {self.prefix}format={like.format}"
                raise InputError(
                    f"{path} looks like {like.description}. {remedy}; or, to read it as it is, "
                    f"set {self.prefix}format=text."
                )

        lines = self.lines(path, as_written)
        return lines if self.old_rules else looks.sampled(lines, check, os.path.isfile(path))


def numbered_lines(lines: Lines) -> Iterator[tuple[int, str]]:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return ((number, line.strip(ASCII_SPACES)) for number, line in filled)


def _blocks(lines: Lines) -> Iterator[list[tuple[int, str]]]:
    """Yields each run of numbered lines between blank ones."""
    runs = itertools.groupby(enumerate(map(str.strip, lines), 1), lambda pair: bool(pair[1]))
    return (list(block) for filled, block in runs if filled)


def _text(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    return itertools.starmap(Record, enumerate(lines, 1))


def _paragraphs(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    return (Record(block[0][0], " ".join(x for _, x in block)) for block in _blocks(lines))


def _kaldi(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    wordlike: set[str] = set()
    for number, line in numbered_lines(lines):
        name = line.split(maxsplit=1)[0]
        if name in wordlike:
            raise InputError(
                f"{path}, line {number}: {name} starts a second line, so it is no utterance's id. "
                f"Every file must have the layout that {layout.prefix}format names."
            )
        if name.isalpha():
            wordlike.add(name)
        yield Record(number, line.partition(name)[2].lstrip(ASCII_SPACES), {"id": name})


def _trn(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    for number, line in numbered_lines(lines):
        if line.startswith(";;"):  # a comment
            continue
        if re.search(r"\{[^}]*/", line):
            raise InputError(f"{path}, line {number} has alternatives in braces. Keep one of them.")
        text, bracket, name = line.rstrip().rpartition("(")
        if not (bracket and name.endswith(")") and name[:-1].strip()):
            raise InputError(f"{path}, line {number} has no id. End it with one, as in (spk1_001).")
        yield Record(number, text, {"id": name[:-1].split()[0]})  # Sphinx adds a score


def objects(lines: Lines, path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the number of each line of a JSON Lines file, and its object."""
    for number, line in numbered_lines(lines):
        try:
            yield number, dict(json.loads(line.strip()).items())
        except (ValueError, AttributeError, RecursionError):
            message = f"{path}, line {number} is not a JSON object. Put one on each line."
            raise InputError(message) from None


def _jsonl(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    for number, fields in objects(lines, path):
        wanted = [layout.column] if layout.column else TEXT_HEADINGS
        key = next((key for key in wanted if isinstance(fields.get(key), str)), None)
        if key is None:
            raise InputError(
                f"{path}, line {number} has no string under {wanted[0]}. "
                f"Set {layout.prefix}column to one of: {', '.join(fields):.200}."
            )
        text = fields.pop(key)
        if re.search("[\0\ud800-\udfff]", text):
            raise InputError(f"{path}, line {number}: an escape stands for no letter. Remove it.")
        yield Record(number, text, fields)


def _conllu(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    column = (layout.column or "form").lower()
    if column not in CONLLU_FIELDS:
        raise InputError(f"A treebank has no column {column}. {suggest(column, CONLLU_FIELDS)}")
    for block in _blocks(lines):
        words: list[Record] = []
        for number, line in block:
            if line.startswith("#"):  # a comment
                continue
            cells = [cell.strip() for cell in line.split("\t")]
            if len(cells) != len(CONLLU_FIELDS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
                raise InputError(
                    f"{path}, line {number} is not a word's number and nine more fields, between "
                    f"tabs. Mend it, or set {layout.prefix}format=table."
                )
            fields = dict(zip(CONLLU_FIELDS, cells, strict=True))
            if fields["id"].isdigit():  # and so neither a range nor an empty node
                if int(fields["id"]) != len(words) + 1:
                    raise InputError(
                        f"{path}, line {number} should have word {len(words) + 1}. "
                        "Put a blank line between sentences, and none inside one."
                    )
                word = fields.pop(column)  # a row is one token, even with a space in it
                word = word if layout.old_rules else SPACE.join(word.split())
                words.append(Record(number, word, fields))
        if words:
            yield sentence_of(words)


def _table(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    group = layout.group or ""
    return text_tables.read(lines, path, layout.column, group, layout.prefix, layout.old_rules)


READERS: dict[str, Callable[[Lines, str, Layout], Iterator[Record]]] = {
    "text": _text,
    "paragraphs": _paragraphs,
    "kaldi": _kaldi,
    "trn": _trn,
    "jsonl": _jsonl,
    "conllu": _conllu,
    "table": _table,
}
