"""The exact loss and gradient of a flat n-gram model over a whole corpus, in O(features).

Write h' for the history h less its oldest word. The score of a word changes from h' to h only if
(h, w) is a feature, so each normaliser is a small correction to the one below it (Wu and
Khudanpur 2000):

    s(h, w) = s(h', w) + θ_hw
    Z(h)    = Z(h') + Σ over features (h, w) of [ exp s(h, w) − exp s(h', w) ]

The sum cancels heavily, so these functions need float64.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array
from loglin_jax.core.forest import Forest


class Tree(NamedTuple):
    """A corpus's n-grams and their histories, each numbered from the lowest order up."""

    ngrams: Forest  # the parent of (h, w) is (h', w)
    histories: Forest  # the parent of h is h'
    history: Array  # [n-grams] the number of h
    ngram_count: Array  # [n-grams] how often w followed h
    history_count: Array  # [histories] tokens that followed h
    longest_count: Array  # [histories] those for which h is the longest history in the model

    def at_history(self, values: jax.Array) -> jax.Array:
        """[histories] → [n-grams]."""
        return values.at[self.history].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def sum_by_history(self, values: jax.Array) -> jax.Array:
        """[n-grams] → [histories]."""
        totals = jnp.zeros(len(self.history_count), values.dtype).at[self.history]
        return totals.add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _forward(weights: jax.Array, tree: Tree) -> tuple[jax.Array, jax.Array, jax.Array]:
    """exp s(h, w) and exp s(h', w) for each n-gram, and Z(h) for each history."""
    chex.assert_equal_shape([weights, tree.ngram_count])
    exp_score = jnp.exp(tree.ngrams.path_sums(weights))
    exp_below = tree.ngrams.at_parent(exp_score)
    normaliser = tree.histories.path_sums(tree.sum_by_history(exp_score - exp_below))
    return exp_score, exp_below, normaliser


@jax.jit
def log_normalisers(weights: jax.Array, tree: Tree) -> jax.Array:
    """ln Z(h) for each history."""
    return jnp.log(_forward(weights, tree)[-1])


@jax.jit
def loss_and_gradient(weights: jax.Array, tree: Tree) -> tuple[jax.Array, jax.Array]:
    """−Σ ln p(w | h) = Σ_h count(h) ln Z(h) − Σ_k count_k θ_k, and expected − observed counts."""
    exp_score, exp_below, normaliser = _forward(weights, tree)
    loss = jnp.sum(tree.longest_count * jnp.log(normaliser)) - jnp.sum(tree.ngram_count * weights)
    # Σ 1/Z over the tokens whose history ends in h. Times exp s(h', w), it is what they would
    # expect of w had nothing longer than (h', w) fired; each longer n-gram then corrects that.
    exposure = tree.at_history(
        tree.histories.subtree_sums(jnp.divide(tree.longest_count, normaliser))
    )
    expected = exposure * exp_below + tree.ngrams.subtree_sums(exposure * (exp_score - exp_below))
    return loss, expected - tree.ngram_count
