"""Picks out of a draft the features of the words that really came next."""

import numba
import numpy as np

from loglin_jax.features.census import Fired
from loglin_jax.features.chunks import Draft


def fired(draft: Draft) -> Fired:
    real, observed_class = np.arange(len(draft.positions)), draft.observed_class
    token_at = np.full(draft.first_word_cell + draft.word_cells, -1, np.int16)
    token_at[real * draft.classes + observed_class] = token_at[draft.observed_cell] = real
    parts = []
    for weight, cell, value in draft.entries:
        hit = _with_token(token_at, np.asarray(cell))
        parts.append((token_at[cell[hit]], weight[hit], value[hit]))
    parts += [(token, first + observed_class[token], value) for first, token, value in draft.rows]
    parts += [(real, first + observed_class, x[real, observed_class]) for first, x in draft.caches]
    token, weight, value = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Fired(token[value != 0], weight[value != 0], value[value != 0])


@numba.njit(cache=True, nogil=True)
def _with_token(token_at: np.ndarray, cells: np.ndarray) -> np.ndarray:
    found, size = np.empty(len(cells), np.int64), np.uint64(0)
    for k in range(len(cells)):
        found[size] = k
        size += np.uint64(token_at[np.uint64(cells[k])] >= 0)
    return found[:size]
