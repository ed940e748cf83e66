"""Counts the n-grams of a long text that cutoffs keep, without ever holding all the others."""

from collections.abc import Callable, Iterator

import numpy as np

from loglin_jax.core.nested import Tree
from loglin_jax.features.cutoffs import ALWAYS, within_cap
from loglin_jax.features.ngrams import shards
from loglin_jax.features.ngrams.counting import index_ngrams
from loglin_jax.features.ngrams.index import NgramIndex
from loglin_jax.models import smoothers
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.settings.templates import Features
from loglin_jax.text.corpus import Corpus


class CommonCounts:
    """Counts a text in two passes over its shards, since Kneser-Ney and a cap need all its counts.

    The figures are those that `Counts` would give, had it the memory.
    """

    def __init__(self, corpus: Corpus, features: Features, check: Callable[[int], None]) -> None:
        """Counts the n-grams. `check` is told how many will be kept, and may refuse."""
        self.corpus, self._order, words = corpus, features.order, len(corpus.vocabulary)
        self._ranges = shards.ranges_of(corpus.train)
        unigrams, overall, by_count = self._count_overall()
        least = [min(template.min_count, ALWAYS) for template in features.templates.values()]
        cutoffs = _Cutoffs(least, by_count, words, features.max_weights)
        check(cutoffs.size)

        texts = list(corpus.held_out.values())
        self.held_out_log_probs = [np.zeros(len(text)) for text in texts]  # under Kneser-Ney
        asked = [iter(shards.positions_in(text, self._ranges)) for text in texts]
        joined, sharing = shards.Joined(words, self._order), _IndistinctCounter(words)
        for index, tree in self._shards():
            weights, notes = smoothers.kneser_ney(tree, index.sizes, overall)
            model = NgramModel.of(corpus.vocabulary, corpus.tokenizer, index, weights, tree)
            for text, each, found in zip(texts, asked, self.held_out_log_probs, strict=True):
                positions = next(each)
                ngrams = text.ngrams(positions, self._order)
                found[positions] = model.log_probs(ngrams, np.arange(len(ngrams)))
            wanted = cutoffs.wanted(index, tree)
            sharing.add(index, tree, wanted)
            for span in index.spans[:0:-1]:
                of_order = slice(span.start, span.stop)
                wanted[tree.ngrams.parent[of_order][wanted[of_order]]] = True
            joined.add(index, tree, wanted, weights)
        self.index, self.tree, kept = joined.finish(unigrams, weights[:words])
        self.kneser_ney, self.indistinct_share = smoothers.Estimate(kept, notes), sharing.share()

    def _shards(self) -> Iterator[tuple[NgramIndex, Tree]]:
        tokens = self.corpus.train
        for positions in shards.positions_in(tokens, self._ranges):
            yield index_ngrams(tokens.ngrams(positions, self._order), tokens.bos_id, self._order)

    def _count_overall(self) -> tuple[np.ndarray, smoothers.Overall, list[dict[int, int]]]:
        """Returns the words' counts, Kneser-Ney's statistics, and each order's counts of counts."""
        words = len(self.corpus.vocabulary)
        unigrams, preceded = np.zeros((2, words), np.int64)
        counts_of_counts = np.zeros((self._order, 4), np.int64)
        by_count: list[dict[int, int]] = [{} for _ in range(self._order)]
        for index, tree in self._shards():
            adjusted = smoothers.adjusted_counts(tree)
            unigrams, preceded = unigrams + tree.ngram_count[:words], preceded + adjusted[:words]
            for n, span in list(enumerate(index.spans))[1:]:
                counts_of_counts[n] += smoothers.counts_of_counts(
                    adjusted[span.start : span.stop], 4
                )
                often = np.bincount(tree.ngram_count[span.start : span.stop])
                for count in np.flatnonzero(often).tolist():
                    by_count[n][count] = by_count[n].get(count, 0) + int(often[count])
        counts_of_counts[0] = smoothers.counts_of_counts(preceded, 4)
        return unigrams, smoothers.Overall(preceded, counts_of_counts), by_count


class _Cutoffs:
    """Chooses from each shard in turn what `within_cap` would choose from the whole."""

    def __init__(
        self, least: list[int], by_count: list[dict[int, int]], words: int, cap: int | None
    ) -> None:
        within_cap(np.full(words, ALWAYS), cap)  # which refuses one that is too low
        groups = [(x, n, size) for n, sizes in enumerate(by_count) for x, size in sizes.items()]
        self.size, self._above, self._ties = words, [ALWAYS] * len(least), [0] * len(least)
        for count, n, size in sorted(groups, key=lambda group: (-group[0], group[1])):
            if count >= least[n] and (room := size if cap is None else min(size, cap - self.size)):
                self.size, self._above[n], self._ties[n] = self.size + room, count, room

    def wanted(self, index: NgramIndex, tree: Tree) -> np.ndarray:
        """Marks the n-grams of this shard to keep, and uses up that much of the room for ties."""
        wanted = np.ones(len(tree.ngram_count), bool)
        for n, span in list(enumerate(index.spans))[1:]:
            counts = tree.ngram_count[span.start : span.stop]
            wanted[span.start : span.stop] = counts > self._above[n]
            ties = np.flatnonzero(counts == self._above[n])[: self._ties[n]]
            wanted[span.start + ties], self._ties[n] = True, self._ties[n] - len(ties)
        return wanted


class _IndistinctCounter:
    """Counts the text's n-grams that share their longest feature, and so have equal features."""

    def __init__(self, words: int) -> None:
        self._by_unigram, self._alone, self._all = np.zeros(words, np.int64), 0, 0

    def add(self, index: NgramIndex, tree: Tree, wanted: np.ndarray) -> None:
        words, suffix = index.sizes[0], tree.ngrams.parent
        longest, is_whole = np.arange(len(wanted)), np.asarray(tree.ngram_count > 0)
        for span in index.spans[1:]:
            some = slice(span.start, span.stop)
            longest[some] = np.where(wanted[some], longest[some], longest[suffix[some]])
            is_whole[suffix[some]] = False
        sharing = np.bincount(longest[is_whole], minlength=words)
        self._by_unigram += sharing[:words]
        self._alone += int(np.count_nonzero(sharing[words:] == 1))
        self._all += int(sharing.sum())

    def share(self) -> float:
        """Returns the share of the n-grams so far that have the same features as another."""
        return (self._all - self._alone - int(np.sum(self._by_unigram == 1))) / self._all
