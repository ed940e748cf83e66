"""Finding the weakest L1 that leaves at most so many non-zero weights."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.optimize

from loglin_jax.optim.fits import Fit

PRECISION = 0.01
STRIDE = math.log(4)
# Below this, L1 has nothing left to do; the weights that are still zero never move.
WEAKEST = 1e-4


def weakest_l1(fit: Callable[[float], Fit], limit: int) -> tuple[float, Fit]:
    """The strength, to within PRECISION, and its fit. A strong enough L1 must meet the limit."""
    best: list[tuple[float, Fit]] = []

    @functools.cache
    def excess(log_l1: float) -> float:
        l1 = float(f"{math.exp(log_l1):.4g}")
        found = fit(l1)
        count = np.count_nonzero(found.weights)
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
