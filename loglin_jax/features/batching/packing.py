"""Puts chunks into padded arrays of few shapes."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from loglin_jax.core.general import Chunk, Entries, Rows
from loglin_jax.features.batching.columns import Columns, aligned
from loglin_jax.features.batching.unpadded_chunks import Capacities, Outputs, UnpaddedChunk
from loglin_jax.runtime.compiled import compiled
from loglin_jax.runtime.devices import block_size

ENTRIES_IN_GROUP, PACKS_IN_GROUP, ROWS_IN_PACK = 1 << 14, 128, 4
# Smaller chunks spend their time on calls. Larger ones no longer fit in the processor's cache.
CELLS_IN_CHUNK = 1 << 20
MAX_TOKENS_IN_CHUNK = 4096
MOST_TOKENS = 1 << 14  # they are numbered in 16 bits


class Packer:
    """Pads chunks to sizes that only grow, so that few shapes are ever compiled."""

    def __init__(self, chunk_size: int, slack: float = 1.15) -> None:
        """Makes a packer of `chunk_size` tokens, whose sizes grow to `slack` times the need."""
        self.chunk_size, self._slack, self._lock = chunk_size, slack, threading.Lock()
        self._sizes: dict[str, int] = {}
        self.capacities = Capacities()  # with which a chunk will seldom have to be copied

    @classmethod
    def suited_to(cls, outputs: Outputs, word_counts: np.ndarray) -> "Packer":
        rivals = np.average(np.diff(outputs.first_slot)[outputs.class_of], weights=word_counts)
        fitting = min(block_size(CELLS_IN_CHUNK) / (outputs.classes + rivals), word_counts.sum())
        most = min(block_size(MAX_TOKENS_IN_CHUNK), MOST_TOKENS)
        return cls(int(np.clip(2 ** round(math.log2(fitting)), 1, most)), slack=1.3)

    def pack(self, unpadded_chunks: Sequence[UnpaddedChunk]) -> list[Chunk]:
        """Returns chunks of one shape, which take over the memory of the unpadded ones."""
        packs = [self._packs_by_token(unpadded) for unpadded in unpadded_chunks]
        cells, entries = np.max(
            [(x.word_cells, len(x.entries)) for x in unpadded_chunks], 0
        ).tolist()
        with self._lock:
            cells, _ = self._shape("cells", cells, 1, 1)
            entry_shape = self._shape("entries", entries, block_size(ENTRIES_IN_GROUP), 2)
            row_shape = self._shape("rows", max(map(np.sum, packs)), block_size(PACKS_IN_GROUP), 2)
        self.expect(Capacities(entries=math.prod(entry_shape)))
        chunks = []
        for unpadded, by_token in zip(unpadded_chunks, packs, strict=True):
            owner = np.repeat(
                np.arange(len(unpadded.low), dtype=np.int32), unpadded.high - unpadded.low
            )
            used = len(unpadded.entries), by_token.sum()
            cache_first_weight, cache_values = unpadded.caches.filled
            chunk = Chunk(
                Entries(*_grouped(unpadded.entries, entry_shape)),
                _in_packs(unpadded.rows, by_token, row_shape),
                (-(-np.array(used) // [entry_shape[1], row_shape[1]])).astype(np.int32),
                cache_first_weight,
                cache_values,
                _padded(owner, cells, self.chunk_size),
                _padded(unpadded.observed_class, self.chunk_size, 0),
                _padded(unpadded.observed_cell - unpadded.first_word_cell, self.chunk_size, cells),
                _padded(unpadded.counts, self.chunk_size, 0, np.float32),
            )
            if unpadded.offsets is not None:
                size = unpadded.first_word_cell + cells
                chunk = chunk._replace(offsets=_padded(unpadded.offsets, size, 0, np.float32))
            chunks.append(chunk)
        return chunks

    def expect(self, needed: Capacities) -> None:
        """Makes later chunks start with at least this much room."""
        self.capacities = Capacities(*map(max, self.capacities, needed))

    def padded_length(self, name: str, needed: int, slack: float) -> int:
        """Returns the length to which to pad the named array that goes with the chunks."""
        with self._lock:
            if needed > self._sizes.get(name, 0):
                self._sizes[name] = math.ceil(needed * slack)
            return self._sizes[name]

    def _packs_by_token(self, unpadded: UnpaddedChunk) -> np.ndarray:
        return -(-np.bincount(unpadded.rows.filled[1], minlength=self.chunk_size) // ROWS_IN_PACK)

    def _shape(self, name: str, needed: int, group: int, spare: float) -> tuple[int, int]:
        """Returns (groups, their size). No loop visits unused groups, so many may be `spare`."""
        if max(needed, 1) > self._sizes.get(name, 0):
            self._sizes[name] = 1 << 6
            while self._sizes[name] < needed * self._slack * spare:
                self._sizes[name] += self._sizes[name] // 8
        group = min(group, 1 << self._sizes[name].bit_length() - 3)
        return -(-self._sizes[name] // group), group


def with_clean_padding(chunk: Chunk) -> Chunk:
    """Clears the groups that are never read, for a chunk that a user may look at or compare."""
    for columns, used in zip((chunk.entries, chunk.rows), chunk.groups, strict=True):
        for column in columns:
            np.asarray(column)[used:] = 0
    return chunk


def _in_packs(rows: Columns, packs: np.ndarray, shape: tuple[int, int]) -> Rows:
    """Returns each token's rows in its number of `packs`, which hold ROWS_IN_PACK each."""
    packed = Columns(
        ((np.int32, ROWS_IN_PACK), np.int32, (np.float32, ROWS_IN_PACK)), math.prod(shape)
    )
    first_weights, tokens, values = packed.add(packs.sum())
    first_weights[:], tokens[:], values[:] = 0, np.repeat(np.arange(len(packs)), packs), 0
    places = (np.cumsum(packs) - packs) * ROWS_IN_PACK
    _place(*rows.filled, places, first_weights.ravel(), values.ravel())
    return Rows(*_grouped(packed, shape))


@compiled
def _place(
    first_weight: np.ndarray,
    token: np.ndarray,
    value: np.ndarray,
    places: np.ndarray,
    first_weights: np.ndarray,
    values: np.ndarray,
) -> None:
    """Puts each row in its token's next place."""
    for k in range(len(token)):
        place = places[token[k]]
        first_weights[place], values[place], places[token[k]] = first_weight[k], value[k], place + 1


def _grouped(columns: Columns, shape: tuple[int, int]) -> list[np.ndarray]:
    """Returns the columns in groups, with zeros to the end of the last group that is used."""
    arrays, end = columns.at_length(math.prod(shape)), len(columns)
    for array in arrays:
        array[end : end + -end % shape[1]] = 0
    return [array.reshape(*shape, *array.shape[1:]) for array in arrays]


def _padded(values: np.ndarray, size: int, padding: int, kind: type = np.int32) -> np.ndarray:
    result = aligned((size,), kind)
    result[: len(values)], result[len(values) :] = values, padding
    return result
