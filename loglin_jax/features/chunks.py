"""Putting the features that fire for some tokens into padded arrays."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loglin_jax.core.general import Chunk, Entries, Rows
from loglin_jax.features.scorer import Options
from loglin_jax.text.vocabulary import Tokens, count_within

ROWS_IN_GROUP = 512
# A chunk's scores should fit in the processor's cache.
CELLS_IN_CHUNK = 1 << 18
MAX_TOKENS_IN_CHUNK = 1024


class Outputs(NamedTuple):
    """The vocabulary laid out class by class. A word's place in that order is its *slot*."""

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


class Draft:
    """A chunk in the making, to which each table adds the features that fire."""

    def __init__(
        self,
        tokens: Tokens,
        positions: np.ndarray,
        outputs: Outputs,
        room: int,
        every_word: bool = False,
    ) -> None:
        """A token's rivals are the words of its class, or else `every_word`."""
        self.positions, self.room, self.every_word = positions, room, every_word
        self.classes = outputs.classes
        words = tokens.ids[positions]
        self.observed_class = outputs.class_of[words]
        # A token's rivals are the slots from `low` up to `high`. Slot s has the cell `base` + s.
        self.low = outputs.first_slot[self.observed_class]
        self.high = outputs.first_slot[self.observed_class + 1]
        if every_word:
            self.low[:], self.high[:] = 0, len(outputs.slot_of)
        self.first_word_cell = room * self.classes
        self.base = (self.first_word_cell + np.cumsum(self.high - self.low) - self.high).astype(
            np.int32
        )
        self.observed_cell = self.base + outputs.slot_of[words]
        self.entries: list[Entries] = []
        self.rows: list[Rows] = []
        self.caches: list[tuple[int, np.ndarray]] = []  # first weight, and [room, classes] values


def options(draft: Draft, outputs: Outputs) -> dict[str, Options]:
    """A draft of one token and every word, in the definition's layout."""
    classes, columns = np.arange(draft.classes), list(draft.entries)
    for rows in draft.rows:
        weights = np.add.outer(rows.first_weight, classes).ravel()
        values = np.repeat(rows.value, len(classes))
        columns.append(Entries(weights, np.resize(classes, len(weights)), values))
    columns += [Entries(first + classes, classes, values[0]) for first, values in draft.caches]
    weight, cell, value = (np.concatenate(column) for column in zip(*columns, strict=True))
    of_class, of_word = cell < len(classes), cell >= len(classes)
    word = outputs.word_in[cell[of_word].astype(int) - len(classes)]
    return {
        "class": _by_output(cell[of_class], weight[of_class], value[of_class], len(classes)),
        "word": _by_output(word, weight[of_word], value[of_word], len(outputs.word_in)),
    }


def _by_output(output: np.ndarray, weight: np.ndarray, value: np.ndarray, size: int) -> Options:
    order = np.argsort(output, kind="stable")
    counts = np.bincount(output.astype(int), minlength=size)
    shape = size, max(16, 1 << int(counts.max()).bit_length())  # few shapes, few compilations
    indices, values = np.full(shape, -1, np.int32), np.zeros(shape)
    places = output[order].astype(int), count_within(counts)
    indices[places], values[places] = weight[order], value[order]
    return Options(indices, values)


class Fired(NamedTuple):
    """The features of the words that really came next."""

    token: np.ndarray
    weight: np.ndarray
    value: np.ndarray


def fired(chunk: Chunk) -> Fired:
    caches, room, classes = chunk.cache_values.shape
    real = np.flatnonzero(chunk.observed_cell < len(chunk.owner))
    observed_class = np.asarray(chunk.observed_class)
    token_at = np.full(room * classes + len(chunk.owner), -1, np.int16)
    token_at[real * classes + observed_class[real]] = real
    token_at[room * classes + chunk.observed_cell[real]] = real
    tokens = token_at.take(chunk.entries.cell)
    hit = np.flatnonzero(tokens >= 0)
    first_weight, row_token, row_value = (np.ravel(part) for part in chunk.rows)
    parts = [
        (tokens[hit], chunk.entries.weight[hit], chunk.entries.value[hit]),
        (row_token, first_weight + observed_class[row_token], row_value),
        (
            np.tile(real, caches),
            np.add.outer(chunk.cache_first_weight, observed_class[real]).ravel(),
            chunk.cache_values[:, real, observed_class[real]].ravel(),
        ),
    ]
    token, weight, value = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Fired(token[value != 0], weight[value != 0], value[value != 0])


@dataclasses.dataclass
class Packer:
    """Pads drafts to sizes that only grow, so that few shapes are ever compiled."""

    room: int  # tokens in a chunk
    slack: float = 1.15  # a size grows to this many times what is needed
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def suited_to(cls, outputs: Outputs, word_counts: np.ndarray) -> "Packer":
        rivals = np.average(np.diff(outputs.first_slot)[outputs.class_of], weights=word_counts)
        fitting = CELLS_IN_CHUNK / (outputs.classes + rivals)
        return cls(int(np.clip(2 ** round(math.log2(fitting)), 1, MAX_TOKENS_IN_CHUNK)))

    def pack(self, draft: Draft) -> Chunk:
        rivals = draft.high - draft.low
        owner = np.repeat(np.arange(len(rivals), dtype=np.int32), rivals)
        cells = self._size("cells", len(owner), 64)
        entries = self._columns("entries", draft.entries, 1024)
        rows = self._columns("rows", draft.rows, ROWS_IN_GROUP)
        cache_values = _aligned((len(draft.caches), self.room, draft.classes), np.float32)
        for values, (_, own) in zip(cache_values, draft.caches, strict=True):
            values[:] = own
        return Chunk(
            Entries(*entries),
            Rows(*(column.reshape(-1, ROWS_IN_GROUP) for column in rows)),
            np.array([first for first, _ in draft.caches], np.int32),
            cache_values,
            _padded([owner], cells, np.int32, self.room),
            _padded([draft.observed_class], self.room, np.int32),
            _padded([draft.observed_cell - draft.first_word_cell], self.room, np.int32, cells),
        )

    def _size(self, name: str, needed: int, unit: int) -> int:
        if needed > self.sizes.setdefault(name, 0):
            self.sizes[name] = math.ceil(needed * self.slack / unit) * unit
        return self.sizes[name]

    def _columns(self, name: str, parts: Sequence[Entries | Rows], unit: int) -> list[np.ndarray]:
        size = self._size(name, sum(len(part.value) for part in parts), unit)
        types = np.int32, np.int32, np.float32
        return [_padded([part[k] for part in parts], size, kind) for k, kind in enumerate(types)]


def _padded(parts: Sequence[object], size: int, kind: type, padding: int = 0) -> np.ndarray:
    result, end = _aligned((size,), kind), 0
    for part in map(np.asarray, parts):
        result[end : end + len(part)] = part
        end += len(part)
    result[end:] = padding
    return result


def _aligned(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """Of a 4-byte type. JAX uses an array without copying it if it starts at a multiple of 64."""
    size = math.prod(shape)
    spare: np.ndarray = np.empty(size + 16, kind)
    return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)
