"""The features of many cases as sparse matrices, whose memory follows the features that fire."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse

from loglin_jax.core.cases import Cases
from loglin_jax.core.definition import Examples

NUMBERS_IN_BLOCK = 1 << 19  # so that a block stays in the processor's cache
# Blocks are padded to these widths, so that few shapes are compiled and little is wasted.
WIDTHS = np.unique([0, *(start << power for start in (1, 3) for power in range(31))])


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """A design matrix. It has a line for each *cell*, which is one output of one case."""

    starts: np.ndarray  # [cases + 1] each case's first cell
    counts: np.ndarray  # [cells] how often each was seen
    by_cell: sparse.csr_array  # [cells, weights]
    # [cases, weights] the rows of `core/cases.py`. With any, all cases have as many outputs.
    by_case: sparse.csr_array
    offsets: np.ndarray | None = None  # [cells]

    @classmethod
    def of(cls, examples: Examples, num_features: int) -> Self:
        """Returns the design of these examples. A slot that counts up by output becomes a row."""
        arrays: Any = examples
        indices, observed, values, offsets = arrays
        (size, outputs, _), steps = indices.shape, np.arange(indices.shape[1], dtype=np.int32)
        is_row = (indices - indices[:, :1] == steps[:, None]).all(axis=(0, 1))
        is_row &= ((indices[:, 0] >= 0) & (indices[:, -1] < num_features)).all(axis=0)
        is_row &= values is None  # with values, each weight may need a scale of its own

        def matrix(lines: Any, slots: np.ndarray, count: int) -> sparse.csr_array:
            columns = indices[:, lines][:, :, slots].reshape(count, slots.sum())
            fires = (columns >= 0) & (columns < num_features)
            data = np.ones(fires.sum())
            if values is not None:
                data = values[:, lines][:, :, slots].reshape(fires.shape)[fires]
            starts = np.append(0, np.cumsum(fires.sum(axis=1)))
            return sparse.csr_array((data, columns[fires], starts), (count, num_features))

        return cls(
            np.arange(size + 1) * outputs,
            np.equal.outer(observed, steps).ravel().astype(float),
            matrix(slice(None), ~is_row, size * outputs),
            matrix(slice(1), is_row, size),
            None if offsets is None else np.ravel(offsets),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def num_features(self) -> int:
        return self.by_cell.shape[1]

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The number of outputs of each case."""
        return np.diff(self.starts)

    @functools.cached_property
    def totals(self) -> np.ndarray:
        """The sum of the counts of each case."""
        return self.by_cases(np.add, self.counts)

    @property
    def even_counts(self) -> np.ndarray:
        """[cells] each case's count, shared evenly among its outputs."""
        return self.spread(self.totals / self.sizes)

    def typical_values(self) -> np.ndarray:
        """Returns the root mean square of each weight's values, or 1 if they are all zero."""
        squares, fired = (self.sums(self.even_counts, x) for x in (np.square, np.ones_like))
        return np.sqrt(np.divide(squares, fired, np.ones_like(fired), where=squares > 0))

    def by_cases(self, ufunc: np.ufunc, of_cells: np.ndarray) -> np.ndarray:
        """Returns, for each case, the sum or the maximum of its cells' numbers."""
        return ufunc.reduceat(of_cells, self.starts[:-1])

    def spread(self, of_cases: np.ndarray) -> np.ndarray:
        """Returns, for each cell, the number of its case."""
        return np.repeat(of_cases, self.sizes)

    def rescaled(self, scales: np.ndarray) -> Self:
        """Returns the design for weights that are so many times as large. A row has one scale."""

        def divided(matrix: sparse.csr_array) -> sparse.csr_array:
            data = matrix.data / scales[matrix.indices]
            return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)

        if np.all(scales == 1):
            return self
        return dataclasses.replace(
            self, by_cell=divided(self.by_cell), by_case=divided(self.by_case)
        )

    def matrix(self, first: int, stop: int) -> sparse.csr_array:
        """Returns [cells, weights] for a range of cases, with their rows written out."""
        cells, rows = self.by_cell[self.starts[first] : self.starts[stop]], self.by_case[first:stop]
        if not rows.nnz:
            return cells
        outputs = int(self.sizes[0])
        rows = rows[np.repeat(np.arange(stop - first), outputs)]
        output = np.repeat(np.tile(np.arange(outputs), stop - first), np.diff(rows.indptr))
        return cells + sparse.csr_array((rows.data, rows.indices + output, rows.indptr), rows.shape)

    def sums(self, of_cells: np.ndarray, of_value: Callable[..., Any] = np.asarray) -> Any:
        """Returns, for each weight, the sum of a function of its value times its cell's number."""
        cells, rows = (
            sparse.csr_array((of_value(x.data), x.indices, x.indptr), x.shape)
            for x in (self.by_cell, self.by_case)
        )
        total = of_cells @ cells
        for output in range(self.sizes[0] if rows.nnz else 0):
            total[output:] += (of_cells[output :: self.sizes[0]] @ rows)[: len(total) - output]
        return total

    def blocks(self) -> Iterator[tuple[np.ndarray, Cases]]:
        """Yields all the cases in padded blocks, each with the numbers of its cases."""
        widths = self._widths.copy()
        if len(self) * _numbers(widths.max(axis=0)) <= NUMBERS_IN_BLOCK:
            widths[:] = 0  # a small table is one block, which is compiled once
        kind = np.ravel_multi_index(tuple(widths.T), widths.max(axis=0) + 1)
        order = np.argsort(kind, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(kind[order])) + 1):
            shape = self._widths[alike].max(axis=0)
            count = min(-(-len(alike) * _numbers(shape) // NUMBERS_IN_BLOCK), len(alike))
            for some in np.array_split(alike, count):
                yield some, self.padded(some, -(-len(alike) // count))

    def padded(self, numbers: np.ndarray, size: int) -> Cases:
        """Returns these cases as a block with room for `size`."""
        outputs, slots, rows = self._widths[numbers].max(axis=0)
        shape, (is_cell, cells) = (size, outputs), self.cells_of(numbers, size, outputs)
        offsets, counts = np.where(is_cell, 0, -np.inf), np.zeros(shape)
        offsets[len(numbers) :], counts[is_cell] = 0, self.counts[cells]
        if self.offsets is not None:
            offsets[is_cell] = self.offsets[cells]
        return Cases(
            *_padded(self.by_cell, cells, is_cell, slots),
            *_padded(self.by_case, numbers, np.arange(size) < len(numbers), rows),
            offsets,
            counts,
        )

    def cells_of(self, numbers: np.ndarray, size: int, outputs: int) -> tuple[Any, np.ndarray]:
        """Returns which places of these cases' block are no padding, and the cell in each."""
        is_cell = np.zeros((size, outputs), bool)
        is_cell[: len(numbers)] = np.arange(outputs) < self.sizes[numbers, None]
        return is_cell, (self.starts[numbers, None] + np.arange(outputs))[is_cell[: len(numbers)]]

    @functools.cached_property
    def _widths(self) -> np.ndarray:
        """[cases, 3] how many outputs, slots and rows each case is padded to."""
        slots = self.by_cases(np.maximum, np.diff(self.by_cell.indptr))
        needed = np.column_stack([self.sizes, slots, np.diff(self.by_case.indptr)])
        return np.minimum(WIDTHS[np.searchsorted(WIDTHS, needed)], needed.max(axis=0))


def _numbers(widths: np.ndarray) -> int:
    """Returns about how many numbers a case of these widths takes to score."""
    outputs, slots, rows = widths.tolist()
    return outputs * (1 + slots + rows)


def _padded(
    matrix: sparse.csr_array, lines: np.ndarray, is_line: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the columns and values of some lines, in the places that `is_line` marks."""
    shape = *is_line.shape, width
    columns, values, fires = np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape, bool)
    if width:
        some = matrix[lines]
        fires[is_line] = np.arange(width) < np.diff(some.indptr)[:, None]
        columns[fires], values[fires] = some.indices, some.data
    return columns, values
