"""N-best lists and their references, as tables or JSON Lines."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from loglin_jax.errors import InputError
from loglin_jax.files import PathLike
from loglin_jax.text.delimited import cells_of, separator_of
from loglin_jax.text.reading import clean, read_lines

_HEADINGS = {
    "utterance": re.compile(r"(?i)(utt(erance)?[ _-]?(id)?|id|key)"),
    "text": re.compile(r"(?i)text|hyp(othesis)?|ref(erence)?|sentence|transcript(ion)?"),
}
# A line's number, and its cells under their names.
Record = tuple[int, dict[str, Any]]


class Hypothesis(NamedTuple):
    utterance: str
    text: str
    scores: dict[str, float]  # the other scores, by name


def read_nbest(path: PathLike, encoding: str = "utf-8-sig") -> list[Hypothesis]:
    hypotheses: list[Hypothesis] = []
    for number, record in _records(path, encoding, spaced=False):
        where = f"{path}, line {number}"
        utterance, text = _named_text(record, where)
        scores = {name: _score(value, name, where) for name, value in record.items()}
        if hypotheses and scores.keys() != hypotheses[0].scores.keys():
            here, first = (", ".join(own) or "none" for own in (scores, hypotheses[0].scores))
            raise InputError(
                f"{where} has other scores ({here}) than the first row ({first}). "
                "Give every row the same."
            )
        hypotheses.append(Hypothesis(utterance, text, scores))
    return hypotheses


def read_references(path: PathLike, encoding: str = "utf-8-sig") -> dict[str, str]:
    references: dict[str, str] = {}
    for number, record in _records(path, encoding, spaced=True):
        where = f"{path}, line {number}"
        utterance, text = _named_text(record, where)
        if "score1" in record:
            raise InputError(f"{where} has over two cells. Give an utterance, a tab and its text.")
        if references.setdefault(utterance, text) != text:
            raise InputError(f"{where}: {utterance} has a second reference. Keep one.")
    return references


def _records(path: PathLike, encoding: str, spaced: bool) -> list[Record]:
    """`spaced` allows Kaldi's layout: the utterance, a space, and the text."""
    lines = [line.rstrip("\n") for line in read_lines(path, encoding, "--encoding")]
    is_json = next(filter(None, map(str.strip, lines)), "").startswith(("{", "[{"))
    records = list(_json_records(path, lines) if is_json else _table_records(path, lines, spaced))
    if not records:
        raise InputError(f"{path} is empty. Give an utterance, a tab and a text on each line.")
    return records


def _json_records(path: PathLike, lines: list[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield number, {_heading(key): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError):
            message = f"{path}, line {number} is not a JSON object. Put one on each line."
            raise InputError(message) from None


def _table_records(path: PathLike, lines: list[str], spaced: bool) -> Iterator[Record]:
    # The first separator is the one that ends the utterance's name. Later ones may be text.
    separator = separator_of(
        [line if "\t" in line else line.strip().split(" ")[0] for line in lines]
    )
    if separator == " " and not spaced and any(map(str.strip, lines)):
        raise InputError(f"{path} has no tabs. Put them between utterance, text and scores.")
    if separator == " ":
        cut = [line.split(maxsplit=1) for line in lines]
    else:
        cut = [cells_of(line, separator) for line in lines]
    rows = [(number, cells) for number, cells in enumerate(cut, 1) if any(cells)]
    names = ["utterance", "text"]
    for place, (_, cells) in enumerate(rows[:5]):
        if set(_HEADINGS) <= set(headings := list(map(_heading, cells))):
            names, rows = headings, rows[place + 1 :]  # whatever is above a header is a title
            break
    headed = names != ["utterance", "text"] or len(rows) < sum(map(any, cut))
    if len(set(filter(None, names))) < len(list(filter(None, names))):
        raise InputError(f"{path} has two columns of one name. Rename one.")
    for number, cells in rows:
        if separator != " " and len(cells) == 1 and " " in cells[0]:
            raise InputError(f"{path}, line {number} has one cell. Put a tab after the utterance.")
        if headed and any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {number} has more cells than the header. Quote the text."
            )
        own = names + [f"score{k}" for k in range(1, len(cells) - 1)]
        yield number, {"text": ""} | {n: x for n, x in zip(own, cells, strict=False) if n and x}


def _heading(name: str) -> str:
    return next((meant for meant, form in _HEADINGS.items() if form.fullmatch(name)), name)


def _named_text(record: dict[str, Any], where: str) -> tuple[str, str]:
    """Takes the utterance and the text out of the record."""
    utterance, text = record.pop("utterance", None), record.pop("text", None)
    if not isinstance(utterance, str | int) or not isinstance(text, str):
        raise InputError(f"{where} lacks an utterance or a text. Give both.")
    return clean(str(utterance)), " ".join(clean(text).split())


def _score(value: Any, name: str, where: str) -> float:
    try:
        if math.isfinite(score := float(value)) and not isinstance(value, bool):
            return score
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f"{where}: {name} is {value!r}, not a finite number such as -12.5. "
        "After the utterance and the text, give only scores."
    )
