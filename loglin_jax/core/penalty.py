"""The L1 and L2 penalties, and the proof that they give of being near the optimum."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Penalty(NamedTuple):
    """Strengths that weigh against the summed loss.

    Each is a number, or has one for each weight. For a pytree of weights it may be a pytree too.
    """

    l1: Any = 0.0
    l2: Any = 0.0

    def cost(self, weights: Any) -> jax.Array:
        """R(θ) = Σ l1 |θ| + ½ Σ l2 θ². Its gradient is 0 for a weight at zero."""

        def of_array(x: ArrayLike, l1: ArrayLike, l2: ArrayLike) -> jax.Array:
            return jnp.sum(l1 * jnp.sign(x) * x + l2 * jnp.square(x) / 2)

        l1, l2 = (jax.tree.broadcast(strength, weights) for strength in (self.l1, self.l2))
        return jax.tree.reduce(jnp.add, jax.tree.map(of_array, weights, l1, l2))


def cost_beyond_l1_and_l2(penalty: Any) -> Callable[[Any], jax.Array] | None:
    """What a subclass of `Penalty` adds to its cost, if it has a cost of its own."""
    if getattr(type(penalty), "cost", Penalty.cost) is Penalty.cost:
        return None
    return lambda weights: penalty.cost(weights) - Penalty.cost(penalty, weights)


BLOCK = 1024  # weights whose cost is found with one pair of strengths


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Strengths:
    """L1 and L2 that are the same throughout each stretch of the weights, such as a template's."""

    sizes: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # end to end
    l1: Any  # [stretches]
    l2: Any

    def per_weight(self) -> Penalty:
        """In a large model, a strength that is the same for all stays one number.

        That may cost a compilation, which a small model would feel more than the memory.
        """
        small = sum(self.sizes) < 1 << 21
        both = (np.asarray(x) for x in (self.l1, self.l2))
        return Penalty(*(np.repeat(x, self.sizes) if small or np.ptp(x) else x[0] for x in both))

    @jax.jit
    def cost(self, weights: jax.Array) -> jax.Array:
        """Σ l1 |θ| + ½ Σ l2 θ², in blocks, since a sum for each stretch would compile slowly."""
        blocks = jnp.pad(weights, (0, -len(weights) % BLOCK)).reshape(-1, BLOCK)
        starts, stops = np.arange(len(blocks))[:, None] * BLOCK, np.cumsum(self.sizes)

        def stretch_at(places: np.ndarray) -> np.ndarray:
            return np.searchsorted(stops[:-1], places, side="right")

        is_plain = stretch_at(starts) == stretch_at(starts + BLOCK - 1)
        mixed, both = np.flatnonzero(~is_plain), (jnp.asarray(self.l1), jnp.asarray(self.l2))
        by_block = Penalty(*(x[stretch_at(starts)] * is_plain for x in both))
        by_weight = Penalty(*(x[stretch_at(starts[mixed] + np.arange(BLOCK))] for x in both))
        return by_block.cost(blocks) + by_weight.cost(blocks[mixed])


class ExtraPenalty(NamedTuple):
    """Any penalty besides L1 and L2."""

    cost: Callable[..., jax.Array]
    # (v, step) → the z that minimises step · cost(z) + ½ ‖z − v‖². Without it, the cost is smooth.
    prox: Callable[[jax.Array, float], jax.Array] | None = None
    convex: bool = False  # whether it is known to be, and never negative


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
