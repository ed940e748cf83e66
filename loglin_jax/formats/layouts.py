"""Each layout in which people keep sentences has a reader here, from lines to records."""

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from loglin_jax.formats import chat, looks, spreadsheets, text_tables, treebanks, trn
from loglin_jax.formats.reading import (
    ASCII_SPACES,
    as_files,
    blocks,
    clean,
    ending_of,
    numbered_lines,
    read_lines,
)
from loglin_jax.formats.text_tables import NO_GROUP as NO_GROUP, TEXT_HEADINGS, Record
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.runtime.files import SPREADSHEETS
from loglin_jax.settings.config import Data

OLD_ENDINGS = {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "conllu": "conllu"}
OLD_ENDINGS |= {"csv": "table", "tsv": "table", "trn": "trn"}
ENDINGS = OLD_ENDINGS | {"conll": "conll", "cha": "chat"} | dict.fromkeys(SPREADSHEETS, "table")
WITH_COLUMNS = "jsonl", "conll", "conllu", "table"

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
    split: str = ""  # valid or test, if it is for such a text of a config

    @classmethod
    def of(cls, data: Data, split: str = "train") -> "Layout":
        """Returns the layout of a config's text. One of its own may have no column or group."""
        format, column, group = data.format, data.column, data.group
        held_out = {"valid": data.valid_format, "test": data.test_format}
        if named := held_out.get(split):
            format = named
            column, group = (
                column if named in WITH_COLUMNS else None,
                group if named == "table" else None,
            )
        split = split if split in held_out else ""
        return cls(format, column, group, data.encoding, "data.", data.has_old_rules(), split)

    @property
    def option(self) -> str:
        """Returns the setting by which the user names this layout."""
        return f"{self.prefix}{self.split}_format" if self.split else f"{self.prefix}format"

    def name_for(self, path: str) -> str:
        """Returns the name of this file's layout, and refuses settings that do not suit it."""
        endings = OLD_ENDINGS if self.old_rules else ENDINGS
        name = self.format or endings.get(ending_of(path), "text")
        if name not in READERS:
            raise InputError(f"{self.option} cannot be {name}. {suggest(name, READERS)}")
        lacks_columns = self.column and name not in WITH_COLUMNS
        if lacks_columns or (self.group and name != "table"):
            setting = "column" if lacks_columns else "group"
            remedy = " to its layout" if self.split else "=table"
            raise InputError(
                f"{path} is read as {name}, which has no {setting}s. "
                f"Set {self.option}{remedy}, or drop {self.prefix}{setting}."
            )
        return name

    def lines(
        self, path: str, as_written: bool = False, columns: Sequence[str] | None = None
    ) -> Iterator[str]:
        """Yields a file's lines, which are cleaned unless they are wanted as written.

        Of a workbook's sheets, it takes the one with these `columns`.
        """
        if ending_of(path) in SPREADSHEETS:
            lines = spreadsheets.read_lines(path, columns)
        else:
            option = self.prefix.removesuffix("references_") + "encoding"
            lines = read_lines(path, self.encoding, option)
        return lines if as_written else map(clean, lines)

    def records(self, path: str, as_written: bool = False) -> Iterator[Record]:
        return READERS[self.name_for(path)](self._checked(path, as_written), path, self)

    def sentences(self, path: str) -> Iterator[str]:
        """Yields the sentences as written, among blank lines that keep their lines' numbers."""
        if self.name_for(path) == "text":
            return self._checked(path, as_written=True)
        return self._texts_of_records(path)

    def _texts_of_records(self, path: str) -> Iterator[str]:
        last_line = 0
        for record in self.records(path, as_written=True):
            yield from [""] * (record.line - last_line - 1)
            yield record.text
            last_line = record.line

    def sources(self, paths: Any) -> list[tuple[str, Iterator[str]]]:
        """Returns each file's path and sentences. A path may be a folder or a pattern."""
        return [(path, self.sentences(path)) for path in as_files(paths)]

    def _checked(self, path: str, as_written: bool) -> Iterator[str]:
        """Yields a file's lines, unless the first ones show that it has another layout."""

        def check(first: list[str]) -> None:
            name = self.name_for(path)
            if name == "kaldi" and looks.starts_with_words(first):
                raise InputError(
                    f"The lines of {path} start with words, and not with ids. "
                    f"Set {self.option} to its layout, such as text."
                )
            if name == "text" and not self.format and (like := looks.of(first)):
                remedy = like.remedy or f"Set {self.option}={like.format}"
                raise InputError(
                    f"{path} looks like {like.description}. {remedy}; or, to read it as it is, "
                    f"set {self.option}=text."
                )

        lines = self.lines(path, as_written, text_tables.wanted(self.column, self.group))
        return lines if self.old_rules else looks.sampled(lines, path, check, os.path.isfile(path))


def _text(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    return itertools.starmap(Record, enumerate(lines, 1))


def _paragraphs(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    return (Record(block[0][0], " ".join(x for _, x in block)) for block in blocks(lines))


def _kaldi(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    wordlike: set[str] = set()
    for number, line in numbered_lines(lines):
        name = line.split(maxsplit=1)[0]
        if name in wordlike:
            raise InputError(
                f"{path}, line {number}: {name} starts a second line, so it is no utterance's id. "
                f"Set {layout.option} to the file's layout, such as text."
            )
        if name.isalpha():
            wordlike.add(name)
        yield Record(number, line.partition(name)[2].lstrip(ASCII_SPACES), {"id": name})


def _trn(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    for record in trn.read(lines, path):
        text = trn.first_reading(record.text, f"{path}, line {record.line}")
        yield record if layout.old_rules else record._replace(text=text)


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


def _table(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    settings = layout.column, layout.group, layout.prefix, layout.option, layout.old_rules
    return text_tables.read(lines, path, *settings)


READERS: dict[str, Callable[[Lines, str, Layout], Iterator[Record]]] = {
    "text": _text,
    "paragraphs": _paragraphs,
    "kaldi": _kaldi,
    "trn": _trn,
    "jsonl": _jsonl,
    "conll": lambda lines, path, x: treebanks.read_conll(lines, path, x.column, x.prefix),
    "conllu": lambda lines, path, x: treebanks.read_conllu(lines, path, x.column, x.old_rules),
    "chat": lambda lines, path, _: chat.read(lines, path),
    "table": _table,
}
