"""Adding up rows, which hold a number for each class, in compiled loops.

On a processor these add whole vectors, where XLA's scatter adds one number at a time. They suit
neither `vmap` nor derivatives. `rows` is one group of `general.Rows`.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from loglin_jax.runtime import devices


def can_run(num_weights: int, tokens: int, classes: int) -> bool:
    # XLA aborts on such a loop if a row is the whole of its array, and so needs no index.
    return devices.compiles_loops() and tokens > 1 and num_weights > classes


def add_to_scores(scores: jax.Array, weights: jax.Array, rows: Any) -> jax.Array:
    """`scores` is [tokens, classes]."""
    classes = scores.shape[1]

    def add_pack(k: jax.Array, scores: jax.Array) -> jax.Array:
        token = _part(rows.token, [k], [1])[0]
        token_scores = _part(scores, [token, 0], [1, classes])
        for first, value in _pack(rows, k):
            token_scores += _part(weights, [first], [classes]) * value
        return _with_part(scores, [token, 0], token_scores)

    return jax.lax.fori_loop(0, len(rows.token), add_pack, scores)


def add_to_gradient(total: jax.Array, errors: jax.Array, rows: Any) -> jax.Array:
    """`errors` is [tokens, classes]."""
    classes = errors.shape[1]

    def add_pack(k: jax.Array, total: jax.Array) -> jax.Array:
        token_errors = _part(errors, [_part(rows.token, [k], [1])[0], 0], [1, classes])[0]
        for first, value in _pack(rows, k):
            row = _part(total, [first], [classes]) + (token_errors * value).astype(total.dtype)
            total = _with_part(total, [first], row)
        return total

    return jax.lax.fori_loop(0, len(rows.token), add_pack, total)


def cache_slopes(values: jax.Array, errors: jax.Array) -> jax.Array:
    """The sum over tokens of `values`, which is [caches, tokens, classes], times `errors`."""
    caches, tokens, classes = values.shape

    def add_token(k: jax.Array, slopes: jax.Array) -> jax.Array:
        own = _part(values, [0, k, 0], [caches, 1, classes])[:, 0]
        return slopes + own * _part(errors, [k, 0], [1, classes])

    return jax.lax.fori_loop(0, tokens, add_token, jnp.zeros((caches, classes), errors.dtype))


def _pack(rows: Any, k: jax.Array) -> Iterator[list[jax.Array]]:
    """The first weight and the value of each of its rows."""
    for m in range(rows.value.shape[1]):
        yield [_part(x, [k, m], [1, 1])[0, 0] for x in (rows.first_weight, rows.value)]


def _part(array: jax.Array, starts: list[Any], sizes: list[int]) -> jax.Array:
    """In the array's own shape: through a flattened view, each vector would cost a division."""
    starts = list(map(jnp.int32, starts))
    return jax.lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False)


def _with_part(array: jax.Array, starts: list[Any], part: jax.Array) -> jax.Array:
    starts = list(map(jnp.int32, starts))
    return jax.lax.dynamic_update_slice(array, part, starts, allow_negative_indices=False)
