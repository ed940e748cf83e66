"""Each layout of n-best lists and references has a reader here, from lines to named cells."""

import itertools
import json
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from loglin_jax.formats import layouts, looks, nbest_folders, tables, trn
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.nbest_folders import Entry
from loglin_jax.formats.reading import ending_of, numbered_lines
from loglin_jax.formats.tables import ANY_SPACE, Row, matching
from loglin_jax.formats.text_tables import Record
from loglin_jax.runtime.errors import InputError, suggest, warn

# These are the patterns of the columns' headings.
UTTERANCE = r"(utt|utterance|segment|audio)([ _-]?id)?|id|key|audio_filepath"
PREDICTED = "(hyp(othesis)?|pred(iction|icted)?)([ _-]?text)?"
TRUE = "ref(erence)?([ _-]?text)?"
_TEXT = "text|words|sentence|transcript(ion)?"
HYPOTHESIS = f"{_TEXT}|{PREDICTED}"
REFERENCE = f"{_TEXT}|{TRUE}"

LINE = "line "  # and its number is the name of a reference that has none
_NUMBER = re.compile(r"(?i)[-+]?(\d[\d.]*(e[-+]?\d+)?|inf|nan)")


def read_entries(
    path: str, layout: Layout, heading: str, numbers: Container[str] = ()
) -> tuple[str, list[Entry]]:
    """Returns the layout's name and the entries. `heading` is the pattern of the text's column.

    If these are the references of a list whose names are `numbers`, they may be plain lines.
    """
    if layout.format and layout.format not in READERS:
        advice = suggest(layout.format, READERS)
        raise InputError(f"{layout.prefix}format cannot be {layout.format}. {advice}")
    if os.path.isdir(path) and layout.format in (None, *FOLDERS) and heading != REFERENCE:
        name = layout.format or nbest_folders.layout_of(path)
        return name, FOLDERS[name](path, layout)
    lines = [line.rstrip("\n") for line in layout.lines(path, columns=[UTTERANCE, heading])]
    name = layout.format or _name_for(path, lines, layout, heading, numbers)
    entries = list(READERS[name](lines, path, layout, heading))
    if not entries:
        raise InputError(f"{path} is empty. Give an utterance, a tab and a text on each line.")
    return name, entries


def _name_for(
    path: str, lines: list[str], layout: Layout, heading: str, numbers: Container[str]
) -> str:
    filled = [line for line in lines if line.strip()]
    ending, start = ending_of(path), "".join(filled[:9])
    if re.match(r'\s*{\s*"(alternatives|partial)"', start):
        return "vosk"
    if re.match(r'\s*(\[\s*)?{\s*"', start):
        return "json" if ending == "json" else "jsonl"
    look = looks.of(filled[: looks.LINES])
    if is_moses := filled and all(line.count("|||") > 1 for line in filled[:9]):
        like = "moses"
    elif ending == "trn" or (look and look.format == "trn"):
        like = "trn"
    elif numbers and not _has_names(filled, ending, numbers):
        if look and look.format == "kaldi":
            raise InputError(
                f"The lines of {path} may start with ids, though with none of the list's. "
                f"Set {layout.prefix}format=kaldi if they do, and =text if they do not."
            )
        return "text"
    else:
        return "kaldi" if heading == REFERENCE and _separator(lines) == ANY_SPACE else "table"
    if ending != ("nbest" if is_moses else "trn"):
        raise InputError(f"{path} looks like {like}. Set {layout.prefix}format={like}, or =table.")
    return like


def _has_names(lines: list[str], ending: str, names: Container[str]) -> bool:
    """Returns whether the file is a table, or most lines start with one of these names."""
    named = sum("\t" in x or re.split("[ ,;]", x.strip())[0] in names for x in lines)
    return layouts.ENDINGS.get(ending) == "table" or 2 * named > len(lines)


def _separator(lines: list[str]) -> str:
    """Returns what ends the utterances' names. A comma after a space is part of the text."""
    return tables.separator_of_list(x if "\t" in x else x.strip().split(" ")[0] for x in lines)


def _with_ids(records: Iterable[Record], path: str) -> Iterator[Entry]:
    for record in records:
        yield f"{path}, line {record.line}", {"utterance": record.fields["id"], "text": record.text}


def _text(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    for number, line in enumerate(lines, 1):
        yield f"{path}, line {number}", {"utterance": f"{LINE}{number}", "text": line}


def _kaldi(lines: list[str], path: str, layout: Layout, heading: str) -> Iterable[Entry]:
    entries = list(_with_ids(layouts.READERS["kaldi"](lines, path, layout), path))
    if heading != REFERENCE and has_ranks([row["utterance"] for _, row in entries]):
        return [nbest_folders.with_rank(*entry) for entry in entries]
    return entries


def has_ranks(names: list[str]) -> bool:
    """Returns whether the names all differ, and end in -1, -2 and so on as Kaldi's do."""
    pairs = {(x[1], int(x[2])) for x in map(nbest_folders.RANKED_NAME.fullmatch, names) if x}
    is_ranked = all(rank == 1 or (stem, rank - 1) in pairs for stem, rank in pairs)
    return len(pairs) == len(names) and is_ranked and any(rank > 1 for _, rank in pairs)


def _trn(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    return _with_ids(trn.read(lines, path), path)


def _jsonl(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    return ((f"{path}, line {number}", row) for number, row in layouts.objects(lines, path))


def _vosk(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    """Yields the alternatives of each final result, and numbers those results from 1."""
    joined, start = [""] * len(lines), 0
    for k, line in enumerate(lines):  # Vosk itself spreads an object over indented lines
        start = k if line.startswith("{") else start
        joined[start] += line
    results = (x for x in _jsonl(joined, path, layout, heading) if "partial" not in x[1])
    for number, (where, result) in enumerate(results, 1):
        held = result.get("alternatives", {"confidence": 0, "text": result.get("text")})
        for rank, each in enumerate(held if isinstance(held, list) else [held], 1):
            row = _json_entry(where, each, {"utterance": str(number), "rank": str(rank)})[1]
            yield (
                where,
                {name: x for name, x in row.items() if name != "result"},
            )  # the words' times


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
    for number, line in numbered_lines(lines):
        where = f"{path}, line {number}"
        fields = [field.strip() for field in line.split("|||")]
        # Marian writes an alignment before the scores, and Moses after the total.
        if not (totals := list(filter(_NUMBER.fullmatch, fields[3:]))):
            raise InputError(f"{where} is not: number ||| text ||| scores ||| total. Mend it.")
        text = re.sub(r"\|\d+-\d+\|", "", fields[1])  # the marks of a segmentation
        yield (
            where,
            {"utterance": fields[0], "text": text, "score": totals[-1], "rank": number},
        )


def _table(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    if (separator := _separator(lines)) == ANY_SPACE:
        raise InputError(f"{path} has no tabs. Put them between utterance, text and scores.")
    table = tables.read(lines, path, [UTTERANCE, heading], separator)
    rows = list(table.rows) if table.header else _below_title(list(table.rows), path)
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


def _below_title(rows: list[Row], path: str) -> list[Row]:
    """Returns the rows without any first ones that are short, and are no damaged entries."""
    has_scores = any(any(cells[2:]) for _, cells in rows)
    full = 2 if has_scores else 1  # the place of the first cell that a title lacks
    names = {cells[0] for _, cells in rows if any(cells[full:])}

    def is_title(row: Row) -> bool:
        first, *rest = " ".join(row.cells).split()
        is_entry = first in names or (rest and re.fullmatch(r"-[\d.]+", rest[-1]))
        return not (any(row.cells[full:]) or is_entry) and bool(rest or has_scores)

    titles = list(itertools.takewhile(is_title, rows[: tables.MOST_TITLE_LINES])) if names else []
    for line, cells in titles:
        warn(f"{path}, line {line} is skipped as a title: {' '.join(cells).strip():.80}")
    return rows[len(titles) :]


def _no_folder(lines: list[str], path: str, layout: Layout, heading: str) -> Iterator[Entry]:
    raise InputError(f"{path} is a file. Give ESPnet's folder, with its 1best_recog.")


FOLDERS = {"espnet": nbest_folders.espnet, "kaldi": nbest_folders.kaldi}
READERS: dict[str, Callable[[list[str], str, Layout, str], Iterable[Entry]]] = {
    "table": _table,
    "jsonl": _jsonl,
    "json": _json,
    "moses": _moses,
    "vosk": _vosk,
    "espnet": _no_folder,
    "kaldi": _kaldi,
    "trn": _trn,
    "text": _text,
}
# The weight of the scores of each layout that says whether they are scores or costs.
WEIGHTS = {"espnet": 1.0, "moses": 1.0, "vosk": 1.0, "kaldi": -1.0}
