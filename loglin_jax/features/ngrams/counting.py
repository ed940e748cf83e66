"""Finds and counts the n-grams of a text."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.ngrams.index import NgramIndex, link
from loglin_jax.formats.markers import ABSENT
from loglin_jax.runtime import threads
from loglin_jax.text.vocabulary import NgramList, Tokens

if TYPE_CHECKING:  # it imports JAX
    from loglin_jax.core.nested import Tree

Rows = np.ndarray | slice
_ALL: Rows = slice(None)
# Is told, order by order from 2 up, which rows reach it, and their histories' and n-grams' numbers.
Note = Callable[[Rows, np.ndarray, np.ndarray], None]


class _Level(NamedTuple):
    """Holds the histories of one order."""

    rows: Rows  # the tokens that may have one
    live: Rows  # their places among those of the order below
    seen: keys.Tally
    history: np.ndarray  # each one's number


class Counted(NamedTuple):
    """Holds what a tree is made of. Unlike a tree, it needs no JAX, which is slow to import."""

    ngrams: NgramIndex
    suffixes: list[np.ndarray]  # as `NgramIndex.suffixes` gives them
    ngram_count: np.ndarray
    history_count: np.ndarray

    def tree(self) -> "Tree":
        return link(*self)


def index_ngrams(
    tokens: Tokens | NgramList, num_words: int, order: int
) -> tuple[NgramIndex, "Tree"]:
    """Indexes every word and every n-gram of the text, and links them for the nested path."""
    counted = _count(tokens, num_words, order)
    index, tree = counted.ngrams, counted.tree()
    return index, tree if tokens.weights is None else index.counted(tree, tokens)


def _count(
    tokens: Tokens | NgramList, num_words: int, order: int, note: Note | None = None
) -> Counted:
    histories = [keys.Tally(np.zeros(1, np.int64), np.array([len(tokens)]))]
    counts = np.bincount(tokens.ids + 1, minlength=num_words + 1)[1:]  # without ABSENT
    ngrams, suffixes = [keys.Tally(np.arange(num_words), counts)], [np.zeros(num_words, np.int32)]

    def with_ngrams(level: _Level) -> tuple[_Level, keys.Tally, np.ndarray]:
        return level, *keys.number(keys.pair(level.history, tokens.ids[level.rows], num_words))

    # A text may be long, and two orders at once would need more memory.
    each = threads.imap if isinstance(tokens, NgramList) else map
    below = tokens.ids
    for level, seen, ngram in each(with_ngrams, _levels(tokens, num_words, order)):
        suffix = np.empty(len(seen.keys) + 1, np.int32)  # the last place takes the ABSENT ones
        suffix[ngram], below = below[level.live], ngram
        if note:
            firsts = [sum(len(x.keys) for x in tallies) for tallies in (histories, ngrams)]
            note(level.rows, level.history + firsts[0], ngram + firsts[1])
        histories.append(level.seen)
        ngrams.append(seen)
        suffixes.append(suffix[:-1])

    index = NgramIndex([seen.keys for seen in histories], [seen.keys for seen in ngrams])
    ngram_count, history_count = (
        np.concatenate([seen.counts for seen in tallies], dtype=np.int32)
        for tallies in (ngrams, histories)
    )
    return Counted(index, suffixes, ngram_count, history_count)


def _levels(tokens: Tokens | NgramList, num_words: int, order: int) -> Iterator[_Level]:
    history, rows, live = np.zeros(len(tokens), np.int32), _ALL, _ALL
    for offset in range(1, order):
        oldest = tokens.back(offset)[rows]
        if isinstance(tokens, NgramList):  # most of which end before the highest order
            live = np.flatnonzero(oldest != ABSENT)
            rows = live if isinstance(rows, slice) else rows[live]
        seen, history = keys.number(keys.pair(history[live], oldest[live], num_words + 1))
        yield _Level(rows, live, seen, history)


def index_listed(
    lists: Sequence[NgramList], num_words: int
) -> tuple[NgramIndex, Counted, list[np.ndarray]]:
    """Indexes every word, and these n-grams with their suffixes. Also gives each list's numbers.

    A row whose word is ABSENT stands for its history alone, and gets that history's number.
    """
    joined = NgramList(np.concatenate([listed.words.T for listed in lists], axis=1).T)
    numbers = joined.ids.copy()

    def note(rows: Rows, histories: np.ndarray, ngrams: np.ndarray) -> None:
        numbers[rows] = np.where(joined.ids[rows] == ABSENT, histories, ngrams)

    counted = _count(joined, num_words, joined.words.shape[1], note)
    return counted.ngrams, counted, np.split(numbers, np.cumsum(list(map(len, lists)))[:-1])
