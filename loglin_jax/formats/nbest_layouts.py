"""Each layout of n-best lists and references has a reader here, from lines to named cells."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from loglin_jax.formats import layouts, looks, tables
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import ending_of
from loglin_jax.formats.tables import ANY_SPACE, matching
from loglin_jax.runtime.errors import InputError, suggest

# These are the patterns of the columns' headings.
UTTERANCE = r"(utt|utterance|segment|audio)([ _-]?id)?|id|key|audio_filepath"
PREDICTED = "(hyp(othesis)?|pred(iction|icted)?)([ _-]?text)?"
TRUE = "ref(erence)?([ _-]?text)?"
_TEXT = "text|words|sentence|transcript(ion)?"
HYPOTHESIS = f"{_TEXT}|{PREDICTED}"
REFERENCE = f"{_TEXT}|{TRUE}"

# An entry has its place in the file, for messages, and its cells under their headings.
Entry = tuple[str, dict[str, Any]]


def read_entries(path: str, layout: Layout, heading: str) -> tuple[str, list[Entry]]:
    """Returns the layout's name and the entries. `heading` is the pattern of the text's column."""
    if layout.format and layout.format not in READERS:
        advice = suggest(layout.format, READERS)
        raise InputError(f"{layout.prefix}format cannot be {layout.format}. {advice}")
    is_folder = os.path.isdir(path) and layout.format in (None, "espnet")
    lines = [] if is_folder else [line.rstrip("\n") for line in layout.lines(path)]
    name = layout.format or ("espnet" if is_folder else _name_for(path, lines, layout, heading))
    entries = list(READERS[name](lines, path, layout, heading))
    if not entries:
        raise InputError(f"{path} is empty. Give an utterance, a tab and a text on each line.")
    return name, entries


def _name_for(path: str, lines: list[str], layout: Layout, heading: str) -> str:
    filled = [line for line in lines if line.strip()]
    ending = ending_of(path)
    if re.match(r"\s*(\[\s*)?{", "".join(filled[:9])):
        return "json" if ending == "json" else "jsonl"
    look = looks.of(filled[: looks.LINES])
    if is_moses := filled and all(line.count("|||") > 1 for line in filled[:9]):
        like = "moses"
    elif ending == "trn" or (look and look.format == "trn"):
        like = "trn"
    else:
        return "kaldi" if heading == REFERENCE and _separator(lines) == ANY_SPACE else "table"
    if ending != ("nbest" if is_moses else "trn"):
        raise InputError(f"{path} looks like {like}. Set {layout.prefix}format={like}, or =table.")
    return like


def _separator(lines: list[str]) -> str:
    """Returns what ends the utterances' names. A comma after a space is part of the text."""
    return tables.separator_of_list(x if "\t" in x else x.strip().split(" ")[0] for x in lines)


def _with_ids(lines: Iterable[str], path: str, layout: Layout, name: str) -> Iterator[Entry]:
    for record in layouts.READERS[name](lines, path, layout):
        yield f"{path}, line {record.line}", {"utterance": record.fields["id"], "text": record.text}


def _jsonl(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    return ((f"{path}, line {number}", row) for number, row in layouts.objects(lines, path))


def _json(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    """Yields the objects of a list, or those that an object holds for each utterance."""
    try:
        whole = json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") != "Extra data":
            raise InputError(f"{path} is not JSON: {error}. Check that it is whole.") from None
        whole = None
    if isinstance(whole, list):
        for number, held in enumerate(whole, 1):
            yield _json_entry(f"{path}, entry {number}", held, {})
    elif isinstance(whole, dict) and not matching(whole, UTTERANCE):
        for name, held in whole.items():
            if isinstance(held, dict) and heading != REFERENCE:
                held = [x for key, x in held.items() if not matching([key], "ref(erence)?")]
            for each in held if isinstance(held, list) else [held]:
                yield _json_entry(f"{path}, entry {name}", each, {"utterance": name})
    else:  # many tools give JSON Lines the ending .json
        yield from _jsonl(lines, path, layout, heading)


def _json_entry(where: str, held: Any, more: dict[str, str]) -> Entry:
    if not isinstance(held, str | dict):
        raise InputError(f"{where} holds {held!r:.40}. Give objects with a text and scores.")
    return where, ({"text": held} if isinstance(held, str) else held) | more


def _moses(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    """Yields each hypothesis with its total, which is the weighted sum of its other scores."""
    for number, line in layouts.numbered_lines(lines):
        where = f"{path}, line {number}"
        fields = [field.strip() for field in line.split("|||")]
        if len(fields) < 4:
            raise InputError(f"{where} is not: number ||| text ||| scores ||| total. Mend it.")
        yield where, {"utterance": fields[0], "text": fields[1], "score": fields[3], "rank": number}


def _espnet(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    """Reads `text` and `score` from the folder of each rank, of which each job may have a set."""
    ranks = {x: int(x.name.partition("best")[0]) for x in Path(path).rglob("[0-9]*best_recog")}
    if not ranks:
        raise InputError(f"{path} has no 1best_recog in it. Give ESPnet's folder, or one file.")
    rows: dict[str, list[Entry]] = {}
    for folder in sorted(ranks, key=lambda folder: (ranks[folder], folder)):
        texts, scores = (
            list(_with_ids(layout.lines(file), file, layout, "kaldi"))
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


def _table(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    if (separator := _separator(lines)) == ANY_SPACE:
        raise InputError(f"{path} has no tabs. Put them between utterance, text and scores.")
    table = tables.read(lines, path, [UTTERANCE, heading], separator)
    rows = list(table.rows)
    like_headers = [k for k, row in enumerate(rows[:5]) if matching(row.cells, UTTERANCE)]
    if not table.header and like_headers == [0]:
        raise InputError(
            f"{path} has no column for the text, but: {', '.join(rows[0].cells):.200}. "
            f"Add one named text{', or set --column' if layout.prefix == '--' else ''}."
        )
    if uncut := [line for line, cells in rows if len(cells) == 1 and " " in cells[0]]:
        raise InputError(f"{path}, line {uncut[0]} has one cell. Put a tab after the utterance.")
    width = max((len(row.cells) for row in rows), default=0)
    header = table.header or ["utterance", "text", *(f"score{k}" for k in range(1, width - 1))]
    texts = matching(header, heading)  # a text may be empty, but any other empty cell is absent
    for line, row in table._replace(header=header, rows=iter(rows)).by_heading():
        yield f"{path}, line {line}", {name: x for name, x in row.items() if x or name in texts}


READERS: dict[str, Callable[[list[str], str, Layout, str], Iterable[Entry]]] = {
    "table": _table,
    "jsonl": _jsonl,
    "json": _json,
    "moses": _moses,
    "espnet": _espnet,
    "kaldi": lambda lines, path, layout, _: _with_ids(lines, path, layout, "kaldi"),
    "trn": lambda lines, path, layout, _: _with_ids(lines, path, layout, "trn"),
}
