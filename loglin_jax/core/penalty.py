"""Defines the penalty, and the duality gap, which proves that a fit is near the optimum."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

BLOCK = 1024  # weights whose cost is found with one pair of strengths


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Term:
    """Holds a further term Ω(θ) of a penalty, besides L1 and L2."""

    cost: Callable[[Any], jax.Array]
    # (v, step) → the z that minimises step · cost(z) + ½ ‖z − v‖². Without it, the cost is smooth.
    prox: Callable[[jax.Array, float], jax.Array] | None = None
    convex: bool = False  # whether it is known to be, and never negative


@jax.tree_util.register_static
class Stretches(tuple[int, ...]):
    """Holds the sizes of consecutive runs of weights with equal strengths, such as templates."""


class Penalty(NamedTuple):
    """Holds the strengths that weigh against the summed loss.

    Each is a number, or has one for each weight. For a pytree of weights it may be a pytree too.
    With `stretches`, each has one for each stretch, which spares a large model two long arrays.
    """

    l1: Any = 0.0
    l2: Any = 0.0
    term: Term | None = None
    stretches: Stretches | None = None
    sign: Any = None  # 1 or −1 keeps every weight on that side of zero

    def cost(self, weights: Any) -> jax.Array:
        """Returns R(θ) = Σ l1 |θ| + ½ Σ l2 θ² + Ω(θ). L1's gradient is 0 for a weight at zero."""

        def of_array(x: ArrayLike, l1: ArrayLike, l2: ArrayLike) -> jax.Array:
            return jnp.sum(l1 * jnp.sign(x) * x + l2 * jnp.square(x) / 2)

        if self.stretches:
            cost = _cost_in_blocks(self.l1, self.l2, self.stretches, weights)
        else:
            l1, l2 = (jax.tree.broadcast(strength, weights) for strength in (self.l1, self.l2))
            cost = jax.tree.reduce(jnp.add, jax.tree.map(of_array, weights, l1, l2))
        return cost + self.term.cost(weights) if self.term else cost

    def per_weight(self) -> "Penalty":
        """Returns L1 and L2 alone, without stretches."""
        if not self.stretches:
            return Penalty(self.l1, self.l2, sign=self.sign)
        # One number for all saves memory, but may cost a compilation, which a small model feels.
        is_small, sizes = sum(self.stretches) < 1 << 21, self.stretches
        l1, l2 = (np.repeat(x, sizes) if is_small or np.ptp(x) else x[0] for x in self[:2])
        return Penalty(l1, l2, sign=self.sign)

    def times(self, l1_factors: Any, l2_factors: Any) -> "Penalty":
        """Returns this penalty of stretches with a further factor on each weight's strengths."""
        assert self.stretches
        stretch = np.repeat(np.arange(len(self.stretches), dtype=np.int32), self.stretches)
        l1, l2 = (x.astype(np.float32)[stretch] for x in (self.l1, self.l2))
        return self._replace(l1=l1 * l1_factors, l2=l2 * l2_factors, stretches=None)

    def rescaled(self, scales: np.ndarray) -> "Penalty":
        """Returns the same penalty, for weights that are so many times as large as these."""
        if np.all(scales == 1):
            return self
        each = np.repeat(scales, self.stretches) if self.stretches else scales
        if term := self.term:
            term = Term(lambda x, cost=term.cost: cost(x / each), convex=term.convex)  # type: ignore[misc]
        return self._replace(l1=self.l1 / scales, l2=self.l2 / scales**2, term=term)

    def within_sign(self, weights: Any) -> Any:
        """Returns the weights with zeros for those on the wrong side."""
        return weights if self.sign is None else weights * (weights * self.sign > 0) + 0.0


def term_of(penalty: Penalty) -> Term | None:
    """Returns the penalty's further term. A subclass gives one by overriding `cost`."""
    if type(penalty).cost is Penalty.cost:
        return penalty.term
    return Term(lambda weights: penalty.cost(weights) - Penalty(*penalty[:2]).cost(weights))


@jax.jit
def _cost_in_blocks(l1: Any, l2: Any, stretches: Stretches, weights: jax.Array) -> jax.Array:
    """Returns the cost of L1 and L2 block by block. A sum for each stretch compiles slowly."""
    blocks = jnp.pad(weights, (0, -len(weights) % BLOCK)).reshape(-1, BLOCK)
    starts, stops = np.arange(len(blocks))[:, None] * BLOCK, np.cumsum(stretches)

    def stretch_at(places: np.ndarray) -> np.ndarray:
        return np.searchsorted(stops[:-1], places, side="right")

    is_plain = stretch_at(starts) == stretch_at(starts + BLOCK - 1)
    mixed = np.flatnonzero(~is_plain)
    by_block = Penalty(*(x[stretch_at(starts)] * is_plain for x in (l1, l2)))
    by_weight = Penalty(*(x[stretch_at(starts[mixed] + np.arange(BLOCK))] for x in (l1, l2)))
    return by_block.cost(blocks) + by_weight.cost(blocks[mixed])


def shrink(x: ArrayLike, amount: ArrayLike) -> jax.Array:
    """Moves x towards zero by `amount`, stopping there: soft thresholding."""
    return jnp.sign(x) * jnp.maximum(jnp.abs(x) - amount, 0)


def pseudo_gradient(weights: jax.Array, gradient: jax.Array, penalty: Penalty) -> jax.Array:
    """Returns the slope of loss + R, from the loss's gradient.

    At zero, |θ| has a corner. The slope there is what is left of the loss's pull after l1 has
    resisted it, so it is 0 for a weight that L1 holds in place.
    """
    smooth = gradient + penalty.l2 * weights
    signed = smooth + penalty.l1 * jnp.sign(weights)
    return jnp.where(weights == 0, -penalty.within_sign(shrink(-smooth, penalty.l1)), signed)


def lower_bound(
    weights: jax.Array, loss: jax.Array, gradient: jax.Array, penalty: Penalty
) -> jax.Array:
    """Returns a value that loss + R cannot go below. Their difference is the duality gap.

    The loss is convex and not negative, so it lies above its tangent at θ, scaled by any α in
    [0, 1]. With that plane in its place the minimum has a closed form:

        min (loss + R) ≥ α (loss − g·θ) − Σ (α |g| − l1)₊² / (2 l2)

    α = 1 is tight at the optimum. The largest α that makes the sum vanish needs no l2, and does
    better when l2 is tiny.
    """
    intercept = loss - jnp.sum(gradient * weights)
    pull = jnp.abs(penalty.within_sign(-gradient))
    allowed = jnp.where(pull > penalty.l1, penalty.l1 / pull, 1)

    alpha = jnp.min(jnp.where(jnp.equal(penalty.l2, 0), allowed, 1))
    excess = jnp.maximum(alpha * pull - penalty.l1, 0)
    conjugate = jnp.sum(jnp.where(jnp.equal(penalty.l2, 0), 0, excess**2 / (2 * penalty.l2)))
    return jnp.maximum(alpha * intercept - conjugate, jnp.min(allowed) * intercept)
