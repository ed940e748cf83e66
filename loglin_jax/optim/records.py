"""Defines what a fit reports."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Step(NamedTuple):
    """Holds one point of a training curve."""

    iteration: int
    seconds: float
    objective: float  # in minibatch training, the running mean over the epoch
    gap: float | None = None  # J is at most this far above its minimum
    valid_perplexity: float | None = None

    def after(self, iterations: int, seconds: float) -> "Step":
        """Returns the step as one of a run that had already gone so far."""
        return self._replace(iteration=self.iteration + iterations, seconds=self.seconds + seconds)


OnStep = Callable[[Step], object]


@dataclasses.dataclass(frozen=True)
class Fit:
    """Holds the outcome of one minimisation."""

    weights: Any  # NumPy arrays, in the shape that the fit started from
    objective: float
    stop_reason: str
    curve: list[Step]
    runaway: Sequence[int] = ()  # the weights that are known to grow without end

    @property
    def converged(self) -> bool:
        """Returns whether J is proven to be within the tolerance of its minimum."""
        return self.stop_reason == "converged"

    @property
    def iterations(self) -> int:
        return self.curve[-1].iteration


# Runs a solver: (its start, if not the usual one; its most steps; what to call at each) → the fit
Descend = Callable[[Any, int, OnStep | None], Fit]
