"""Decides when a fit ends, and why. Each rule looks at the curve alone."""

import math
from collections.abc import Sequence

import numpy as np

from loglin_jax.optim.loop import StopRule
from loglin_jax.optim.records import Step

# Without a proof to wait for, a run ends when this many steps move J by under `tol` / 100.
LEVEL_STEPS = 10
# J and its bound are sums of millions of terms, so neither is known better than to this share.
ROUNDING = 1e-12


def proven_gap(objective: float, bound: float) -> float:
    """Returns how far J may be above its minimum. A bound above J only shows the rounding."""
    return max(abs(objective - bound), ROUNDING * max(abs(objective), 1))


def at_optimum(tol: float, max_steps: int, *, provable: bool, penalised: bool = True) -> StopRule:
    """Returns the rule of a full-batch fit. `provable` says that the gap is sure to close."""

    def reason(curve: Sequence[Step], stuck: bool) -> str | None:
        gap = curve[-1].gap
        if penalised and gap is not None and gap <= tol:
            return "converged"
        if len(curve) > max_steps:
            return "max_steps" if penalised else "no_minimum"
        at_floor = gap is not None and gap <= proven_gap(curve[-1].objective, curve[-1].objective)
        if not (stuck or at_floor or (not provable and _is_level(curve, tol))):
            return None
        if not penalised:
            return "no_minimum"
        is_at_rest = np.ptp([step.objective for step in curve[-2:]]) < tol / 100 and len(curve) > 1
        return "settled" if is_at_rest and not provable else "stalled"

    return reason


def _is_level(curve: Sequence[Step], tol: float) -> bool:
    """Returns whether neither J nor its lower bound is still getting anywhere."""
    if len(curve) <= LEVEL_STEPS:
        return False
    recent = curve[-LEVEL_STEPS - 1 :]
    closing = recent[-1].gap is not None and recent[-1].gap <= (recent[0].gap or 0) / 2
    return not closing and bool(np.ptp([step.objective for step in recent]) < tol / 100)


def kept_epoch(curve: Sequence[Step], patience: int | None) -> int:
    """Returns the epoch, counted from 1, whose weights a fit in minibatches ended with."""
    perplexities = [step.valid_perplexity or 0 for step in reversed(curve)]
    return len(curve) - (int(np.argmin(perplexities)) if patience and curve else 0)


def after_epochs(epochs: int, patience: int | None) -> StopRule:
    """Returns the rule that stops after `epochs`, or after `patience` that bring no gain."""

    def reason(curve: Sequence[Step], stuck: bool) -> str | None:
        since_best = len(curve) - kept_epoch(curve, patience)
        if len(curve) < epochs and since_best < (patience or math.inf):
            return None
        return "early_stopping" if since_best else "epochs"

    return reason
