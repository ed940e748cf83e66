"""These tests tell which layout a file's first lines look like, and only ever lead to refusals."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from loglin_jax.formats import tables
from loglin_jax.formats.tables import cells_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.folders import Found

LINES = 40  # how many lines are looked at
LONGEST = 5000  # and how many characters of each
_HEADING = re.compile(
    r"(?i)text|sentences?|words?|tokens?|item|condition|id|\w+_(id|text)|label|transcript(ion)?"
)
_NUMBER = r"[-+]?\d[-\d.,e]*"
_ENDS_SENTENCE = re.compile(r"[.!?:。！？]\W*$")
_TAG = re.compile(r"[-A-Z_$.,:`'()#]+[-\w$]*")
_ID = re.compile(r"[\w.:@/+-]*\w", re.ASCII)
# What may stand before a paragraph: nothing, a bullet, a letter, or a number that has no padding.
_MARK = r"\W*(\d{1,4}([.:]\d{1,3})*[a-z]?|[A-Za-z]|[ivxl]+|[IVXL]+)?\W*"

Lines = Sequence[str]


class Look(NamedTuple):
    """A look says how to tell that a file has some layout."""

    format: str
    description: str
    fits: Callable[[Lines], bool]  # is given the first lines, blank ones too
    remedy: str = ""  # what to do, if naming the layout is not enough


def sampled(
    lines: Iterable[str], name: str, check: Callable[[list[str]], None], ahead: bool
) -> Iterator[str]:
    """Yields the lines of the text `name`, and hands the first to `check`, which may refuse them.

    A pipe is not read `ahead`, since whoever writes to it may be waiting for an answer.
    """
    lines = iter(lines)
    if isinstance(name, Found) and not name.is_checked:
        return lines
    return itertools.chain(_first_lines(lines, check, ahead), lines)


def _first_lines(
    lines: Iterator[str], check: Callable[[list[str]], None], ahead: bool
) -> Iterator[str]:
    first = []
    try:
        for line in itertools.islice(lines, LINES):
            first.append(line)
            if not ahead:
                yield line
    except InputError:  # the lines before a bad one can still be scored
        if ahead:
            yield from first
        raise
    check([line[:LONGEST].strip("\n ") for line in first])
    if ahead:
        yield from first


def of(lines: Lines) -> Look | None:
    """Returns the layout that these lines look like, or None for plain text."""
    return next((look for look in LOOKS if _filled(lines) and look.fits(lines)), None)


def is_header(cells: list[str], below: Sequence[list[str]]) -> bool:
    """Returns whether a row has no numbers, and is named as a heading or unlike those below."""
    if any(re.fullmatch(_NUMBER, cell) for cell in cells):
        return False
    columns = [(name, column) for name, *column in zip(cells, *below, strict=False) if name]
    above_numbers = any(_all_match(_NUMBER)(column) for _, column in columns)
    above_phrases = any(_all_match(r"\S+( +\S+)+", 2)(column) for _, column in columns)
    are_names = _all_match(r"[^\W\d][\w.]*\w")(cells)
    return above_numbers or (above_phrases and are_names) or any(map(_HEADING.fullmatch, cells))


def starts_with_words(lines: Lines) -> bool:
    """Returns whether most lines start with a word that the text also has elsewhere."""
    firsts, others = _firsts_and_others(lines)
    return 2 * sum(x.isalpha() and x.lower() in others for x in firsts) > max(len(firsts), 2)


def _filled(lines: Lines) -> list[str]:
    return [line for line in lines if line.strip()]


def _all_match(pattern: str, least: int = 1) -> Callable[[Lines], bool]:
    """Returns a test that there are so many filled lines, and that all match the pattern."""

    def fits(lines: Lines) -> bool:
        filled = _filled(lines)
        return len(filled) >= least and all(re.fullmatch(pattern, line) for line in filled)

    return fits


def _firsts_and_others(lines: Lines) -> tuple[list[str], set[str]]:
    rows = [line.split() for line in _filled(lines)]
    return [row[0] for row in rows], {word.lower() for row in rows for word in row[1:]}


def _is_treebank(lines: Lines) -> bool:
    return _all_match(r"[\d.-]+(\t[^\t]*){9}")([line for line in lines if not line.startswith("#")])


def _is_tagged(lines: Lines) -> bool:
    """Returns whether the lines are rows of one width, with a column of tags that recur."""
    rows = [line.split() for line in _filled(lines) if not line.startswith(("# ", "-DOCSTART-"))]
    is_cut = any(not line.strip() for line in lines[1:-1]) or len(rows) > 20
    if not (is_cut and len(rows) > 3 and len({len(row) for row in rows}) == 1):
        return False
    return any(
        all(map(_TAG.fullmatch, column))
        and len(set(column)) < len({row[0] for row in rows})
        # A text in capitals has no lower case in its first column either.
        and any(row[0] != row[0].upper() or not row[0].isascii() for row in rows)
        for column in list(zip(*rows, strict=True))[1:]
    )


def _is_chat(lines: Lines) -> bool:
    return _all_match(r"[@\t].*|[*%]\w+:\s.*")(lines) and bool(
        {"@UTF8", "@Begin"}.intersection(lines)
    )


def _has_ids(lines: Lines) -> bool:
    """Returns whether the first words all differ, and are neither used nor spelt as words are."""
    firsts, others = _firsts_and_others(lines)
    if not others or len(set(firsts)) < len(firsts) or not all(map(_ID.fullmatch, firsts)):
        return False
    if any(name.lower() in others and not name.isdigit() for name in firsts):
        return False
    if _all_match(_MARK)(firsts):
        return len(firsts) > 1 and len(set(map(len, firsts))) == 1 and _all_match(r"0\d\d+")(firsts)
    if _all_match(r".*(_|[a-zA-Z].*\d|\d-\d+-\d|\d{5}|\d[a-zA-Z]+\d).*")(firsts):
        return len(firsts) > 2 or min(map(len, firsts)) > 3
    # Without digits or underscores, ids show by their hyphens, or by one length and one start.
    is_regular = len(set(map(len, firsts))) == 1 and len({name[:2] for name in firsts}) == 1
    is_alike = len({name[:3] for name in firsts}) == 1 and _all_match(r"\S+( +\S+){2,}")(lines)
    return len(firsts) > 3 and (is_regular or is_alike or _all_match(r"\w+(-\w+)+")(firsts))


def _is_table(lines: Lines) -> bool:
    lines = _filled(lines)
    for number, separator, head in tables.possible_headers(lines[:-1], title_lines=2):
        body = [cells_of(line, separator) for line in lines[number:]]
        misfits = sum(len(cells) != len(head) for cells in body)
        if len(head) < 2 or 10 * misfits > 1 + len(body):
            continue
        is_headed = any(map(_HEADING.fullmatch, head)) or (len(body) > 1 and is_header(head, body))
        has_phrases = separator != "\t" and any(len(name.split()) > 2 for name in head)
        is_prose = has_phrases or f"{separator} " in lines[number - 1]
        if (is_headed and not is_prose) or (separator in "\t|" and _has_columns(body)):
            return True
    return False


def _has_columns(rows: list[list[str]]) -> bool:
    """Returns whether a column has only numbers or only phrases, so tabs are not just spaces."""
    columns = list(zip(*rows, strict=False))
    # A number or a bullet before each paragraph is no column, but a label that recurs is.
    labels = [cells[0] for cells in rows if cells[0].isalnum()]
    has_marks = len(columns) == 2 and _all_match(_MARK, 0)(columns[0])
    if has_marks and 2 * len(set(labels)) >= len(labels):
        return False
    return any(map(_all_match(r"[-\d.]+|\S+( +\S+){2,}", 2), columns))


def _is_wrapped(lines: Lines) -> bool:
    """Returns whether lines break where the next word would not fit, and so inside sentences.

    Verse breaks its lines short of the margin, often at a comma, and mostly before a capital.
    """
    lines = [" ".join(line.split()) for line in lines]
    width = sorted(map(len, lines))[len(lines) * 14 // 15]  # a line or two may be too long
    pairs = [(line, after) for line, after in itertools.pairwise(lines) if line and after]
    broken = [(line, after) for line, after in pairs if not re.search(r"[.,;:!?—]\W*$", line)]
    # A margin that was set by eye is a little ragged.
    full = sum(len(line) + 1 + len(after.split()[0]) > 0.92 * width for line, after in broken)
    goes_on = sum(not after[0].isupper() for _, after in broken)
    is_verse = full / 0.8 < len(broken) or 2 * goes_on < len(broken)
    if width > 135 or len(broken) < 0.6 * len(pairs) or is_verse:
        return False
    ends = [line for line, after in itertools.pairwise([*lines, ""]) if line and not after]
    if len(broken) == len(pairs) > 1 and len(ends) > 1 and all(map(_ENDS_SENTENCE.search, ends)):
        return True
    inner_ends = re.findall(r"(\w{3})[.!?]\W* +\W*(\w\w)", "\n".join(lines))
    return len(broken) > 4 and any(end.islower() and start.istitle() for end, start in inner_ends)


def _is_wrapped_without_gaps(lines: Lines) -> bool:
    return len(lines) > 5 and all(map(str.strip, lines[1:-1])) and _is_wrapped(lines)


LOOKS = (
    Look("jsonl", "JSON Lines", _all_match(r'\s*\{\s*".*":.*')),
    Look("conllu", "a treebank", _is_treebank),
    Look("chat", "a CHAT transcript", _is_chat),
    Look("counts", "n-grams with their counts", _all_match(r"[^\t]+\t\d+", 2)),
    Look("conll", "words with their tags", _is_tagged),
    Look(
        "trn", "sclite's transcripts", _all_match(r".*\s\((?=.*[a-zA-Z_-])[\w.-]*[\d_][\w.-]*\)", 2)
    ),
    Look("kaldi", "a transcript with an id on each line", _has_ids),
    Look("table", "a table", _is_table),
    Look(
        "paragraphs",
        "prose whose lines are wrapped",
        _is_wrapped_without_gaps,
        "Put a blank line after each paragraph, and name the layout paragraphs",
    ),
    Look("paragraphs", "paragraphs whose lines are wrapped", _is_wrapped),
)
