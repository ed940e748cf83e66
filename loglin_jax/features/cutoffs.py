"""Choosing the features that a model keeps, by how often training saw them."""

from collections.abc import Sequence

import numpy as np

from loglin_jax.errors import InputError

# The count of a feature that no cutoff or cap removes, such as a word's unigram.
ALWAYS = np.iinfo(np.int32).max


def within_cap(counts: Sequence[np.ndarray], cap: int | None) -> list[np.ndarray]:
    """Marks the `cap` most often seen features of all the tables. Earlier ones win ties."""
    joined = np.concatenate(counts)
    kept = np.ones(len(joined), bool)
    if cap is not None and cap < len(joined):
        if (needed := np.count_nonzero(joined == ALWAYS)) > cap:
            raise InputError(
                f"features.max_weights is {cap:,}, but the unigrams and caches alone have "
                f"{needed:,} weights. Raise it, or raise data.min_count."
            )
        least = np.partition(joined, -cap)[-cap]
        kept = joined > least
        kept[np.flatnonzero(joined == least)[: cap - np.count_nonzero(kept)]] = True
    return np.split(kept, np.cumsum([len(part) for part in counts])[:-1])
