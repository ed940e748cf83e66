"""This module finds the texts and the scores in n-best lists and in their references."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.nbest_layouts import (
    HYPOTHESIS,
    LINE,
    PREDICTED,
    REFERENCE,
    TRUE,
    UTTERANCE,
    WEIGHTS,
    has_ranks,
    read_entries,
)
from loglin_jax.formats.reading import clean
from loglin_jax.formats.tables import TOTAL, matching, named
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike

_RANK = r"((hyp(othesis)?|nbest)[ _-]?)?rank|(hyp(othesis)?|nbest)[ _-]?(no|nr|num(ber)?|index)"
_SCORE = r".*(score|acoustic|cost|prob|logp|likelihood).*|am|lm"
# These columns have numbers that are no scores, or that rescoring itself wrote.
_NOT_SCORES = (
    r"n|index|(.*[ _-])?id|key|[wc]er|errors|total|log10_prob|unknown|duration|offset|start|end"
)


class Hypothesis(NamedTuple):
    utterance: str
    text: str
    scores: dict[str, float]  # the other scores, by name
    rank: float | None = None  # in the recogniser's own order, if the list gives that


class NbestList(NamedTuple):
    hypotheses: list[Hypothesis]
    name: str = "the list"  # in messages
    weight: float | None = None  # 1 or −1, if its layout says that it has scores or costs


def read_nbest(
    path: PathLike,
    encoding: str = "utf-8-sig",
    format: str | None = None,
    column: str | None = None,
) -> NbestList:
    """Reads hypotheses and their scores, and warns of the columns that it leaves out."""
    heading = named(column) if column else HYPOTHESIS
    layout, rows = read_entries(os.fspath(path), Layout(format, encoding=encoding), heading)
    entries = [(where, *_take_text(row, where, heading), row) for where, row in rows]
    scores = {k for _, row in rows for k, x in row.items() if _may_be_score(k, x)}
    ranks = sorted(matching(scores, _RANK))
    scores -= {*ranks, *matching(scores, _NOT_SCORES)}
    if left_out := {name for _, row in rows for name in row} - scores - set(ranks[:1]):
        warn(f"These columns of {path} are not used as scores: {', '.join(sorted(left_out))}.")
    if all(re.fullmatch(r"[-+]?\d*[.,]\d+|-\d+", text) for _, _, text, _ in entries):
        raise InputError(f"{path} has numbers for hypotheses. Put the text after the utterance.")
    hypotheses = checked(
        (where, utterance, text, {k: x for k, x in row.items() if k in scores})
        for where, utterance, text, row in entries
    )
    if not ranks and has_ranks([h.utterance for h in hypotheses]):
        raise InputError(
            f"No utterance of {path} has two hypotheses. Take Kaldi's -1 and -2 off their names, "
            "or give Kaldi's own folder."
        )
    if ranks:
        given = (_score(row.get(ranks[0]), ranks[0], where) for where, row in rows)
        hypotheses = [h._replace(rank=rank) for h, rank in zip(hypotheses, given, strict=True)]
    return NbestList(hypotheses, os.fspath(path), WEIGHTS.get(layout))


def checked(rows: Iterable[tuple[str, str, str, Mapping[str, Any]]]) -> list[Hypothesis]:
    """Returns the hypotheses of rows (place, utterance, text, scores), and refuses bad scores."""
    hypotheses: list[Hypothesis] = []
    for where, utterance, text, given in rows:
        scores = {name: _score(value, name, where) for name, value in given.items()}
        if hypotheses and scores.keys() != hypotheses[0].scores.keys():
            here, first = (", ".join(row) or "none" for row in (scores, hypotheses[0].scores))
            raise InputError(
                f"{where} has other scores ({here}) than the first row ({first}). "
                "Give every row the same."
            )
        hypotheses.append(Hypothesis(utterance, text, scores))
    if not hypotheses:
        raise InputError("There are no hypotheses. Give one or more.")
    return hypotheses


def read_references(
    path: PathLike,
    encoding: str = "utf-8-sig",
    *,
    format: str | None = None,
    utterances: Collection[str] = (),
) -> dict[str, str]:
    """Returns the true text of each utterance. It may be plain if `utterances` are numbers."""
    numbers = set(utterances) if _is_numbered(utterances) else set()
    references: dict[str, str] = {}
    layout = Layout(format, encoding=encoding, prefix="--references_")
    for where, record in read_entries(os.fspath(path), layout, REFERENCE, numbers)[1]:
        utterance, text = _take_text(record, where, REFERENCE)
        if "score1" in record:
            raise InputError(f"{where} has over two cells. Give an utterance, a tab and its text.")
        if references.setdefault(utterance, text) != text:
            raise InputError(f"{where}: {utterance} has a second reference. Keep one.")
    return references


def _is_numbered(utterances: Iterable[str]) -> bool:
    """Returns whether a list has numbers for names, as those of Moses and Vosk do."""
    return all(str(name).isdecimal() for name in utterances)


def matched(references: Mapping[str, str], utterances: Sequence[str]) -> dict[str, str]:
    """Returns the references, each under its utterance's name if the list has that utterance.

    A name may differ in case, and may have a speaker and a hyphen before it, as ESPnet writes it.
    """
    if not (wanted := {str(x).casefold(): x for x in utterances if x not in references}):
        return dict(references)
    heard, found = set(utterances), dict[str, str]()
    for key, text in references.items():
        steps = [] if key in heard else str(key).casefold().split("-")
        endings = ("-".join(steps[k:]) for k in range(len(steps)))
        name = next(filter(None, map(wanted.get, endings)), key)
        if name in found:
            raise InputError(
                f"{name} matches two references, such as {key}. Give both lists one id."
            )
        found[name] = text
    is_plain = all(str(key).startswith(LINE) for key in references)
    if heard.isdisjoint(found) and (is_plain or _is_numbered(utterances)):
        return _in_order(list(references.values()), utterances)
    if missing := [name for name in utterances if name not in found]:
        raise InputError(f"The utterance {missing[0]} has no reference. Add one.")
    return found


def _in_order(texts: list[str], utterances: Sequence[str]) -> dict[str, str]:
    """Pairs the texts with the utterances, in the order of their numbers if they have any."""
    names = sorted(utterances, key=int) if _is_numbered(utterances) else list(utterances)
    filled = list(filter(None, texts))
    if len(filled) == len(names):
        return dict(zip(names, filled, strict=True))
    if names[0] == "0" and _is_numbered(names):  # as in Moses, which may skip one that it failed on
        names = [str(k) for k in range(max(len(texts), len(names)))]
    if set(utterances) - set(names[: len(texts)]) or any(texts[len(names) :]):
        raise InputError(
            f"The {len(filled):,} references do not fit the {len(utterances):,} utterances, and "
            "have no names to match them by. Give one for each, in the same order."
        )
    return dict(zip(names, texts, strict=False))


def _take_text(record: dict[str, Any], where: str, text_heading: str) -> tuple[str, str]:
    """Takes the utterance and the text out of the record."""
    taken = []
    for meant, heading in {"utterance": UTTERANCE, "text": text_heading}.items():
        names = matching(record, heading)
        # Beside a column that says which text it has, one that is just called text has the other.
        names = matching(names, f"{PREDICTED}|{TRUE}") or names
        names = [meant] if meant in names else names
        if len(names) > 1:
            raise InputError(f"{where}: {' or '.join(names)} may be the {meant}. Name it {meant}.")
        taken.append(record.pop(names[0]) if names else None)
    utterance, text = taken
    if not isinstance(utterance, str | int) or not isinstance(text, str):
        raise InputError(f"{where} lacks an utterance or a text. Give both.")
    if re.fullmatch(TOTAL, str(utterance)) and not re.search(r"[^\W\d]", text):
        raise InputError(f"{where} is a row of totals. Delete it.")
    return clean(str(utterance)), " ".join(clean(text).split())


def _may_be_score(name: str, value: Any) -> bool:
    """Judges loosely, so that a badly written score is refused and not left out."""
    if matching([name], _SCORE) and not isinstance(value, list | dict):
        return True
    return bool(re.fullmatch(r"(?i)\W*(\d[\d\We]*|nan|inf\w*)", str(value)))


def _score(value: Any, name: str, where: str) -> float:
    try:
        if math.isfinite(score := float(value)) and not isinstance(value, bool):
            return score
    except (ValueError, TypeError, OverflowError):
        pass
    raise InputError(
        f"{where}: {name} is {value!r}, not a finite number such as -12.5. "
        "If this is a header, name its columns utterance and text."
    )
