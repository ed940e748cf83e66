"""The layouts of n-best lists and their references. Each reader gives rows of named cells."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from loglin_jax.formats import layouts, looks
from loglin_jax.formats.delimited import cells_of, separator_of
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import ending_of
from loglin_jax.runtime.errors import InputError, suggest

UTTERANCE = r"(?i)(utt|utterance|segment|audio)([ _-]?id)?|id|key|audio_filepath"
_TEXT = r"(?i)text|words|sentence|transcript(ion)?|"
PREDICTED, TRUE = "(hyp(othesis)?|pred(iction|icted)?)([ _-]?text)?", "ref(erence)?([ _-]?text)?"
HYPOTHESIS, REFERENCE = _TEXT + PREDICTED, _TEXT + TRUE

# Where a row stands, and its cells under their names.
Row = tuple[str, dict[str, Any]]


def matching(names: Iterable[str], heading: str) -> list[str]:
    return [name for name in names if re.fullmatch(heading, name)]


def read_rows(path: str, layout: Layout, heading: str) -> tuple[str, list[Row]]:
    """Returns the layout's name and the rows. `heading` is the pattern of the text's column."""
    if layout.format not in (None, *READERS):
        advice = suggest(str(layout.format), READERS)
        raise InputError(f"{layout.prefix}format cannot be {layout.format}. {advice}")
    is_folder = os.path.isdir(path) and layout.format in (None, "espnet")
    lines = [] if is_folder else [line.rstrip("\n") for line in layout.lines(path)]
    name = layout.format or ("espnet" if is_folder else _name_for(path, lines, layout, heading))
    if not (found := list(READERS[name](lines, path, layout, heading))):
        raise InputError(f"{path} is empty. Give an utterance, a tab and a text on each line.")
    return name, found


def _name_for(path: str, lines: list[str], layout: Layout, heading: str) -> str:
    filled, ending = [line for line in lines if line.strip()], ending_of(path)
    if re.match(r"\s*(\[\s*)?{", "".join(filled[:9])):
        return "json" if ending == "json" else "jsonl"
    look = looks.of(filled[: looks.LINES])
    if is_moses := filled and all(line.count("|||") > 1 for line in filled[:9]):
        like = "moses"
    elif ending == "trn" or (look and look.format == "trn"):
        like = "trn"
    else:
        return "kaldi" if heading == REFERENCE and _separator(lines) == " " else "table"
    if ending != ("nbest" if is_moses else "trn"):
        raise InputError(f"{path} looks like {like}. Set {layout.prefix}format={like}, or =table.")
    return like


def _separator(lines: list[str]) -> str:
    """It is what ends the utterance's name. Any later one may be part of the text."""
    return separator_of([line if "\t" in line else line.strip().split(" ")[0] for line in lines])


def _with_ids(lines: list[str], path: str, layout: Layout, name: str) -> Iterator[Row]:
    for record in layouts.READERS[name](lines, path, layout):
        yield f"{path}, line {record.line}", {"utterance": record.fields["id"], "text": record.text}


def _jsonl(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Row]:
    return ((f"{path}, line {number}", row) for number, row in layouts.objects(lines, path))


def _json(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Row]:
    """A list of rows; or for each utterance its hypotheses, listed or named, and any `ref`."""
    try:
        whole = json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") != "Extra data":
            raise InputError(f"{path} is not JSON: {error}. Check that it is whole.") from None
        whole = None
    if not isinstance(whole, list | dict) or (
        isinstance(whole, dict) and matching(whole, UTTERANCE)
    ):
        yield from _jsonl(lines, path, layout, heading)  # many tools name JSON Lines so
        return
    for name, held in whole.items() if isinstance(whole, dict) else enumerate(whole, 1):
        where, rows = f"{path}, entry {name}", [held]
        if isinstance(whole, dict) and heading != REFERENCE and isinstance(held, dict):
            rows = [row for key, row in held.items() if not re.fullmatch("(?i)ref(erence)?", key)]
        elif isinstance(whole, dict) and isinstance(held, list):
            rows = held
        for row in rows:
            row = {"text": row} if isinstance(row, str) else row
            if not isinstance(row, dict):
                raise InputError(f"{where} holds {row!r:.40}. Give objects with a text and scores.")
            yield where, row | ({"utterance": name} if isinstance(whole, dict) else {})


def _moses(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Row]:
    """The fourth field is the weighted sum of the third's scores, so it stands for them."""
    for number, line in enumerate(lines, 1):
        fields, where = [field.strip() for field in line.split("|||")], f"{path}, line {number}"
        if len(fields) >= 4:
            yield (
                where,
                {"utterance": fields[0], "text": fields[1], "score": fields[3], "rank": number},
            )
        elif line.strip():
            raise InputError(f"{where} is not: number ||| text ||| scores ||| total. Mend it.")


def _espnet(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Row]:
    """A folder for each rank, with its `text` and its `score`, perhaps once for each job."""
    ranks = {x: int(x.name.partition("best")[0]) for x in Path(path).rglob("[0-9]*best_recog")}
    if not ranks:
        raise InputError(f"{path} has no 1best_recog in it. Give ESPnet's folder, or one file.")
    rows: dict[str, list[Row]] = {}
    for folder in sorted(ranks, key=lambda folder: (ranks[folder], folder)):
        texts, scores = (
            list(_with_ids(list(layout.lines(file)), file, layout, "kaldi"))
            for file in (str(folder / "text"), str(folder / "score"))
        )
        score_of = {row["utterance"]: row["text"] for _, row in scores}
        if score_of.keys() != {row["utterance"] for _, row in texts}:
            raise InputError(f"The text and the score in {folder} differ in utterances. Mend them.")
        for where, row in texts:
            score = re.sub(r"^tensor\(([^,]*)(,.*)?\)$", r"\1", score_of[row["utterance"]])
            ranked = row | {"score": score, "rank": ranks[folder]}
            rows.setdefault(row["utterance"], []).append((where, ranked))
    return (row for of_utterance in rows.values() for row in of_utterance)


def _table(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Row]:
    if (separator := _separator(lines)) == " ":
        raise InputError(f"{path} has no tabs. Put them between utterance, text and scores.")
    cut = enumerate((cells_of(line, separator) for line in lines), 1)
    rows = [(f"{path}, line {number}", cells) for number, cells in cut if any(cells)]
    header: list[str] = []
    named = [k for k, (_, cells) in enumerate(rows[:5]) if matching(cells, UTTERANCE)]
    if places := [k for k in named if matching(rows[k][1], heading)]:
        header, rows = rows[places[0]][1], rows[places[0] + 1 :]  # whatever is above it is a title
    elif named == [0]:
        raise InputError(
            f"{path} has no column for the text, but: {', '.join(rows[0][1]):.200}. "
            f"Add one named text{', or set --column' if layout.prefix == '--' else ''}."
        )
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
    for where, cells in rows:
        if len(cells) == 1 and " " in cells[0]:
            raise InputError(f"{where} has one cell. Put a tab after the utterance.")
        if header and any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Quote the text.")
        names = header or ["utterance", "text", *(f"score{k}" for k in range(1, len(cells) - 1))]
        if cells != header:  # files that were joined repeat it
            blank = dict.fromkeys(matching(names, heading), "")
            yield where, blank | {n: x for n, x in zip(names, cells, strict=False) if n and x}


READERS: dict[str, Callable[[list[str], str, Layout, str], Iterable[Row]]] = {
    "table": _table,
    "jsonl": _jsonl,
    "json": _json,
    "moses": _moses,
    "espnet": _espnet,
    "kaldi": lambda lines, path, layout, _: _with_ids(lines, path, layout, "kaldi"),
    "trn": lambda lines, path, layout, _: _with_ids(lines, path, layout, "trn"),
}
