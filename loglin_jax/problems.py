"""The two ways of computing the training loss, behind one face. The choice never changes J."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.config import Config
from loglin_jax.core import devices, general, nested
from loglin_jax.core.curvature import DiagonalCurvature, NestedCurvature
from loglin_jax.core.devices import OWN, SAME
from loglin_jax.core.nested import Tree
from loglin_jax.features.census import Census, Fired
from loglin_jax.features.cutoffs import ALWAYS, within_cap
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.features.ngrams import NgramIndex, index_listed
from loglin_jax.features.packing import Packer
from loglin_jax.features.scorer import Scorer
from loglin_jax.optim.full_batch import Loss
from loglin_jax.optim.minibatch import BatchLoss, count_batches
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.text.corpus import Corpus

if TYPE_CHECKING:
    from loglin_jax.features.general import GeneralIndex
    from loglin_jax.features.indexed_text import IndexedText


class Survey(NamedTuple):
    """The trained weights' scorer, and their figures on the training text."""

    scorer: Scorer
    loss: float
    mean_active: float
    indistinct_share: float


class NestedProblem:
    """Flat n-grams, fitted on the whole corpus at once."""

    # The preconditioner is near enough to the Hessian to need little correction. Weights are
    # exponents, so it says nothing about steps much longer than 1.
    solver = owlqn(1, rescale=False, max_change=2)

    def __init__(
        self,
        config: Config,
        corpus: Corpus,
        index: NgramIndex,
        tree: Tree,
        start: np.ndarray,
        old: "tuple[NgramScorer, np.ndarray] | None" = None,
    ) -> None:
        """With an `old` model, it has that one's n-grams too, and starts from its weights."""
        counts = np.array(tree.ngram_count)
        counts[: index.sizes[0]] = ALWAYS
        least = [template.min_count for template in config.features.templates.values()]
        wanted = counts >= np.repeat(np.minimum(least, ALWAYS).astype(np.int32), index.sizes)
        wanted[wanted] = within_cap(counts[wanted], config.features.max_weights)
        self.complete, self.held = bool(wanted.all()), np.zeros(0, int)
        if old or not self.complete:
            lists, start = [index.spell(np.flatnonzero(wanted))], start[wanted]
            if old:
                lists, start = [*lists, old[0].index.spell(np.arange(len(old[1])))], old[1]
            index, tree, numbers = index_listed(lists, index.sizes[0])
            tree, size = index.counted(tree, corpus.train), sum(index.sizes)
            start = np.bincount(numbers[-1], start, size)
            # An n-gram that is cut off stays, held at zero, if a longer one needs it as its suffix.
            self.held = np.flatnonzero(np.bincount(np.concatenate(numbers), minlength=size) == 0)
        self.corpus, self.index, self.tree, self.start = corpus, index, jax.device_put(tree), start
        self.spans = index.spans

    def loss(self) -> Loss:
        value_and_gradient = functools.partial(nested.loss_and_gradient, tree=self.tree)
        return Loss(value_and_gradient, NestedCurvature(self.tree), len(self.corpus.train))

    def validation_loss(self) -> Loss:
        """The same sums as for training, with the validation text's counts."""
        tree = self.index.counted(self.tree, self.corpus.valid)
        value_and_gradient = functools.partial(nested.loss_and_gradient, tree=tree)
        curvature = DiagonalCurvature(tree.ngram_count + 1.0)
        return Loss(value_and_gradient, curvature, len(self.corpus.valid))

    def survey(self, weights: np.ndarray) -> Survey:
        scorer = NgramScorer.of(self.index, self.tree, weights)
        counts, tokens = np.asarray(self.tree.ngram_count), self.corpus.train
        loss = np.dot(self.tree.longest_count, scorer.log_normalisers) - counts @ weights
        if self.complete:  # then each n-gram has a feature of its own
            return Survey(scorer, loss, counts.sum() / len(tokens), 0.0)
        features = self.index.features(self.index.history_numbers(tokens), tokens.ids)
        fires = (features >= 0) & ~np.isin(features, self.held)
        census = Census(tokens, len(self.spans), np.ones(len(weights), bool))
        census.add(0, Fired(np.nonzero(fires)[0], features[fires], np.ones(fires.sum())))
        return Survey(scorer, loss, census.mean_active(), census.indistinct_share())


class GeneralProblem:
    """Any templates, flat or factored, chunk by chunk."""

    solver = owlqn()
    held = np.zeros(0, int)

    def __init__(
        self, config: Config, corpus: Corpus, old: "tuple[GeneralIndex, np.ndarray] | None" = None
    ) -> None:
        """With an `old` model, it has that one's features too, and starts from its weights."""
        # These import numba, which n-gram models should not wait for.
        from loglin_jax.features.general import GeneralIndex
        from loglin_jax.features.indexed_text import IndexedText
        from loglin_jax.features.tables import Known

        known: Known = {}
        attributes = old[0].contexts.attributes if old else None
        self.index = GeneralIndex.learn(config, corpus, known, attributes)
        if old:
            known.clear()
            both = [(own, np.arange(own.spans[-1].stop)) for own in (old[0], self.index)]
            self.index, (numbers, _) = GeneralIndex.combined(both)
        self.train = IndexedText(self.index, corpus.train, known)
        self.valid = IndexedText(self.index, corpus.valid)
        self.spans, self.order = self.index.spans, config.features.order
        self.start = np.zeros(self.spans[-1].stop, old[1].dtype if old else np.float32)
        if old:
            self.start[numbers] = old[1]
        else:
            self._start_at_unigrams()

    def _start_at_unigrams(self) -> None:
        outputs, counts = self.index.outputs, self.index.word_counts + 0.5
        log_counts, classes = np.log(counts), outputs.class_of
        by_class = np.log(np.bincount(classes, counts))
        by_word = log_counts - (np.bincount(classes, log_counts) / np.bincount(classes))[classes]
        unigrams = {"class": by_class - by_class.mean(), "word": by_word[outputs.word_in]}
        for span in self.spans:
            if span.template == "ngram1":
                self.start[span.start : span.stop] = unigrams[span.softmax]

    def loss(self) -> Loss:
        return self._loss_of(self.train)

    def validation_loss(self) -> Loss:
        return self._loss_of(self.valid)

    def _loss_of(self, text: "IndexedText") -> Loss:
        squares = np.ones(len(self.start))
        for _, (_, weight, value) in text.chunks_and_fired():
            np.add.at(squares, weight, np.square(value, dtype=np.float64))

        def value_and_gradient(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
            totals, everywhere = devices.own_zeros(weights), devices.same(weights)
            for whole in text.batches([np.arange(len(text.tokens))], self.index.packer):
                totals, losses = _add_gradient(totals, everywhere, whole)
            gradient = np.asarray(totals).reshape(-1, len(weights)).sum(axis=0)
            return jnp.asarray(np.sum(losses)), jnp.asarray(gradient)

        with jax.enable_x64(True):
            curvature = DiagonalCurvature(jnp.asarray(squares))
        return Loss(value_and_gradient, curvature, len(text.tokens))

    def batch_loss(self, config: Config) -> BatchLoss:
        size = len(self.train.tokens)
        # Shuffled chunks are more alike than those of running text, so they need less padding.
        batch = -(-size // count_batches(config.optim, size))
        pieces = -(-batch // (self.index.packer.room * devices.mesh().size)) * devices.mesh().size
        packer = Packer(-(-batch // pieces))
        return BatchLoss(
            functools.partial(self.train.batches, packer=packer),
            _add_gradient,
            lambda weights: float(
                np.exp(-self.valid.log_probs(weights.addressable_data(0)).mean())
            ),
            size,
        )

    def survey(self, weights: np.ndarray) -> Survey:
        local = [table.template.fits_in(self.order) for table in self.index.tables]
        census = Census(
            self.train.tokens, self.order, np.repeat(local, [span.size for span in self.spans])
        )
        parts = []
        with jax.enable_x64(weights.dtype == np.float64):
            on_device = jnp.asarray(weights)
            for number, (chunk, fired) in enumerate(self.train.chunks_and_fired()):
                log_probs = general.log_probs(on_device, chunk)
                census.add(number * self.index.packer.room, fired)
                parts.append(np.asarray(log_probs))  # waits, so that chunks do not pile up
        loss = -np.concatenate(parts).sum(dtype=np.float64)
        return Survey(self.index, loss, census.mean_active(), census.indistinct_share())


def _add_gradient(
    totals: jax.Array, weights: jax.Array, rounds: Iterable[list[general.Chunk]]
) -> tuple[jax.Array, list[jax.Array]]:
    """A round has a chunk for each device."""
    losses: list[jax.Array] = []
    for own_chunks in rounds:
        totals, loss = _add_on_each()(totals, weights, devices.own(own_chunks))
        jax.block_until_ready(losses[-1:])  # or chunks would pile up in JAX's queue
        losses.append(loss)
    return totals, losses


@functools.cache
def _add_on_each() -> Callable[..., Any]:
    def add(total: jax.Array, weights: jax.Array, chunk: general.Chunk) -> Any:
        total, loss = general.add_gradient(total, weights, chunk)
        return total, loss[None]

    return devices.on_each(add, (OWN, SAME, OWN), OWN, donate_argnums=0)
