"""Finds the cases of a table, their outputs and counts, and reads the columns that terms name."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from loglin_jax.formats.columns import COUNT_WORDS, Columns, checksum
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import clean
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.terms import OUTPUT_MARK, Side, Table
from loglin_jax.text.tokenizers import Tokenizer


class Labelled(NamedTuple):
    """The labels that some cells have, with their values. A number has the one label ""."""

    labels: list[str]
    matrix: sparse.csr_array  # [cells, labels]

    @classmethod
    def of(cls, each: Iterable[Iterable[str]]) -> "Labelled":
        """Returns the labels of cells that each have these, with the value 1."""
        numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        sizes: list[int] = []

        def labels_of(cell: Iterable[str]) -> Iterable[str]:
            sizes.append(len(distinct := dict.fromkeys(cell)))
            return distinct

        labels = itertools.chain.from_iterable(map(labels_of, each))
        codes = np.fromiter(map(numbers.__getitem__, labels), np.int32)
        parts = np.ones(len(codes), np.int8), codes, np.cumsum([0, *sizes])
        return cls(list(numbers), sparse.csr_array(parts, (len(sizes), len(numbers))))


@dataclasses.dataclass(frozen=True, eq=False)
class CaseTable:
    """Some or all of a table's cases. Without `table.case`, each has one row."""

    columns: Columns
    settings: Table
    tokenizer: Tokenizer
    rows: np.ndarray  # the table's rows, case by case
    sizes: np.ndarray  # [cases] how many of those each has
    outputs: Labelled  # of all the table's rows; none if it lacks that column
    counts: np.ndarray  # of all the table's rows
    _read: dict[Any, Labelled] = dataclasses.field(default_factory=dict)  # shared by its subsets

    @classmethod
    def read(
        cls, source: Any, settings: Table, tokenizer: Tokenizer, layout: Layout, seen: bool = True
    ) -> Self:
        """Returns the cases of a frame or of files. With `seen`, they must say what was seen."""
        named = [side.column for term in settings.terms.values() for side in term.sides]
        output, count = str(settings.output), settings.count
        inputs = [name for name in named if OUTPUT_MARK not in name and name != output]
        wanted = [output, *settings.case] if seen or settings.case else inputs[:1]
        columns = Columns.read(source, layout, wanted)
        outputs = Labelled.of([()] * len(columns))
        if seen or settings.case or output in columns:
            outputs = _names(columns, output, may_be_empty=not (seen or settings.case))
        counts = np.ones(len(columns))
        if count and seen:
            counts = columns.numbers(count, "Give each row its count", COUNT_WORDS)
            for row in np.flatnonzero(counts < 0)[:1]:
                columns.refuse(row, f"the count {counts[row]:g} is negative. Give 0 or more")
        rows, sizes = np.arange(len(columns)), np.ones(len(columns), int)
        if settings.case:
            rows, sizes = _grouped(columns, settings.case, outputs)
            if seen and sizes.max() == 1:
                raise InputError(
                    f"Each case of {columns.name} has one row, so it has no choice. If a row is a "
                    "whole case, drop table.case."
                )
        return cls(columns, settings, tokenizer, rows, sizes, outputs, counts)

    def __len__(self) -> int:
        return len(self.sizes)

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """The place in `rows` at which each case starts."""
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The sum of the counts of each case."""
        return np.add.reduceat(self.counts[self.rows], self.firsts)

    def subset(self, is_kept: np.ndarray) -> Self:
        """Returns the cases that are marked."""
        rows = self.rows[np.repeat(is_kept, self.sizes)]
        return dataclasses.replace(self, rows=rows, sizes=self.sizes[is_kept])

    def counted(self) -> Self:
        """Returns the cases that have a count, since the others add nothing to any figure."""
        if not self.weights.any():
            raise InputError(f"No case of {self.columns.name} has a count. Check table.count.")
        return self.subset(self.weights > 0)

    def output_codes(self, outputs: Sequence[str]) -> np.ndarray:
        """Returns the place of each of `rows` among these outputs, or −1 if it has none there."""
        matrix, codes = self.outputs.matrix, np.full(len(self.columns), -1)
        codes[np.diff(matrix.indptr) > 0] = places_among(outputs, self.outputs.labels)[
            matrix.indices
        ]
        return codes[self.rows]

    def seen_outputs(self) -> list[str]:
        """Returns the outputs of these cases, in order."""
        codes = np.unique(self.output_codes(self.outputs.labels))
        return in_order(self.outputs.labels[k] for k in codes.tolist())

    def names(self) -> list[str]:
        """Returns each case's name: its cells in `table.case`, or else its row's number."""
        rows, cells = self.rows[self.firsts].tolist(), [self.columns[x] for x in self.settings.case]
        return [",".join(_label(column[row]) for column in cells) or str(row + 1) for row in rows]

    def labelled(self, side: Side, is_numeric: bool) -> Labelled:
        """Returns what a side of a term gives for each row of the whole table."""
        if (key := (side, is_numeric)) not in self._read:
            cells = self.columns[side.column]
            if is_numeric:
                remedy = f"Mend it or drop its case, or write category({side.column})"
                numbers = self.columns.numbers(side.column, remedy)
                self._read[key] = Labelled([""], sparse.csr_array(numbers[:, None]))
            else:
                cut = self.tokenizer if side.function == "words" else lambda cell: [_label(cell)]
                self._read[key] = Labelled.of(map(cut, cells))
        return self._read[key]

    def checksum(self) -> str:
        """Returns a checksum of what was seen in these cases, whatever their features are."""
        outputs = self.seen_outputs()
        return checksum(outputs, self.output_codes(outputs), self.counts[self.rows], self.sizes)

    def inputs_checksum(self) -> str:
        """Returns a checksum of the table's columns that have been read, however they are saved."""
        parts: list[Any] = []
        for labels, matrix in self._read.values():
            parts += [labels, matrix.indptr, matrix.indices, matrix.data]
        return checksum(*parts)


def in_order(labels: Iterable[str]) -> list[str]:
    """Returns the labels as R sorts them: numbers by their size, and text whatever its case."""
    labels = sorted(labels, key=lambda label: (not label, label.casefold(), label.swapcase()))
    try:
        return sorted(labels, key=float)
    except ValueError:
        return labels


def places_among(known: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Returns the place of each label among those known, or −1."""
    places = {label: place for place, label in enumerate(known)}
    return np.array([places.get(label, -1) for label in labels], np.int32)


def _label(cell: str) -> str:
    """Returns a cell as a category. pandas writes 1 as 1.0, if its column has a gap."""
    is_whole = cell.endswith(".0") and cell[:-2].removeprefix("-").isdecimal()
    return cell[:-2] if is_whole else clean(cell)


def _names(columns: Columns, name: str, may_be_empty: bool = False) -> Labelled:
    """Returns a column whose cells name an output or a case, and so cannot be missing."""
    cells, missing = columns[name], ("", "NA", "NaN", "#N/A", "<NA>")
    for row in () if may_be_empty else (k for k, cell in enumerate(cells) if cell in missing):
        state = (
            f"{cells[row]}, which means missing. Rename it" if cells[row] else "empty. Fill it in"
        )
        columns.refuse(row, f"{name} is {state}, or drop the row")
    return Labelled.of(() if cell in missing else [_label(cell)] for cell in cells)


def _grouped(
    columns: Columns, keys: Sequence[str], outputs: Labelled
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows, case by case, and each case's number of them."""
    codes = np.column_stack([_names(columns, key).matrix.indices for key in keys])
    case = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
    pairs = case * len(outputs.labels) + outputs.matrix.indices
    is_first = np.zeros(len(case), bool)
    is_first[np.unique(pairs, return_index=True)[1]] = True
    for row in np.flatnonzero(~is_first)[:1]:
        columns.refuse(
            row,
            f"the output {outputs.labels[outputs.matrix.indices[row]]} stands twice in one case. "
            "Drop one row, or name more columns in table.case",
        )
    return np.argsort(case, kind="stable"), np.bincount(case)
