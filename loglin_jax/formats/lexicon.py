"""Lexicons: files of words and their tags."""

import collections
import re
from collections.abc import Callable, Iterator, Sequence

from loglin_jax.formats.delimited import cells_of, separator_of
from loglin_jax.formats.layouts import Layout, objects
from loglin_jax.formats.reading import clean
from loglin_jax.runtime.errors import InputError

_WORDS = r"((head)?word|token|term|form|lemma|wort)s?|单?词[语条]?"
_WORD_HEADING = re.compile(rf"(?i){_WORDS}|(entry|name)s?")
_TAG_HEADING = re.compile(r"(?i).*(tag|pos\b|speech|class|categor|label|type|wortart|词性|类).*")
_NOT_TAGS = re.compile(r"(?i)(\w*freq\w*|counts?|lemma|rank|prob\w*|weight|id|词频|频[率次数])")
# Whole headings only: "stage,word" and "class,name" could well be entries.
_HEADER_WITH_LATE_WORDS = re.compile(
    r"(?i)\W*((tags?|pos|part.of.speech|class|category|label|type|id|wortart|词性|类别)\d*[\W_]+)+"
    rf"({_WORDS})(\b|_)"
)
_BROWN_PATH = re.compile(r"[01]+\s+\S+\s+\d+")
SETTING = "data.lexicon_columns"

# Each with its line's number.
Rows = list[tuple[int, list[str]]]


def read_lexicon(
    path: str, encoding: str, lower: Callable[[str], str], columns: Sequence[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Each word's sorted tags. `columns` names that of the words, and then those of the tags."""
    layout = Layout(encoding=encoding, prefix="data.")
    if len(columns) == 1:
        raise InputError(f"{SETTING} needs the words' column and then the tags', as in 2,1.")
    if layout.name_for(path) in ("conllu", "jsonl"):
        rows = list(_from_fields(path, layout, columns))
    else:
        rows = _from_table(path, [line.strip("\n ") for line in layout.lines(path)], columns)
    if not rows:
        raise InputError(f"{path} has no tags. Put a word, a tab or comma, and a tag on each line.")
    tags = collections.defaultdict(set)
    for number, (word, *cells) in rows:
        if not (word and any(cells)):
            lack = f"{word} has no tag" if word else "there is no word"
            raise InputError(f"{path}, line {number}: {lack}. Add one, or drop the line.")
        tags[lower(word)].update(_tags(list(filter(None, cells))))
    return {word: tuple(sorted(found)) for word, found in tags.items()}


def _from_fields(
    path: str, layout: Layout, columns: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    if layout.name_for(path) == "jsonl":
        entries, columns = objects(layout.lines(path), path), columns or ("word", "tag")
    else:
        words = (word for sentence in layout.records(path) for word in sentence.words)
        entries = ((word.line, {"form": word.text, **word.fields}) for word in words)
        columns = [name.lower() for name in columns] or ["form", "upos"]
    for number, fields in entries:
        for name in set(columns) - fields.keys():
            raise InputError(f"{path}, line {number} has no {name}. Set {SETTING} to its fields.")
        each = (x if isinstance(x, list) else [x] for x in map(fields.get, columns))
        yield number, [clean(str(cell)) for cells in each for cell in cells if cell is not None]


def _from_table(path: str, lines: list[str], columns: Sequence[str]) -> Rows:
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    unlike = [number for number, line in filled.items() if not _BROWN_PATH.fullmatch(line.strip())]
    if not columns and 2 * len(unlike) < len(filled):
        for number in unlike:
            raise InputError(
                f"{path}, line {number} is not a path, a word and a count, as the others are. "
                f"Mend it, or set {SETTING}."
            )
        return [(number, line.split()[1::-1]) for number, line in filled.items()]
    separator = separator_of(lines)
    rows = [(k, cells_of(line, separator)) for k, line in enumerate(lines, 1)]
    rows = [(number, cells) for number, cells in rows if any(cells)]
    if columns:
        return _chosen(path, rows, columns)
    rows = [(number, list(filter(None, cells))) for number, cells in rows]
    for _, (first, *others) in rows[:5]:
        if _WORD_HEADING.fullmatch(first) and (
            name := next(filter(_NOT_TAGS.fullmatch, others), "")
        ):
            raise InputError(
                f"{path} has the column {name}, which holds no tags. Set {SETTING} to the words' "
                "column and then the tags', as in word,pos."
            )
    headers = [place for place, (_, cells) in enumerate(rows[:5]) if _is_header(cells)]
    if headers:
        del rows[: headers[0] + 1]
    else:
        _refuse_late_words(path, {number: lines[number - 1] for number, _ in rows[:5]})
    while rows and len(rows[0][1]) == 1:  # a title
        del rows[0]
    if _are_numbered([cells for _, cells in rows]):
        rows = [(number, cells[1:]) for number, cells in rows]
    _refuse_numbers(path, [cells for _, cells in rows])
    return rows


def _chosen(path: str, rows: Rows, columns: Sequence[str]) -> Rows:
    """By number, or by name in a header, above which anything is a title."""
    if all(name.isdecimal() and int(name) for name in columns):
        places = [int(name) - 1 for name in columns]
        rows = rows[1:] if rows and _is_header(_take(rows[0][1], places)) else rows
    else:
        wanted = [name.lower() for name in columns]
        heads = [[cell.lower() for cell in cells] for _, cells in rows[:5]]
        first = next((k for k, head in enumerate(heads) if set(wanted) <= set(head)), None)
        if first is None:
            raise InputError(
                f"{path} has no header with {' and '.join(columns)}. Give {SETTING} the names in "
                "its header, or else numbers, counted from 1."
            )
        places, rows = list(map(heads[first].index, wanted)), rows[first + 1 :]
    return [(number, _take(cells, places)) for number, cells in rows]


def _take(cells: list[str], places: list[int]) -> list[str]:
    return [cells[place] if place < len(cells) else "" for place in places]


def _refuse_numbers(path: str, rows: list[list[str]]) -> None:
    """A lone column of numbers after the words is their classes. Any other is counts or ids."""
    for place in range(max(map(len, rows), default=0)):
        column = [cells[place] for cells in rows if len(cells) > max(place, 2 * bool(place))]
        if 2 * sum(bool(re.fullmatch(r"-?\d[-\d.,e]*", cell)) for cell in column) > len(rows):
            raise InputError(
                f"{path} has a column of numbers, which may be counts or ids. Set {SETTING} to the "
                "words' column and then the tags', as in 1,2."
            )


def _tags(cells: list[str]) -> list[str]:
    """A mark that stands alone, such as the comma's tag in Penn Treebank, is itself a tag."""
    return [tag for cell in cells for tag in re.findall(r"[^\s,;|]+", cell) or [cell]]


def _are_numbered(rows: list[list[str]]) -> bool:
    """pandas writes row numbers from 0, and R from 1."""
    return any(
        all(cells[0] == str(place) and len(cells) > 2 for place, cells in enumerate(rows, start))
        for start in (0, 1)
    )


def _refuse_late_words(path: str, lines: dict[int, str]) -> None:
    for number, line in lines.items():
        if _HEADER_WITH_LATE_WORDS.match(line):
            raise InputError(
                f"{path}, line {number}: this header puts the words in a later column. Set "
                f"{SETTING}; or, if they are in the first column, add the header word,tag."
            )


def _is_header(cells: list[str]) -> bool:
    first, second = [*cells, ""][:2]
    return bool(_WORD_HEADING.fullmatch(first) and _TAG_HEADING.fullmatch(second))
