"""ln p of every word for each token of an unpadded chunk, on the host.

This is the quick way to many whole distributions. Tests hold it equal to the definition.
"""

import numpy as np

from loglin_jax.compiled import compiled
from loglin_jax.features.batching.unpadded_chunks import Outputs, UnpaddedChunk


def log_probs(unpadded: UnpaddedChunk, weights: np.ndarray, outputs: Outputs) -> np.ndarray:
    """[tokens, words] for a chunk that has `every_word`, in float32."""
    cells = np.zeros(unpadded.first_word_cell + unpadded.word_cells, np.float32)
    if unpadded.offsets is not None:
        cells += unpadded.offsets
    _add_entries(cells, weights, *unpadded.entries.filled)
    by_class = cells[: unpadded.first_word_cell].reshape(unpadded.chunk_size, -1)
    _add_rows(by_class, weights, *unpadded.rows.filled)
    for start, values in zip(*unpadded.caches.filled, strict=True):
        by_class += weights[start : start + outputs.classes] * values
    return from_scores(cells, unpadded.chunk_size, outputs)


def from_scores(cells: np.ndarray, tokens: int, outputs: Outputs) -> np.ndarray:
    """The same from the scores of its cells, which are overwritten."""
    by_class, by_slot = (x.reshape(tokens, -1) for x in np.split(cells, [tokens * outputs.classes]))
    _less_class_maxima(by_slot, outputs.first_slot)
    sums = np.add.reduceat(np.exp(by_slot), outputs.first_slot[:-1], axis=1)
    by_class -= by_class.max(axis=1, keepdims=True)
    shifts = by_class - np.log(np.exp(by_class).sum(axis=1, keepdims=True) * sums)
    return _by_word(by_slot, shifts, outputs.slot_of, outputs.class_of)


@compiled
def _add_entries(
    cells: np.ndarray, weights: np.ndarray, weight: np.ndarray, cell: np.ndarray, value: np.ndarray
) -> None:
    for k in range(len(weight)):
        cells[np.uint32(cell[k])] += weights[np.uint32(weight[k])] * value[k]


@compiled
def _add_rows(
    scores: np.ndarray, weights: np.ndarray, first: np.ndarray, token: np.ndarray, value: np.ndarray
) -> None:
    for k in range(len(first)):
        row = weights[first[k] :]
        for c in range(scores.shape[1]):
            scores[token[k], c] += row[c] * value[k]


@compiled
def _less_class_maxima(scores: np.ndarray, first_slot: np.ndarray) -> None:
    for row in scores:
        for c in range(len(first_slot) - 1):
            rivals, top = row[first_slot[c] : first_slot[c + 1]], np.float32(-np.inf)
            for score in rivals:
                top = max(top, score)
            for k in range(len(rivals)):
                rivals[k] -= top


@compiled
def _by_word(
    by_slot: np.ndarray, shifts: np.ndarray, slot_of: np.ndarray, class_of: np.ndarray
) -> np.ndarray:
    found = np.empty_like(by_slot)
    for i in range(len(found)):
        for word in range(len(slot_of)):
            slot, of_class = np.uint32(slot_of[word]), np.uint32(class_of[word])
            found[i, word] = by_slot[i, slot] + shifts[i, of_class]
    return found
