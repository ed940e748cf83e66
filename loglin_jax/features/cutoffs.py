"""Chooses the features that a model keeps, by how often training saw them."""

import numpy as np

from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.templates import MAX_WEIGHTS

# The count of a feature that no cutoff or cap removes, such as a word's unigram.
ALWAYS = np.iinfo(np.int32).max


def within_cap(counts: np.ndarray, cap: int | None) -> np.ndarray:
    """Marks the `cap` most often seen features. Earlier ones win ties."""
    if cap is None and len(counts) > MAX_WEIGHTS:
        raise InputError(
            f"The model has {len(counts):,} weights, and the limit is {MAX_WEIGHTS:,}. "
            "Set features.max_weights."
        )
    if cap is None or cap >= len(counts):
        return np.ones(len(counts), bool)
    if (needed := np.count_nonzero(counts == ALWAYS)) > cap:
        raise InputError(
            f"features.max_weights is {cap:,}, but the unigrams and caches alone have "
            f"{needed:,} weights. Raise it, or raise data.min_count."
        )
    least = np.partition(counts, -cap)[-cap]
    kept = counts > least
    kept[np.flatnonzero(counts == least)[: cap - np.count_nonzero(kept)]] = True
    return kept
