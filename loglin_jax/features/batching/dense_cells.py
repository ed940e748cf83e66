"""Computes g(h)·e for each cell of an unpadded chunk, once the dense term has been trained.

Tests hold it equal to `core.dense.cell_scores`, which can be differentiated and is slower. NumPy
takes four times as long, which adds 20 ms to a chunk whose sparse features take 45 ms.
"""

import functools

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.runtime.compiled import compiled


def scores(
    unpadded: UnpaddedChunk, encoded: np.ndarray, by_class: np.ndarray | None, by_slot: np.ndarray
) -> np.ndarray:
    """Returns each cell's g(h)·e, from each token's g(h) and the classes' and words' vectors.

    If the classes have no vectors, each row of `encoded` goes on with their values.
    """
    cells = np.zeros(unpadded.first_word_cell + unpadded.word_cells, np.float32)
    tokens, classes = np.arange(len(encoded), dtype=np.int32), unpadded.classes
    if by_class is None:
        cells[: len(tokens) * classes] = encoded[:, -classes:].ravel()
    else:
        every = 0 * tokens, 0 * tokens + classes
        _products(cells, tokens * classes, *every, encoded, by_class, tokens)
    # Class by class, so that its words' vectors stay in the processor's cache.
    order = np.argsort(unpadded.low, kind="stable").astype(np.int32)
    _products(cells, unpadded.base, unpadded.low, unpadded.high, encoded, by_slot, order)
    return cells


@functools.partial(compiled, fastmath={"reassoc", "contract"})
def _products(
    cells: np.ndarray,
    base: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    encoded: np.ndarray,
    vectors: np.ndarray,
    order: np.ndarray,
) -> None:
    for token in order:
        for output in range(low[token], high[token]):
            total, row = np.float32(0), np.uint32(output)
            for k in range(vectors.shape[1]):
                total += encoded[token, k] * vectors[row, k]
            cells[base[token] + output] = total
