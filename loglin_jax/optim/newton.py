"""Newton's step near the end of a fit, which tells a finite minimum from weights that run away.

Let c be the change that the step would bring to each ln p. Then q = p (1 + c) matches the observed
counts of the features exactly, less the penalty's pull. If every q is above zero, a minimum exists,
and the entropy of q bounds J below. If the data are separable there is no such q: the step lowers
some ln p by 1 or more, however often it is taken.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse.linalg
import scipy.special

from loglin_jax.core.penalty import Penalty, lower_bound, pseudo_gradient
from loglin_jax.optim import stopping
from loglin_jax.optim.design import Design
from loglin_jax.optim.full_batch import Evaluate
from loglin_jax.optim.records import Fit, Step

CELLS_AT_ONCE = 1 << 15
MOST_STEPS = 12
# A curvature that has fallen to this share is only rounding.
SINGULAR = 1e-11
EXACT = 1e-10  # and so is this share of a feature's values
# A weight of ordinary size runs away if Newton's step would still move it so far.
RUNS_AWAY = 0.01


def probabilities(design: Design, weights: np.ndarray) -> np.ndarray:
    """Returns p(y | x) for each cell."""
    scores = _scores(design, weights) + (0 if design.offsets is None else design.offsets)
    odds = np.exp(scores - design.spread(design.by_cases(np.maximum, scores)))
    return odds / design.spread(design.by_cases(np.add, odds))


def hessian(design: Design, weights: np.ndarray) -> np.ndarray:
    """Returns the loss's Hessian: the sum over the cases of n times the features' covariance."""
    p, total = probabilities(design, weights), np.zeros((len(weights),) * 2)
    for first, stop in _ranges(design):
        matrix, cells = design.matrix(first, stop), slice(*design.starts[[first, stop]])
        starts, sizes = design.starts[first : stop + 1] - cells.start, design.sizes[first:stop]
        averaging = scipy.sparse.csr_array((p[cells], np.arange(starts[-1]), starts))
        means = (averaging @ matrix).toarray() * np.sqrt(design.totals[first:stop, None])
        expected = p[cells] * np.repeat(design.totals[first:stop], sizes)
        total += (matrix.T @ (matrix * expected[:, None])).toarray() - means.T @ means
    return total


def redundant(design: Design, gram: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Returns the weights whose features add nothing to those before them in this order.

    `gram` is the Hessian at zero. This is its Cholesky factorisation, which skips those weights.
    """
    factor, kept = np.zeros(gram.shape), 0
    is_redundant, sizes = np.ones(len(gram), bool), design.sums(design.even_counts, np.square)
    for k in order:
        column = gram[k] - factor[:kept, k] @ factor[:kept]
        if column[k] > SINGULAR * sizes[k]:
            factor[kept], is_redundant[k], kept = column / np.sqrt(column[k]), False, kept + 1
    return np.flatnonzero(is_redundant)


def is_combination(design: Design, gram: np.ndarray, weight: int, of: np.ndarray) -> bool:
    """Returns whether a weight's feature is exactly a combination of some others', in each case.

    The Hessian squares the features, and so cannot tell that from nearly being one.
    """
    combination, counts = np.zeros(len(gram)), design.even_counts
    combination[weight] = -1
    size = counts @ _scores(design, combination) ** 2
    combination[of] = np.linalg.solve(gram[np.ix_(of, of)], gram[of, weight])
    rest = _scores(design, combination)
    rest -= design.spread(rest[design.starts[:-1]])
    return bool(counts @ rest**2 <= EXACT**2 * size)


def concluded(
    fit: Fit, design: Design, penalty: Penalty, held: np.ndarray, gram: Any, tol: float
) -> Fit:
    """Returns a fit that has stopped moving, now with its proof or with the weights that run away.

    The weights `held` stay at zero. Without the `gram` of a small model, nothing is proven.
    """
    weights, size = fit.weights, design.totals.sum()
    unproven = "stalled" if fit.stop_reason == "stalled" else "settled"
    l1, l2 = (np.broadcast_to(x, weights.shape) for x in penalty[:2])
    if gram is None:
        # The usual case needs no Hessian: a feature of one sign fires for nothing that was seen.
        ones = np.ones(len(design.counts))
        has_one_sign = np.abs(design.sums(ones, np.sign)) == design.sums(ones, np.ones_like)
        is_unseen = (design.sums(design.counts, np.abs) == 0) & (weights != 0)
        runaway = np.flatnonzero(has_one_sign & is_unseen & (l1 + l2 == 0)).tolist()
        reason = "no_minimum" if runaway else unproven
        return dataclasses.replace(fit, stop_reason=reason, runaway=runaway)
    for _ in range(MOST_STEPS):
        step = _newton_step(design, weights, penalty, held, gram)
        moved = weights + step.change / max(-step.least_change / 2, 1)
        crosses = ((l1 > 0) & (moved * weights < 0)) | (moved * (penalty.sign or 0) < 0)
        if step.is_singular or crosses.any():
            break
        weights = moved
        if step.least_change > -1e-6:
            break
    if runaway := np.flatnonzero(step.runaway & (l1 + l2 == 0)).tolist():
        return dataclasses.replace(fit, stop_reason="no_minimum", runaway=runaway)
    p = probabilities(design, weights)
    cost = np.sum(l1 * np.abs(weights) + l2 * weights**2 / 2)
    objective = float(cost - scipy.special.xlogy(design.counts, p).sum()) / size
    if (gap := stopping.proven_gap(objective, step.bound / size)) > tol:
        return dataclasses.replace(fit, stop_reason=unproven)
    last = Step(fit.iterations + 1, fit.curve[-1].seconds, objective, gap)
    return Fit(weights, objective, "converged", [*fit.curve, last])


class _NewtonStep(NamedTuple):
    change: np.ndarray  # of the weights
    least_change: float  # of any ln p
    is_singular: bool  # whether some p have reached 0 or 1, but for rounding
    runaway: np.ndarray  # marks the weights that seem to have no limit
    bound: float  # on the least loss plus penalty


def _newton_step(
    design: Design, weights: Any, penalty: Penalty, held: np.ndarray, gram: Any
) -> _NewtonStep:
    p, counts = probabilities(design, weights), design.spread(design.totals)
    gradient, change = design.sums(counts * p - design.counts), np.zeros(len(weights))
    slope = np.array(pseudo_gradient(weights, gradient, penalty))
    l1, l2 = (np.broadcast_to(x, weights.shape) for x in penalty[:2])
    is_free = (weights != 0) | (slope != 0) | ((l1 == 0) & (not penalty.sign))
    is_free[held] = False
    free, flat = np.ix_(is_free, is_free), np.zeros(len(weights))
    # Directions are scaled so that each had the curvature 1 at zero. Idle ones are dropped.
    unit = 1 / np.sqrt(np.maximum(np.diag(gram) + l2, 1e-300)[is_free])
    at_zero, axes = np.linalg.eigh((gram + np.diag(l2))[free] * np.outer(unit, unit))
    basis = (unit[:, None] * axes / np.sqrt(np.maximum(at_zero, SINGULAR)))[:, at_zero > SINGULAR]
    curvatures, axes = np.linalg.eigh(
        basis.T @ (hessian(design, weights) + np.diag(l2))[free] @ basis
    )
    basis, is_flat = basis @ axes, curvatures < SINGULAR
    change[is_free] = -basis @ (slope[is_free] @ basis / np.where(is_flat, np.inf, curvatures))
    flat[is_free] = np.linalg.norm(basis[:, is_flat] / unit[:, None], axis=1)

    shifts = _scores(design, change)
    shifts -= design.spread(design.by_cases(np.add, p * shifts))
    least = float(shifts[p > 0].min())
    runaway = flat > RUNS_AWAY
    if least < -0.5:  # so that q would be far from p, or below zero
        runaway |= np.abs(change) * design.typical_values() > RUNS_AWAY
        return _NewtonStep(change, least, bool(is_flat.any()), runaway, 0)
    expected = counts * p * (1 + shifts)
    intercept = -scipy.special.xlogy(expected, expected / counts).sum()
    if design.offsets is not None:
        intercept += (expected - design.counts)[p > 0] @ design.offsets[p > 0]
    # Where nothing resists, the step has brought the slope to zero, but for rounding.
    pull = design.sums(expected - design.counts)
    pull[is_free & (l1 + l2 == 0)], pull[held] = 0, 0
    bound = float(lower_bound(0 * weights, intercept, pull, penalty))
    return _NewtonStep(change, least, bool(is_flat.any()), runaway, bound)


def _scores(design: Design, weights: np.ndarray) -> np.ndarray:
    return np.concatenate([design.matrix(*some) @ weights for some in _ranges(design)])


def _ranges(design: Design) -> list[tuple[int, int]]:
    count = max(CELLS_AT_ONCE // int(design.sizes.max()), 1)
    return [(first, min(first + count, len(design))) for first in range(0, len(design), count)]


def solve_hessian(
    loss: Evaluate, weights: np.ndarray, penalty: Penalty, vector: np.ndarray, rtol: float = 1e-3
) -> tuple[np.ndarray, bool]:
    """Returns (Hessian + l2)⁻¹ vector over the weights that are free to move, for any loss.

    It takes at most 50 steps of conjugate gradients, and also returns whether those were enough.
    """
    free = (weights != 0) | (np.equal(penalty.l1, 0) & (not penalty.sign))
    _, gradient, curvature = loss(jax.device_put(weights))
    stiffness = np.where(free, np.maximum(penalty.l2, 1e-10), np.inf).astype(np.float64)

    def times_hessian(v: np.ndarray) -> np.ndarray:
        # A difference of gradients is accurate enough in float64, and works for every task.
        step = 1e-6 / max(np.abs(v).max(), 1e-30)
        moved = loss(jax.device_put(weights + step * v)).gradient
        return free * ((np.asarray(moved) - np.asarray(gradient)) / step + penalty.l2 * v)

    def precondition(v: np.ndarray) -> np.ndarray:
        return np.array(_precondition(curvature, v, stiffness))

    product, inverse = (
        scipy.sparse.linalg.LinearOperator((len(vector),) * 2, each, dtype=float)
        for each in (times_hessian, precondition)
    )
    found, failed = scipy.sparse.linalg.cg(product, free * vector, M=inverse, rtol=rtol, maxiter=50)
    return found, not failed


@jax.jit
def _precondition(curvature: Any, v: jax.Array, stiffness: jax.Array) -> Any:
    return curvature.solver()(v, stiffness)
