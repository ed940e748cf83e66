"""Picks out of an unpadded chunk the features of the words that really came next."""

from typing import NamedTuple

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.runtime.compiled import compiled


class Fired(NamedTuple):
    token: np.ndarray
    weight: np.ndarray
    value: np.ndarray

    def signatures(self, tokens: int, bounds: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Returns a hash of each token's features, which is equal for equal sets of them.

        The weights from bounds[k] up to bounds[k + 1] are in it if counted[k].
        """
        return _signatures(
            self.token, self.weight, self.value.view(np.uint32), tokens, bounds, counted
        )


def fired(unpadded: UnpaddedChunk) -> Fired:
    real, observed_class = np.arange(len(unpadded.positions)), unpadded.observed_class
    token_at = np.full(unpadded.first_word_cell + unpadded.word_cells, -1, np.int16)
    token_at[real * unpadded.classes + observed_class] = token_at[unpadded.observed_cell] = real
    weight, cell, value = unpadded.entries.filled
    hit = _with_token(token_at, cell)
    pieces = [(token_at.take(cell.take(hit)), weight.take(hit), value.take(hit))]
    first, token, value = unpadded.rows.filled
    pieces.append((token, first + observed_class.take(token), value))
    for first, values in zip(*unpadded.caches.filled, strict=True):
        pieces.append((real, first + observed_class, values[real, observed_class]))
    columns = zip(zip(*pieces, strict=True), (np.int32, np.int32, np.float32), strict=True)
    return Fired(*(np.concatenate(x, dtype=kind, casting="same_kind") for x, kind in columns))


@compiled
def _with_token(token_at: np.ndarray, cells: np.ndarray) -> np.ndarray:
    found, size = np.empty(len(cells), np.int64), np.uint64(0)
    for k in range(len(cells)):
        found[size] = k
        size += np.uint64(token_at[np.uint64(cells[k])] >= 0)
    return found[:size]


@compiled
def _signatures(
    token: np.ndarray,
    weight: np.ndarray,
    bits: np.ndarray,
    tokens: int,
    bounds: np.ndarray,
    counted: np.ndarray,
) -> np.ndarray:
    sums, span = np.zeros(tokens, np.uint64), 0
    for k in range(len(token)):
        if not bounds[span] <= weight[k] < bounds[span + 1]:
            span = int(np.searchsorted(bounds, weight[k], side="right")) - 1
        if counted[span] and bits[k] & 0x7FFFFFFF:
            mixed = np.uint64(weight[k] + 1) << np.uint64(32) | np.uint64(bits[k])
            for _ in range(3):
                mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
            sums[token[k]] += mixed
    return sums
