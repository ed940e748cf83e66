"""Numbers the features of a table's terms, and gives any table's cases as a design matrix."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from loglin_jax.features.columns.case_table import CaseTable, Labelled, in_order, places_among
from loglin_jax.features.spans import Span
from loglin_jax.optim.design import Design
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.terms import OUTPUT_MARK, Side, Table, Term


class Lines(NamedTuple):
    """The cells, or the cases, for which a term's features are listed."""

    rows: np.ndarray  # the row of the table that each reads
    outputs: np.ndarray  # its output, as a place in `names`
    names: Sequence[str]
    counts: np.ndarray  # the total count of its case


class Fired(NamedTuple):
    """The features that fire, line by line."""

    line: np.ndarray
    key: np.ndarray  # its sides' labels, as the digits of one number
    value: np.ndarray


class TermIndex(NamedTuple):
    """The features that a term had in training."""

    labels: list[list[str]]  # of each side, in order. A side with numbers has the one label ""
    keys: np.ndarray  # sorted
    spread: float  # the standard deviation of its numbers, or 1 if it has none


@dataclasses.dataclass(frozen=True, eq=False)
class ColumnIndex:
    settings: Table
    outputs: list[str]  # those of the training cases, in order
    numeric: list[str]  # the columns of terms that have numbers
    terms: dict[str, TermIndex]

    @classmethod
    def learn(cls, table: CaseTable, numeric: list[str], min_count: int) -> Self:
        """Returns the features that fire in these cases. A word needs `min_count` rows."""
        index = cls(table.settings, table.seen_outputs(), numeric, {})
        for name, term in table.settings.terms.items():
            lines, sides = index._lines(table, term), index._sides(term)
            labels = []
            for side in sides:
                found, matrix = index._labelled(table, side, lines)
                least = min_count if side.function == "words" else 1
                is_common = np.bincount(matrix.indices, minlength=len(found)) >= max(least, 1)
                labels.append(in_order(found[k] for k in np.flatnonzero(is_common).tolist()))
            if math.prod(map(len, labels)) >= 2**63:
                raise InputError(
                    f"The term {term.text} has too many pairings. Give it fewer sides."
                )
            keys = np.unique(index._fired(table, sides, labels, lines).key)
            index.terms[name] = TermIndex(labels, keys, index._spread(table, sides, lines))
        return index

    @functools.cached_property
    def spans(self) -> list[Span]:
        terms = self.settings.terms.items()
        sizes = ((name, len(self.terms[name].keys) * self._width(term)) for name, term in terms)
        return Span.end_to_end((name, "output", size) for name, size in sizes)

    @property
    def spreads(self) -> np.ndarray:
        return np.array([term.spread for term in self.terms.values()])

    def design(self, table: CaseTable) -> Design:
        """Returns the cases' features and counts. An output that is not among them has no count."""
        sizes, counts = table.sizes, table.counts[table.rows]
        if not self.settings.case:
            sizes, seen = np.full(len(table), len(self.outputs)), table.output_codes(self.outputs)
            counts = (np.equal.outer(seen, np.arange(len(self.outputs))) * counts[:, None]).ravel()
        size = self.spans[-1].stop
        by_cell, by_case = (sparse.csr_array((x, size)) for x in (len(counts), len(table)))
        for span, term in zip(self.spans, self.settings.terms.values(), strict=True):
            labels, keys, _ = self.terms[span.template]
            lines = self._lines(table, term)
            line, key, value = self._fired(table, self._sides(term), labels, lines)
            place = np.searchsorted(keys, key).astype(np.int32)
            if not (is_known := np.append(keys, -1)[place] == key).all():
                line, place, value = line[is_known], place[is_known], value[is_known]
            starts = np.append(0, np.cumsum(np.bincount(line, minlength=len(lines.rows))))
            parts = value, span.start + place * self._width(term), starts
            matrix = sparse.csr_array(parts, (len(lines.rows), size))
            del line, key, value, place, parts  # so that the sum can take their memory
            if self._has_rows(term):
                by_case += matrix
            else:
                by_cell += matrix
        return Design(np.append(0, np.cumsum(sizes)), counts, by_cell, by_case)

    def cell_outputs(self, table: CaseTable) -> tuple[np.ndarray, Sequence[str]]:
        """Returns the output of each cell of the table's design, as a place in a list of names."""
        if self.settings.case:
            return table.output_codes(table.outputs.labels), table.outputs.labels
        return np.tile(np.arange(len(self.outputs)), len(table)), self.outputs

    def outputs_of(self, span: Span) -> np.ndarray:
        """Returns the output that each of a span's weights is for, or −1 if it is for any."""
        term, (labels, keys, _) = self.settings.terms[span.template], self.terms[span.template]
        if self._has_rows(term):
            return np.arange(span.size) % len(self.outputs)
        digits = np.unravel_index(keys, list(map(len, labels)))
        for side, known, codes in zip(term.sides, labels, digits, strict=True):
            if self.settings.is_output(side):
                return np.array(list(map(self.outputs.index, known)), int)[codes]
        return np.full(span.size, -1)

    def describe(self, span: Span, numbers: np.ndarray, words: object = None) -> np.ndarray:
        """Returns the names of these weights of one span, as in `alt=boat:income`."""
        term, (labels, keys, _) = self.settings.terms[span.template], self.terms[span.template]
        place, output = np.divmod(numbers - span.start, self._width(term))
        digits = np.unravel_index(keys[place], list(map(len, labels))) if labels else ()
        each = dict(zip(self._sides(term), zip(labels, digits, strict=True), strict=True))
        pieces = []
        for side in term.sides:
            known, codes = each.get(side, (self.outputs, output))
            start = side.column if side.function != "words" else f"words({side.column})"
            names = [start] if self._is_numeric(side) else [f"{start}={label}" for label in known]
            pieces.append(np.array(names, object)[codes])
        return functools.reduce(lambda left, right: left + ":" + right, pieces)

    def stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"outputs": self.outputs, "numeric": self.numeric}
        for name, term in self.terms.items():
            stored |= {f"term/{name}/{field}": x for field, x in term._asdict().items()}
        return stored

    @classmethod
    def restore(cls, settings: Table, stored: Mapping[str, Any]) -> Self:
        terms = {
            name: TermIndex(*(stored[f"term/{name}/{field}"] for field in TermIndex._fields))
            for name in settings.terms
        }
        return cls(settings, stored["outputs"], stored["numeric"], terms)

    def _has_rows(self, term: Term) -> bool:
        """Returns whether the term is a classifier's, which pairs a case with every output."""
        return not (self.settings.case or any(OUTPUT_MARK in side.column for side in term.sides))

    def _width(self, term: Term) -> int:
        return len(self.outputs) if self._has_rows(term) else 1

    def _sides(self, term: Term) -> list[Side]:
        """Returns the sides that make up a term's keys. In a row, the place gives the output."""
        is_left_out = self._has_rows(term)
        return [x for x in term.sides if not (is_left_out and self.settings.is_output(x))]

    def _is_numeric(self, side: Side) -> bool:
        return not side.function and side.column in self.numeric

    def _lines(self, table: CaseTable, term: Term) -> Lines:
        if self._has_rows(term):
            return Lines(table.rows, np.zeros(0, int), [], table.weights)
        cells_in_row = 1 if self.settings.case else len(self.outputs)
        counts = np.repeat(table.weights, table.sizes * cells_in_row)
        return Lines(np.repeat(table.rows, cells_in_row), *self.cell_outputs(table), counts)

    def _labelled(self, table: CaseTable, side: Side, lines: Lines) -> Labelled:
        """Returns what one side gives for each line."""
        if self.settings.is_output(side) and not self.settings.case:
            labels, matrix = Labelled.of([name] for name in lines.names)
            return Labelled(labels, matrix[lines.outputs])
        if OUTPUT_MARK not in side.column:
            labels, matrix = table.labelled(side, self._is_numeric(side))
            return Labelled(labels, matrix[lines.rows])
        each = [table.labelled(x, self._is_numeric(side)) for x in side.for_each(lines.names)]
        labels = list(dict.fromkeys(label for found in each for label in found.labels))
        stacked = sparse.vstack([_relabelled(found, labels) for found in each], format="csr")
        return Labelled(labels, stacked[lines.outputs * len(table.columns) + lines.rows])

    def _fired(
        self, table: CaseTable, sides: list[Side], labels: list[list[str]], lines: Lines
    ) -> Fired:
        """Returns the product of the sides. A label that is not among those given fires nothing."""
        size = len(lines.rows)
        line, key, value = np.arange(size, dtype=np.int32), np.zeros(size, int), np.ones(size)
        for side, known in zip(sides, labels, strict=True):
            matrix = _relabelled(self._labelled(table, side, lines), known)[line]
            times = np.diff(matrix.indptr)
            line, key, value = line.repeat(times), key.repeat(times), value.repeat(times)
            key *= len(known)
            key += matrix.indices
            value *= matrix.data
        return Fired(line, key, value)

    def _spread(self, table: CaseTable, sides: list[Side], lines: Lines) -> float:
        numeric = list(filter(self._is_numeric, sides))
        line, _, value = self._fired(table, numeric, [[""]] * len(numeric), lines)
        values = np.bincount(line, value, len(lines.rows))
        mean = np.average(values, weights=lines.counts)
        spread = np.sqrt(np.average((values - mean) ** 2, weights=lines.counts))
        return float(spread if spread > 1e-9 * abs(mean) else abs(mean) or 1)


def numeric_columns(table: CaseTable) -> list[str]:
    """Returns the terms' columns that have numbers, and refuses a term that can have no effect."""
    settings, numeric = table.settings, []
    for term in settings.terms.values():
        for side in term.sides:
            if not (side.function or settings.is_output(side)):
                columns = (x.column for x in side.for_each(table.seen_outputs()))
                if any(list(map(table.columns.has_numbers, columns))):
                    numeric.append(side.column)
        if not any(list(_varying(table, term, numeric))):
            raise InputError(
                f"{term.text} is the same for all of a case's outputs, so it can have no effect. "
                f"Write {settings.output}:{term.text} in table.features."
            )
    return list(dict.fromkeys(numeric))


def read_all(table: CaseTable, numeric: list[str], outputs: Sequence[str]) -> None:
    """Reads every column that the terms name, so that a bad cell is refused at once."""
    for term in table.settings.terms.values():
        for side in term.sides:
            if not table.settings.is_output(side):
                for each in side.for_each(table.outputs.labels if table.settings.case else outputs):
                    table.labelled(each, not side.function and side.column in numeric)


def _varying(table: CaseTable, term: Term, numeric: list[str]) -> Iterator[bool]:
    """Yields whether each side of a term differs among the outputs of any case."""
    for side in term.sides:
        is_of_output = table.settings.is_output(side) or OUTPUT_MARK in side.column
        if is_of_output or not table.settings.case:
            yield is_of_output
        else:
            matrix = table.labelled(side, not side.function and side.column in numeric).matrix
            firsts = np.repeat(table.rows[table.firsts], table.sizes)
            yield (matrix[table.rows] != matrix[firsts]).nnz > 0


def _relabelled(found: Labelled, labels: Sequence[str]) -> sparse.csr_array:
    """Returns the matrix with these labels for its columns, without the others."""
    matrix, places = found.matrix, places_among(labels, found.labels)[found.matrix.indices]
    kept = np.append(0, np.cumsum(places >= 0, dtype=matrix.indptr.dtype))[matrix.indptr]
    parts = matrix.data[places >= 0], places[places >= 0], kept
    return sparse.csr_array(parts, (matrix.shape[0], len(labels)))
