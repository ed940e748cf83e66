"""Chooses the order in which minibatch training meets the tokens."""

import math

import numpy as np

# Tokens are shuffled in short runs, along which a cache's window can slide.
LONGEST_RUN = 16


def shuffled_batches(
    num_tokens: int, count: int, seed: list[int], run: int | None = None
) -> list[np.ndarray]:
    """Returns every position once, in `count` batches of nearly equal size, in short runs."""
    run = run or int(np.clip(num_tokens // count // 256, 1, LONGEST_RUN))
    starts = np.random.default_rng(seed).permutation(math.ceil(num_tokens / run)) * run
    positions = np.add.outer(starts, np.arange(run)).ravel()
    return np.array_split(positions[positions < num_tokens], count)
