"""Defines what a fit reports."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple


class Step(NamedTuple):
    """Holds one point of a training curve."""

    iteration: int
    seconds: float
    objective: float  # in minibatch training, the running mean over the epoch
    gap: float | None = None  # J is at most this far above its minimum
    valid_perplexity: float | None = None


OnStep = Callable[[Step], object]


@dataclasses.dataclass(frozen=True)
class Fit:
    """Holds the outcome of one minimisation."""

    weights: Any  # NumPy arrays, in the shape that the fit started from
    objective: float
    stop_reason: str
    curve: list[Step]

    @property
    def converged(self) -> bool:
        """Returns whether J is proven to be within the tolerance of its minimum."""
        return self.stop_reason == "converged"

    @property
    def iterations(self) -> int:
        return self.curve[-1].iteration
