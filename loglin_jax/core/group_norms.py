"""Computes penalties that are sums of norms of groups of weights, and their exact proximal steps.

    Ω(θ) = Σ_g scale_g ‖θ_g‖        prox(v, t) = the z that minimises t Ω(z) + ½ ‖z − v‖²

Two groups are either apart, or one lies within the other. The proximal step of the sum is then
that of each group in turn, from the innermost out (Jenatton et al. 2011).
"""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

Norm = Literal["l2", "linf"]


class Groups(NamedTuple):
    # [levels, weights] each weight's group, innermost level first; out of range for none.
    # They may cover only the first of the weights.
    members: jax.Array
    scales: jax.Array  # [groups]


@functools.partial(jax.jit, static_argnums=2)
def cost(weights: jax.Array, groups: Groups, norm: Norm) -> jax.Array:
    """Returns Ω(θ). Its gradient is 0 for a group that is at zero."""
    covered, size = weights[: groups.members.shape[1]], len(groups.scales)

    def of_level(members: jax.Array) -> jax.Array:
        if norm == "linf":
            return jnp.sum(groups.scales * _largest(jnp.sign(covered) * covered, members, size))
        return jnp.sum(groups.scales * _length(covered, members, size))

    return jax.lax.map(of_level, groups.members).sum()


@functools.partial(jax.jit, static_argnums=2)
def prox(weights: jax.Array, groups: Groups, norm: Norm, step: jax.Array | float) -> jax.Array:
    """Returns prox(θ, step), shrinking the groups from the innermost out."""
    count, limits = groups.members.shape[1], (step * groups.scales).astype(weights.dtype)
    shrink = _clip_groups if norm == "linf" else _scale_groups
    covered, _ = jax.lax.scan(
        lambda x, members: (shrink(x, members, limits), None), weights[:count], groups.members
    )
    return jnp.concatenate([covered, weights[count:]])


def _scale_groups(x: jax.Array, members: jax.Array, limits: jax.Array) -> jax.Array:
    """Takes the l2 norm's proximal step, which shortens each group by its limit, or to zero."""
    lengths = _length(x, members, len(limits))
    factors = jnp.where(lengths > limits, 1 - limits / lengths, 0)
    return x * _of_group(factors, members, otherwise=1)


def _clip_groups(x: jax.Array, members: jax.Array, limits: jax.Array) -> jax.Array:
    """Takes the l∞ norm's proximal step, which clips each group so as to cut off its limit in all.

    The height is found from below by Newton's method, which is exact after a few rounds, since
    what is cut off is linear between any two of the sizes (Michelot 1986).
    """
    sizes, count = jnp.abs(x), len(limits)

    def rise(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        heights = carry[0]
        above = sizes > _of_group(heights, members, otherwise=jnp.inf)
        total, number = (jax.ops.segment_sum(above * y, members, count) for y in (sizes, 1))
        higher = jnp.maximum((total - limits) / jnp.maximum(number, 1), heights)
        return higher, jnp.any(higher > heights)

    start = jnp.maximum(_largest(sizes, members, count) - limits, 0), jnp.array(True)
    heights = jax.lax.while_loop(lambda carry: carry[1], rise, start)[0]
    return jnp.sign(x) * jnp.minimum(sizes, _of_group(heights, members, otherwise=jnp.inf))


def _length(x: jax.Array, members: jax.Array, count: int) -> jax.Array:
    squares = jax.ops.segment_sum(x**2, members, count)
    return jnp.sqrt(jnp.where(squares > 0, squares, 1)) * (squares > 0)


def _largest(sizes: jax.Array, members: jax.Array, count: int) -> jax.Array:
    return jnp.maximum(jax.ops.segment_max(sizes, members, count), 0)


def _of_group(values: jax.Array, members: jax.Array, otherwise: float) -> jax.Array:
    return values.at[members].get(mode="fill", fill_value=otherwise)
