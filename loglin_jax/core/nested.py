"""Computes the exact loss and gradient of a flat n-gram model on a whole corpus, in O(features).

Write h' for the history h less its oldest word. The score of a word changes from h' to h only if
(h, w) is a feature, so each normaliser is a small correction to the one below it (Wu and
Khudanpur 2000):

    s(h, w) = s(h', w) + θ_hw
    Z(h)    = Z(h') + Σ over features (h, w) of [ exp s(h, w) − exp s(h', w) ]

The sum cancels heavily, so it is taken in float64, whatever JAX is set to.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array
from loglin_jax.core.forest import Forest
from loglin_jax.core.linear import linear_map


class Tree(NamedTuple):
    """Holds a corpus's n-grams and their histories, each numbered from the lowest order up."""

    ngrams: Forest  # the parent of (h, w) is (h', w)
    histories: Forest  # the parent of h is h'
    history: Array  # [n-grams] the number of h
    ngram_count: Array  # [n-grams] how often w followed h
    history_count: Array  # [histories] tokens that followed h
    longest_count: Array  # [histories] those for which h is the longest history in the model

    def at_history(self, values: jax.Array) -> jax.Array:
        """Returns the value of each n-gram's history: [histories] → [n-grams]."""
        return values.at[self.history].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def sum_by_history(self, values: jax.Array) -> jax.Array:
        """Returns the sum over each history's n-grams: [n-grams] → [histories]."""
        totals = jnp.zeros(len(self.history_count), values.dtype).at[self.history]
        return totals.add(values, mode="promise_in_bounds", wrap_negative_indices=False)


class TreeText(NamedTuple):
    """Holds a text as places in a tree that has its counts."""

    tree: Tree
    ngram: Array  # [tokens] the longest n-gram of the model that fires for each
    history: Array  # [tokens] the longest history of the model that it follows


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function compute in float64, and return results in its first argument's precision."""

    def widened(x: Any) -> Any:
        return x.astype(jnp.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x

    @functools.wraps(function)
    def wrapped(first: jax.Array, *rest: Any) -> Any:
        with jax.enable_x64(True):
            results = function(*jax.tree.map(widened, (first, *rest)))
            return jax.tree.map(lambda x: x.astype(first.dtype), results)

    return wrapped


def _forward(weights: jax.Array, tree: Tree) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns exp s(h, w) and exp s(h', w) for each n-gram, and Z(h) for each history."""
    chex.assert_equal_shape([weights, tree.ngram_count])
    exp_score = jnp.exp(tree.ngrams.path_sums(weights))
    exp_below = tree.ngrams.at_parent(exp_score)
    normaliser = tree.histories.path_sums(tree.sum_by_history(exp_score - exp_below))
    return exp_score, exp_below, normaliser


@jax.jit
def log_normalisers(weights: jax.Array, tree: Tree) -> tuple[jax.Array, jax.Array]:
    """Returns ln Z(h) for each history, and how many nats of precision the worst sum lost."""
    log_z = jnp.log(_forward(weights, tree)[-1])
    lost = tree.histories.from_roots(jnp.maximum, log_z) - log_z
    return log_z, jnp.where(jnp.isfinite(log_z), lost, jnp.inf).max()


@jax.jit
@_in_float64
def loss_and_gradient(weights: jax.Array, tree: Tree) -> tuple[jax.Array, jax.Array]:
    """Returns the loss, and its gradient, which is the expected less the observed counts.

    The loss is −Σ ln p(w | h) = Σ_h count(h) ln Z(h) − Σ_k count_k θ_k.
    """
    exp_score, exp_below, normaliser = _forward(weights, tree)
    loss = jnp.sum(tree.longest_count * jnp.log(normaliser)) - jnp.sum(tree.ngram_count * weights)
    # Σ 1/Z over the tokens whose history ends in h. Times exp s(h', w), it is what they would
    # expect of w had nothing longer than (h', w) fired; each longer n-gram then corrects that.
    exposure = tree.at_history(
        tree.histories.subtree_sums(jnp.divide(tree.longest_count, normaliser))
    )
    expected = exposure * exp_below + tree.ngrams.subtree_sums(exposure * (exp_score - exp_below))
    # Where a normaliser has cancelled to nothing, −inf would pass for the best of losses.
    return jnp.where(jnp.isfinite(loss), loss, jnp.nan), expected - tree.ngram_count


@jax.custom_jvp
def loss(weights: jax.Array, tree: Tree) -> jax.Array:
    """Returns −Σ ln p(w | h), which JAX differentiates by the gradient above."""
    return loss_and_gradient(weights, tree)[0]


@loss.defjvp
def _loss_jvp(arguments: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    value, gradient = loss_and_gradient(*arguments)
    return value, jnp.sum(gradient * tangents[0])


@jax.jit
def log_probs(weights: jax.Array, text: TreeText) -> jax.Array:
    """Returns ln p(w | h) = s(h, w) − ln Z(h) for each token."""
    return _differentiable_log_probs(weights, text)


@_in_float64
def _log_probs(weights: jax.Array, text: TreeText) -> jax.Array:
    exp_score, _, normaliser = _forward(weights, text.tree)
    return jnp.log(exp_score[text.ngram] / normaliser[text.history])


_differentiable_log_probs = jax.custom_jvp(_log_probs)


@_differentiable_log_probs.defjvp
def _log_probs_jvp(arguments: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _log_probs(*arguments), linear_map(_change, _weighted_gradient, tangents[0], arguments)


def _change(step: jax.Array, at: tuple[jax.Array, TreeText]) -> jax.Array:
    """Returns how fast each token's ln p changes along this step of the weights."""
    weights, text = at
    return jax.jvp(lambda x: _log_probs(x, text), (weights,), (step,))[1]


@_in_float64
def _weighted_gradient(amounts: jax.Array, at: tuple[jax.Array, TreeText]) -> jax.Array:
    """Returns the gradient of Σ amount · ln p, by giving each token its amount as its count."""
    weights, (tree, ngram, history) = at
    weighted = tree._replace(
        ngram_count=tree.ngrams.subtree_sums(jax.ops.segment_sum(amounts, ngram, len(weights))),
        longest_count=jax.ops.segment_sum(amounts, history, len(tree.longest_count)),
    )
    return -loss_and_gradient(weights, weighted)[1]
