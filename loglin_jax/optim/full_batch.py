"""Drives solvers that see the whole training set at every step. It needs float64."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core.curvature import Curvature, DampedCurvature, typical_diagonal
from loglin_jax.core.definition import Array
from loglin_jax.core.penalty import Penalty, lower_bound
from loglin_jax.optim import stopping
from loglin_jax.optim.loop import Progress, StopRule

SMALLEST_STEP = 1e-12


class Tangent(NamedTuple):
    """Holds a summed loss at one point, with its gradient and its approximate curvature."""

    value: jax.Array
    gradient: jax.Array
    curvature: Curvature

    def holding(self, places: np.ndarray) -> "Tangent":
        """Returns the tangent with which no solver moves the weights in these places."""
        if not len(places):
            return self
        damping = jnp.zeros(len(self.gradient), np.float32).at[places].set(np.inf)
        gradient = self.gradient.at[places].set(0)
        return Tangent(self.value, gradient, DampedCurvature(self.curvature, damping))


Evaluate = Callable[[jax.Array], Tangent]


class FullBatchState(NamedTuple):
    trial: jax.Array  # the point to try next
    solver: Any
    bound: float  # J is proven not to go below this
    proven: bool  # whether the trial point is within the tolerance of that


@dataclasses.dataclass(frozen=True)
class FullBatch:
    """Drives a solver. A step evaluates the solver's trial points until it accepts one."""

    evaluate: Evaluate
    num_examples: float
    penalty: Penalty
    solver: optax.GradientTransformationExtraArgs
    tol: float
    convex: bool = True  # and not negative. Only then does the loss's tangent prove anything

    @functools.cached_property
    def penalised(self) -> bool:
        return not self.convex or any(np.any(np.asarray(x) > 0) for x in self.penalty[:2])

    @property
    def provable(self) -> bool:
        return self.convex and bool(np.all(np.asarray(self.penalty.l2) > 0))

    def stop_rule(self, max_steps: int) -> StopRule:
        return stopping.at_optimum(
            self.tol, max_steps, provable=self.provable, penalised=self.penalised
        )

    def init(self, weights: Array) -> Any:
        start = jnp.array(np.asarray(weights, np.float64))
        return FullBatchState(start, _init(self.solver, start), 0.0, False)

    def batches(self, state: Any) -> Iterable[None]:
        return itertools.repeat(None)

    def step(self, state: Any, batch: None) -> tuple[Any, Progress | None]:
        trial, solver_state, bound, _ = state
        iteration = int(solver_state.iterations) + 1
        while float(solver_state.step_size) >= SMALLEST_STEP:
            tangent = self.evaluate(trial)
            here, bound = self.bracket(trial, tangent.value, tangent.gradient, bound)
            gap = stopping.proven_gap(here, bound)
            progress = Progress(iteration, here, gap if self.convex else None)
            # The proof comes first, which saves finding a direction that is never taken.
            if self.convex and self.penalised and gap <= self.tol:
                return FullBatchState(trial, solver_state, bound, True), progress
            trial, solver_state = update(self.solver, solver_state, trial, tangent, self.penalty)
            del tangent  # so that the next one can take its memory
            if int(solver_state.iterations) == iteration:
                return FullBatchState(trial, solver_state, bound, False), progress
            if iteration == 0:
                raise FloatingPointError(NOT_FINITE)
        return FullBatchState(trial, solver_state, bound, False), None

    def weights(self, state: Any) -> jax.Array:
        return state.trial if state.proven else state.solver.weights

    def bracket(
        self, weights: jax.Array, value: jax.Array, gradient: jax.Array, bound: float
    ) -> tuple[float, float]:
        """Returns J at these weights, or infinity, and the best lower bound so far."""
        sums = _bracket(weights, value, gradient, self.penalty)
        here, below = (float(x) / self.num_examples for x in sums)
        if not math.isfinite(here):
            return math.inf, bound
        return here, max(bound, below) if math.isfinite(below) else bound


NOT_FINITE = (
    "J or its gradient is not finite at the starting weights. If the loss or the penalty is your "
    "own, give it a finite slope there."
)


def plus_smooth_cost(evaluate: Evaluate, cost: Callable[[jax.Array], Any], size: int) -> Evaluate:
    """Returns the loss plus a smooth cost, with a preconditioner that knows of that cost."""
    damping = typical_diagonal(cost, size)

    def with_cost(weights: jax.Array) -> Tangent:
        loss, (value, gradient) = evaluate(weights), jax.value_and_grad(cost)(weights)
        curvature = DampedCurvature(loss.curvature, damping)
        return Tangent(loss.value + value, loss.gradient + gradient, curvature)

    return with_cost


@jax.jit
def _bracket(weights: jax.Array, value: jax.Array, gradient: jax.Array, penalty: Penalty) -> Any:
    return value + penalty.cost(weights), lower_bound(weights, value, gradient, penalty)


@functools.partial(jax.jit, static_argnums=0)
def _init(solver: optax.GradientTransformationExtraArgs, weights: jax.Array) -> Any:
    return solver.init(weights)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def update(
    solver: optax.GradientTransformationExtraArgs,
    state: Any,
    weights: jax.Array,
    tangent: Tangent,
    penalty: Penalty,
) -> tuple[jax.Array, Any]:
    """Returns the next trial point, and the solver's state."""
    value, gradient, curvature = tangent
    updates, state = solver.update(
        gradient, state, weights, value=value, penalty=penalty, curvature=curvature
    )
    return weights + updates, state  # type: ignore[operator]
