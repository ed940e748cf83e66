"""Finds the weakest L1 that leaves at most so many non-zero weights."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.optimize

from loglin_jax.core.params import Params
from loglin_jax.optim.records import Fit, OnStep
from loglin_jax.runtime.errors import InputError
from loglin_jax.training import fitting
from loglin_jax.training.tasks.task import Task

PRECISION = 0.01
STRIDE = math.log(4)
# Below this, L1 has nothing left to do; the weights that are still zero never move.
WEAKEST = 1e-4
# Which weights are zero settles later than J does.
TOL = 1e-6


def shrink(task: Task, limit: int, on_step: OnStep | None, epochs: int | None) -> tuple[Task, Fit]:
    """Returns the task with the L1 that was found, and its fit."""
    task = task.with_changes({"reg.rule": {}})  # its uneven L1 would prune the wrong weights
    config, spans, starts = task.config, task.features.spans, list[Params | None]([None])

    def fit(l1: float) -> Fit:
        # The search always takes the same course, so each fit may start from the last optimum.
        trial = task.with_changes({"reg.l1": l1, "optim.tol": min(config.optim.tol, TOL)})
        found = fitting.fit(trial, on_step, start=starts[0], epochs=epochs)
        starts[0] = found.weights if found.converged and np.all(trial.regulariser().l2) else None
        return found

    exempt = [span for span in spans if not config.templates[span.template].l1]
    if (free := sum(span.size for span in exempt)) > limit:
        raise InputError(
            f"reg.max_nonzero is {limit:,}, but {free:,} weights bear no L1. Raise it, or "
            f"raise features.templates.{exempt[-1].template}.l1 above 0."
        )
    fits_anyway = len(task.features) - len(task.features.gaps) <= limit
    l1, found = (0.0, fit(0.0)) if fits_anyway else weakest_l1(fit, limit)
    return task.with_changes({"reg.l1": l1}), found


def weakest_l1(fit: Callable[[float], Fit], limit: int) -> tuple[float, Fit]:
    """Returns the strength, to within PRECISION, and its fit. Some L1 must meet the limit."""
    best: list[tuple[float, Fit]] = []

    @functools.cache
    def excess(log_l1: float) -> float:
        l1 = float(f"{math.exp(log_l1):.4g}")
        found = fit(l1)
        count = np.count_nonzero(found.weights["sparse"])
        if count <= limit and (not best or l1 < best[0][0]):
            best[:] = [(l1, found)]
        return math.log((count + 1) / (limit + 1.5))

    low = high = 0.0
    while excess(high) > 0:
        low, high = high, high + STRIDE
    while excess(low) < 0:
        if low < math.log(WEAKEST):
            return best[0]
        low, high = low - STRIDE, low
    scipy.optimize.brentq(excess, low, high, xtol=PRECISION)
    return best[0]
