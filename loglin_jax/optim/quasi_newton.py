"""Defines preconditioned L-BFGS and OWL-QN (Andrew and Gao 2007), as optax transformations.

They never call the loss themselves. Each update is told the loss and its gradient at the weights
it proposed last, and either accepts that point and proposes a new step, or shortens the old one.
So the loss may be anything, even a pass over batches that are built on the host:

    value, gradient = jax.value_and_grad(loss)(weights)  # without the penalty
    updates, state = solver.update(gradient, state, weights, value=value, penalty=penalty)
    weights = optax.apply_updates(weights, updates)

`weights` is then a trial point; `state.weights` is the best one so far. The weights may be any
pytree, and extra arguments that a solver does not know are ignored.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from loglin_jax.core.curvature import Curvature, DiagonalCurvature, Solver
from loglin_jax.core.penalty import Penalty, pseudo_gradient, term_of

# A direction need only be roughly right. Weights, values and gradients keep their precision.
ROUGH = jnp.float32
SUFFICIENT_DECREASE = 1e-4
# Damping per unit of slope. It bounds steps where the loss is nearly flat, and fades at the end.
DAMPING = 0.3
# Least damping per unit of l1. Features that fire together leave directions that are flat.
FLOOR = 1e-2
# Steps this short mean that the remembered curvature misleads, so it is dropped.
FORGET_BELOW = 1e-4
# Limits on finding a direction again without the weights that cannot follow it.
PASSES_AFTER_FULL_STEP, PASSES_AFTER_SHORT_STEP = 2, 5
NO_PENALTY = Penalty()


class Memory(NamedTuple):
    """Holds the latest steps s and the changes y in the smooth gradient. New ones overwrite old."""

    steps: jax.Array  # [memory, weights]
    changes: jax.Array  # [memory, weights]
    ages: jax.Array  # [memory] 0 for the newest; no less than `memory` for one that is not used


class QuasiNewtonState(NamedTuple):
    weights: Any  # the last accepted point. The other arrays are flat
    value: jax.Array  # loss + penalty there
    gradient: jax.Array  # of the loss there
    slope: jax.Array  # of loss + penalty there
    direction: jax.Array
    step_size: jax.Array
    iterations: jax.Array  # accepted steps
    memory: Memory


@functools.cache
def owlqn(
    memory: int = 10, *, rescale: bool = True, max_change: float = math.inf
) -> optax.GradientTransformationExtraArgs:
    """Returns L-BFGS that keeps each step within one orthant, so that L1 gives exact zeros.

    Args:
      memory: how many past steps correct the preconditioner.
      rescale: whether to take the preconditioner's scale from the last step. Switch it off for
        one whose scale is right already.
      max_change: how far one weight may move in one step.

    `update` takes `value` and, if there are any, a `penalty` and a preconditioner as `curvature`.
    """

    def init(params: Any) -> QuasiNewtonState:
        weights = ravel_pytree(params)[0]
        rows = max(memory, 1)  # without a memory, its one row is never trusted
        shape = rows, weights.size
        return QuasiNewtonState(
            weights=jax.tree.map(jnp.array, params),
            value=jnp.array(jnp.inf, weights.dtype),
            gradient=jnp.zeros_like(weights),
            slope=jnp.zeros(weights.shape, ROUGH),
            direction=jnp.zeros(weights.shape, ROUGH),
            step_size=jnp.ones((), weights.dtype),
            iterations=jnp.array(-1, jnp.int32),
            memory=Memory(
                jnp.zeros(shape, ROUGH),
                jnp.zeros(shape, ROUGH),
                jnp.full(rows, rows, jnp.int32),
            ),
        )

    def update(
        gradients: Any,
        state: Any,
        params: Any = None,
        *,
        value: jax.Array,
        penalty: Penalty = NO_PENALTY,
        curvature: Curvature | None = None,
        **unused: Any,
    ) -> tuple[Any, QuasiNewtonState]:
        if params is None:
            raise ValueError(
                "Give `update` the weights too: update(gradient, state, weights, ...)."
            )
        (weights, unravel), gradient = ravel_pytree(params), ravel_pytree(gradients)[0]
        if term := term_of(penalty):
            extra, slopes = jax.value_and_grad(term.cost)(params)
            value, gradient = value + extra, gradient + ravel_pytree(slopes)[0]
        l1, l2 = (_per_weight(strength, params) for strength in penalty[:2])
        flat_penalty = Penalty(l1, l2, sign=penalty.sign)
        curvature = curvature or DiagonalCurvature(jnp.ones((), weights.dtype))
        state = state._replace(weights=ravel_pytree(state.weights)[0])
        updates, state = flat_update(gradient, state, weights, value, flat_penalty, curvature)
        return unravel(updates), state._replace(weights=unravel(state.weights))

    def flat_update(
        gradient: jax.Array,
        state: QuasiNewtonState,
        weights: jax.Array,
        value: jax.Array,
        penalty: Penalty,
        curvature: Curvature,
    ) -> tuple[jax.Array, QuasiNewtonState]:
        value = value + penalty.cost(weights)
        step = (weights - state.weights).astype(ROUGH)
        change = (gradient - state.gradient + penalty.l2 * step).astype(ROUGH)
        predicted = jnp.vdot(state.slope, step).astype(value.dtype)
        # The last steps improve the gradient by more than the value's rounding can show.
        rounding = 16 * jnp.finfo(value.dtype).eps * jnp.abs(state.value)
        required = state.value + SUFFICIENT_DECREASE * jnp.minimum(predicted, 0) + rounding

        accepted = jnp.isfinite(value + jnp.sum(gradient)) & (value <= required)
        trusted = (state.step_size > FORGET_BELOW) & (memory > 0)
        remembered = _remember(state.memory, step, change, accepted, trusted)
        passes = jnp.where(state.step_size < 1, PASSES_AFTER_SHORT_STEP, PASSES_AFTER_FULL_STEP)
        solve = curvature.solver()
        slope = pseudo_gradient(weights, gradient, penalty).astype(ROUGH)
        slope = jnp.where(accepted, slope, state.slope)
        best = jnp.where(accepted, weights, state.weights)
        direction = _direction(
            best, slope, penalty, solve, remembered, rescale, passes * accepted, state.direction
        )
        # A shorter step goes to the minimum of the parabola through what is known, within limits.
        fraction = -predicted / (2 * (value - state.value - predicted))
        shorter = state.step_size * jnp.clip(jnp.nan_to_num(fraction), 0.1, 0.5)
        new = QuasiNewtonState(
            best,
            jnp.where(accepted, value, state.value),
            jnp.where(accepted, gradient, state.gradient),
            slope,
            direction,
            jnp.where(accepted, 1, shorter),
            state.iterations + accepted,
            remembered,
        )
        trial = new.weights + jnp.clip(new.step_size * new.direction, -max_change, max_change)
        crossed = _has_corner(penalty) & (trial * new.weights < 0)
        return jnp.where(crossed, 0, trial) - weights, new

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


@functools.cache
def lbfgs(memory: int = 10, **options: Any) -> optax.GradientTransformationExtraArgs:
    """Returns `owlqn` for smooth objectives, which is L-BFGS. It takes `l2` for `penalty`."""
    solver = owlqn(memory, **options)

    def update(
        gradient: Any, state: Any, weights: Any = None, *, l2: Any = None, **rest: Any
    ) -> Any:
        if l2 is not None and "penalty" in rest:
            raise ValueError("Give `update` either l2 or penalty, not both.")
        penalty = {} if l2 is None else {"penalty": Penalty(l2=l2)}
        return solver.update(gradient, state, weights, **penalty, **rest)

    return optax.GradientTransformationExtraArgs(solver.init, update)  # type: ignore[arg-type]


def _has_corner(penalty: Penalty) -> jax.Array:
    """Returns whether each weight must stop at zero on its way."""
    return jnp.greater(penalty.l1, 0) | (penalty.sign is not None)


def _per_weight(strength: Any, params: Any) -> Any:
    """Returns the strength for the flattened weights. One number stays one number."""
    if jax.tree_util.all_leaves([strength]) and jnp.ndim(strength) == 0:
        return strength
    strengths = jax.tree.broadcast(strength, params)
    spread = jax.tree.map(lambda x, like: jnp.broadcast_to(x, jnp.shape(like)), strengths, params)
    return ravel_pytree(spread)[0]


def _remember(
    memory: Memory, step: jax.Array, change: jax.Array, accepted: jax.Array, trusted: jax.Array
) -> Memory:
    oldest, size = jnp.argmax(memory.ages), len(memory.ages)

    def put(rows: jax.Array, new: jax.Array) -> jax.Array:
        row = jnp.where(accepted, new.ravel(), rows[oldest])
        return jax.lax.dynamic_update_index_in_dim(rows, row, oldest, axis=0)

    ages = jnp.where(trusted, (memory.ages + 1).at[oldest].set(0), size)
    ages = jnp.where(accepted, ages, memory.ages)
    return Memory(put(memory.steps, step), put(memory.changes, change), ages)


def _direction(
    weights: jax.Array,
    slope: jax.Array,
    penalty: Penalty,
    solve: Solver,
    memory: Memory,
    rescale: bool,
    max_passes: jax.Array,
    last: jax.Array,
) -> jax.Array:
    """Returns the direction among the weights that L1 lets move; with no passes, the `last`.

    A weight may leave zero only downhill. Dropping one that would go the other way spoils the
    steps of those that counted on it, so the direction is found again with it held.
    """
    cornered = (weights == 0) & _has_corner(penalty)
    # The floor keeps the solve finite where there is neither a penalty nor any curvature.
    damping = jnp.maximum(penalty.l2, FLOOR * penalty.l1) + DAMPING * jnp.abs(slope) + 1e-10

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        _, held, _, passes = carry
        free = held < jnp.inf
        direction = -_inverse_hessian_product(
            slope, free, lambda v: solve(v, held), memory, rescale
        )
        uphill = cornered & (direction * slope > 0)
        return (
            jnp.where(uphill, 0, direction),
            jnp.where(uphill, jnp.inf, held),
            uphill.any(),
            passes + 1,
        )

    start = last, jnp.where(cornered & (slope == 0), jnp.inf, damping.astype(ROUGH)), True, 0
    return jax.lax.while_loop(lambda c: c[2] & (c[3] < max_passes), attempt, start)[0]


def _inverse_hessian_product(
    vector: jax.Array, free: jax.Array, precondition: Any, memory: Memory, rescale: bool
) -> jax.Array:
    """Returns the result of L-BFGS's two loops (Nocedal 1980), over the free weights alone."""
    size = len(memory.ages)
    newest_first, used = jnp.argsort(memory.ages), jnp.sum(memory.ages < size)

    def pair(k: Any) -> tuple[jax.Array, jax.Array]:
        s, y = (rows[newest_first[k]].reshape(vector.shape) for rows in memory[:2])
        return s, jnp.where(free, y, 0)

    def take_out(k: jax.Array, carry: Any) -> Any:
        (vector, rhos, alphas), (s, y) = carry, pair(k)
        rho = jnp.where((sy := jnp.vdot(s, y)) > 0, 1 / sy, 0)
        alpha = rho * jnp.vdot(s, vector)
        return vector - alpha * y, rhos.at[k].set(rho), alphas.at[k].set(alpha)

    def put_back(k: jax.Array, vector: jax.Array) -> jax.Array:
        k = used - 1 - k
        s, y = pair(k)
        return vector + jnp.where(free, (alphas[k] - rhos[k] * jnp.vdot(y, vector)) * s, 0)

    start = jnp.where(free, vector, 0), jnp.zeros(size, ROUGH), jnp.zeros(size, ROUGH)
    vector, rhos, alphas = jax.lax.fori_loop(0, used, take_out, start)
    vector = precondition(vector)
    if rescale:
        y = pair(0)[1]
        vector *= jnp.where(rhos[0] > 0, 1 / (rhos[0] * jnp.vdot(y, precondition(y))), 1)
    return jax.lax.fori_loop(0, used, put_back, vector)
