"""The exact loss of a flat n-gram model over a whole corpus, in O(features).

Write h' for the history h less its oldest word. The score of a word changes from h' to h only if
(h, w) is a feature, so each normaliser is a small correction to the one below it (Wu and
Khudanpur 2000):

    s(h, w) = s(h', w) + θ_hw
    Z(h)    = Z(h') + Σ over features (h, w) of [ exp s(h, w) − exp s(h', w) ]

The sum cancels heavily, so these functions need float64.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array


class Order(NamedTuple):
    """The n-grams (h, w) of one order and their histories, linked to the order below."""

    history: Array  # [n-grams] the number of h
    suffix: Array  # [n-grams] the number of (h', w) in the order below
    count: Array  # [n-grams] how often w followed h
    shorter: Array  # [histories] the number of h' in the order below
    history_count: Array  # [histories] tokens that followed h
    longest_count: Array  # [histories] those for which h is the longest history in the model


Tree = Sequence[Order]


def take(array: jax.Array, links: Array) -> jax.Array:
    return array.at[links].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_by(array: jax.Array, links: Array, size: int) -> jax.Array:
    totals = jnp.zeros(size, array.dtype)
    return totals.at[links].add(array, mode="promise_in_bounds", wrap_negative_indices=False)


def by_order(vector: Array, tree: Tree) -> list[jax.Array]:
    """Cuts a vector with an entry for each n-gram into one piece for each order."""
    *starts, size = itertools.accumulate(len(order.count) for order in tree)
    chex.assert_shape(vector, (size,))
    return jnp.split(vector, starts)


@jax.jit
def log_normalisers(weights: Array, tree: Tree) -> list[jax.Array]:
    """ln Z(h) for the histories of each order."""
    unigram_weights, *higher_weights = by_order(weights, tree)
    exp_score = jnp.exp(unigram_weights)
    normalisers = [exp_score.sum(keepdims=True)]
    for theta, order in zip(higher_weights, tree[1:], strict=True):
        exp_below = take(exp_score, order.suffix)
        exp_score = exp_below * jnp.exp(theta)
        correction = sum_by(exp_score - exp_below, order.history, len(order.shorter))
        normalisers.append(take(normalisers[-1], order.shorter) + correction)
    return [jnp.log(z) for z in normalisers]


def total_loss(weights: Array, tree: Tree) -> jax.Array:
    """−Σ ln p(w | h) = Σ_h count(h) ln Z(h) − Σ_k count_k θ_k, in nats."""
    orders = zip(tree, log_normalisers(weights, tree), by_order(weights, tree), strict=True)
    terms = [
        jnp.sum(order.longest_count * log_z) - jnp.sum(order.count * theta)
        for order, log_z, theta in orders
    ]
    return jnp.sum(jnp.stack(terms))


loss_and_gradient = jax.jit(jax.value_and_grad(total_loss))
