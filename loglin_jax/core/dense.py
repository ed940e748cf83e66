"""Computes the dense term, which adds scale × g(h)·e to the score of each class and of each word.

e is a learnt vector. An *encoder* makes g(h) from the vectors of the latest words. It works on
running text, a row for each place, so that neighbouring histories share their work.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array

# "words" is [words, size], "encoder" is the encoder's own pytree, and "scale" is one number. There
# is also "classes", [classes, size]; or in a flat term "prior", the words' log frequencies.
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


class Members(NamedTuple):
    """Says which words each class has."""

    class_of: Array  # [words]
    sizes: Array  # [classes]


class Inputs(NamedTuple):
    segments: TextSegments
    tiles: Tiles
    members: Members


def init(key: jax.Array, encoder: Encoder, words: int, classes: int, size: int) -> DenseParams:
    """Returns new parameters. With no classes, they are those of a flat term."""
    for_words, for_classes, for_encoder = jax.random.split(key, 3)
    params = {
        "words": INITIAL_SPREAD * jax.random.normal(for_words, (words, size)),
        "encoder": encoder.init(for_encoder, size, encoder.window),
        "scale": jnp.ones(()),
    }
    if not classes:
        return params | {"prior": jnp.zeros(words)}
    return params | {"classes": INITIAL_SPREAD * jax.random.normal(for_classes, (classes, size))}


def encode(
    params: DenseParams,
    encoder: Encoder,
    segments: TextSegments,
    dropout: Dropout = _unchanged,
    word_dropout: Dropout = _unchanged,
) -> jax.Array:
    """Returns g(h) for each token. A word has one vector, in a history and as an output."""
    vectors = jnp.asarray(params["words"]).at[segments.words].get(mode="fill", fill_value=0)
    vectors *= word_dropout(jnp.ones((len(vectors), 1), vectors.dtype))
    history = History(vectors, encoder.window, segments.depth, dropout)
    return encoder.apply(params["encoder"], history)[segments.row]


def class_values(params: DenseParams, encoded: jax.Array, members: Members) -> jax.Array:
    """Returns the term's value for each token and class, which is g(h)·e if classes have vectors.

    A flat term gives a class the log of the mean of exp g(h)·e over its words, weighted by their
    frequencies. The two softmaxes then multiply to the one that the term was trained under.
    """
    if "classes" in params:
        return encoded @ params["classes"].T
    prior, classes = params["prior"][:, None], len(members.sizes)

    def log_sums(x: jax.Array) -> jax.Array:
        top = jax.lax.stop_gradient(x.max(axis=0))
        sums = jax.ops.segment_sum(jnp.exp(x - top), members.class_of, classes)
        return top + jnp.log(sums + jnp.finfo(x.dtype).tiny)

    return (log_sums(params["words"] @ encoded.T + prior) - log_sums(prior)).T


def cell_scores(params: DenseParams, encoded: jax.Array, inputs: Inputs) -> jax.Array:
    """Returns the term's value for each cell of a chunk, in the order of `general.gather`."""
    of_classes, tiles = class_values(params, encoded, inputs.members), inputs.tiles
    words = jnp.asarray(params["words"])[tiles.words]
    of_words = jnp.einsum("thd,twd->thw", encoded[tiles.tokens], words)
    return jnp.concatenate([of_classes.ravel(), of_words.ravel()[tiles.place]])


def scores(params: DenseParams, encoder: Encoder, inputs: Inputs) -> jax.Array:
    """Returns what the term adds to each cell of a chunk."""
    return params["scale"] * cell_scores(params, encode(params, encoder, inputs.segments), inputs)


def make_dropouts(key: jax.Array, *rates: float) -> list[Dropout]:
    """Returns a dropout for each rate, which is floored to a 256th. Each call draws afresh."""
    calls = itertools.count()

    def dropout(threshold: int, x: jax.Array) -> jax.Array:
        # Random numbers are slow on a CPU, so each one decides four entries.
        bits = jax.random.bits(jax.random.fold_in(key, next(calls)), (-(-x.size // 4),), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(bits, jnp.uint8).ravel()[: x.size].reshape(x.shape)
        return jnp.where(draws >= threshold, x * (256 / (256 - threshold)), 0)

    thresholds = (int(256 * rate) for rate in rates)
    return [functools.partial(dropout, x) if x else _unchanged for x in thresholds]
