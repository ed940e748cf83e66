"""The two ways of computing the training loss, behind one face. The choice never changes J."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.config import Config
from loglin_jax.core import general, nested
from loglin_jax.core.curvature import DiagonalCurvature, NestedCurvature
from loglin_jax.core.nested import Tree
from loglin_jax.features import chunks
from loglin_jax.features.census import Census
from loglin_jax.features.cutoffs import ALWAYS, within_cap
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.features.ngrams import NgramIndex, select
from loglin_jax.optim.full_batch import Loss
from loglin_jax.optim.minibatch import BatchLoss, batch_size
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.text.corpus import Corpus

if TYPE_CHECKING:
    from loglin_jax.features.general import GeneralIndex, IndexedText


class Survey(NamedTuple):
    """Of the training text, under the trained weights."""

    loss: float
    mean_active: float
    indistinct_share: float


class NestedProblem:
    """Flat n-grams, fitted on the whole corpus at once."""

    # The preconditioner is near enough to the Hessian to need little correction. Weights are
    # exponents, so it says nothing about steps much longer than 1.
    solver = owlqn(1, rescale=False, max_change=2)

    def __init__(
        self, config: Config, corpus: Corpus, index: NgramIndex, tree: Tree, start: np.ndarray
    ) -> None:
        counts = np.split(np.asarray(tree.ngram_count), np.cumsum(index.sizes)[:-1])
        counts[0] = np.full(len(counts[0]), ALWAYS)
        templates = config.features.templates.values()
        wanted = np.concatenate([c >= t.min_count for c, t in zip(counts, templates, strict=True)])
        wanted[wanted] = within_cap([np.concatenate(counts)[wanted]], config.features.max_weights)[
            0
        ]
        self.complete = bool(wanted.all())
        if not self.complete:
            index, tree, kept = select(index, tree, wanted)
            start, wanted = (start * wanted)[kept], wanted[kept]
        self.corpus, self.index, self.tree, self.start = corpus, index, jax.device_put(tree), start
        # An n-gram that is cut off stays, held at zero, if a longer one needs it as its suffix.
        self.held = np.flatnonzero(~wanted)
        self.spans = index.spans

    def loss(self) -> Loss:
        value_and_gradient = functools.partial(nested.loss_and_gradient, tree=self.tree)
        return Loss(value_and_gradient, NestedCurvature(self.tree), len(self.corpus.train))

    def validation_loss(self) -> Loss:
        """The same sums as for training, with the validation text's counts."""
        valid, tree = self.corpus.valid, self.tree
        histories = self.index.history_numbers(valid)
        features, longest = self.index.features(histories, valid.ids), self.index.longest(histories)
        ngram_count = np.bincount(features[features >= 0], minlength=len(tree.ngram_count))
        longest_count = np.bincount(longest, minlength=len(tree.longest_count))
        tree = tree._replace(
            ngram_count=ngram_count.astype(np.int32), longest_count=longest_count.astype(np.int32)
        )
        value_and_gradient = functools.partial(nested.loss_and_gradient, tree=tree)
        return Loss(value_and_gradient, DiagonalCurvature(ngram_count + 1.0), len(valid))

    def scorer(self, weights: np.ndarray) -> NgramScorer:
        return NgramScorer.of(self.index, self.tree, weights)

    def survey(self, weights: np.ndarray, scorer: NgramScorer) -> Survey:
        counts, tokens = np.asarray(self.tree.ngram_count), self.corpus.train
        loss = np.dot(self.tree.longest_count, scorer.log_normalisers) - counts @ weights
        if self.complete:  # then each n-gram has a feature of its own
            return Survey(loss, counts.sum() / len(tokens), 0.0)
        features = self.index.features(self.index.history_numbers(tokens), tokens.ids)
        fires = (features >= 0) & ~np.isin(features, self.held)
        census = Census(tokens, len(self.spans), np.ones(len(weights), bool))
        census.add(0, chunks.Fired(np.nonzero(fires)[0], features[fires], np.ones(fires.sum())))
        return Survey(loss, census.mean_active(), census.indistinct_share())


class GeneralProblem:
    """Any templates, flat or factored, chunk by chunk."""

    solver = owlqn()
    held = np.zeros(0, int)

    def __init__(self, config: Config, corpus: Corpus) -> None:
        # These import numba, which n-gram models should not wait for.
        from loglin_jax.features.general import GeneralIndex, IndexedText
        from loglin_jax.features.tables import Known

        known: Known = {}
        self.index = GeneralIndex.learn(config, corpus, known)
        self.train = IndexedText(self.index, corpus.train, known)
        self.valid = IndexedText(self.index, corpus.valid)
        self.spans, self.order = self.index.spans, config.features.order
        self.size = sum(size for _, size in self.spans)

    @property
    def start(self) -> np.ndarray:
        """The unigram model."""
        outputs, counts = self.index.outputs, self.index.word_counts + 0.5
        log_counts, classes = np.log(counts), outputs.class_of
        by_class = np.log(np.bincount(classes, counts))
        by_word = log_counts - (np.bincount(classes, log_counts) / np.bincount(classes))[classes]
        unigrams = {"class": by_class - by_class.mean(), "word": by_word[outputs.word_in]}
        weights = np.zeros(self.size, np.float32)
        for table, first in zip(self.index.tables, self.index.firsts, strict=True):
            if table.name == "ngram1":
                weights[first : first + len(table)] = unigrams[table.level]
        return weights

    def loss(self) -> Loss:
        return self._loss_of(self.train)

    def validation_loss(self) -> Loss:
        return self._loss_of(self.valid)

    def _loss_of(self, text: "IndexedText") -> Loss:
        squares = np.ones(self.size)
        for chunk in text.chunks():
            _, weight, value = chunks.fired(chunk)
            np.add.at(squares, weight, np.square(value, dtype=np.float64))

        def value_and_gradient(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
            gradient, losses = self._add_gradient(text, jnp.zeros_like(weights), weights)
            return jnp.asarray(np.sum(losses)), gradient

        with jax.enable_x64(True):
            curvature = DiagonalCurvature(jnp.asarray(squares))
        return Loss(value_and_gradient, curvature, len(text.tokens))

    def batch_loss(self, config: Config) -> BatchLoss:
        size = len(self.train.tokens)
        # Shuffled chunks are more alike than those of running text, so they need less padding.
        batch = -(-size // round(size / batch_size(config.optim, size)))
        pieces = -(-batch // self.index.packer.room)
        packer = chunks.Packer(-(-batch // pieces))
        return BatchLoss(
            functools.partial(self._add_gradient, self.train, packer=packer),
            lambda weights: float(np.exp(-self.valid.log_probs(weights).mean())),
            size,
        )

    def scorer(self, weights: np.ndarray) -> "GeneralIndex":
        return self.index

    def survey(self, weights: np.ndarray, scorer: object) -> Survey:
        local = [table.template.fits_in(self.order) for table in self.index.tables]
        census = Census(self.train.tokens, self.order, np.repeat(local, [n for _, n in self.spans]))
        parts = []
        with jax.enable_x64(weights.dtype == np.float64):
            on_device = jnp.asarray(weights)
            for number, chunk in enumerate(self.train.chunks()):
                parts.append(general.log_probs(on_device, chunk))
                census.add(number * self.index.packer.room, chunks.fired(chunk))
        loss = -np.concatenate(parts).sum(dtype=np.float64)
        return Survey(loss, census.mean_active(), census.indistinct_share())

    def _add_gradient(
        self,
        text: "IndexedText",
        total: jax.Array,
        weights: jax.Array,
        positions: np.ndarray | None = None,
        packer: chunks.Packer | None = None,
    ) -> tuple[jax.Array, list[jax.Array]]:
        losses = []
        for chunk in text.chunks(positions, packer):
            total, loss = general.add_gradient(total, weights, chunk)
            losses.append(loss)
        return total, losses
