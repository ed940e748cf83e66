"""The exact loss and gradient of any model, flat or factored, on one padded chunk of tokens.

    ln p(w | h) = ln p(class of w | h) + ln p(w | its class, h)

Each factor is the softmax of `definition.py`; a flat model has one class. A token needs a score for
every class and for every word of its own class, and each such score is a *cell*. Where the
definition lists the features of each cell, a chunk lists the cell of each feature, so it needs
almost no padding. Cost and memory follow the number of features that fire.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array


class Entries(NamedTuple):
    """Features that fire, one by one. Padding has the value 0."""

    weight: Array
    cell: Array  # token × classes + class; the word cells follow all of those
    value: Array


class Rows(NamedTuple):
    """Contexts that have a weight for every class, side by side. Padding has the value 0."""

    first_weight: Array
    token: Array
    value: Array


class Chunk(NamedTuple):
    entries: Entries  # [entries]
    rows: Rows  # [groups, rows]; a group is small enough for the processor's cache
    cache_first_weight: Array  # [caches] rows that every token has,
    cache_values: Array  # [caches, tokens, classes] with a value for each class
    owner: Array  # [word cells] the token of each; out of range for padding
    observed_class: Array  # [tokens]
    observed_cell: Array  # [tokens] among the word cells; out of range for padding


def cell_scores(weights: jax.Array, chunk: Chunk) -> tuple[jax.Array, jax.Array]:
    """θ·f for the classes, [tokens, classes], and for the words, [word cells]."""
    _, tokens, classes = chunk.cache_values.shape
    weight, cell, value = chunk.entries
    terms = _take(weights, weight) * value
    cells = _add(jnp.zeros(tokens * classes + len(chunk.owner), weights.dtype), cell, terms)
    class_scores = cells[: tokens * classes].reshape(tokens, classes)

    def add_rows(total: jax.Array, rows: Rows) -> tuple[jax.Array, None]:
        fired = _rows(weights, rows.first_weight, classes) * rows.value[:, None]
        return _add(total, rows.token, fired), None

    class_scores, _ = jax.lax.scan(add_rows, class_scores, chunk.rows)
    cache_rows = _rows(weights, chunk.cache_first_weight, classes)
    for row, values in zip(cache_rows, chunk.cache_values, strict=True):
        class_scores += row * values
    return class_scores, cells[tokens * classes :]


def _softmaxes(weights: jax.Array, chunk: Chunk) -> tuple[jax.Array, jax.Array, jax.Array]:
    """p for each class cell and each word cell, and ln p(w | h) for each token (0 for padding)."""
    class_scores, word_scores = cell_scores(weights, chunk)
    tokens = len(class_scores)
    class_log_p = jax.nn.log_softmax(class_scores)
    word_scores -= _take(jax.ops.segment_max(word_scores, chunk.owner, tokens), chunk.owner)
    exp_scores = jnp.where(chunk.owner < tokens, jnp.exp(word_scores), 0)
    normaliser = jax.ops.segment_sum(exp_scores, chunk.owner, tokens)
    log_p = (
        class_log_p[jnp.arange(tokens), chunk.observed_class]
        + _take(word_scores, chunk.observed_cell)
        - jnp.log(normaliser)
    )
    real = chunk.observed_cell < len(chunk.owner)
    word_p = exp_scores / _take(jnp.where(real, normaliser, 1), chunk.owner)
    return jnp.exp(class_log_p), word_p, jnp.where(real, log_p, 0)


@jax.jit
def log_probs(weights: jax.Array, chunk: Chunk) -> jax.Array:
    """ln p(w | h) for each token; 0 for padding."""
    return _softmaxes(weights, chunk)[-1]


@functools.partial(jax.jit, donate_argnums=0)
def add_gradient(total: jax.Array, weights: jax.Array, chunk: Chunk) -> tuple[jax.Array, jax.Array]:
    """`total` plus the chunk's expected − observed counts, and the chunk's loss.

    Written out, since `jax.grad` would fill a vector as long as the weights for every chunk.
    """
    class_p, word_p, log_p = _softmaxes(weights, chunk)
    class_error = class_p - jax.nn.one_hot(chunk.observed_class, class_p.shape[1])
    word_error = word_p.at[chunk.observed_cell].add(-1, mode="drop")

    weight, cell, value = chunk.entries
    error = jnp.concatenate([class_error.ravel(), word_error])
    total = _add(total, weight, _take(error, cell) * value)

    def add_rows(total: jax.Array, rows: Rows) -> tuple[jax.Array, None]:
        slopes = _take(class_error, rows.token) * rows.value[:, None]
        return _add_rows(total, rows.first_weight, slopes), None

    total, _ = jax.lax.scan(add_rows, total, chunk.rows)
    cache_slopes = jnp.sum(chunk.cache_values * class_error, axis=1)
    return _add_rows(total, chunk.cache_first_weight, cache_slopes), -log_p.sum()


def _take(array: jax.Array, indices: Array) -> jax.Array:
    return array.at[indices].get(mode="clip", wrap_negative_indices=False)


def _add(array: jax.Array, indices: Array, terms: jax.Array) -> jax.Array:
    return array.at[indices].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _rows(vector: jax.Array, starts: Array, width: int) -> jax.Array:
    """vector[start : start + width] for each start."""
    layout = jax.lax.GatherDimensionNumbers((1,), (), (0,))
    return jax.lax.gather(vector, starts[:, None], layout, (width,), mode="promise_in_bounds")


def _add_rows(vector: jax.Array, starts: Array, rows: jax.Array) -> jax.Array:
    layout = jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    rows = rows.astype(vector.dtype)
    return jax.lax.scatter_add(vector, starts[:, None], rows, layout, mode="promise_in_bounds")
