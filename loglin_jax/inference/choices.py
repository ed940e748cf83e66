"""Measures how well probabilities predict the cases of a table."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np

from loglin_jax.core import cases
from loglin_jax.features.columns.case_table import CaseTable, places_among
from loglin_jax.features.columns.index import ColumnIndex
from loglin_jax.inference import significance
from loglin_jax.inference.comparison import Comparison
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.optim.design import Design
from loglin_jax.runtime.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Scored:
    """A table's cases, with the log probability of each of their outputs."""

    table: CaseTable
    index: ColumnIndex
    design: Design
    log_probs: np.ndarray  # [cells]

    @classmethod
    def by_weights(cls, table: CaseTable, index: ColumnIndex, weights: np.ndarray) -> "Scored":
        design = index.design(table)
        log_probs = np.zeros(len(design.counts))
        with jax.enable_x64(True):
            on_device = jax.device_put(weights)
            for numbers, block in design.blocks():
                is_cell, cells = design.cells_of(numbers, *block.counts.shape)
                log_probs[cells] = np.asarray(cases.log_probs(on_device, block))[is_cell]
        return cls(table, index, design, log_probs)

    @classmethod
    def by_frequencies(cls, table: CaseTable, index: ColumnIndex, train: CaseTable) -> "Scored":
        """Returns the baseline, in which an output is as likely as it was common in training."""
        design, (outputs, names) = index.design(table), index.cell_outputs(table)
        seen = np.bincount(train.output_codes(names) + 1, train.counts[train.rows], len(names) + 1)
        odds = np.where(seen > 0, seen, 0.5)[outputs + 1]  # half a count, for one never seen
        return cls(
            table, index, design, np.log(odds / design.spread(design.by_cases(np.add, odds)))
        )

    @functools.cached_property
    def nats(self) -> np.ndarray:
        """[cases] −Σ count × ln p."""
        return self.design.by_cases(np.add, -self.design.counts * self.log_probs)

    @functools.cached_property
    def is_likeliest(self) -> np.ndarray:
        """[cells] whether no other output of the case is likelier."""
        return self.log_probs == self.design.spread(
            self.design.by_cases(np.maximum, self.log_probs)
        )

    @functools.cached_property
    def is_unseen(self) -> np.ndarray:
        """[cells] whether a term asks which output this is, and training never saw that one."""
        settings = self.index.settings
        asks = any(settings.is_output(x) for term in settings.terms.values() for x in term.sides)
        codes, names = self.index.cell_outputs(self.table)
        return asks & (places_among(self.index.outputs, names)[codes] < 0)

    @functools.cached_property
    def predicted(self) -> np.ndarray:
        """[cases] the first of each one's likeliest cells."""
        cells = np.flatnonzero(self.is_likeliest)
        return cells[np.searchsorted(cells, self.design.starts[:-1])]

    def figures(self) -> Evaluation:
        """Returns the perplexity, the accuracy and, for a classifier, the confusion matrix.

        A classifier cannot give an output that training never saw. Such cases are counted, and
        are wrong in the accuracy, but are left out of the perplexity.
        """
        design, total = self.design, self.table.weights.sum()
        if not design.totals.sum():
            raise InputError(
                f"No case of {self.table.columns.name} has an output that training saw, such as "
                f"{self.index.outputs[0]}. Check table.output and table.count, or give more cases."
            )
        has_unseen = design.by_cases(np.logical_or, self.is_unseen)
        ties = design.by_cases(np.add, self.is_likeliest.astype(float))
        right = design.by_cases(np.add, design.counts * self.is_likeliest) / ties
        perplexity = float(np.exp(self.nats.sum() / design.totals.sum()))
        return Evaluation(
            perplexity,
            tokens=as_count(total),
            oovs=as_count(self.table.weights[(design.totals == 0) | has_unseen].sum()),
            perplexity_without_oovs=perplexity,
            accuracy=float(right.sum() / total),
            confusion=None if self.index.settings.case else self._confusion(),
        )

    def _confusion(self) -> dict[str, dict[str, float]]:
        seen, outputs = self.table.seen_outputs(), self.index.outputs
        guesses = self.predicted - self.design.starts[:-1]
        pairs, place = np.unique(
            self.table.output_codes(seen) * len(outputs) + guesses, return_inverse=True
        )
        confusion: dict[str, dict[str, float]] = {name: {} for name in seen}
        for pair, count in zip(pairs.tolist(), np.bincount(place, self.table.weights), strict=True):
            confusion[seen[pair // len(outputs)]][outputs[pair % len(outputs)]] = as_count(count)
        return confusion

    def blocks(self) -> np.ndarray:
        """Returns [2, blocks]: the count and the nats of runs of cases, for a test of noise."""
        return significance.in_blocks(np.array([self.design.totals, self.nats]))


def as_count(number: float) -> int:
    """Returns a sum of counts as a whole number, unless the counts are fractions."""
    return int(number) if number == int(number) else float(number)  # type: ignore[return-value]


def compare(both: Sequence[Scored]) -> Comparison:
    """Returns how two models differ on the cases that both can score."""
    first, second = both
    if first.table.checksum() != second.table.checksum():
        raise InputError(
            "The models predict different things. Train both with the same table.output, "
            "table.case and table.count."
        )
    is_shared, notes = (first.design.totals > 0) & (second.design.totals > 0), []
    perplexities = [each.figures().perplexity for each in both]
    sums = np.array([first.design.totals, first.nats, second.nats])[:, is_shared]
    if left_out := np.count_nonzero(~is_shared):
        notes.append(f"{left_out:,} cases are left out, since a model never saw their output.")
    if sums.shape[1] < significance.FEWEST_BLOCKS:
        notes.append(significance.TOO_FEW)
    mean, low, high, p_value = significance.difference(*significance.in_blocks(sums))
    unit = "nats per case"
    return Comparison(perplexities, [None] * 2, mean, unit, [low, high], p_value, [], [], [], notes)
