"""Drives every algorithm in one loop, which adds stopping, the curve and checkpoints."""

import functools
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.records import Fit, OnStep, Step
from loglin_jax.runtime import threads

# (the curve so far, whether the algorithm is stuck) → why to stop, or None to go on
StopRule = Callable[[Sequence[Step], bool], str | None]


class Progress(NamedTuple):
    """Holds what one step reports."""

    iteration: int
    objective: float
    gap: float | None = None
    valid_perplexity: float | None = None
    on_curve: bool = True  # with minibatches, only the last step of an epoch is


class Algorithm(Protocol):
    """Takes the steps of a fit. All that changes as it runs is in its state, which is a pytree."""

    def init(self, weights: Any) -> Any: ...

    def batches(self, state: Any) -> Iterable[Any]:
        """Yields the input of each step from this state on, without end."""

    def step(self, state: Any, batch: Any) -> tuple[Any, Progress | None]:
        """Returns the next state, and None if it is stuck. It may overwrite the old state."""

    def weights(self, state: Any) -> Any:
        """Returns the weights to keep, if this is the last state."""


class Loop:
    """Runs one fit, step by step. It keeps the precision that JAX had when it was made."""

    def __init__(
        self,
        algorithm: Algorithm,
        start: Any,
        stop: StopRule,
        on_step: OnStep | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self._algorithm, self._stop, self._on_step = algorithm, stop, on_step
        self._checkpoints, self._x64 = checkpoints or Checkpoints(), jax.enable_x64.value
        self.state, self._curve = self._checkpoints.restore(algorithm.init(start))
        self._began = time.perf_counter() - (self._curve[-1].seconds if self._curve else 0)
        self.stop_reason = stop(self._curve, False) if self._curve else None

    def batches(self) -> Iterable[Any]:
        return self._algorithm.batches(self.state)

    def step(self, batch: Any) -> None:
        with jax.enable_x64(self._x64):  # which is set for each thread
            self.state, progress = self._algorithm.step(self.state, batch)
        if progress:
            step = Step(progress.iteration, time.perf_counter() - self._began, *progress[1:-1])
            if progress.on_curve:
                self._curve.append(step)
            if self._on_step:
                self._on_step(step)
        self.stop_reason = self._stop(self._curve, progress is None)
        self._checkpoints.offer(self.state, self._curve, is_last=bool(self.stop_reason))

    def run(self) -> Fit:
        """Takes the steps that remain, and returns the outcome."""
        batches = iter(self.batches())
        while not self.stop_reason:
            self.step(next(batches))
        weights = self._algorithm.weights(self.state)
        del self.state  # so that the copy below can take its memory
        last = self._curve[-1]
        return Fit(jax.tree.map(np.array, weights), last.objective, self.stop_reason, self._curve)


def run_together(loops: Sequence[Loop]) -> list[Fit | None]:
    """Runs loops that want the same batches, making each batch once, and returns their outcomes.

    A loop that diverges is dropped, and has None.
    """
    diverged = list[Loop]()

    def step(batch: Any, loop: Loop) -> None:
        try:
            loop.step(batch)
        except FloatingPointError:
            diverged.append(loop)

    def position(loop: Loop) -> int:
        return getattr(loop.state, "steps", 0)  # a full-batch state has no place in the stream

    def next_batch() -> tuple[int, Any]:
        number, batch = next(batches)
        # Its pieces may be made as they are read, and must now be read several times.
        return number, batch and batch._replace(pieces=list(batch.pieces))

    first = min(loops, key=position)
    batches = enumerate(first.batches(), position(first))
    number, batch = next_batch()
    while going := [loop for loop in loops if not (loop.stop_reason or loop in diverged)]:
        # A loop that has carried on from a later checkpoint waits for the stream to get there.
        steps = [functools.partial(step, batch, x) for x in going if position(x) <= number]
        # The next batch is made last, by a thread that would otherwise wait for the slowest step.
        jobs: list[Any] = [*steps, next_batch]
        number, batch = threads.parallel_map(operator.call, jobs)[-1]
    return [None if loop in diverged else loop.run() for loop in loops]
