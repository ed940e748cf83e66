"""Preconditioned L-BFGS and OWL-QN (Andrew and Gao 2007), as optax transformations.

They never call the loss themselves. Each update is told the loss and its gradient at the weights
it proposed last, and either accepts that point and proposes a new step, or shortens the old one.
So the loss may be anything, even a pass over batches that are built on the host:

    value, gradient = jax.value_and_grad(loss)(weights)  # without the penalty
    updates, state = solver.update(gradient, state, weights, value=value, penalty=penalty)
    weights = optax.apply_updates(weights, updates)

`weights` is then a trial point; `state.weights` is the best one so far.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from loglin_jax.core.curvature import Curvature, DiagonalCurvature, Solver
from loglin_jax.core.penalty import Penalty, pseudo_gradient

SUFFICIENT_DECREASE = 1e-4
# Stiffness per unit of slope. It bounds steps where the loss is nearly flat, and fades at the end.
DAMPING = 0.3
# Least stiffness per unit of l1. Features that fire together leave directions that are flat.
FLOOR = 1e-2
# Steps this short mean that the remembered curvature misleads, so it is dropped.
FORGET_BELOW = 1e-4
# Limits on finding a direction again without the weights that cannot follow it.
PASSES_AFTER_FULL_STEP, PASSES_AFTER_SHORT_STEP = 2, 5


class Memory(NamedTuple):
    """The latest steps s and the changes y in the smooth gradient, newest first, in float32."""

    steps: tuple[jax.Array, ...]
    changes: tuple[jax.Array, ...]


class QuasiNewtonState(NamedTuple):
    weights: jax.Array  # the last accepted point
    value: jax.Array  # loss + penalty there
    gradient: jax.Array  # of the loss there
    direction: jax.Array
    step_size: jax.Array
    iterations: jax.Array  # accepted steps
    memory: Memory


@functools.cache
def owlqn(
    memory: int = 10, *, rescale: bool = True, max_change: float = math.inf
) -> optax.GradientTransformationExtraArgs:
    """L-BFGS that keeps each step within one orthant, so that L1 gives exact zeros.

    Args:
      memory: how many past steps correct the preconditioner.
      rescale: whether to take the preconditioner's scale from the last step. Switch it off for
        one whose scale is right already.
      max_change: how far one weight may move in one step.

    `update` takes `value`, `penalty` and, if there is one, a preconditioner as `curvature`.
    """

    def init(weights: Any) -> QuasiNewtonState:
        def blank() -> tuple[jax.Array, ...]:
            return tuple(jnp.zeros(weights.shape, jnp.float32) for _ in range(memory))

        return QuasiNewtonState(
            weights=jnp.array(weights),
            value=jnp.array(jnp.inf, weights.dtype),
            gradient=jnp.zeros_like(weights),
            direction=jnp.zeros_like(weights),
            step_size=jnp.ones((), weights.dtype),
            iterations=jnp.array(-1, jnp.int32),
            memory=Memory(blank(), blank()),
        )

    def update(
        gradient: Any,
        state: Any,
        weights: Any = None,
        *,
        value: jax.Array,
        penalty: Penalty,
        curvature: Curvature | None = None,
    ) -> tuple[jax.Array, QuasiNewtonState]:
        curvature = curvature or DiagonalCurvature(jnp.ones((), weights.dtype))
        value = value + penalty.cost(weights)
        step = weights - state.weights
        predicted = jnp.sum(pseudo_gradient(state.weights, state.gradient, penalty) * step)
        # The last steps improve the gradient by more than the value's rounding can show.
        rounding = 16 * jnp.finfo(value.dtype).eps * jnp.abs(state.value)
        required = state.value + SUFFICIENT_DECREASE * jnp.minimum(predicted, 0) + rounding

        def advance() -> QuasiNewtonState:
            change = gradient - state.gradient + penalty.l2 * step
            remembered = _remember(state.memory, step, change, state.step_size > FORGET_BELOW)
            passes = jnp.where(state.step_size < 1, PASSES_AFTER_SHORT_STEP, PASSES_AFTER_FULL_STEP)
            solve = curvature.solver(gradient)
            direction = _direction(weights, gradient, penalty, solve, remembered, rescale, passes)
            full = jnp.ones_like(state.step_size)
            return QuasiNewtonState(
                weights, value, gradient, direction, full, state.iterations + 1, remembered
            )

        def backtrack() -> QuasiNewtonState:
            # The minimum of the parabola through what is known, within safe limits.
            fraction = -predicted / (2 * (value - state.value - predicted))
            fraction = jnp.clip(jnp.nan_to_num(fraction), 0.1, 0.5)
            return state._replace(step_size=state.step_size * fraction)

        finite = jnp.isfinite(value) & jnp.isfinite(jnp.sum(gradient))
        new = jax.lax.cond(finite & (value <= required), advance, backtrack)
        trial = new.weights + jnp.clip(new.step_size * new.direction, -max_change, max_change)
        crossed = jnp.greater(penalty.l1, 0) & (trial * new.weights < 0)
        return jnp.where(crossed, 0, trial) - weights, new

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


@functools.cache
def lbfgs(memory: int = 10, **options: Any) -> optax.GradientTransformationExtraArgs:
    """Preconditioned L-BFGS: `owlqn` for smooth objectives. It takes `l2` in place of `penalty`."""
    solver = owlqn(memory, **options)

    def update(
        gradient: Any, state: Any, weights: Any = None, *, l2: Any = 0.0, **rest: Any
    ) -> Any:
        return solver.update(gradient, state, weights, penalty=Penalty(l2=l2), **rest)

    return optax.GradientTransformationExtraArgs(solver.init, update)  # type: ignore[arg-type]


def _remember(memory: Memory, step: jax.Array, change: jax.Array, trusted: jax.Array) -> Memory:
    def push(vectors: tuple[jax.Array, ...], newest: jax.Array) -> tuple[jax.Array, ...]:
        kept = (newest.astype(jnp.float32), *vectors)[: len(vectors)]
        return tuple(jnp.where(trusted, vector, 0) for vector in kept)

    return Memory(push(memory.steps, step), push(memory.changes, change))


def _direction(
    weights: jax.Array,
    gradient: jax.Array,
    penalty: Penalty,
    solve: Solver,
    memory: Memory,
    rescale: bool,
    max_passes: jax.Array,
) -> jax.Array:
    """The quasi-Newton direction among the weights that L1 lets move.

    A weight may leave zero only downhill. Dropping one that would go the other way spoils the
    steps of those that counted on it, so the direction is found again with it held.
    """
    slope = pseudo_gradient(weights, gradient, penalty)
    cornered = (weights == 0) & jnp.greater(penalty.l1, 0)
    # The floor keeps the solve finite where there is neither a penalty nor any curvature.
    stiffness = jnp.maximum(penalty.l2, FLOOR * penalty.l1) + DAMPING * jnp.abs(slope) + 1e-10

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        _, free, _, passes = carry
        held = jnp.where(free, stiffness, jnp.inf)
        direction = -_inverse_hessian_product(
            slope, free, lambda vector: solve(vector, held), memory, rescale
        )
        uphill = free & cornered & (direction * slope > 0)
        return jnp.where(uphill, 0, direction), free & ~uphill, uphill.any(), passes + 1

    start = (jnp.zeros_like(slope), ~cornered | (slope != 0), True, 0)
    return jax.lax.while_loop(lambda c: c[2] & (c[3] < max_passes), attempt, start)[0]


def _inverse_hessian_product(
    vector: jax.Array, free: jax.Array, precondition: Any, memory: Memory, rescale: bool
) -> jax.Array:
    """L-BFGS's two loops (Nocedal 1980), over the free weights alone."""
    pairs = []
    vector = jnp.where(free, vector, 0)
    for step, change in zip(*memory, strict=True):
        s, y = (jnp.where(free, x, 0).astype(vector.dtype) for x in (step, change))
        sy = jnp.vdot(s, y)
        rho = jnp.where(sy > 0, 1 / sy, 0)
        alpha = rho * jnp.vdot(s, vector)
        vector -= alpha * y
        pairs.append((s, y, rho, alpha))
    vector = precondition(vector)
    if rescale and pairs:
        _, y, rho, _ = pairs[0]
        vector *= jnp.where(rho > 0, 1 / (rho * jnp.vdot(y, precondition(y))), 1)
    for s, y, rho, alpha in reversed(pairs):
        vector += (alpha - rho * jnp.vdot(y, vector)) * s
    return vector
