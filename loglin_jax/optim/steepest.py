"""Defines steepest descent with an exact line search, which is the textbook method.

It is here to be compared with. Like the solvers in `quasi_newton.py`, it is told the loss and
gradient at each point that it proposes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from loglin_jax.core.penalty import Penalty

# The search ends when the slope along the line has shrunk by this factor.
EXACT = 1e-6


class SteepestState(NamedTuple):
    weights: jax.Array  # the start of the line
    direction: jax.Array
    step_size: jax.Array
    iterations: jax.Array
    short: jax.Array  # (step, slope) before the minimum
    long: jax.Array  # (step, slope) past it; infinite until one is found


@functools.cache
def steepest() -> optax.GradientTransformationExtraArgs:
    """Returns steepest descent on J with an exact line search. It cannot handle L1."""

    def init(weights: Any) -> SteepestState:
        pair = functools.partial(jnp.zeros, 2, weights.dtype)
        step_size, iterations = jnp.ones((), weights.dtype), jnp.array(-1, jnp.int32)
        return SteepestState(
            jnp.array(weights), jnp.zeros_like(weights), step_size, iterations, pair(), pair()
        )

    def update(
        gradient: Any, state: Any, weights: Any = None, *, penalty: Penalty, **unused: Any
    ) -> tuple[jax.Array, SteepestState]:
        gradient = gradient + penalty.l2 * weights
        slope = jnp.nan_to_num(jnp.vdot(gradient, state.direction), nan=jnp.inf, neginf=jnp.inf)

        def turn() -> SteepestState:
            first_guess = 1 / jnp.maximum(jnp.abs(gradient).max(), 1)
            step_size = jnp.where(state.iterations < 0, first_guess, state.step_size)
            short = jnp.array([0, -jnp.vdot(gradient, gradient)])
            long = jnp.full_like(short, jnp.inf)
            return SteepestState(weights, -gradient, step_size, state.iterations + 1, short, long)

        def search() -> SteepestState:
            here = jnp.array([state.step_size, slope])
            short = jnp.where(slope < 0, here, state.short)
            long = jnp.where(slope < 0, state.long, here)
            # Where the slope would be zero if it were linear, kept clear of the two ends.
            fraction = jnp.clip(short[1] / (short[1] - long[1]), 0.05, 0.95)
            between = short[0] + fraction * (long[0] - short[0])
            step_size = jnp.where(jnp.isinf(long[0]), 2 * short[0], between)
            return state._replace(step_size=step_size, short=short, long=long)

        level = jnp.abs(slope) <= EXACT * jnp.vdot(state.direction, state.direction)
        pinned = state.long[0] - state.short[0] <= EXACT * state.short[0]
        new = jax.lax.cond(level | pinned, turn, search)
        return new.weights + new.step_size * new.direction - weights, new

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]
