"""Indexes an n-gram model: says which histories and n-grams exist, and numbers them.

A history's key pairs the number of its shorter history with its oldest word. An n-gram's key
pairs the number of its history with the predicted word. So keys stay small at any order.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.interface import Mentions
from loglin_jax.features.spans import Span
from loglin_jax.formats.markers import ABSENT, BOS
from loglin_jax.runtime import threads
from loglin_jax.text.vocabulary import EOS_ID, NgramList, Tokens, count_within, weighted_counts

if TYPE_CHECKING:  # they import JAX, which scoring does without
    from loglin_jax.core.forest import Forest
    from loglin_jax.core.nested import Tree

TOKENS_IN_SHARD = 1 << 22  # of a long text


@dataclasses.dataclass(frozen=True)
class NgramIndex:
    histories: list[np.ndarray]  # sorted keys for each order; unigrams have one, empty history
    ngrams: list[np.ndarray]  # sorted keys for each order

    classes = None

    @property
    def lookback(self) -> int:
        return len(self.ngrams) - 1

    @property
    def sizes(self) -> list[int]:
        return [len(table) for table in self.ngrams]

    @property
    def spans(self) -> list[Span]:
        return Span.end_to_end((f"ngram{n}", "word", size) for n, size in enumerate(self.sizes, 1))

    def history_numbers(self, tokens: Tokens | NgramList) -> np.ndarray:
        """Returns [tokens, order] each token's histories, numbered across orders, or ABSENT."""
        numbers = np.full((len(self.histories), len(tokens)), ABSENT, np.int32)
        numbers[0] = 0
        # Only a history that was found can be the end of a longer one.
        live, found = np.arange(len(tokens)), numbers[0]
        for n, start in list(enumerate(_starts(self.histories)))[1:]:
            wanted = keys.pair(found, tokens.back(n)[live], self.sizes[0] + 1)
            live, found = keys.hits(self.histories[n], wanted, live)
            numbers[n, live] = found + start
        return numbers.T

    def features(self, histories: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Returns [tokens, order] the weights that fire for each history and word, or ABSENT."""
        numbers = np.full(histories.T.shape, ABSENT, np.int32)
        numbers[0] = words
        live, history_starts = np.arange(len(words)), _starts(self.histories)
        for n, start in list(enumerate(_starts(self.ngrams)))[1:]:
            live = live[histories[:, n][live] != ABSENT]
            wanted = keys.pair(
                histories[:, n][live] - history_starts[n], words[live], self.sizes[0]
            )
            live, found = keys.hits(self.ngrams[n], wanted, live)
            numbers[n, live] = found + start
        return numbers.T

    def after(self, histories: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields for each order above 1 the (token, word, weight) that follow the histories."""
        size, history_starts = self.sizes[0], _starts(self.histories)
        for n, start in list(enumerate(_starts(self.ngrams)))[1:]:
            # An ABSENT history's keys would be below zero, so it finds none.
            first = (histories[:, n].astype(np.int64) - history_starts[n]) * size
            low, high = np.searchsorted(self.ngrams[n], [first, first + size])
            tokens = np.repeat(np.arange(len(first)), high - low)
            places = low[tokens] + count_within(high - low)
            yield tokens, self.ngrams[n][places] - first[tokens], places + start

    def following(self, histories: np.ndarray) -> np.ndarray:
        """Returns [words, order] the weights that fire for each word after one token's history."""
        numbers = np.full((self.sizes[0], len(histories)), ABSENT, np.int32)
        numbers[:, 0] = np.arange(self.sizes[0])
        for n, (_, words, weights) in enumerate(self.after(histories[None]), 1):
            numbers[words, n] = weights
        return numbers

    def spell(self, numbers: np.ndarray) -> NgramList:
        words = np.full((len(numbers), len(self.ngrams)), ABSENT, np.int32)
        for n, span in enumerate(self.spans):
            of_order = np.flatnonzero(span.holds(numbers))
            history, words[of_order, 0] = np.divmod(
                self.ngrams[n][numbers[of_order] - span.start], self.sizes[0]
            )
            for back in range(n, 0, -1):
                history, words[of_order, back] = np.divmod(
                    self.histories[back][history], self.sizes[0] + 1
                )
        return NgramList(words)

    def words(self) -> np.ndarray:
        """Returns the word that each n-gram predicts."""
        return np.concatenate(self.ngrams) % self.sizes[0]

    def prefixes(self) -> np.ndarray:
        """Returns the number of each n-gram less its newest word, or ABSENT if that has none.

        `</s>` stands in for `<s>`, and for the nothing before a unigram.
        """
        size, starts = self.sizes[0], _starts(self.ngrams)
        found, newest, before = [np.full(size, EOS_ID)], np.zeros(0, int), np.zeros(0, int)
        for n in range(1, len(self.ngrams)):
            # A history is its newest word, after the history that its other words make.
            shorter, oldest = np.divmod(self.histories[n], size + 1)
            if n == 1:
                before, newest = np.zeros_like(oldest), oldest
                numbers = np.where(oldest == size, EOS_ID, oldest)
            else:
                rest = keys.pair(before[shorter], oldest, size + 1)
                before, newest = keys.find(self.histories[n - 1], rest), newest[shorter]
                places = keys.find(self.ngrams[n - 1], keys.pair(before, newest, size))
                numbers = np.where(places == ABSENT, ABSENT, places + starts[n - 1])
            found.append(numbers[self.ngrams[n] // size])
        return np.concatenate(found)

    def describe(self, span: Span, numbers: np.ndarray, words: Sequence[str]) -> np.ndarray:
        length = self.spans.index(span) + 1
        ngrams = self.spell(numbers).words[:, length - 1 :: -1].tolist()
        spelt = (" ".join([words[w] if w < len(words) else BOS for w in ids]) for ids in ngrams)
        return np.fromiter(spelt, object)

    def mentions(self, word: int) -> Mentions:
        is_word = self.spell(np.arange(sum(self.sizes))).words == word
        return Mentions({}, np.flatnonzero(is_word[:, 0]), np.flatnonzero(is_word[:, 1:].any(1)))

    def grown(self, size: int) -> "NgramIndex":
        """Returns the index for a vocabulary with more words after these, which gain unigrams."""
        before = self.sizes[0]
        histories, ngrams = self.histories[:1], [np.arange(size)]
        for table in self.histories[1:]:
            shorter, word = np.divmod(table, before + 1)
            histories.append(shorter * (size + 1) + np.where(word == before, size, word))
        ngrams += [table // before * size + table % before for table in self.ngrams[1:]]
        return NgramIndex(histories, ngrams)

    def stored(self) -> dict[str, Any]:
        stored: dict[str, Any] = {}
        for span, histories, ngrams in zip(self.spans, self.histories, self.ngrams, strict=True):
            stored |= {f"{span.template}.histories": histories, f"{span.template}.features": ngrams}
        return stored

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "NgramIndex":
        orders = range(1, 1 + sum(name.endswith(".features") for name in stored))
        histories = [stored[f"ngram{n}.histories"] for n in orders]
        return cls(histories, [stored[f"ngram{n}.features"] for n in orders])

    def tree(self) -> "Tree":
        """Returns the n-grams, linked for the nested path, with counts of zero."""
        counts = (np.zeros(sum(map(len, x)), np.int32) for x in (self.ngrams, self.histories))
        return link(self, self.suffixes(), *counts)

    def suffixes(self) -> list[np.ndarray]:
        """Returns for each order the place of each n-gram's suffix in the order below."""
        words = self.sizes[0]

        def of_order(n: int) -> np.ndarray:
            history = self.ngrams[n] // words
            shorter = (self.histories[n] // (words + 1))[history]
            return np.searchsorted(self.ngrams[n - 1], self.ngrams[n] - (history - shorter) * words)

        return [np.zeros(words, np.int32), *threads.imap(of_order, range(1, len(self.ngrams)))]

    def counted(self, tree: "Tree", tokens: Tokens | NgramList) -> "Tree":
        """Returns the tree with this text's counts."""
        sizes = len(tree.ngram_count), len(tree.history_count), len(tree.history_count)
        totals: list[Any] = [0, 0, 0]
        for piece in _in_pieces(tokens, len(self.ngrams)):
            histories = self.history_numbers(piece)
            numbers = self.features(histories, piece.ids), histories, histories.max(axis=1)
            for k, size in enumerate(sizes):
                totals[k] += weighted_counts(numbers[k], piece, size)
        return tree._replace(
            ngram_count=totals[0], history_count=totals[1], longest_count=totals[2]
        )


def _in_pieces(tokens: Tokens | NgramList, order: int) -> Iterator[Tokens | NgramList]:
    """Yields the text in pieces, so that a long one needs no arrays as long as itself."""
    if isinstance(tokens, NgramList) or len(tokens) <= TOKENS_IN_SHARD:
        yield tokens
        return
    for start in range(0, len(tokens), TOKENS_IN_SHARD):
        positions = np.arange(start, min(start + TOKENS_IN_SHARD, len(tokens)))
        weights = None if tokens.weights is None else tokens.weights[positions]
        yield NgramList(tokens.ngrams(positions, order).words, weights)


def link(
    index: NgramIndex,
    suffixes: list[np.ndarray],
    ngram_count: np.ndarray,
    history_count: np.ndarray,
) -> "Tree":
    """Returns the tree of the index, given its `suffixes` and its counts."""
    from loglin_jax.core.nested import Tree

    words = index.sizes[0]
    histories = _forest([table // (words + 1) for table in index.histories])
    extended = np.bincount(histories.parent, history_count)[:-1].astype(np.int32)
    tables = zip(index.ngrams, _starts(index.histories), strict=True)
    history = np.concatenate([table // words + start for table, start in tables], dtype=np.int32)
    longest_count = history_count - extended
    return Tree(_forest(suffixes), histories, history, ngram_count, history_count, longest_count)


def _forest(levels: list[np.ndarray]) -> "Forest":
    """Returns a forest, given each parent's place in the level before. The roots come first."""
    from loglin_jax.core.forest import Forest, block_width

    starts = _starts(levels)
    parents = [level + start for level, start in zip(levels[1:], starts, strict=False)]
    roots = np.full(len(levels[0]), sum(map(len, levels)))
    width = block_width()
    blocks = [
        (start + offset, start + min(offset + width, len(level)))
        for level, start in zip(levels[1:], starts[1:], strict=True)
        for offset in range(0, len(level), width)
    ]
    parent = np.concatenate([roots, *parents], dtype=np.int32)
    return Forest(parent, np.array(blocks, np.int32).reshape(-1, 2))


def _starts(tables: list[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)
