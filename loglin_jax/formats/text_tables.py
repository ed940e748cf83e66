"""This module reads the layout `table`, whose rows each have a sentence or a word of one."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loglin_jax.formats import looks, tables
from loglin_jax.runtime.errors import InputError

TEXT_HEADINGS = "text", "sentence"
WORD_HEADINGS = "word", "token"
NO_GROUP = "-"  # says that each row is a sentence, even if it has one word
_CONDITION = re.compile(r"(?i)cond(ition)?\d*")
_POSITION = re.compile(r"(?i)zone|position|(word|token)[ _.]?(n|no|num(ber)?|index|pos(ition)?)")


class Record(NamedTuple):
    """A record is a sentence, or one word of a sentence. Every layout's reader yields them."""

    line: int  # on which it starts
    text: str
    fields: Mapping[str, Any] = {}  # whatever else its row or object holds
    words: Sequence["Record"] = ()  # if each word has a row to itself


def sentence_of(words: list[Record]) -> Record:
    return Record(words[0].line, " ".join(word.text for word in words), {}, words)


def wanted(column: str | None, group: str | None) -> list[str]:
    """Returns the patterns of the headings that a table must have under these settings."""
    names, groups = _names(column, group)
    return [tables.named(*names), *map(tables.named, groups)]


def _names(column: str | None, group: str | None) -> tuple[list[str], list[str]]:
    """Returns the names that the text's column may have, and those of the columns to group by."""
    given = [name.strip() for name in (group or "").split(",") if name.strip()]
    names = [column] if column else list(WORD_HEADINGS if given else TEXT_HEADINGS)
    return names, [] if given == [NO_GROUP] else given


def read(
    lines: Iterable[str],
    path: str,
    column: str | None,
    group: str | None,
    prefix: str,
    option: str,
    old_rules: bool,
) -> Iterator[Record]:
    """Returns the table's sentences. The last five arguments are those of a `Layout`."""
    table = tables.read(lines, path, wanted(column, group))
    text, keys = _headings(table, *_names(column, group), prefix, option)
    if not (table.header or old_rules) and looks.is_header(table.sample[0], table.sample[1:]):
        raise InputError(
            f"{path} has a header, which a column's number would read as text. "
            f"Set {prefix}column to a name in it: {', '.join(table.sample[0]):.200}."
        )
    cells = table.by_heading(text, old_rules)
    rows: Iterator[Record] = (Record(line, row.pop(text), row) for line, row in cells)
    if not old_rules:
        rows = _checked(rows, None if group else text, path, prefix)
    return _grouped(rows, keys, path, prefix, old_rules) if keys else rows


def _headings(
    table: tables.Table, names: list[str], groups: list[str], prefix: str, option: str
) -> tuple[str, list[str]]:
    """Returns how the table spells the first of the `names` that it has, and the `groups`."""
    if not table.headings:
        raise InputError(f"{table.path} is empty. Give a table with a header.")
    found = {name: tables.matching(table.headings, tables.named(name)) for name in names + groups}
    texts = [found[name][-1] for name in names if found[name]]
    keys = [found[name][-1] for name in groups if found[name]]
    if not texts or len(keys) < len(groups):
        present = table.headings if names[0].isdigit() else max(table.sample, key=len)
        raise InputError(
            f"{table.path} has no column {' and '.join([names[0], *groups])}, but: "
            f"{', '.join(present):.200}. Set {prefix}column to the text's name, "
            f"or its number if there is no header. If each row is a word, {prefix}group names its "
            f"sentence. For plain text, set {option}=text."
        )
    if texts[0] in keys:
        raise InputError(f"{prefix}group names the words' own column. Change it.")
    return texts[0], keys


def _checked(
    rows: Iterator[Record], ungrouped: str | None, path: str, prefix: str
) -> Iterator[Record]:
    """Yields a table's rows, but refuses words that are not grouped, and a last row of totals.

    `ungrouped` is the text's heading, if the user has said nothing of groups.
    """
    above = last = None
    for row in rows:
        if ungrouped and not last and _is_word(row, ungrouped):
            raise InputError(
                f"{path} has a word on each row. Set {prefix}group to the columns that name "
                f"its sentence, or to {NO_GROUP!r} if each word stands alone."
            )
        above, last = last, row
        yield row
    if above and last and _is_total(last, above):
        raise InputError(f"{path}, line {last.line} is a row of totals. Delete it.")


def _is_word(row: Record, heading: str) -> bool:
    """Returns whether the row has one word, or has only a sentence's number beside a word."""
    if heading.lower() in WORD_HEADINGS and len(row.text.split()) < 2:
        return True
    return row.text.isdigit() and any(name.lower() in WORD_HEADINGS for name in row.fields)


def _is_total(row: Record, above: Record) -> bool:
    if not re.search(r"[^\W\d]", row.text):
        return any(re.fullmatch(tables.TOTAL, cell) for cell in row.fields.values())
    # A text may end with the word "sum", but then its row is filled as the others are.
    has_gaps = any(cell and not row.fields.get(name) for name, cell in above.fields.items())
    is_unlike = has_gaps or (bool(row.fields) and len(above.text.split()) > 1)
    return is_unlike and bool(re.fullmatch(tables.TOTAL, row.text))


def _grouped(
    rows: Iterable[Record], keys: list[str], path: str, prefix: str, old_rules: bool
) -> Iterator[Record]:
    """Yields a sentence for each run of rows that agree in the columns `keys`."""
    seen = set()
    for values, words in itertools.groupby(rows, lambda row: tuple(row.fields[k] for k in keys)):
        sentence = sentence_of(list(words))
        if values in seen or not any(values):
            raise InputError(
                f"{path}, line {sentence.line}: {', '.join(keys)} is empty, or has had this value "
                f"before. Sort the rows by sentence, or name more columns in {prefix}group."
            )
        seen.add(values)
        if not old_rules and (sign := _sign_of_two_sentences(sentence.words)):
            raise InputError(
                f"{path}, line {sentence.line}: {sign} within one sentence. Add the column that "
                f"tells the two apart to {prefix}group."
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
