"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013), for penalties with an l2.

Each case holds a guess q at its own p(y | x). With n for its total count, the guesses fix the
weights, and bound J below:

    pull = Σ (count − n q) f        θ = shrink(pull, l1) / l2

    N min J ≥ Σ ( n entropy(q) + (n q − count) · offsets ) − ½ Σ l2 θ²

A step moves one case's guess towards p, as far as raises that bound. It touches only that case's
features, so with rare features a few passes do what takes L-BFGS dozens. With common features or a
weak l2 the steps are tiny, and it gives up. Each step needs the last, so numba runs them.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_jax.core.penalty import Penalty
from loglin_jax.optim import stopping
from loglin_jax.optim.design import Design
from loglin_jax.optim.loop import Loop, Progress
from loglin_jax.optim.records import Fit, OnStep, Step
from loglin_jax.runtime.compiled import compiled, inlined
from loglin_jax.runtime.threads import parallel_map

TINY = 1e-300
RUN = 4  # neighbouring cases are visited together, since they come from memory together
SHARES = 8  # of the cases, which threads measure at once
PATIENCE = 3  # passes in which the gap must halve


class DualState(NamedTuple):
    pull: np.ndarray  # this and the guesses change in place
    guesses: np.ndarray  # [cells]
    best_weights: np.ndarray
    lowest: float  # J at those
    bound: float
    passes: int


class DualAscent:
    """The algorithm, whose step is one pass over the cases. It always starts from zero."""

    def __init__(self, design: Design, penalty: Penalty) -> None:
        self.design, size = design, design.num_features
        offsets = np.broadcast_to(
            0.0 if design.offsets is None else design.offsets, design.counts.shape
        )
        l1, inverse = (np.broadcast_to(np.float64(x), size) for x in (penalty.l1, 1 / penalty.l2))
        self._fixed = (
            (design.starts, design.counts, design.totals, offsets),
            *((x.indptr, x.indices, x.data) for x in (design.by_cell, design.by_case)),
            (l1, inverse, float(penalty.sign or 0)),
        )

    def init(self, weights: np.ndarray) -> DualState:
        guesses = self.design.counts / self.design.spread(self.design.totals)
        return DualState(np.zeros(len(weights)), guesses, weights, np.inf, 0.0, -1)

    def batches(self, state: DualState) -> Iterator[np.ndarray]:
        """Yields the order of each pass. The first is empty, and only measures the start."""
        rng, size = np.random.default_rng(0), len(self.design)
        yield np.zeros(0, int)
        while True:
            order = (rng.permutation(size // RUN + 1)[:, None] * RUN + np.arange(RUN)).ravel()
            yield order[order < size]

    def step(self, state: DualState, order: np.ndarray) -> tuple[DualState, Progress]:
        pull, guesses, best, lowest, bound, passes = state
        _improve(order, pull, guesses, *self._fixed)
        weights = np.empty_like(pull)
        sums = parallel_map(
            lambda share: _bracket(share, pull, guesses, weights, *self._fixed), range(SHARES)
        )
        here, below = (np.sum(sums, axis=0) / self.design.totals.sum()).tolist()
        if here < lowest:
            best, lowest = weights, here
        bound = max(bound, below)
        progress = Progress(passes + 1, lowest, stopping.proven_gap(lowest, bound))
        return DualState(pull, guesses, best, lowest, bound, passes + 1), progress

    def weights(self, state: DualState) -> np.ndarray:
        return state.best_weights


def ascend(
    design: Design, penalty: Penalty, tol: float, max_steps: int, on_step: OnStep | None = None
) -> Fit:
    """Returns the best weights that any pass gave. It ends as stalled if the gap stops halving."""
    at_optimum = stopping.at_optimum(tol, max_steps, provable=True)

    def stop(curve: Sequence[Step], stuck: bool) -> str | None:
        gaps = [step.gap or 0 for step in curve]
        is_halving = len(gaps) <= PATIENCE or gaps[-1] < gaps[-1 - PATIENCE] / 2
        return at_optimum(curve, not is_halving)

    return Loop(DualAscent(design, penalty), np.zeros(design.num_features), stop, on_step).run()


@inlined
def _weight(pull: float, l1: float, inverse_l2: float, sign: float) -> float:
    weight = (pull - min(max(pull, -l1), l1)) * inverse_l2
    return 0.0 if weight * sign < 0 else weight


@inlined
def _score(case: int, first: int, pull: Any, features: Any, strengths: Any, found: Any) -> None:
    """Adds θ·f to each output's score in `found[0]`, and Σ f² / l2 to `found[1]`."""
    ((starts, columns, values), by_case), (l1, inverse, sign) = features, strengths
    for y in range(found.shape[1]):
        for entry in range(starts[first + y], starts[first + y + 1]):
            k, value = np.uint64(columns[entry]), values[entry]
            found[0, y] += value * _weight(pull[k], l1[k], inverse[k], sign)
            found[1, y] += value * value * inverse[k]
    starts, columns, values = by_case
    for entry in range(starts[case], starts[case + 1]):
        for y in range(np.uint64(found.shape[1])):
            k, value = np.uint64(columns[entry]) + y, values[entry]
            found[0, y] += value * _weight(pull[k], l1[k], inverse[k], sign)
            found[1, y] += value * value * inverse[k]


@functools.partial(compiled, error_model="numpy")
def _improve(
    order: Any, pull: Any, guesses: Any, cases: Any, by_cell: Any, by_case: Any, strengths: Any
) -> None:
    """Moves the guess of each of these cases in turn, and the pull with it."""
    starts, _, totals, offsets = cases
    scratch = np.empty(3 * np.diff(starts).max())
    for case in order:
        first, outputs = starts[case], starts[case + 1] - starts[case]
        found = scratch[: 3 * outputs].reshape(3, outputs)
        for y in range(outputs):
            found[0, y], found[1, y] = offsets[first + y], 0
        _score(case, first, pull, (by_cell, by_case), strengths, found)
        share = _way_to_go(guesses, first, totals[case], found)
        for y in range(outputs):
            guesses[first + y] += share * found[2, y]
            found[2, y] *= share * totals[case]
            for entry in range(by_cell[0][first + y], by_cell[0][first + y + 1]):
                pull[by_cell[1][entry]] -= found[2, y] * by_cell[2][entry]
        for entry in range(by_case[0][case], by_case[0][case + 1]):
            start, value = np.uint64(by_case[1][entry]), by_case[2][entry]
            for y in range(np.uint64(outputs)):
                pull[start + y] -= found[2, y] * value


@inlined
def _way_to_go(guesses: Any, first: int, total: float, found: Any) -> float:
    """Puts the way from a case's guess to p into `found[2]`, and returns the share of it to go.

    That takes a Newton step, kept short of both ends. `total` times `found[1]` is how fast a score
    falls as its guess rises.
    """
    outputs, top, stiffest, normaliser, resistance = found.shape[1], -np.inf, 0.0, 0.0, 0.0
    for y in range(outputs):
        top, stiffest = max(top, found[0, y]), max(stiffest, total * found[1, y])
    for y in range(outputs):
        found[2, y] = np.exp(found[0, y] - top)
        normaliser += found[2, y]
    for y in range(outputs):
        found[2, y] = found[2, y] / normaliser - guesses[first + y]
        resistance += total * found[1, y] * found[2, y] ** 2
    share = 1 / (2 + stiffest / 4)
    slope, bend = -resistance * share, resistance + TINY
    for y in range(outputs):
        way = found[2, y]
        if way != 0:  # as it is for an output that is ruled out, whose score is −inf
            mixed = max(guesses[first + y] + share * way, TINY)
            slope += way * (found[0, y] - top - np.log(mixed))
            bend += way * way / mixed
    return min(max(share + slope / bend, share / 4), (1 + share) / 2)


@functools.partial(compiled, error_model="numpy")
def _bracket(
    share: int,
    pull: Any,
    guesses: Any,
    weights: Any,
    cases: Any,
    by_cell: Any,
    by_case: Any,
    strengths: Any,
) -> tuple[float, float]:
    """Returns one share of N J and of the guesses' bound, and writes that share of the weights."""
    (starts, counts, totals, offsets), (l1, inverse, sign) = cases, strengths
    above, below = 0.0, 0.0
    for k in range(len(pull) * share // SHARES, len(pull) * (share + 1) // SHARES):
        weights[k] = weight = _weight(pull[k], l1[k], inverse[k], sign)
        above += l1[k] * abs(weight) + weight * weight / inverse[k] / 2
        below -= weight * weight / inverse[k] / 2
    scratch = np.empty(2 * np.diff(starts).max())
    for case in range(len(totals) * share // SHARES, len(totals) * (share + 1) // SHARES):
        first, outputs = starts[case], starts[case + 1] - starts[case]
        found, top, normaliser = scratch[: 2 * outputs].reshape(2, outputs), -np.inf, 0.0
        for y in range(outputs):
            found[0, y] = offsets[first + y]
        _score(case, first, pull, (by_cell, by_case), strengths, found)
        for y in range(outputs):
            top = max(top, found[0, y])
        for y in range(outputs):
            normaliser += np.exp(found[0, y] - top)
            count, guess = counts[first + y], guesses[first + y]
            if count > 0:
                above -= count * (found[0, y] - top)
                below -= count * offsets[first + y]
            if guess > 0:
                below += totals[case] * guess * (offsets[first + y] - np.log(guess))
        above += totals[case] * np.log(normaliser)
    return above, below
