"""Counts a long text a shard at a time, and keeps only some of its n-grams.

A shard is the tokens that follow some range of words. It has all the histories that end in those
words, with all their n-grams, so above unigrams no count is split between shards. Histories are
sorted by their newest word first, so the shards' tables need only be laid end to end.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from loglin_jax.core.nested import Tree
from loglin_jax.features.ngrams.index import TOKENS_IN_SHARD, NgramIndex, link
from loglin_jax.text.vocabulary import Tokens

Columns = list[tuple[Any, ...]]  # some arrays from each shard


def ranges_of(tokens: Tokens) -> list[range]:
    """Returns each shard's range of words, with `<s>` last. A very common word makes a long one."""
    counts = np.zeros(tokens.bos_id + 1, np.int64)
    np.add.at(counts, tokens.back(1), 1)
    shard = (np.cumsum(counts) - counts) // TOKENS_IN_SHARD
    cuts = [0, *(np.flatnonzero(np.diff(shard)) + 1).tolist(), len(counts)]
    return list(itertools.starmap(range, itertools.pairwise(cuts)))


def positions_in(tokens: Tokens, ranges: list[range]) -> Iterator[np.ndarray]:
    before = tokens.back(1)
    return (np.flatnonzero((words.start <= before) & (before < words.stop)) for words in ranges)


class Joined:
    """Builds an index of the n-grams chosen from each shard in turn, with their true counts."""

    def __init__(self, words: int, order: int) -> None:
        self._words = words
        # For each order from 2 up.
        self._ngrams: list[Columns] = [[] for _ in range(order - 1)]
        self._histories: list[Columns] = [[] for _ in range(order - 1)]

    def add(self, index: NgramIndex, tree: Tree, chosen: np.ndarray, values: np.ndarray) -> None:
        """Adds a shard's `chosen` n-grams, with their `values`. Their suffixes must be chosen."""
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
        """Returns the index, tree and values, given those of the unigrams. It frees the shards."""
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
