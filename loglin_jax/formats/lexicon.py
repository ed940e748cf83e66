"""This module reads lexicons, which are files of words and their tags."""

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from loglin_jax.formats import tables
from loglin_jax.formats.layouts import Layout, objects
from loglin_jax.formats.reading import clean, numbered_lines
from loglin_jax.formats.tables import Row
from loglin_jax.runtime.errors import InputError

_WORDS = r"((head)?word|token|term|form|lemma|wort)s?|单?词[语条]?"
_WORD_HEADING = rf"{_WORDS}|(entry|name)s?"
_TAG_HEADING = r".*(tag|pos\b|speech|class|categor|label|type|wortart|词性|类).*"
_HEADINGS = _WORD_HEADING, _TAG_HEADING
_NOT_TAGS = r"\w*freq\w*|counts?|lemma|rank|prob\w*|weight|id|词频|频[率次数]"
# This matches only whole headings, since "stage,word" and "class,name" could well be entries.
_HEADER_WITH_LATE_WORDS = re.compile(
    r"(?i)\W*((tags?|pos|part.of.speech|class|category|label|type|id|wortart|词性|类别)\d*[\W_]+)+"
    rf"({_WORDS})(\b|_)"
)
_BROWN_PATH = re.compile(r"[01]+\s+\S+\s+\d+")
SETTING = "data.lexicon_columns"
_REMEDY = f"Set {SETTING} to the words' column and then the tags'"


def read_lexicon(
    path: str, encoding: str, lower: Callable[[str], str], columns: Sequence[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Returns each word's sorted tags. `columns` names the words' column, and then the tags'."""
    layout = Layout(encoding=encoding, prefix="data.")
    if len(columns) == 1:
        raise InputError(f"{SETTING} needs the words' column and then the tags', as in 2,1.")
    if layout.name_for(path) in ("conllu", "jsonl"):
        rows = list(_from_fields(path, layout, columns))
    else:
        headings = list(map(tables.named, columns)) or _HEADINGS
        lines = [line.strip("\n ") for line in layout.lines(path, columns=headings)]
        if columns:
            rows = _from_columns(path, lines, columns)
        else:
            rows = _from_brown_paths(path, lines) or _from_table(path, lines)
    if not rows:
        raise InputError(f"{path} has no tags. Put a word, a tab or comma, and a tag on each line.")
    tags = collections.defaultdict(set)
    for number, (word, *cells) in rows:
        if not (word and any(cells)):
            lack = f"{word} has no tag" if word else "there is no word"
            raise InputError(f"{path}, line {number}: {lack}. Add one, or drop the line.")
        for cell in filter(None, cells):
            # A mark that stands alone, such as the comma's tag in Penn Treebank, is itself a tag.
            tags[lower(word)].update(re.findall(r"[^\s,;|]+", cell) or [cell])
    return {word: tuple(sorted(found)) for word, found in tags.items()}


def _from_fields(path: str, layout: Layout, columns: Sequence[str]) -> Iterator[Row]:
    """Yields a word and its tags for each object of JSON Lines, or each word of a treebank."""
    if layout.name_for(path) == "jsonl":
        entries = objects(layout.lines(path), path)
        columns = columns or ["word", "tag"]
    else:
        words = (word for sentence in layout.records(path) for word in sentence.words)
        entries = ((word.line, {"form": word.text, **word.fields}) for word in words)
        columns = [name.lower() for name in columns] or ["form", "upos"]
    for line, fields in entries:
        if absent := [name for name in columns if name not in fields]:
            raise InputError(
                f"{path}, line {line} has no {absent[0]}. Set {SETTING} to its fields."
            )
        each = (x if isinstance(x, list) else [x] for x in map(fields.get, columns))
        yield Row(line, [clean(str(cell)) for cells in each for cell in cells if cell is not None])


def _from_columns(path: str, lines: list[str], columns: Sequence[str]) -> list[Row]:
    """Returns the columns that the user chose, by their numbers or their headings."""
    by_number = all(name.isdecimal() and int(name) for name in columns)
    patterns = [tables.named(name) for name in columns]
    table = tables.read(lines, path, patterns, tables.separator_of_list(lines))
    if by_number:
        places = [int(name) - 1 for name in columns]
    elif table.header:
        places = [table.header.index(tables.matching(table.header, x)[0]) for x in patterns]
    else:
        raise InputError(
            f"{path} has no header with {' and '.join(columns)}. Give {SETTING} the names in "
            "its header, or else numbers, counted from 1."
        )
    rows = [Row(n, [cells[k] if k < len(cells) else "" for k in places]) for n, cells in table.rows]
    has_header = by_number and rows and tables.has_columns(rows[0].cells, _HEADINGS, leading=True)
    return rows[1:] if has_header else rows


def _from_brown_paths(path: str, lines: list[str]) -> list[Row]:
    """Returns each word and its path if the file holds Brown clusters, and else nothing."""
    filled = list(numbered_lines(lines))
    misfits = [number for number, line in filled if not _BROWN_PATH.fullmatch(line.strip())]
    if 2 * len(misfits) >= len(filled):
        return []
    if misfits:
        raise InputError(
            f"{path}, line {misfits[0]} is not a path, a word and a count, as the others are. "
            f"Mend it, or set {SETTING}."
        )
    return [Row(number, [line.split()[1], line.split()[0]]) for number, line in filled]


def _from_table(path: str, lines: list[str]) -> list[Row]:
    """Returns rows that each have a word and then tags, and refuses any sign of other columns."""
    separator = tables.separator_of_list(lines)
    # Only a short title is allowed for, since an entry such as "name,class2" passes for a header.
    table = tables.read(lines, path, _HEADINGS, separator, leading=True, title_lines=4)
    rows = [Row(line, list(filter(None, cells))) for line, cells in table.rows]
    for cells in list(filter(None, table.header)), *(row.cells for row in rows[:5]):
        if tables.matching(cells[:1], _WORD_HEADING) and (
            names := tables.matching(cells[1:], _NOT_TAGS)
        ):
            raise InputError(
                f"{path} has the column {names[0]}, which holds no tags. {_REMEDY}, as in word,pos."
            )
    late = [row.line for row in rows[:5] if _HEADER_WITH_LATE_WORDS.match(lines[row.line - 1])]
    if late and not table.header:
        raise InputError(
            f"{path}, line {late[0]}: this header puts the words in a later column. Set "
            f"{SETTING}; or, if they are in the first column, add the header word,tag."
        )
    below_title = itertools.dropwhile(lambda row: len(row.cells) == 1, rows)
    rows = tables.without_row_numbers(list(below_title))
    if _has_column_of_numbers(rows):
        raise InputError(
            f"{path} has a column of numbers, which may be counts or ids. {_REMEDY}, as in 1,2."
        )
    return rows


def _has_column_of_numbers(rows: list[Row]) -> bool:
    numbers = collections.Counter[int]()
    for _, cells in rows:
        # A word's only tag may be a number, which is then its class.
        suspects = cells[:1] if len(cells) == 2 else cells
        numbers.update(k for k, cell in enumerate(suspects) if re.fullmatch(r"-?\d[-\d.,e]*", cell))
    return any(2 * count > len(rows) for count in numbers.values())
