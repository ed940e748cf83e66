"""Computes the scores of an unpadded chunk's cells, and log probabilities, on the host.

Where no gradient is wanted, this spares padding the chunk and compiling for its shape. Tests hold
it equal to the definition. Each loop is compiled because of the benchmark's `score_rich`: in NumPy,
the maxima slow `advance` by a fifth, the entries slow `score_batch` by a sixth, and the rows by
seven times.
"""

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import Outputs, UnpaddedChunk
from loglin_jax.runtime.compiled import NUMBERS_IN_LINE, prefetch, without_allocation

# Weights are fetched from memory so far before they are used.
ENTRIES_AHEAD, ROWS_AHEAD = 96, 4


def scores(unpadded: UnpaddedChunk, weights: np.ndarray) -> np.ndarray:
    """Returns θ·f of each cell, plus any offsets, in the weights' precision."""
    weights = np.asarray(np.ascontiguousarray(weights).data.toreadonly())  # one type to compile for
    cells = np.zeros(unpadded.first_word_cell + unpadded.word_cells, weights.dtype)
    if unpadded.offsets is not None:
        cells += unpadded.offsets
    by_class = cells[: unpadded.first_word_cell].reshape(-1, unpadded.classes)
    _add_entries(cells, weights, *unpadded.entries.filled)
    _add_rows(by_class, weights, *unpadded.rows.filled)
    for first, values in zip(*unpadded.caches.filled, strict=True):
        by_class += weights[first : first + unpadded.classes] * values
    return cells


def log_probs(cells: np.ndarray, unpadded: UnpaddedChunk) -> np.ndarray:
    """Returns ln p(w | h) of each token, from the scores of a chunk that has no spare cells."""
    starts = np.concatenate([unpadded.class_base, unpadded.base + unpadded.low])
    log_z = _log_normalisers(cells, starts).reshape(2, -1)
    observed = cells.take([unpadded.class_base + unpadded.observed_class, unpadded.observed_cell])
    return (observed - log_z).sum(axis=0)


def distributions(cells: np.ndarray, tokens: int, outputs: Outputs) -> np.ndarray:
    """Returns ln p of [tokens, words], from the scores of a chunk that has `every_word`."""
    by_class, by_slot = (x.reshape(tokens, -1) for x in np.split(cells, [tokens * outputs.classes]))
    log_z = _log_normalisers(by_class, np.zeros(1, int))
    log_z = log_z + _log_normalisers(by_slot, outputs.first_slot[:-1])
    shifts = (by_class - log_z).astype(cells.dtype)
    by_slot += np.repeat(shifts, np.diff(outputs.first_slot), axis=1)
    return by_slot.take(outputs.slot_of, axis=1)


def _log_normalisers(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Returns ln Σ exp of the scores from each start to the next, along the last axis.

    First it subtracts from those scores their maximum, in place, so that none overflows.
    """
    _subtract_maxima(np.atleast_2d(scores), starts)
    return np.log(np.add.reduceat(np.exp(scores), starts, axis=-1), dtype=np.float64)


@without_allocation
def _subtract_maxima(scores: np.ndarray, starts: np.ndarray) -> None:
    for row in scores:
        for k, start in enumerate(starts):
            rivals = row[start : starts[k + 1] if k + 1 < len(starts) else len(row)]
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
