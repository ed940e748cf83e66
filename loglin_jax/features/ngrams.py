"""The index of an n-gram model: which histories and n-grams exist, and their numbers.

A history's key pairs the number of its shorter history with its oldest word. An n-gram's key
pairs the number of its history with the predicted word. So keys stay small at any order.
"""

import dataclasses

import numpy as np

from loglin_jax.core.definition import Array
from loglin_jax.core.forest import BLOCK, Forest
from loglin_jax.core.nested import Tree
from loglin_jax.features import keys
from loglin_jax.text.vocabulary import ABSENT, Tokens


@dataclasses.dataclass(frozen=True)
class NgramIndex:
    histories: list[np.ndarray]  # sorted keys for each order; unigrams have one, empty history
    ngrams: list[np.ndarray]  # sorted keys for each order

    @property
    def sizes(self) -> list[int]:
        return [len(table) for table in self.ngrams]

    @property
    def spans(self) -> list[tuple[str, int]]:
        """Each template's name and number of weights."""
        return [(f"ngram{n}", size) for n, size in enumerate(self.sizes, 1)]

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
    stacked = np.stack(numbers, axis=1)
    return np.where(stacked == ABSENT, ABSENT, stacked + _starts(tables))


def index_ngrams(tokens: Tokens, num_words: int, order: int) -> tuple[NgramIndex, Tree]:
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

    index = NgramIndex([seen.keys for seen in histories], [seen.keys for seen in ngrams])
    ngram_count, history_count = (
        np.concatenate([seen.counts for seen in tallies], dtype=np.int32)
        for tallies in (ngrams, histories)
    )
    return index, _tree(index, suffixes, ngram_count, history_count)


def select(
    index: NgramIndex, tree: Tree, wanted: np.ndarray
) -> tuple[NgramIndex, Tree, np.ndarray]:
    """Keeps the wanted n-grams with their suffixes and histories. Also marks which those are."""
    kept, parent = np.append(wanted, True), np.asarray(tree.ngrams.parent)
    for _ in index.ngrams:
        kept[parent[kept[:-1]]] = True
    kept = kept[:-1]
    used = np.bincount(tree.history[kept], minlength=len(tree.history_count)) > 0

    words, starts = index.sizes[0], _starts(index.ngrams)
    ngram_marks, history_marks = (
        np.split(kept, starts[1:]),
        np.split(used, _starts(index.histories)[1:]),
    )

    def renumbered(table: np.ndarray, marks: np.ndarray, radix: int) -> np.ndarray:
        return (np.cumsum(marks) - 1)[table // radix] * radix + table % radix

    histories, ngrams, suffixes = index.histories[:1], index.ngrams[:1], [np.zeros(words)]
    for n in range(1, len(index.ngrams)):
        own = ngram_marks[n]
        histories.append(
            renumbered(index.histories[n][history_marks[n]], history_marks[n - 1], words + 1)
        )
        ngrams.append(renumbered(index.ngrams[n][own], history_marks[n], words))
        suffix = parent[starts[n] : starts[n] + len(own)][own] - starts[n - 1]
        suffixes.append(renumbered(suffix, ngram_marks[n - 1], 1))
    smaller = NgramIndex(histories, ngrams)
    return smaller, _tree(smaller, suffixes, tree.ngram_count[kept], tree.history_count[used]), kept


def _tree(
    index: NgramIndex, suffixes: list[np.ndarray], ngram_count: Array, history_count: Array
) -> Tree:
    words = index.sizes[0]
    histories = _forest([table // (words + 1) for table in index.histories])
    extended = np.bincount(histories.parent, history_count)[:-1].astype(np.int32)
    tables = zip(index.ngrams, _starts(index.histories), strict=True)
    history = np.concatenate([table // words + start for table, start in tables], dtype=np.int32)
    longest_count = history_count - extended
    return Tree(_forest(suffixes), histories, history, ngram_count, history_count, longest_count)


def _forest(levels: list[np.ndarray]) -> Forest:
    """From each node's parent's place in the level before. The first level holds the roots."""
    starts = _starts(levels)
    parents = [level + start for level, start in zip(levels[1:], starts, strict=False)]
    roots = np.full(len(levels[0]), sum(map(len, levels)))
    blocks = [
        (start + offset, start + min(offset + BLOCK, len(level)))
        for level, start in zip(levels[1:], starts[1:], strict=True)
        for offset in range(0, len(level), BLOCK)
    ]
    parent = np.concatenate([roots, *parents], dtype=np.int32)
    return Forest(parent, np.array(blocks, np.int32).reshape(-1, 2))


def _starts(parts: list[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *map(len, parts[:-1])], dtype=np.int32)
