"""The layouts in which people keep sentences. Each reader turns a file's lines into records."""

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loglin_jax.formats import delimited, looks, tables
from loglin_jax.formats.markers import SPACE
from loglin_jax.formats.reading import ASCII_SPACES, as_paths, clean, ending_of, read_lines
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings.config import Data

TEXT_HEADINGS, WORD_HEADINGS = ("text", "sentence"), ("word", "token")
CONLLU_FIELDS = "id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"
ENDINGS = {"jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "conllu": "conllu"}
ENDINGS |= {"csv": "table", "tsv": "table", "trn": "trn"}

NO_GROUP = "-"  # says that each row is a sentence, even if it has one word
_CONDITION = re.compile(r"(?i)cond(ition)?\d*")
_POSITION = re.compile(r"(?i)zone|position|(word|token)[ _.]?(n|no|num(ber)?|index|pos(ition)?)")

Lines = Iterable[str]


class Record(NamedTuple):
    """A sentence, or one word of one."""

    line: int  # on which it starts
    text: str
    fields: Mapping[str, Any] = {}  # whatever else its row or object holds
    words: Sequence["Record"] = ()  # if each has a row of its own


@dataclasses.dataclass(frozen=True)
class Layout:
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
        name = self.format or ENDINGS.get(ending_of(path), "text")
        if name not in READERS:
            raise InputError(f"{self.prefix}format cannot be {name}. {suggest(name, READERS)}")
        for setting, takers in ("column", "jsonl conllu table"), ("group", "table"):
            if getattr(self, setting) and name not in takers.split():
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
        """Yields their texts as written, with blank lines so that each keeps its line's number."""
        if self.name_for(path) == "text":
            yield from self._checked(path, as_written=True)
            return
        given = 0
        for record in self.records(path, as_written=True):
            yield from [""] * (record.line - given - 1)
            yield record.text
            given = record.line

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


def _numbered(lines: Lines) -> Iterator[tuple[int, str]]:
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return ((number, line.strip(ASCII_SPACES)) for number, line in filled)


def _blocks(lines: Lines) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines between blank ones."""
    runs = itertools.groupby(enumerate(map(str.strip, lines), 1), lambda pair: bool(pair[1]))
    return (list(block) for filled, block in runs if filled)


def _sentence(words: list[Record]) -> Record:
    return Record(words[0].line, " ".join(word.text for word in words), {}, words)


def _text(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    return itertools.starmap(Record, enumerate(lines, 1))


def _paragraphs(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    return (Record(block[0][0], " ".join(x for _, x in block)) for block in _blocks(lines))


def _kaldi(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    wordlike: set[str] = set()
    for number, line in _numbered(lines):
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
    for number, line in _numbered(lines):
        if line.startswith(";;"):  # a comment
            continue
        if re.search(r"\{[^}]*/", line):
            raise InputError(f"{path}, line {number} has alternatives in braces. Keep one of them.")
        text, bracket, name = line.rstrip().rpartition("(")
        if not (bracket and name.endswith(")") and name[:-1].strip()):
            raise InputError(f"{path}, line {number} has no id. End it with one, as in (spk1_001).")
        yield Record(number, text, {"id": name[:-1].split()[0]})  # Sphinx adds a score


def objects(lines: Lines, path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in _numbered(lines):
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
        for number, line in (pair for pair in block if not pair[1].startswith("#")):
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
        yield from [_sentence(words)] if words else []


def _table(lines: Lines, path: str, layout: Layout) -> Iterator[Record]:
    named = [name.strip() for name in (layout.group or "").split(",") if name.strip()]
    groups = [] if named == [NO_GROUP] else named
    texts = [layout.column] if layout.column else WORD_HEADINGS if named else TEXT_HEADINGS
    (column, *keys), rows = tables.read(
        iter(lines), path, layout.prefix, texts, groups, layout.old_rules
    )
    records: Iterator[Record] = (Record(n, fields.pop(column), fields) for n, fields in rows)
    if not layout.old_rules:
        records = _without_slips(records, None if named else column, path, layout)
    return _grouped(records, keys, path, layout) if groups else records


def _without_slips(
    rows: Iterator[Record], ungrouped: str | None, path: str, layout: Layout
) -> Iterator[Record]:
    """Yields a table's rows, but refuses a last one of totals, and words that are not grouped.

    `ungrouped` is the text's column, if the user has said nothing of groups.
    """
    before = last = None
    for row in rows:
        has_words = any(name.lower() in WORD_HEADINGS for name in row.fields)
        is_word = str(ungrouped).lower() in WORD_HEADINGS and len(row.text.split()) < 2
        if ungrouped and not last and (is_word or (has_words and row.text.isdigit())):
            raise InputError(
                f"{path} has a word on each row. Set {layout.prefix}group to the columns that name "
                f"its sentence, or to {NO_GROUP!r} if each word stands alone."
            )
        before, last = last, row
        yield row
    if before and last and _is_total(last, before):
        raise InputError(f"{path}, line {last.line} is a row of totals. Delete it.")


def _is_total(row: Record, above: Record) -> bool:
    """A text may end with the word "sum", but then its row is filled as the others are."""
    if not re.search(r"[^\W\d]", row.text):
        return any(re.fullmatch(delimited.TOTAL, cell) for cell in row.fields.values())
    has_gaps = any(cell and not row.fields.get(name) for name, cell in above.fields.items())
    is_unlike = has_gaps or (bool(row.fields) and len(above.text.split()) > 1)
    return is_unlike and bool(re.fullmatch(delimited.TOTAL, row.text))


def _grouped(
    rows: Iterable[Record], keys: list[str], path: str, layout: Layout
) -> Iterator[Record]:
    seen = set()
    for values, words in itertools.groupby(rows, lambda row: [row.fields[k] for k in keys]):
        sentence = _sentence(list(words))
        if repr(values) in seen or not any(values):
            raise InputError(
                f"{path}, line {sentence.line}: {', '.join(keys)} is empty, or has had this value "
                f"before. Sort the rows by sentence, or name more columns in {layout.prefix}group."
            )
        seen.add(repr(values))
        if not layout.old_rules and (sign := _sign_of_two_sentences(sentence.words)):
            raise InputError(
                f"{path}, line {sentence.line}: {sign} within one sentence. Add the column that "
                f"tells the two apart to {layout.prefix}group."
            )
        yield sentence


def _sign_of_two_sentences(rows: Sequence[Record]) -> str | None:
    for name in rows[0].fields:
        cells = [row.fields[name] for row in rows if row.fields.get(name)]
        if _POSITION.fullmatch(name) and all(map(str.isdecimal, cells)):
            if cells != sorted(cells, key=float):
                return f"{name} starts again"
        elif len(set(cells)) > 1 and (_CONDITION.fullmatch(name) or _repeats_words(rows, name)):
            return f"{name} changes"
    return None


def _repeats_words(rows: Sequence[Record], column: str) -> bool:
    """Returns whether the column's values mark versions of one sentence, as conditions do."""
    runs = itertools.groupby(rows, lambda row: row.fields.get(column))
    versions = [[row.text for row in run] for _, run in runs]
    return all(
        len(set(one) & set(other)) >= max(2, min(len(one), len(other)) / 2)
        for one, other in itertools.pairwise(versions)
    )


READERS: dict[str, Callable[[Lines, str, Layout], Iterator[Record]]] = {
    "text": _text,
    "paragraphs": _paragraphs,
    "kaldi": _kaldi,
    "trn": _trn,
    "jsonl": _jsonl,
    "conllu": _conllu,
    "table": _table,
}
