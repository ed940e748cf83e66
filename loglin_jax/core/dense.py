"""Computes the dense term, which adds scale × g(h)·e to the score of each class and of each word.

e is a learnt vector. An *encoder* makes g(h) from the vectors of the latest words. It works on
running text, a row for each place, so that neighbouring histories share their work.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array

# "words" is [words, size], "classes" is [classes, size], "encoder" is the encoder's own pytree, and
# "scale" is one number.
DenseParams = dict[str, Any]
Dropout = Callable[[jax.Array], jax.Array]
INITIAL_SPREAD = 0.05


def _unchanged(x: jax.Array) -> jax.Array:
    return x


@dataclasses.dataclass(frozen=True)
class History:
    """Holds an encoder's input. The encoder may reach other rows only by calling `back`."""

    vectors: jax.Array  # [rows, size] of the word just before each place
    window: int  # how many words a row may depend on, that one included
    depth: Array  # [rows] how many earlier rows belong to its history. Not public
    dropout: Dropout  # zeroes some entries at random, in training only

    def back(self, x: jax.Array, places: int) -> jax.Array:
        """Returns each row of x as it was `places` earlier, or 0 before the history starts."""
        seen = jnp.expand_dims(self.depth >= places, range(1, x.ndim))
        edges = [(places, -places, 0)] + [(0, 0, 0)] * (x.ndim - 1)
        return jnp.where(seen, jax.lax.pad(x, jnp.zeros((), x.dtype), edges), 0)


class Encoder(NamedTuple):
    init: Callable[[jax.Array, int, int], Any]  # (key, size, window) → its parameters
    apply: Callable[[Any, History], jax.Array]  # → [rows, size]
    window: int


class TextSegments(NamedTuple):
    """Holds pieces of running text, end to end. Each starts early enough to fill a window."""

    words: Array  # [rows] the word just before each place; out of range if there is none
    depth: Array  # [rows]
    row: Array  # [tokens] the row of each token's history


class Tiles(NamedTuple):
    """Holds blocks of tokens × words that cover every word cell, so a few products score them."""

    tokens: Array  # [tiles, height]
    words: Array  # [tiles, width]
    place: Array  # [word cells] where each lies in [tiles, height, width], flattened


class Inputs(NamedTuple):
    segments: TextSegments
    tiles: Tiles


def init(key: jax.Array, encoder: Encoder, words: int, classes: int, size: int) -> DenseParams:
    for_words, for_classes, for_encoder = jax.random.split(key, 3)
    return {
        "words": INITIAL_SPREAD * jax.random.normal(for_words, (words, size)),
        "classes": INITIAL_SPREAD * jax.random.normal(for_classes, (classes, size)),
        "encoder": encoder.init(for_encoder, size, encoder.window),
        "scale": jnp.ones(()),
    }


def encode(
    params: DenseParams, encoder: Encoder, segments: TextSegments, dropout: Dropout = _unchanged
) -> jax.Array:
    """Returns g(h) for each token. A word has one vector, in a history and as an output."""
    vectors = jnp.asarray(params["words"]).at[segments.words].get(mode="fill", fill_value=0)
    vectors *= dropout(jnp.ones((len(vectors), 1), vectors.dtype))  # whole words
    history = History(vectors, encoder.window, segments.depth, dropout)
    return encoder.apply(params["encoder"], history)[segments.row]


def cell_scores(params: DenseParams, encoded: jax.Array, tiles: Tiles) -> jax.Array:
    """Returns g(h)·e for each cell of a chunk, in the order of `general.gather`."""
    of_classes = encoded @ params["classes"].T
    words = jnp.asarray(params["words"])[tiles.words]
    of_words = jnp.einsum("thd,twd->thw", encoded[tiles.tokens], words)
    return jnp.concatenate([of_classes.ravel(), of_words.ravel()[tiles.place]])


def scores(
    params: DenseParams, encoder: Encoder, inputs: Inputs, dropout: Dropout = _unchanged
) -> jax.Array:
    """Returns scale × g(h)·e for each cell of a chunk."""
    encoded = params["scale"] * encode(params, encoder, inputs.segments, dropout)
    return cell_scores(params, encoded, inputs.tiles)


def make_dropout(key: jax.Array, rate: float) -> Dropout:
    """Returns a dropout function that draws afresh at each call. The rate is floored to a 256th."""
    calls, threshold = itertools.count(), int(256 * rate)

    def dropout(x: jax.Array) -> jax.Array:
        # Random numbers are slow on a CPU, so each one decides four entries.
        bits = jax.random.bits(jax.random.fold_in(key, next(calls)), (-(-x.size // 4),), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(bits, jnp.uint8).ravel()[: x.size].reshape(x.shape)
        return jnp.where(draws >= threshold, x * (256 / (256 - threshold)), 0)

    return dropout if threshold else _unchanged
