"""Finds the weights of some scores with which the best hypotheses have the fewest errors.

That count is a staircase, with no slope to follow. So the search starts where a smooth stand-in is
least, the errors that a softmax over each list expects (Smith and Eisner 2006). It then tries
random points, ever nearer to the best so far.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize

# The smooth stand-in would else grow ever sharper, and become the staircase.
L2 = 1e-3
ROUNDS, TRIES = 6, 1500


class Lists(NamedTuple):
    """Says which rows are the hypotheses of one utterance."""

    rows: np.ndarray  # utterance by utterance
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def best(self, totals: np.ndarray) -> np.ndarray:
        """Returns each utterance's row with the highest total. The earlier one wins a tie."""
        totals, starts = totals[self.rows], self.starts
        highest = np.flatnonzero(
            totals == np.repeat(np.maximum.reduceat(totals, starts), self.sizes)
        )
        return self.rows[highest[np.searchsorted(highest, starts)]]

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Returns [rows, columns] in the order of the lists, each less its list's mean."""
        values = values[self.rows] - np.repeat(values[self.rows[self.starts]], self.sizes, axis=0)
        means = np.add.reduceat(values, self.starts) / self.sizes[:, None]
        return values - np.repeat(means, self.sizes, axis=0)


def most_telling(lists: Lists, errors: np.ndarray, scores: np.ndarray) -> tuple[int, float]:
    """Returns which score picks the best hypotheses when used alone, and with which sign."""
    options = [(k, sign) for k in range(scores.shape[1]) for sign in (1.0, -1.0)]
    return min(options, key=lambda x: errors[lists.best(x[1] * scores[:, x[0]])].sum())


def fitted_weights(
    lists: Lists, errors: np.ndarray, fixed: np.ndarray, scores: np.ndarray, positive: np.ndarray
) -> np.ndarray:
    """Returns the weights for totals of `fixed + scores @ weights`, `positive` where marked.

    A score that is the same throughout each list gets 0.
    """
    columns = lists.centred(np.column_stack([fixed, scores]))
    spreads, weights = columns.std(axis=0), np.zeros(scores.shape[1])
    if not (free := spreads[1:] > 0).any():
        return weights
    spreads[0] = spreads[0] or 1
    kept, in_order = np.append(True, free), Lists(np.arange(len(errors)), lists.sizes)
    columns, errors = columns[:, kept] / spreads[kept], errors[lists.rows]
    least = np.where(positive[free], 1e-6, -np.inf)
    center, rng = _smooth_optimum(in_order, errors, columns, least), np.random.default_rng(0)
    reach = max(np.abs(center).max(), 0.5)
    for _ in range(ROUNDS):
        # Cauchy's distribution, so that a few go far.
        steps = rng.normal(size=(TRIES, len(center))) / np.abs(rng.normal(size=(TRIES, 1)))
        steps[0] = 0
        points = np.maximum(center + reach * steps, least)
        counts = np.array([errors[in_order.best(columns @ np.append(1, x))].sum() for x in points])
        # Errors are level over whole regions, and the middle of one is the safest.
        best = points[counts == counts.min()]
        center = best[np.linalg.norm(best - np.median(best, axis=0), axis=1).argmin()]
        reach /= 2
    weights[free] = center * spreads[0] / spreads[1:][free]
    return weights


def _smooth_optimum(
    lists: Lists, errors: np.ndarray, columns: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """Returns the weights of the other columns, as multiples of the first's."""
    starts, sizes = lists.starts, lists.sizes

    def expected_errors(weights: np.ndarray) -> tuple[float, np.ndarray]:
        totals = columns @ weights
        p = np.exp(totals - np.repeat(np.maximum.reduceat(totals, starts), sizes))
        p /= np.repeat(np.add.reduceat(p, starts), sizes)
        each = np.add.reduceat(p * errors, starts)
        slope = p * (errors - np.repeat(each, sizes)) @ columns / len(sizes)
        return each.mean() + L2 * weights @ weights / 2, slope + L2 * weights

    bounds = scipy.optimize.Bounds(np.append(0.01, least))
    start = np.eye(columns.shape[1])[0]
    first, *rest = scipy.optimize.minimize(expected_errors, start, jac=True, bounds=bounds).x
    return np.divide(rest, first)
