"""Defines the task of flat n-grams, whose whole text costs one pass over the features."""

import functools
from collections.abc import Iterator, Sequence
from typing import NoReturn

import jax
import numpy as np
import optax

from loglin_jax.core import nested
from loglin_jax.core.curvature import NestedCurvature
from loglin_jax.core.params import Params
from loglin_jax.features.cutoffs import ALWAYS, within_cap
from loglin_jax.features.ngrams.counting import index_listed
from loglin_jax.features.stats import indistinct_share
from loglin_jax.models.baselines import Counts
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.model import Model
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.training import memory
from loglin_jax.training.common_counts import CommonCounts
from loglin_jax.training.tasks.batch import Batch, Offsets
from loglin_jax.training.tasks.task import Task, TrainingFigures
from loglin_jax.training.tasks.weight_info import WeightInfo


class NestedTask(Task):
    """Fits flat n-grams, from Kneser-Ney or from an `old` model, whose n-grams it then has too."""

    corpus: Corpus

    def __init__(
        self, config: Config, counts: Counts | CommonCounts, old: NgramModel | None = None
    ) -> None:
        features, gaps = config.features, np.zeros(0, int)
        corpus, index, tree, start = counts.corpus, counts.index, counts.tree, counts.kneser_ney[0]
        seen = np.array(tree.ngram_count)
        seen[: index.sizes[0]] = ALWAYS
        least = [template.min_count for template in features.templates.values()]
        wanted = seen >= np.repeat(np.minimum(least, ALWAYS).astype(np.int32), index.sizes)
        wanted[wanted] = within_cap(seen[wanted], features.max_weights)
        self._indistinct_share = 0.0 if wanted.all() else None  # each n-gram has a feature
        if isinstance(counts, CommonCounts):  # which has cut off all but the gaps
            gaps, self._indistinct_share = np.flatnonzero(~wanted), counts.indistinct_share
            start[gaps] = 0
        if old or self._indistinct_share is None:
            lists, start = [index.spell(np.flatnonzero(wanted))], start[wanted]
            if old:
                lists, start = [*lists, old.index.spell(np.arange(len(old.weights)))], old.weights
            index, listed, numbers = index_listed(lists, index.sizes[0])
            tree, size = index.counted(listed.tree(), corpus.counted), sum(index.sizes)
            start = np.bincount(numbers[-1], start, size)
            # An n-gram that is cut off keeps its place, if a longer one needs it as its suffix.
            gaps = np.flatnonzero(np.bincount(np.concatenate(numbers), minlength=size) == 0)
        elif corpus.counted.weights is not None:
            tree = index.counted(tree, corpus.counted)
        self.index, self.word_classes = index, np.zeros(len(corpus.vocabulary), np.int32)
        tree = jax.device_put(tree)
        self._trees, self._texts = {"train": tree}, dict[str, nested.TreeText]()
        suffixes = functools.partial(_suffixes, tree, gaps)
        described = lambda: tree.history, lambda: tree.ngram_count, suffixes, index.words
        super().__init__(config, corpus, WeightInfo(index.spans, *described, gaps), start)

    def tree(self, split: str) -> nested.Tree:
        """Returns the tree of the model's n-grams, with that split's counts."""
        if split not in self._trees:
            counted = self.index.counted(self._trees["train"], self.examples(split))
            self._trees[split] = jax.device_put(counted)
        return self._trees[split]

    def cells(self, batch: Batch) -> NoReturn:
        _refuse("list its scores one by one")

    def loss(self, params: Params, batch: Batch, offsets: Offsets = None) -> jax.Array:
        if self.token_loss or offsets is not None or not isinstance(batch, Batch):
            return super().loss(params, batch, offsets)
        return nested.loss(self._weights(params), batch.features.tree)  # from counts alone

    def _batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        if size is not None:
            _refuse("take batches of a given size")
        tokens = self.examples(split)
        if split not in self._texts:
            histories = self.index.history_numbers(tokens)
            longest = self.index.features(histories, tokens.ids).max(axis=1), histories.max(axis=1)
            self._texts[split] = nested.TreeText(self.tree(split), *jax.device_put(longest))
        whole = Batch.of(tokens, np.arange(len(tokens)), len(tokens), history, self._texts[split])
        return iter([whole])

    def _log_probs(self, params: Params, batch: Batch, offsets: Offsets) -> jax.Array:
        if offsets is not None:
            _refuse("take offsets")
        return nested.log_probs(params["sparse"], batch.features)

    def _model(self, params: Params) -> Model:
        weights, vocabulary = params["sparse"], self.corpus.vocabulary
        weights[self.features.gaps] = 0
        tree = self.tree("train")
        lm = NgramModel.of(vocabulary, self.corpus.tokenizer, self.index, weights, tree)
        return Model(self.config, lm, FunctionRecord.of(self.config, vocabulary.words))

    def feature_squares(self, split: str) -> np.ndarray:
        return np.asarray(self.tree(split).ngram_count)

    def memory(self) -> memory.Estimate:
        return memory.nested_fit(self.config, self.corpus.size)

    def solver(self, convex: bool) -> optax.GradientTransformationExtraArgs:
        # The preconditioner is near enough to the Hessian of −ln p to need little correction.
        # Weights are exponents, so it says nothing about steps much longer than 1.
        return owlqn(1, rescale=False, max_change=2) if convex else owlqn(max_change=2)

    def tangent(self, params: Params, split: str) -> Tangent:
        value, gradient = nested.loss_and_gradient(self._weights(params), self.tree(split))
        curvature = NestedCurvature(self.tree(split), gradient)
        if self.token_loss:
            value, gradient, _ = super().tangent(params, split)
        return Tangent(value, gradient, curvature).holding(self.features.gaps)

    def measure(self, fits: Sequence[Params]) -> list[TrainingFigures]:
        tokens, tree, gaps = self.corpus.counted, self.tree("train"), self.features.gaps
        mean_active = float(np.delete(tree.ngram_count, gaps).sum(dtype=float) / self.num_tokens())
        if (sharing := self._indistinct_share) is None:
            features = self.index.features(self.index.history_numbers(tokens), tokens.ids)
            longest = np.where(np.isin(features, gaps), 0, features).max(axis=1)
            sharing = indistinct_share(tokens, self.config.features.order, longest)
        figures = []
        for params in fits:
            nats = float(nested.loss_and_gradient(self._weights(params), tree)[0])
            loss = self._summed_loss(params, "train") if self.token_loss else nats
            figures.append(TrainingFigures(nats, loss, mean_active, sharing))
        return figures


def _suffixes(tree: nested.Tree, gaps: np.ndarray) -> np.ndarray:
    """Returns the number of each n-gram's longest suffix that is no gap, or else its own."""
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
