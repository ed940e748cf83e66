"""The scores of an unpadded chunk's cells, and its tokens' log probabilities, on the host.

Where no gradient is wanted, this spares padding the chunk and compiling for its shape. Tests hold
it equal to the definition.
"""

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.runtime.compiled import NUMBERS_IN_LINE, compiled, prefetch, without_allocation

# Weights are fetched from memory so far before they are used.
ENTRIES_AHEAD, ROWS_AHEAD = 96, 4


def scores(unpadded: UnpaddedChunk, weights: np.ndarray) -> np.ndarray:
    """θ·f of each cell, plus any offsets, in the weights' precision."""
    weights = np.asarray(np.ascontiguousarray(weights).data.toreadonly())  # one type to compile for
    cells = np.zeros(unpadded.first_word_cell + unpadded.word_cells, weights.dtype)
    if unpadded.offsets is not None:
        cells += unpadded.offsets
    by_class = cells[: unpadded.first_word_cell].reshape(-1, unpadded.classes)
    _add_entries(cells, weights, *unpadded.entries.filled)
    _add_rows(by_class, weights, *unpadded.rows.filled)
    _add_caches(by_class, weights, *unpadded.caches.filled)
    return cells


def log_probs(cells: np.ndarray, unpadded: UnpaddedChunk) -> np.ndarray:
    """ln p(w | h) of each token. The chunk has cells for no others, and they are overwritten."""
    bounds = np.concatenate([unpadded.class_base, unpadded.base + unpadded.low, [len(cells)]])
    subtract_maxima(cells[None], bounds)
    observed = cells.take([unpadded.class_base + unpadded.observed_class, unpadded.observed_cell])
    normalisers = np.add.reduceat(np.exp(cells, out=cells), bounds[:-1]).reshape(2, -1)
    return (observed - np.log(normalisers, dtype=np.float64)).sum(axis=0)


@compiled
def subtract_maxima(scores: np.ndarray, bounds: np.ndarray) -> None:
    """In each row, of the scores from each bound up to the next."""
    for row in scores:
        for k in range(len(bounds) - 1):
            rivals = row[bounds[k] : bounds[k + 1]]
            top = rivals[0]
            for score in rivals:
                top = max(top, score)
            for m in range(len(rivals)):
                rivals[m] -= top


@without_allocation
def _add_entries(
    cells: np.ndarray, weights: np.ndarray, weight: np.ndarray, cell: np.ndarray, value: np.ndarray
) -> None:
    for k in range(len(weight)):
        prefetch(weights, weight[np.uint64(min(k + ENTRIES_AHEAD, len(weight) - 1))])
        cells[np.uint32(cell[k])] += weights[np.uint32(weight[k])] * value[k]


@without_allocation
def _add_rows(
    scores: np.ndarray, weights: np.ndarray, first: np.ndarray, token: np.ndarray, value: np.ndarray
) -> None:
    for k in range(len(first)):
        later = first[min(k + ROWS_AHEAD, len(first) - 1)]
        for ahead in range(later, later + scores.shape[1], NUMBERS_IN_LINE):
            prefetch(weights, ahead)
        token_scores, row, amount = scores[token[k]], weights[first[k] :], value[k]
        for c in range(len(token_scores)):
            token_scores[c] += row[c] * amount


@without_allocation
def _add_caches(
    scores: np.ndarray, weights: np.ndarray, first: np.ndarray, values: np.ndarray
) -> None:
    for i, token_scores in enumerate(scores):
        for k in range(len(first)):
            row, amounts = weights[first[k] :], values[k, i]
            for c in range(len(token_scores)):
                token_scores[c] += row[c] * amounts[c]
