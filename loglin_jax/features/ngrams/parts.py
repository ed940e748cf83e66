"""Counting a long text a part at a time, and keeping only some of its n-grams.

A part is the tokens that follow some range of words. All the histories that end in those words are
its own, with all their n-grams, so above unigrams no count is split between parts. Histories are
sorted by their newest word first, so the parts' tables need only be laid end to end.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from loglin_jax.core.nested import Tree
from loglin_jax.features.ngrams.index import TOKENS_IN_PART, NgramIndex, link
from loglin_jax.text.vocabulary import Tokens

Columns = list[tuple[Any, ...]]  # some arrays from each part


def ranges_of(tokens: Tokens) -> list[range]:
    """Of words, and then `<s>`. One that is commoner than a part is long makes a longer part."""
    counts = np.zeros(tokens.bos_id + 1, np.int64)
    np.add.at(counts, tokens.back(1), 1)
    part = (np.cumsum(counts) - counts) // TOKENS_IN_PART
    cuts = [0, *(np.flatnonzero(np.diff(part)) + 1).tolist(), len(counts)]
    return list(itertools.starmap(range, itertools.pairwise(cuts)))


def positions_in(tokens: Tokens, ranges: list[range]) -> Iterator[np.ndarray]:
    before = tokens.back(1)
    return (np.flatnonzero((words.start <= before) & (before < words.stop)) for words in ranges)


class Joined:
    """An index of the n-grams that are chosen from each part in turn, with their true counts."""

    def __init__(self, words: int, order: int) -> None:
        self._words = words
        # For each order from 2 up.
        self._ngrams: list[Columns] = [[] for _ in range(order - 1)]
        self._histories: list[Columns] = [[] for _ in range(order - 1)]

    def add(self, index: NgramIndex, tree: Tree, chosen: np.ndarray, values: np.ndarray) -> None:
        """Each n-gram's suffix must be `chosen` if it is. The `values` go along with them."""
        words, first_history, first_below = self._words, 1, 0
        history_below, ngram_below = np.zeros(1, np.int64), np.arange(words)
        for n, span in enumerate(index.spans[1:]):
            kept = np.flatnonzero(chosen[span.start : span.stop])
            history, word = np.divmod(index.ngrams[n + 1][kept], words)
            used = np.flatnonzero(np.bincount(history, minlength=1))
            shorter, oldest = np.divmod(index.histories[n + 1][used], words + 1)
            history_keys = history_below[shorter] * (words + 1) + oldest
            suffixes = ngram_below[tree.ngrams.parent[span.start + kept] - first_below]
            history_below = _renumbered(used, len(index.histories[n + 1]), self._histories[n])
            ngram_below = _renumbered(kept, span.size, self._ngrams[n])
            self._histories[n].append((history_keys, tree.history_count[first_history + used]))
            columns = tree.ngram_count[span.start + kept], values[span.start + kept]
            keys = history_below[history] * words + word
            self._ngrams[n].append((keys, suffixes.astype(np.int32), *columns))
            first_history, first_below = first_history + len(history_below), span.start

    def finish(self, counts: np.ndarray, values: np.ndarray) -> tuple[NgramIndex, Tree, np.ndarray]:
        """With the unigrams' counts and values. It lets go of the parts."""
        unigrams = np.arange(self._words), np.zeros(self._words, np.int32), counts, values
        keys, suffixes, ngram_counts, every = zip(unigrams, *_end_to_end(self._ngrams), strict=True)
        empty = np.zeros(1, np.int64), counts.sum(keepdims=True)
        histories, history_counts = zip(empty, *_end_to_end(self._histories), strict=True)
        index = NgramIndex(list(histories), list(keys))
        both = (np.concatenate(x, dtype=np.int32) for x in (ngram_counts, history_counts))
        return index, link(index, list(suffixes), *both), np.concatenate(every)


def _renumbered(kept: np.ndarray, size: int, earlier: Columns) -> np.ndarray:
    numbers = np.zeros(size, np.int64)
    numbers[kept] = sum(len(columns[0]) for columns in earlier) + np.arange(len(kept))
    return numbers


def _end_to_end(orders: list[Columns]) -> Iterator[list[np.ndarray]]:
    while orders:
        yield [np.concatenate(column) for column in zip(*orders.pop(0), strict=True)]
