"""This module reads the columns of a table of cases, from files or from a pandas frame."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from loglin_jax.formats import tables
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import as_files, clean
from loglin_jax.runtime.errors import InputError, suggest

LARGEST = 1e15
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "."}
TRUTHS = {"true": 1.0, "false": 0.0}
COUNT_WORDS = TRUTHS | {"t": 1.0, "f": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0}
# A cell like this was meant as a quantity, even if a unit or a separator is in the way.
_LIKE_NUMBER = re.compile(
    r"(?i)[-+−(]?[$€£¥]?\s?\d*[\d.,'\s]*\d\.?(e[-+]?\d+)?(\s?[%$€)]| [a-z/]{1,4})?|-?inf"
    r"|\d{4}-\d\d-\d\d.*|\d\d?/\d\d?/\d{2,4}.*"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")


@dataclasses.dataclass(frozen=True, eq=False)
class Columns:
    """A table's cells as text, column by column."""

    name: str  # in messages
    cells: dict[str, Sequence[str]]
    places: Sequence[tuple[str, Sequence[int]]]  # for each file, how to say where its rows are
    has_decimal_commas: bool = False

    @classmethod
    def read(cls, source: Any, layout: Layout, wanted: Sequence[str]) -> Self:
        """Returns a frame's table, or that of files whose header has the `wanted` columns."""
        if hasattr(source, "columns"):
            return cls._of_frame(source)
        paths = source if isinstance(source, list | tuple) else [source]
        if not (paths and all(isinstance(path, str | os.PathLike) for path in paths)):
            raise InputError(f"{source!r:.40} is no table. Give a pandas frame, or a file's path.")
        first, *others = each = [cls._of_file(path, layout, wanted) for path in as_files(source)]
        if not others:
            return first
        shared = [name for name in first.cells if all(name in other.cells for other in others)]
        cells: Any = {name: [cell for x in each for cell in x.cells[name]] for name in shared}
        places, commas = [x.places[0] for x in each], any(x.has_decimal_commas for x in each)
        return cls(" and ".join(x.name for x in each), cells, places, commas)

    @classmethod
    def _of_frame(cls, frame: Any) -> Self:
        cells: Any = {}
        if frame.empty or not frame.columns.is_unique:
            raise InputError("The frame is empty, or has two columns of one name. Mend it.")
        for name, column in frame.items():
            cells[clean(str(name))] = [
                clean(str(x).strip()) for x in column.astype(object).fillna("")
            ]
        return cls("The frame", cells, [("The frame, row", range(1, len(frame) + 1))])

    @classmethod
    def _of_file(cls, path: str, layout: Layout, wanted: Sequence[str]) -> Self:
        patterns = [f"({tables.named(name)})" for name in wanted] or [".+"]
        table = tables.read(layout.lines(path, columns=patterns), path, patterns)
        first = next(table.rows, None)
        if not (table.header and first):
            header = max(table.sample, key=len, default=[])
            for name in wanted if first else ():
                _require_column(path, header, name)
            raise InputError(f"{path} has no rows below a header. Give a table with both.")
        # R's write.table gives its row names no heading.
        header = [""] * (len(first.cells) == len(table.header) + 1) + table.header
        table = table._replace(header=header, rows=itertools.chain([first], table.rows))
        lines, cells = [], collections.defaultdict[str, Any](list)
        for line, row in table.by_heading(required=list(filter(None, header))[-1]):
            lines.append(line)
            for name, cell in row.items():
                cells[name].append(cell)
        found = cls(path, dict(cells), [(f"{path}, line", lines)], table.separator == ";")
        label = next(iter(cells.values()))
        if re.fullmatch(tables.TOTAL, label[-1]) and label.count(label[-1]) == 1 < len(label):
            found.refuse(len(label) - 1, "this is a row of totals. Delete it")
        return found

    def __len__(self) -> int:
        return sum(len(lines) for _, lines in self.places)

    def __contains__(self, name: str) -> bool:
        return clean(name) in self.cells

    def __getitem__(self, name: str) -> Sequence[str]:
        _require_column(self.name, list(self.cells), name)
        return self.cells[clean(name)]

    @functools.cached_property
    def lines(self) -> list[int]:
        return [line for _, lines in self.places for line in lines]

    def refuse(self, row: Any, fault: str) -> NoReturn:
        """Refuses the table, and says where this row is."""
        wheres = [where for where, lines in self.places for _ in lines]
        raise InputError(f"{wheres[row]} {self.lines[row]}: {fault}.")

    def has_numbers(self, name: str) -> bool:
        """Returns whether most of a column's cells are meant as numbers or as truth values."""
        filled = [x for x in self[name][:: len(self) // 1000 + 1] if x.lower() not in MISSING]
        like = sum(x.lower() in TRUTHS or bool(_LIKE_NUMBER.fullmatch(x)) for x in filled)
        return 2 * like >= len(filled)

    def numbers(self, name: str, remedy: str, words: dict[str, float] = TRUTHS) -> np.ndarray:
        """Returns a column of numbers, and refuses any other cell. Some `words` are numbers too."""

        def number(cell: str) -> float:
            try:
                return float(cell.replace(",", ".") if self.has_decimal_commas else cell)
            except ValueError:
                return words.get(cell.lower(), np.nan)

        if self.has_decimal_commas:
            self._refuse_thousands(name)
        found = np.fromiter(map(number, self[name]), float, len(self))
        for row in np.flatnonzero(~(np.abs(found) <= LARGEST))[:1]:
            cell = f"{self[name][row]!r:.40}" if self[name][row] else "empty"
            wanted = f"a number up to {LARGEST:g}" if np.isfinite(found[row]) else "a plain number"
            self.refuse(row, f"{name} is {cell}, and must be {wanted}. {remedy}")
        return found

    def _refuse_thousands(self, name: str) -> None:
        """Refuses a cell such as 50.400, unless other cells show that to be the decimal mark."""
        some = (x for column in self.cells.values() for x in column[:: len(self) // 1000 + 1])
        clear = (x for x in some if not _THOUSANDS_OR_DECIMALS.fullmatch(x))
        marks = {found[1] for x in clear if (found := re.fullmatch(r"-?\d+([.,])\d+", x))} or {","}
        for row, cell in enumerate(self[name]):
            if (found := _THOUSANDS_OR_DECIMALS.fullmatch(cell)) and marks != {found[1]}:
                self.refuse(
                    row, f"{name} is {cell}, which may mark thousands. Save it without that"
                )


def checksum(*parts: np.ndarray | Iterable[str]) -> str:
    """Returns a checksum of arrays and lists of names."""
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.asarray(part, float).tobytes() if is_array else json.dumps(part).encode())
    return digest.hexdigest()


def _require_column(table: str, header: list[str], name: str) -> None:
    if clean(name) not in header:
        advice = f"{suggest(name, header):.300}"
        if re.search("[+*(~]", name):
            advice = "Put commas between terms and : in a product. Add any other as a column."
        raise InputError(f"{table} has no column {name}. {advice}")
