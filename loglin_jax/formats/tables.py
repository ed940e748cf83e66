"""Finding a table's header and the columns that are wanted, and reading the rows below it."""

import itertools
from collections.abc import Iterator, Sequence

from loglin_jax.formats import delimited, looks
from loglin_jax.formats.reading import clean
from loglin_jax.runtime.errors import InputError

MOST_TITLE_LINES = 10
LINES_THAT_VOTE = 20  # for the separator of a table without a header

# Each with its line's number, and its cells under their headings.
Rows = Iterator[tuple[int, dict[str, str]]]


def read(
    lines: Iterator[str],
    path: str,
    prefix: str,
    texts: Sequence[str],
    groups: Sequence[str],
    trusting: bool,
) -> tuple[list[str], Rows]:
    """The headings of the first of `texts` that it has and of the `groups`, and the rows.

    Columns that are given by number say that there is no header, which is checked unless we are
    `trusting`. `prefix` starts settings' names.
    """
    if by_number := all(name.isdigit() for name in [*texts, *groups]):
        first = list(itertools.islice(lines, LINES_THAT_VOTE))
        lines, options = itertools.chain(first, lines), _numbered_columns(first)
        if not trusting:
            _refuse_header(first, path, prefix)
    else:
        options = _possible_headers(lines)
    widest: list[str] = []
    for number, separator, header in options:
        known, widest = {_folded(name): name for name in header}, max(widest, header, key=len)
        text = [known[name] for name in map(_folded, texts) if name in known][:1]
        if not (text and all(_folded(name) in known for name in groups)):
            continue
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
        if text[0] in (keys := [known[_folded(name)] for name in groups]):
            raise InputError(f"{prefix}group names the words' own column. Change it.")
        rows = delimited.rows_of(lines, separator, path, number + 1)
        return text + keys, _named(rows, header, text[0], path, by_number and separator == "\t")
    if not widest:
        raise InputError(f"{path} is empty. Give a table with a header.")
    raise InputError(
        f"{path} has no column {' and '.join([texts[0], *groups])}, but: {', '.join(widest):.200}. "
        f"Set {prefix}column to the text's name, or its number if there is no header. If each row "
        f"is a word, {prefix}group names its sentence. For plain text, set {prefix}format=text."
    )


def _folded(name: str) -> str:
    return clean(name).lower()


def _possible_headers(lines: Iterator[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each of the first lines, cut at each separator. The lines after it are left unread."""
    filled = ((number, line.strip("\n ")) for number, line in enumerate(lines, 1) if line.strip())
    for number, line in itertools.islice(filled, MOST_TITLE_LINES):
        cut = {x: delimited.cells_of(line, x) for x in ("\t" if "\t" in line else "\t,;|")}
        for separator in sorted(cut, key=lambda x: -len(cut[x])):
            yield number, separator, cut[separator]


def _numbered_columns(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    separator, rows = _cut(lines)
    if rows:
        yield 0, separator, [str(k + 1) for k in range(len(rows[0]))]


def _cut(lines: list[str]) -> tuple[str, list[list[str]]]:
    """The separator is one that every line has. Of several, it is the rarest in a sentence."""
    filled = [line.strip("\n ") for line in lines if line.strip()]
    cut = {x: [delimited.cells_of(line, x) for line in filled] for x in "\t|;,"}
    separator = max(cut, key=lambda x: sum(len(cells) > 1 for cells in cut[x]))
    return separator, cut[separator]


def _refuse_header(lines: list[str], path: str, prefix: str) -> None:
    rows = _cut(lines)[1]
    if rows and looks.is_header(rows[0], rows[1:]):
        raise InputError(
            f"{path} has a header, which a column's number would read as text. "
            f"Set {prefix}column to a name in it: {', '.join(rows[0]):.200}."
        )


def _named(
    rows: Iterator[tuple[int, list[str]]], header: list[str], text: str, path: str, may_widen: bool
) -> Rows:
    for number, cells in rows:
        if not any(cells) or cells[: len(header)] == header:  # files that were joined repeat it
            continue
        if any(cells[len(header) :]):
            if not may_widen:
                raise InputError(
                    f"{path}, line {number} has more cells than the first row. Quote the text, "
                    "and give every column a heading."
                )
            header = [str(k + 1) for k in range(len(cells))]
        if len(cells) <= header.index(text):
            raise InputError(
                f"{path}, line {number} ends before the column {text}. Put each row on one line, "
                "with all its cells."
            )
        pairs = itertools.zip_longest(header, cells[: len(header)], fillvalue="")
        yield number, {name: cell for name, cell in pairs if name}
