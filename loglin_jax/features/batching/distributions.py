"""ln p of every word for each token of an unpadded chunk, on the host.

This is the quick way to many whole distributions. Tests hold it equal to the definition.
"""

import numpy as np

from loglin_jax.features.batching import cell_scores
from loglin_jax.features.batching.unpadded_chunks import Outputs, UnpaddedChunk
from loglin_jax.runtime.compiled import compiled


def log_probs(unpadded: UnpaddedChunk, weights: np.ndarray, outputs: Outputs) -> np.ndarray:
    """[tokens, words] for a chunk that has `every_word`, in float32."""
    cells = cell_scores.scores(unpadded, weights).astype(np.float32, copy=False)
    return from_scores(cells, unpadded.chunk_size, outputs)


def from_scores(cells: np.ndarray, tokens: int, outputs: Outputs) -> np.ndarray:
    """The same from the scores of its cells, which are overwritten."""
    by_class, by_slot = (x.reshape(tokens, -1) for x in np.split(cells, [tokens * outputs.classes]))
    cell_scores.subtract_maxima(by_slot, outputs.first_slot)
    sums = np.add.reduceat(np.exp(by_slot), outputs.first_slot[:-1], axis=1)
    by_class -= by_class.max(axis=1, keepdims=True)
    shifts = by_class - np.log(np.exp(by_class).sum(axis=1, keepdims=True) * sums)
    return _by_word(by_slot, shifts, outputs.slot_of, outputs.class_of)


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
