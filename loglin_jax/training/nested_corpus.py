"""Flat n-grams, for which the whole text is one batch and costs one pass over the features."""

import functools
from collections.abc import Iterator
from typing import NoReturn

import jax
import numpy as np

from loglin_jax.core import nested
from loglin_jax.core.curvature import Curvature, NestedCurvature, Stiffened
from loglin_jax.core.losses import TokenLoss
from loglin_jax.features.cutoffs import ALWAYS, within_cap
from loglin_jax.features.ngrams.counting import index_listed
from loglin_jax.features.stats import indistinct_share
from loglin_jax.models.baselines import Counts
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.templates import Features
from loglin_jax.text.vocabulary import total_weight
from loglin_jax.training.common_counts import CommonCounts
from loglin_jax.training.indexed_corpus import Batch, IndexedCorpus, Offsets, TrainingFigures
from loglin_jax.training.weight_info import WeightInfo


class NestedCorpus(IndexedCorpus):
    def __init__(
        self, features: Features, counts: Counts | CommonCounts, old: NgramModel | None = None
    ) -> None:
        """It starts from Kneser-Ney, or from an `old` model, whose n-grams it then has too."""
        corpus, index, tree, start = counts.corpus, counts.index, counts.tree, counts.kneser_ney[0]
        seen = np.array(tree.ngram_count)
        seen[: index.sizes[0]] = ALWAYS
        least = [template.min_count for template in features.templates.values()]
        wanted = seen >= np.repeat(np.minimum(least, ALWAYS).astype(np.int32), index.sizes)
        wanted[wanted] = within_cap(seen[wanted], features.max_weights)
        self._indistinct_share = 0.0 if wanted.all() else None  # with all, each has its own
        if isinstance(counts, CommonCounts):  # which has cut off all but the gaps
            self.gaps, self._indistinct_share = np.flatnonzero(~wanted), counts.indistinct_share
            start[self.gaps] = 0
        if old or self._indistinct_share is None:
            lists, start = [index.spell(np.flatnonzero(wanted))], start[wanted]
            if old:
                lists, start = [*lists, old.index.spell(np.arange(len(old.weights)))], old.weights
            index, tree, numbers = index_listed(lists, index.sizes[0])
            tree, size = index.counted(tree, corpus.counted), sum(index.sizes)
            start = np.bincount(numbers[-1], start, size)
            # An n-gram that is cut off keeps its place, if a longer one needs it as its suffix.
            self.gaps = np.flatnonzero(np.bincount(np.concatenate(numbers), minlength=size) == 0)
        elif corpus.counted.weights is not None:
            tree = index.counted(tree, corpus.counted)
        self.corpus, self.index, self.spans, self.start = corpus, index, index.spans, start
        self.word_classes = np.zeros(len(corpus.vocabulary), np.int32)
        tree = jax.device_put(tree)
        self._trees, self._texts = {"train": tree}, dict[str, nested.TreeText]()
        suffixes = functools.partial(_suffixes, tree, self.gaps)
        self.info = WeightInfo(
            self.spans, lambda: tree.history, lambda: tree.ngram_count, suffixes, self.gaps
        )

    def tree(self, split: str) -> nested.Tree:
        """With that split's counts."""
        if split not in self._trees:
            counted = self.index.counted(self._trees["train"], self.tokens(split))
            self._trees[split] = jax.device_put(counted)
        return self._trees[split]

    def batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        if size is not None:
            _refuse("take batches of a given size")
        tokens = self.tokens(split)
        if split not in self._texts:
            histories = self.index.history_numbers(tokens)
            longest = self.index.features(histories, tokens.ids).max(axis=1), histories.max(axis=1)
            self._texts[split] = nested.TreeText(self.tree(split), *jax.device_put(longest))
        whole = Batch.of(tokens, np.arange(len(tokens)), len(tokens), history, self._texts[split])
        return iter([whole])

    def cells(self, batch: Batch) -> NoReturn:
        _refuse("list its scores one by one")

    def log_probs(self, weights: jax.Array, batch: Batch, offsets: Offsets) -> jax.Array:
        if offsets is not None:
            _refuse("take offsets")
        return nested.log_probs(self.without_gaps(weights), batch.features)

    def loss(
        self, weights: jax.Array, batch: Batch, offsets: Offsets, token_loss: TokenLoss
    ) -> jax.Array:
        if token_loss or offsets is not None:
            return super().loss(weights, batch, offsets, token_loss)
        return nested.loss(self.without_gaps(weights), batch.features.tree)  # from counts alone

    def tangent(self, weights: jax.Array, split: str, token_loss: TokenLoss) -> Tangent:
        value, gradient = nested.loss_and_gradient(self.without_gaps(weights), self.tree(split))
        curvature: Curvature = NestedCurvature(self.tree(split), gradient)
        if len(self.gaps):
            rigid = jax.numpy.zeros(len(weights), np.float32).at[self.gaps].set(np.inf)
            curvature = Stiffened(curvature, rigid)
        if token_loss:
            (whole,) = self.batches(split, None, None, 0)
            value, gradient = jax.value_and_grad(self.loss)(weights, whole, None, token_loss)
        return Tangent(value, self.without_gaps(gradient), curvature)

    def measure(self, weights: jax.Array, token_loss: TokenLoss) -> TrainingFigures:
        tokens, tree = self.corpus.counted, self.tree("train")
        with jax.enable_x64(True):
            loss = nats = float(nested.loss_and_gradient(weights, tree)[0])
            if token_loss:
                loss = float(self.tangent(weights, "train", token_loss).value)
        mean_active = float(
            np.delete(tree.ngram_count, self.gaps).sum(dtype=float) / total_weight(tokens)
        )
        if self._indistinct_share is None:
            features = self.index.features(self.index.history_numbers(tokens), tokens.ids)
            longest = np.where(np.isin(features, self.gaps), 0, features).max(axis=1)
            self._indistinct_share = indistinct_share(tokens, len(self.spans), longest)
        return TrainingFigures(nats, loss, mean_active, self._indistinct_share)

    def language_model(self, weights: np.ndarray) -> NgramModel:
        weights[self.gaps] = 0
        vocabulary, tokenizer = self.corpus.vocabulary, self.corpus.tokenizer
        return NgramModel.of(vocabulary, tokenizer, self.index, weights, self.tree("train"))


def _suffixes(tree: nested.Tree, gaps: np.ndarray) -> np.ndarray:
    parent = np.asarray(tree.ngrams.parent)
    suffix = np.where(parent < len(parent), parent, np.arange(len(parent)))
    while (in_gap := np.isin(suffix, gaps)).any():
        suffix[in_gap] = parent[suffix[in_gap]]
    return suffix


def _refuse(wish: str) -> NoReturn:
    raise InputError(
        f"Flat n-grams are computed from counts, all at once, so this task cannot {wish}. "
        "Prepare one with optim.name set to adagrad, which goes token by token."
    )
