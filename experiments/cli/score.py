"""Defines the command `score`."""

import dataclasses
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from loglin_jax.formats.layouts import NO_GROUP
from loglin_jax.formats.reading import as_files
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import check_text_path

from .. import tables
from .base import (
    LAYOUT,
    Changes,
    Given,
    as_json,
    command,
    layout_of,
    layout_options,
    model_of,
)

Row = dict[str, Any]
FORMS = {
    "line": "6",
    "log10_prob": "10.4f",
    "surprisal_bits": "14.3f",
    "unknown": "7d",
    "tokens": "6",
}


@command(
    "score",
    "model text",
    f"words context fragment one_text batch output {LAYOUT} functions json",
    "--model=runs/mine/model.npz --text=other.txt --words",
)
def score(given: Given, changes: Changes) -> int:
    """Give each sentence's log probability and surprisal, or each word's."""
    from loglin_jax.inference.surprisals import scored_rows

    if given.output and given.output != "-":
        check_text_path(given.output)
    if given.output and given.json:
        raise InputError("--output writes a table. For JSON, drop it and redirect the output.")
    if (model := model_of(given)).config.kind == "table":
        return _score_cases(given, model)
    lm, layout = model.lm, layout_of(given)
    options = {"marked": not given.fragment, "one_text": given.one_text, "batch": given.batch}
    is_grouped = layout.group not in (None, "", NO_GROUP)
    unit: Any = "word" if is_grouped else "sentence" if given.json or not given.words else "token"
    paths = as_files(given.text)
    if given.context and (is_grouped or given.one_text):
        raise InputError("--context gives each row all its history. Drop --group and --one_text.")
    if given.context and layout.column and layout.name_for(paths[0]) == "table":
        layout = dataclasses.replace(layout, group=NO_GROUP)  # a target may well be one word
    files = (scored_rows(lm, x, layout, unit, context=given.context, **options) for x in paths)
    if given.output:
        _write_sheet(given.output, (row for file in files for block in file for row in block))
        return 0
    for blocks in files:
        for lines in map(_json_lines, blocks) if given.json else _text_lines(blocks):
            sys.stdout.writelines(lines)
            sys.stdout.flush()
    return 0


def _score_cases(given: Given, model: Any) -> int:
    """Gives a table's rows, each with its probability."""
    for flag in "words", "context", "fragment", "one_text", "batch":
        if given[flag].value:
            raise InputError(f"--{flag} is for text, and this is a model of a table. Drop it.")
    cases = model.cases(given.text, seen=False, **layout_options(given))
    added = model.added_columns(cases)
    columns = {f"input_{k}" if k in added else k: x for k, x in cases.columns.cells.items()} | added
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if given.output:
        tables.write_sheet(given.output, list(columns), (row.values() for row in rows))
    elif given.json:
        sys.stdout.writelines(_json_lines(rows))
    else:
        shown = [{k: _cell(row, k) for k in row} for row in rows]
        print(tables.as_text(shown))
    return 0


def _json_lines(rows: list[Row]) -> Iterator[str]:
    return (as_json(row) + "\n" for row in rows)


def _text_lines(blocks: Iterable[list[Row]]) -> Iterator[list[str]]:
    """Yields each block as aligned lines. The first rows settle the columns and their widths."""
    widths: dict[str, int] = {}
    for rows in filter(None, blocks):
        lines = []
        if not widths:
            *names, last = (name for name in rows[0] if name != "words")
            widths = {k: max(len(k), *(len(_cell(row, k)) for row in rows[:1000])) for k in names}
            lines.append(
                "".join(f"{name:>{width}}  " for name, width in widths.items()) + last + "\n"
            )
        for row in rows:
            cells = "".join(f"{_cell(row, name):>{width}}  " for name, width in widths.items())
            lines.append(f"{cells}{row[last]}\n")
        yield lines


def _cell(row: Row, name: str) -> str:
    if name in FORMS:
        return format(row[name], FORMS[name])
    if name == "probability" or name.startswith("p("):
        return format(row[name], ".4f" if isinstance(row[name], float) else "")
    return " ".join(tables.as_setting(row.get(name, "")).split())


def _write_sheet(path: str, rows: Iterator[Row]) -> None:
    """Writes the rows as a table. They wait on the disk first, since any may add a column."""
    names: dict[str, None] = {}
    with tempfile.TemporaryFile("w+") as waiting:
        for row in rows:
            row.pop("words", None)
            names |= dict.fromkeys(row)
            print(json.dumps(row), file=waiting)
        if not names:
            raise InputError("The text has no words. Give some.")
        waiting.seek(0)
        tables.write_sheet(path, list(names), (map(json.loads(x).get, names) for x in waiting))
