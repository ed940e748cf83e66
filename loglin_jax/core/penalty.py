"""The L1 and L2 penalties, and the proof that they give of being near the optimum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


class Penalty(NamedTuple):
    """Strengths that weigh against the summed loss: each a number, or one for each weight."""

    l1: ArrayLike = 0.0
    l2: ArrayLike = 0.0

    def cost(self, weights: ArrayLike) -> jax.Array:
        """R(θ) = Σ l1 |θ| + ½ Σ l2 θ²."""
        return jnp.sum(self.l1 * jnp.abs(weights) + self.l2 * jnp.square(weights) / 2)


def shrink(x: ArrayLike, amount: ArrayLike) -> jax.Array:
    """Moves x towards zero by `amount`, stopping there: soft thresholding."""
    return jnp.sign(x) * jnp.maximum(jnp.abs(x) - amount, 0)


def pseudo_gradient(weights: jax.Array, gradient: jax.Array, penalty: Penalty) -> jax.Array:
    """The slope of loss + R, from the loss's gradient.

    At zero, |θ| has a corner. The slope there is what is left of the loss's pull after l1 has
    resisted it, so it is 0 for a weight that L1 holds in place.
    """
    smooth = gradient + penalty.l2 * weights
    signed = smooth + penalty.l1 * jnp.sign(weights)
    return jnp.where(weights == 0, shrink(smooth, penalty.l1), signed)


def lower_bound(
    weights: jax.Array, loss: jax.Array, gradient: jax.Array, penalty: Penalty
) -> jax.Array:
    """A value that the minimum of loss + R cannot be below. Their difference is the duality gap.

    The loss is convex and not negative, so it lies above its tangent at θ, scaled by any α in
    [0, 1]. With that plane in its place the minimum has a closed form:

        min (loss + R) ≥ α (loss − g·θ) − Σ (α |g| − l1)₊² / (2 l2)

    α = 1 is tight at the optimum. The largest α that makes the sum vanish needs no l2, and does
    better when l2 is tiny.
    """
    intercept = loss - jnp.sum(gradient * weights)
    pull = jnp.abs(gradient)
    allowed = jnp.where(pull > penalty.l1, penalty.l1 / pull, 1)

    alpha = jnp.min(jnp.where(jnp.equal(penalty.l2, 0), allowed, 1))
    excess = jnp.maximum(alpha * pull - penalty.l1, 0)
    conjugate = jnp.sum(jnp.where(jnp.equal(penalty.l2, 0), 0, excess**2 / (2 * penalty.l2)))
    return jnp.maximum(alpha * intercept - conjugate, jnp.min(allowed) * intercept)
