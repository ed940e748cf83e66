"""The fitting loop for solvers that see the whole training set at every step."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core.curvature import Curvature
from loglin_jax.core.definition import Array
from loglin_jax.core.penalty import Penalty, lower_bound
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.fits import Fit, Step

SMALLEST_STEP = 1e-12
# Without a proof to wait for, a run ends when this many steps gain under a hundredth of `tol`.
PATIENCE = 10


class Loss(NamedTuple):
    """A convex loss, summed over `num_examples` and without its penalty."""

    value_and_gradient: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    curvature: Curvature
    num_examples: int


def minimize(
    loss: Loss,
    start: Array,
    penalty: Penalty,
    solver: optax.GradientTransformationExtraArgs,
    *,
    tol: float,
    max_steps: int,
    on_step: Callable[[Step], None] = lambda step: None,
    checkpoints: Checkpoints | None = None,
) -> Fit:
    """Steps from `start` until the duality gap is at most `tol`, or for as long as is useful."""
    provable = bool(np.all(np.greater(penalty.l2, 0)))
    has_minimum = bool(np.any(np.greater(penalty.l1, 0)) or np.any(np.greater(penalty.l2, 0)))
    checkpoints = checkpoints or Checkpoints()
    with jax.enable_x64(True):
        weights = jnp.array(np.asarray(start, np.float64))
        penalty = Penalty(*(jnp.asarray(x, np.result_type(np.asarray(x), 1.0)) for x in penalty))
        (weights, state, saved_bound), curve = checkpoints.restore(
            (weights, _init(solver, weights), 0.0)
        )
        bound, began = float(saved_bound), time.perf_counter() - (curve[-1].seconds if curve else 0)
        while True:
            value, gradient = loss.value_and_gradient(weights)
            here, below = (
                float(x) / loss.num_examples for x in _bracket(weights, value, gradient, penalty)
            )
            if not curve and not math.isfinite(here):
                raise FloatingPointError("The objective is not finite at the starting weights.")
            if math.isfinite(here) and math.isfinite(below):
                bound = max(bound, below)
            # The proof comes first, which saves finding a direction that is never taken.
            proven = has_minimum and math.isfinite(here) and here - bound <= tol
            if not proven:
                weights, state = _update(
                    solver, gradient, state, weights, value, penalty, loss.curvature
                )
            del gradient  # so that the next one can take its memory
            if proven or int(state.iterations) == len(curve):
                curve.append(Step(len(curve), time.perf_counter() - began, here, here - bound))
                on_step(curve[-1])
            if proven:
                return Fit(np.array(weights), here, "converged", curve)
            if len(curve) > max_steps:
                reason = "max_steps"
            elif float(state.step_size) < SMALLEST_STEP or (not provable and _is_level(curve, tol)):
                reason = "stalled"
            else:
                checkpoints.offer((weights, state, bound), curve)
                continue
            reason = reason if has_minimum else "no_minimum"
            return Fit(np.array(state.weights), curve[-1].objective, reason, curve)


def _is_level(curve: list[Step], tol: float) -> bool:
    """Whether neither J nor its lower bound is still getting anywhere."""
    if len(curve) <= PATIENCE:
        return False
    before, now = curve[-PATIENCE - 1], curve[-1]
    return before.objective - now.objective < tol / 100 and (now.gap or 0) > (before.gap or 0) / 2


@jax.jit
def _bracket(weights: jax.Array, value: jax.Array, gradient: jax.Array, penalty: Penalty) -> Any:
    return value + penalty.cost(weights), lower_bound(weights, value, gradient, penalty)


@functools.partial(jax.jit, static_argnums=0)
def _init(solver: optax.GradientTransformationExtraArgs, weights: jax.Array) -> Any:
    return solver.init(weights)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(2, 3))
def _update(
    solver: optax.GradientTransformationExtraArgs,
    gradient: jax.Array,
    state: Any,
    weights: jax.Array,
    value: jax.Array,
    penalty: Penalty,
    curvature: Curvature,
) -> Any:
    updates, state = solver.update(
        gradient, state, weights, value=value, penalty=penalty, curvature=curvature
    )
    return optax.apply_updates(weights, updates), state
