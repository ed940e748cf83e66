"""Holds the features that fire for some tokens, as the tables list them."""

import functools
from typing import NamedTuple

import numpy as np

from loglin_jax.features.batching.columns import Columns
from loglin_jax.features.interface import OutputFeatures
from loglin_jax.text.vocabulary import Tokens, count_within


class Outputs(NamedTuple):
    """Lays out the vocabulary class by class. A word's place in that order is its *slot*."""

    class_of: np.ndarray  # [words]
    slot_of: np.ndarray  # [words]
    word_in: np.ndarray  # [slots]
    first_slot: np.ndarray  # [classes + 1]

    @classmethod
    def of(cls, class_of: np.ndarray) -> "Outputs":
        word_in = np.argsort(class_of, kind="stable").astype(np.int32)
        first_slot = np.append(0, np.cumsum(np.bincount(class_of))).astype(np.int32)
        return cls(class_of, np.argsort(word_in).astype(np.int32), word_in, first_slot)

    @property
    def classes(self) -> int:
        return len(self.first_slot) - 1


class Capacities(NamedTuple):
    """Says how many of each a chunk can hold before it must grow."""

    entries: int = 0
    rows: int = 0
    caches: int = 0


class UnpaddedChunk:
    """Holds a *cell* for each score of some tokens. Each table adds the features that fire."""

    def __init__(
        self,
        tokens: Tokens,
        positions: np.ndarray,
        outputs: Outputs,
        chunk_size: int,
        every_word: bool = False,
        capacities: Capacities = Capacities(),  # noqa: B008
    ) -> None:
        """Makes an empty chunk. A token's rivals are the words of its class, or `every_word`."""
        self.positions, self.chunk_size, self.every_word = positions, chunk_size, every_word
        self.classes = outputs.classes
        words = tokens.ids[positions]
        self.counts = np.ones(len(words)) if tokens.weights is None else tokens.weights[positions]
        self.observed_class = outputs.class_of[words]
        # A token's rivals are the slots from `low` up to `high`. Slot s has the cell `base` + s.
        self.low = outputs.first_slot[self.observed_class]
        self.high = outputs.first_slot[self.observed_class + 1]
        if every_word:
            self.low[:], self.high[:] = 0, len(outputs.slot_of)
        self.first_word_cell = chunk_size * self.classes
        self.word_cells = int(np.sum(self.high - self.low))
        self.base = (self.first_word_cell + np.cumsum(self.high - self.low) - self.high).astype(
            np.int32
        )
        # Class c has the cell `class_base` + c.
        self.class_base = np.arange(len(words), dtype=np.int32) * self.classes
        self.observed_cell = self.base + outputs.slot_of[words]
        self.offsets: np.ndarray | None = None  # [cells]
        self._capacities = capacities

    @functools.cached_property
    def entries(self) -> Columns:
        """Returns the single features, as columns of weight, cell and value."""
        return Columns((np.int32, np.int32, np.float32), self._capacities.entries)

    @functools.cached_property
    def rows(self) -> Columns:
        """Returns the features that cover every class, as first weight, token and value."""
        return Columns((np.int32, np.int32, np.float32), self._capacities.rows)

    @functools.cached_property
    def caches(self) -> Columns:
        """Returns the caches of classes, as first weight and [tokens, classes] values."""
        values = np.float32, (self.chunk_size, self.classes)
        return Columns((np.int32, values), self._capacities.caches)


def options(unpadded: UnpaddedChunk, outputs: Outputs) -> dict[str, OutputFeatures]:
    """Returns the features of a chunk of one token and every word, in the definition's layout."""
    classes, columns = np.arange(unpadded.classes), [unpadded.entries.filled]
    for first, _, value in zip(*unpadded.rows.filled, strict=True):
        columns.append((first + classes, classes, np.full(len(classes), value)))
    for first, values in zip(*unpadded.caches.filled, strict=True):
        columns.append((first + classes, classes, values[0]))
    weight, cell, value = (np.concatenate(column) for column in zip(*columns, strict=True))
    of_class, of_word = cell < len(classes), cell >= len(classes)
    word = outputs.word_in[cell[of_word] - len(classes)]
    return {
        "class": _by_output(cell[of_class], weight[of_class], value[of_class], len(classes)),
        "word": _by_output(word, weight[of_word], value[of_word], len(outputs.word_in)),
    }


def _by_output(
    output: np.ndarray, weight: np.ndarray, value: np.ndarray, size: int
) -> OutputFeatures:
    order = np.argsort(output, kind="stable")
    counts = np.bincount(output, minlength=size)
    shape = size, max(16, 1 << int(counts.max()).bit_length())  # few shapes, few compilations
    indices, values = np.full(shape, -1, np.int32), np.zeros(shape)
    places = output[order], count_within(counts)
    indices[places], values[places] = weight[order], value[order]
    return OutputFeatures(indices, values)
