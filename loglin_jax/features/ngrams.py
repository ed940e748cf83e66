"""The index of an n-gram model: which histories and n-grams exist, and their numbers.

A history's key pairs the number of its shorter history with its oldest word. An n-gram's key
pairs the number of its history with the predicted word. So keys stay small at any order.
"""

import dataclasses

import numpy as np

from loglin_jax.core.nested import Order
from loglin_jax.features import keys
from loglin_jax.text.vocabulary import ABSENT, Tokens


@dataclasses.dataclass(frozen=True)
class NgramIndex:
    histories: list[np.ndarray]  # sorted keys for each order; unigrams have one, empty history
    ngrams: list[np.ndarray]  # sorted keys for each order

    @property
    def sizes(self) -> list[int]:
        return [len(table) for table in self.ngrams]

    def history_numbers(self, tokens: Tokens) -> list[np.ndarray]:
        """For each order, the number of each token's history, or ABSENT if it was never seen."""
        numbers = [np.zeros(len(tokens), np.int32)]
        for offset, table in enumerate(self.histories[1:], 1):
            wanted = keys.pair(numbers[-1], tokens.back(offset), self.sizes[0] + 1)
            numbers.append(keys.find(table, wanted))
        return numbers

    def features(self, histories: list[np.ndarray], words: np.ndarray) -> np.ndarray:
        """[tokens, order] the weights that fire for each history and word, padded with ABSENT."""
        found = [
            keys.find(table, keys.pair(history, words, self.sizes[0]))
            for table, history in zip(self.ngrams, histories, strict=True)
        ]
        return _end_to_end(found, self.ngrams)

    def longest(self, histories: list[np.ndarray]) -> np.ndarray:
        """[tokens] each token's longest known history, numbered across all orders."""
        return _end_to_end(histories, self.histories).max(axis=1)


def _end_to_end(numbers: list[np.ndarray], tables: list[np.ndarray]) -> np.ndarray:
    starts = np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)
    stacked = np.stack(numbers, axis=1)
    return np.where(stacked == ABSENT, ABSENT, stacked + starts)


def index_ngrams(tokens: Tokens, num_words: int, order: int) -> tuple[NgramIndex, list[Order]]:
    """Indexes every word and every n-gram of the text, and links them for the nested path."""
    history, ngram = np.zeros(len(tokens), np.int32), tokens.ids
    histories = [keys.Tally(np.zeros(1, np.int64), np.array([len(tokens)]))]
    ngrams = [keys.Tally(np.arange(num_words), np.bincount(tokens.ids, minlength=num_words))]
    suffixes = [np.zeros(num_words, np.int32)]
    for offset in range(1, order):
        seen, history = keys.number(keys.pair(history, tokens.back(offset), num_words + 1))
        histories.append(seen)
        below = ngram
        seen, ngram = keys.number(keys.pair(history, tokens.ids, num_words))
        ngrams.append(seen)
        suffix = np.empty(len(seen.keys) + 1, np.int32)  # the last place takes the ABSENT ones
        suffix[ngram] = below
        suffixes.append(suffix[:-1])

    shorter = [seen.keys // (num_words + 1) for seen in histories]
    extended = [
        np.bincount(links, longer.counts, len(seen.keys))
        for seen, longer, links in zip(histories, histories[1:], shorter[1:], strict=False)
    ] + [np.zeros(1)]
    tree = [
        Order(
            history=(ngrams[n].keys // num_words).astype(np.int32),
            suffix=suffixes[n],
            count=ngrams[n].counts.astype(np.int32),
            shorter=shorter[n].astype(np.int32),
            history_count=histories[n].counts.astype(np.int32),
            longest_count=(histories[n].counts - extended[n]).astype(np.int32),
        )
        for n in range(order)
    ]
    return NgramIndex([seen.keys for seen in histories], [seen.keys for seen in ngrams]), tree
