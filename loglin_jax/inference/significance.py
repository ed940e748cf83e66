"""Tests whether one model is better than another by more than the luck of the text."""

from typing import NamedTuple

import numpy as np

# Neighbouring sentences share a topic, so they are swapped together.
MOST_BLOCKS = 100
FEWEST_BLOCKS = 10
RESAMPLES = 19_999
TOO_FEW = "There are too few sentences or cases to tell a difference from noise."


class Difference(NamedTuple):
    """Holds the first's loss less the second's, for each unit of text, with a 95% interval."""

    mean: float
    low: float
    high: float
    p_value: float


def in_blocks(by_sentence: np.ndarray) -> np.ndarray:
    """Returns sums over runs of sentences, along the last axis."""
    count = by_sentence.shape[-1]
    starts = [block[0] for block in np.array_split(np.arange(count), min(MOST_BLOCKS, count))]
    return np.add.reduceat(by_sentence, starts, axis=-1)


def by_sentence(by_token: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Returns sums over sentences. `place` is how many words precede each token on its line."""
    return np.add.reduceat(by_token, np.flatnonzero(place == 0), axis=-1)


def difference(sizes: np.ndarray, first: np.ndarray, second: np.ndarray) -> Difference:
    """Returns the difference, given each block's size and its loss under the two models.

    If the models are equally good, swapping them in random blocks gives differences like the one
    that was seen, however few the blocks are. That gives the p-value. The interval holds every
    difference that this test would not reject, and its ends are quantiles of the means of the
    swapped blocks (Hartigan 1969).
    """
    each = first - second
    swapped = np.random.default_rng(0).integers(2, size=(RESAMPLES, len(sizes))).astype(float)
    swapped = swapped[swapped @ sizes > 0]
    means = np.sort(swapped @ each / (swapped @ sizes))
    ties = 1 + RESAMPLES - len(means)  # the text as it is, and the draws that swap nothing
    rounding = 1e-12 * np.abs(means).max()
    beyond = min(np.count_nonzero(means <= rounding), np.count_nonzero(means >= -rounding))
    place = (RESAMPLES + 1) // 40 - ties - 1
    low, high = (means[place], means[-1 - place]) if place >= 0 else (-np.inf, np.inf)
    p_value = min(2 * (ties + beyond) / (RESAMPLES + 1), 1)
    return Difference(float(each.sum() / sizes.sum()), float(low), float(high), float(p_value))
