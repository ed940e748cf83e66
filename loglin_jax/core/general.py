"""Computes the exact loss and gradient of any model, flat or factored, on one padded chunk.

    ln p(w | h) = ln p(class of w | h) + ln p(w | its class, h)

Each factor is the softmax of `definition.py`; a flat model has one class. A token needs a score for
every class and for every word of its own class, and each such score is a *cell*. Where the
definition lists the features of each cell, a chunk lists the cell of each feature, so it needs
almost no padding. Cost and memory follow the number of features that fire.

The work has three steps. `gather` is linear in the weights, and `scatter` is its transpose. Between
them, the cells' scores become a loss in plain JAX, which is open to any loss and to offsets.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array
from loglin_jax.core.linear import linear_map
from loglin_jax.core.losses import TokenLoss, summed_loss


class Entries(NamedTuple):
    """Lists features that fire, one by one. Padding has the value 0."""

    weight: Array
    cell: Array  # token × classes + class; the word cells follow all of those
    value: Array


class Rows(NamedTuple):
    """Lists contexts that have a weight for every class, side by side. Padding has the value 0."""

    first_weight: Array  # [..., pack] a few rows of one token are added up before they are placed
    token: Array
    value: Array  # [..., pack]


class Chunk(NamedTuple):
    entries: Entries  # [groups, entries]; a group is small enough for the processor's cache
    rows: Rows  # [groups, packs]
    groups: Array  # [2] how many groups of entries and of rows are in use
    cache_first_weight: Array  # [caches] rows that every token has,
    cache_values: Array  # [caches, tokens, classes] with a value for each class
    owner: Array  # [word cells] the token of each; out of range for padding
    observed_class: Array  # [tokens]
    observed_cell: Array  # [tokens] among the word cells; out of range for padding
    counts: Array  # [tokens] how much each counts in the loss; 0 for padding
    offsets: Array | None = None  # [cells] added to their scores: the dense term

    @property
    def mask(self) -> Array:
        """Returns, for each token, whether it is real and not padding."""
        return self.observed_cell < len(self.owner)


def gather(weights: jax.Array, chunk: Chunk) -> jax.Array:
    """Returns θ·f for each cell."""
    _, tokens, classes = chunk.cache_values.shape

    def visit_entries(total: jax.Array, entries: Entries) -> jax.Array:
        return _add(total, entries.cell, _take(weights, entries.weight) * entries.value)

    def visit_rows(total: jax.Array, rows: Rows) -> jax.Array:
        pack = zip(rows.first_weight.T, rows.value.T, strict=True)
        fired = sum(take_rows(weights, first, classes) * value[:, None] for first, value in pack)
        return _add(total, rows.token, fired)

    cells = jnp.zeros(tokens * classes + len(chunk.owner), weights.dtype)
    cells = _fold(visit_entries, cells, chunk.entries, chunk.groups[0])
    class_scores = cells[: tokens * classes].reshape(tokens, classes)
    class_scores = _fold(visit_rows, class_scores, chunk.rows, chunk.groups[1])
    cache_rows = take_rows(weights, chunk.cache_first_weight, classes)
    for row, values in zip(cache_rows, chunk.cache_values, strict=True):
        class_scores += row * values
    return jnp.concatenate([class_scores.ravel(), cells[tokens * classes :]])


def softmaxes(scores: jax.Array, chunk: Chunk) -> jax.Array:
    """Returns ln p(w | h) for each token, from the score of each cell; 0 for padding."""
    _, tokens, classes = chunk.cache_values.shape
    class_scores, word_scores = jax.lax.split(scores, [tokens * classes, len(chunk.owner)])
    class_scores = class_scores.reshape(tokens, classes)
    is_observed = chunk.observed_class[:, None] == jnp.arange(classes)
    class_log_p = jnp.where(is_observed, class_scores, 0).sum(1) - jax.nn.logsumexp(class_scores, 1)

    top = jax.ops.segment_max(jax.lax.stop_gradient(word_scores), chunk.owner, tokens)
    word_scores = jnp.where(chunk.owner < tokens, word_scores - _take(top, chunk.owner), 0)
    normaliser = jax.ops.segment_sum(jnp.exp(word_scores), chunk.owner, tokens)
    log_z = jnp.log(jnp.where(chunk.mask, normaliser, 1))
    return jnp.where(chunk.mask, class_log_p + _take(word_scores, chunk.observed_cell) - log_z, 0)


def scatter(total: jax.Array, error: jax.Array, chunk: Chunk) -> jax.Array:
    """Returns `total` plus, for each feature that fires, its value times its cell's `error`."""
    _, tokens, classes = chunk.cache_values.shape
    class_error = error[: tokens * classes].reshape(tokens, classes)

    def visit_entries(total: jax.Array, entries: Entries) -> jax.Array:
        return _add(total, entries.weight, _take(error, entries.cell) * entries.value)

    def visit_rows(total: jax.Array, rows: Rows) -> jax.Array:
        slopes = _take(class_error, rows.token)[:, None] * rows.value[:, :, None]
        return add_rows(total, rows.first_weight.ravel(), slopes.reshape(-1, slopes.shape[-1]))

    total = _fold(visit_entries, total, chunk.entries, chunk.groups[0])
    total = _fold(visit_rows, total, chunk.rows, chunk.groups[1])
    for first, values in zip(chunk.cache_first_weight, chunk.cache_values, strict=True):
        over_tokens = jnp.ones((1, len(values)), total.dtype)  # quicker than a sum down columns
        slopes = jnp.dot(over_tokens, values * class_error, precision="highest")
        total = add_rows(total, first[None], slopes)
    return total


def log_probs(weights: jax.Array, chunk: Chunk, offsets: jax.Array | None = None) -> jax.Array:
    """Returns ln p(w | h) for each token, with an offset added to the score of each cell."""

    def transpose(error: jax.Array, chunk: Chunk) -> jax.Array:
        return scatter(jnp.zeros(size, error.dtype), error, chunk)

    size = len(weights)
    scores = linear_map(gather, transpose, weights, chunk._replace(offsets=None))
    return softmaxes(_plus(_plus(scores, chunk.offsets), offsets), chunk)


def add_gradient(
    total: jax.Array, weights: jax.Array, chunk: Chunk, token_loss: TokenLoss = None
) -> tuple[jax.Array, jax.Array]:
    """Returns `total` plus the gradient of the chunk's loss, and that loss.

    This is `jax.grad` through `log_probs`, but it fills no new vector for each chunk.
    """

    def loss(scores: jax.Array) -> jax.Array:
        return summed_loss(softmaxes(scores, chunk), chunk.counts, token_loss)

    scores = _plus(gather(weights, chunk), chunk.offsets)
    value, error = jax.value_and_grad(loss)(scores)
    return scatter(total, error, chunk), value


def add_mixed_gradient(
    total: jax.Array, weights: jax.Array, chunk: Chunk, scales: jax.Array, shares: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns `total` plus Σ share × the gradient of −Σ ln p at scale × scores.

    It also returns that slope along the offsets. Scores are linear in the weights, so one gather
    and one scatter serve every scale.
    """
    scores = _plus(gather(weights, chunk), chunk.offsets)
    error_at = jax.grad(lambda x: -softmaxes(x, chunk).sum())
    error = shares @ jax.lax.map(lambda scale: error_at(scale * scores), scales)
    along_offsets = jnp.zeros(()) if chunk.offsets is None else error @ chunk.offsets
    return scatter(total, error, chunk), along_offsets


def _plus(scores: jax.Array, offsets: Array | None) -> jax.Array:
    return scores if offsets is None else scores + offsets


def _fold(add: Callable[..., jax.Array], total: jax.Array, groups: Any, used: Any) -> jax.Array:
    def visit(k: jax.Array, total: jax.Array) -> jax.Array:
        return add(total, jax.tree.map(lambda column: jnp.asarray(column)[k], groups))

    return jax.lax.fori_loop(0, used, visit, total)


def _take(array: jax.Array, indices: Array) -> jax.Array:
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


def _add(array: jax.Array, indices: Array, terms: Any) -> jax.Array:
    return array.at[indices].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def take_rows(vector: jax.Array, starts: Array, width: int) -> jax.Array:
    """Returns vector[start : start + width] for each start."""
    if len(vector) < width:  # a model so small has no rows but padding
        return jnp.zeros((len(starts), width), vector.dtype)
    layout = jax.lax.GatherDimensionNumbers((1,), (), (0,))
    return jax.lax.gather(vector, starts[:, None], layout, (width,), mode="promise_in_bounds")


def add_rows(vector: jax.Array, starts: Array, rows: jax.Array) -> jax.Array:
    """Returns the vector with each row added to it, from that row's start on."""
    if len(vector) < rows.shape[1]:
        return vector
    layout = jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    rows = rows.astype(vector.dtype)
    return jax.lax.scatter_add(vector, starts[:, None], rows, layout, mode="promise_in_bounds")
