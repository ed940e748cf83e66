"""Any templates, flat or factored, chunk by chunk."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import general
from loglin_jax.core.curvature import DiagonalCurvature
from loglin_jax.core.losses import TokenLoss, summed_loss
from loglin_jax.features.batching import dense_inputs
from loglin_jax.features.batching.observed import Fired
from loglin_jax.features.batching.packing import MOST_TOKENS, Packer, with_clean_padding
from loglin_jax.features.batching.shuffling import shuffled_batches
from loglin_jax.features.stats import indistinct_share
from loglin_jax.features.templates.attributes import Attributes
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.indexed_text import IndexedText
from loglin_jax.features.templates.table import TokenContexts
from loglin_jax.models.dense_term import DenseTerm
from loglin_jax.models.template_model import TemplateModel
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.runtime import devices
from loglin_jax.runtime.devices import PER_DEVICE, REPLICATED
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.lockstep import Stream
from loglin_jax.runtime.processes import ALONE, Processes
from loglin_jax.settings.config import Config, Dense
from loglin_jax.text.corpus import Corpus
from loglin_jax.training.indexed_corpus import Batch, IndexedCorpus, Offsets, TrainingFigures
from loglin_jax.training.weight_info import WeightInfo

# A round has a chunk for each device.
Rounds = Iterable[list[general.Chunk]]

_log_probs = jax.jit(general.log_probs)


class GeneralCorpus(IndexedCorpus):
    processes = ALONE
    _stream: Stream | None = None

    def __init__(
        self,
        config: Config,
        corpus: Corpus,
        old: TemplateModel | None = None,
        attributes: Attributes | None = None,
    ) -> None:
        """It starts from the unigrams, or from an `old` model, whose features it then has too."""
        known: TokenContexts = {}
        attributes = old.index.contexts.attributes if old else attributes
        index = TemplateIndex.learn(config, corpus, known, attributes)
        if old:
            known.clear()
            both = [(each, np.arange(each.spans[-1].stop)) for each in (old.index, index)]
            index, (numbers, _) = TemplateIndex.combined(both)
            self.start = np.zeros(index.spans[-1].stop, old.weights.dtype)
            self.start[numbers] = old.weights
        train = IndexedText(index, corpus.train, known)
        if not old:
            self.start = _unigram_weights(index)
        self.corpus, self.index, self.spans = corpus, index, index.spans
        self.word_classes = index.outputs.class_of.copy()
        self._texts, self._packers = {"train": train}, dict[int, Packer]()
        self._curvatures: dict[Any, DiagonalCurvature] = {}
        counts = functools.partial(train.feature_sums, power=0)
        self.info = WeightInfo(self.spans, index.context_numbers, counts, index.suffixes, self.gaps)
        self.dense, self._encoded = old.dense if old else None, dict[str, np.ndarray]()

    def in_step(self, stream: Stream) -> "GeneralCorpus":
        """The same corpus, for one of several runs that share its chunks."""
        self._sparse_text("valid")  # once for all of them
        other = copy.copy(self)
        other._stream = stream
        return other

    def among(self, processes: Processes) -> "GeneralCorpus":
        """The same corpus, of which this process takes only its share."""
        other = copy.copy(self)
        other.processes = processes
        return other

    def on_top_of(self, dense: DenseTerm) -> "GeneralCorpus":
        """The same corpus, with this term held fixed."""
        other = copy.copy(self)
        other.dense, other._encoded = dense, {}
        return other

    def rescaled(self, scale: float) -> "GeneralCorpus":
        """With another scale for that term. No history is encoded twice."""
        assert self.dense
        other = copy.copy(self)
        other.dense = self.dense.scaled(scale)
        return other

    def text(self, split: str) -> IndexedText:
        text = self._sparse_text(split)
        text = text.shared(self._stream) if self._stream else text
        if not self.dense:
            return text
        if split not in self._encoded:
            self._encoded[split] = self.dense.encode(text.tokens, np.arange(len(text.tokens)))
        return text.with_offsets(self.dense.offsets(text.tokens, self._encoded[split]))

    def _sparse_text(self, split: str) -> IndexedText:
        if split not in self._texts:
            self._texts[split] = IndexedText(self.index, self.tokens(split))
        return self._texts[split]

    def batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        text, size = self._sparse_text(split), size or self.index.packer.chunk_size
        if size > MOST_TOKENS:
            raise InputError(f"A batch holds up to {MOST_TOKENS:,} tokens. Add up smaller ones.")
        tokens, count = text.tokens, math.ceil(len(text.tokens) / size)
        batches = np.array_split(np.arange(len(tokens)), count)
        if seed is not None:
            batches = shuffled_batches(len(tokens), count, [seed, 0])
        chunks = text.chunks(batches, self._packers.setdefault(size, Packer(size, slack=1.3)))
        return (
            Batch.of(tokens, positions, size, history, with_clean_padding(chunk))
            for positions, chunk in zip(batches, chunks, strict=True)
        )

    def for_dense(self, batch: Batch, split: str, settings: Dense) -> Batch:
        """One of those batches, with what a dense term needs."""
        about = self.tokens(split), np.asarray(batch.positions)[batch.mask], settings
        packer = self._packers[len(batch.words)]
        return batch._replace(
            dense=dense_inputs.padded(*about, self.index.outputs, batch.features, packer)
        )

    def cells(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        chunk, outputs = jax.tree.map(jnp.asarray, (batch.features, self.index.outputs))
        token = jnp.where(chunk.owner < len(batch.words), chunk.owner, 0)
        # A token's cells are the words of its class in order, and its own is among them.
        shift = outputs.slot_of[batch.words] - chunk.observed_cell
        return token, outputs.word_in.take(jnp.arange(len(token)) + shift[token], mode="clip")

    def log_probs(self, weights: jax.Array, batch: Batch, offsets: Offsets) -> jax.Array:
        by_cell = None if offsets is None else self._by_cell(dict(offsets), batch)
        return _log_probs(weights, batch.features, by_cell)

    def _by_cell(self, offsets: dict[str, Any], batch: Batch) -> jax.Array:
        tokens, cells = len(batch.words), len(batch.features.owner)
        words, classes = len(self.word_classes), self.index.outputs.classes
        of_class = offsets.pop("class", jnp.zeros((tokens, classes)))
        of_word = offsets.pop("word", jnp.zeros(cells))
        if of_word.shape == (tokens, words):
            of_word = jnp.asarray(of_word)[self.cells(batch)]
        if offsets or of_class.shape != (tokens, classes) or of_word.shape != (cells,):
            raise InputError(
                f'Give the offsets as a dict: "word" in the shape {(tokens, words)} or {(cells,)}, '
                f'and "class" in the shape {(tokens, classes)}. Either may be left out.'
            )
        return jnp.concatenate([of_class.ravel(), of_word])

    def epochs(self, steps: int, seed: int) -> Callable[[int, int], Iterator[tuple[float, Rounds]]]:
        """(an epoch's number, how many batches to skip) → each batch's size and its rounds."""
        size, count = len(self.corpus.train), devices.mesh().size
        mean_weight = self.corpus.total_weight / size
        # Shuffled chunks are more alike than those of running text, so they need less padding.
        batch = math.ceil(size / steps / self.processes.count)
        packer = Packer(
            math.ceil(batch / (math.ceil(batch / (self.index.packer.chunk_size * count)) * count))
        )

        def epoch(number: int, skipped: int) -> Iterator[tuple[float, Rounds]]:
            batches = shuffled_batches(size, steps, [seed, number])[skipped:]
            sizes = (len(positions) * mean_weight for positions in batches)
            own = list(map(self.processes.share, batches))
            return zip(sizes, self.text("train").batches(own, packer), strict=True)

        return epoch

    def add_gradient(
        self, totals: jax.Array, weights: jax.Array, rounds: Rounds, token_loss: TokenLoss
    ) -> tuple[jax.Array, float]:
        """Each device's total plus the gradient of its chunks, in place, and the loss of them all.

        The totals must start at zero, if there are several processes.
        """
        losses: list[jax.Array] = []
        for chunks in rounds:
            totals, loss = _add_on_each(token_loss)(totals, weights, devices.per_device(chunks))
            jax.block_until_ready(losses[-1:])  # or chunks would pile up in JAX's queue
            losses.append(loss)
        return self.processes.add_up(totals, float(np.sum(losses, dtype=np.float64)))

    def tangent(self, weights: jax.Array, split: str, token_loss: TokenLoss) -> Tangent:
        text = self.text(split)
        rounds = text.batches(
            [self.processes.share(np.arange(len(text.tokens)))], self.index.packer
        )
        totals, everywhere = devices.zeros_per_device(weights), devices.replicated(weights)
        totals, loss = self.add_gradient(totals, everywhere, next(rounds), token_loss)
        if (name := (split, weights.dtype)) not in self._curvatures:
            self._curvatures[name] = DiagonalCurvature(jnp.asarray(text.feature_sums(2)) + 1)
        return Tangent(jnp.asarray(loss), devices.summed(totals), self._curvatures[name])

    def perplexity(self, weights: jax.Array, split: str) -> float:
        text = self.text(split)
        positions = self.processes.share(np.arange(len(text.tokens)))
        own = text.log_probs(np.asarray(weights.addressable_data(0)), positions)
        return float(np.exp(-self.processes.joined(own, len(text.tokens)).mean()))

    def measure(self, weights: jax.Array, token_loss: TokenLoss) -> TrainingFigures:
        order, text = self.index.config.features.order, self.text("train")
        bounds = np.array([0, *(span.stop for span in self.spans)])
        is_local = np.array([table.template.fits_in(order) for table in self.index.tables])

        def summary(fired: Fired, size: int) -> tuple[np.ndarray, np.ndarray]:
            active = np.bincount(fired.token, fired.value != 0, size).astype(np.float32)
            return active, fired.signatures(size, bounds, is_local)

        size = len(text.tokens)
        own = self.processes.share(np.arange(size))
        each = text.log_probs_and("measure", np.asarray(weights), own, summary)
        parts = [(log_probs, *columns) for log_probs, columns in each]
        log_probs, active, signatures = (
            self.processes.joined(np.concatenate(column), size)
            for column in zip(*parts, strict=True)
        )
        counts = np.ones(1) if text.tokens.weights is None else text.tokens.weights
        loss = nats = -(counts * log_probs).sum()
        if token_loss:
            with jax.enable_x64(True):
                loss = float(summed_loss(jnp.asarray(log_probs), counts, token_loss))
        sharing = indistinct_share(text.tokens, order, signatures)
        return TrainingFigures(nats, loss, float(active.mean(dtype=np.float64)), sharing)

    def language_model(self, weights: np.ndarray) -> TemplateModel:
        return TemplateModel(self.corpus.vocabulary, self.corpus.tokenizer, self.index, weights)


def unigram_scores(index: TemplateIndex) -> dict[str, np.ndarray]:
    """Of each class and of each slot: the words' relative frequencies."""
    outputs, counts = index.outputs, index.word_counts + 0.5
    log_counts, classes = np.log(counts), outputs.class_of
    by_class = np.log(np.bincount(classes, counts))
    by_word = log_counts - (np.bincount(classes, log_counts) / np.bincount(classes))[classes]
    return {"class": by_class - by_class.mean(), "word": by_word[outputs.word_in]}


def _unigram_weights(index: TemplateIndex) -> np.ndarray:
    weights, unigrams = np.zeros(index.spans[-1].stop, np.float32), unigram_scores(index)
    for span in index.spans:
        if span.ngram_order == 1:
            weights[span.start : span.stop] = unigrams[span.softmax]
    return weights


@functools.lru_cache(4)
def _add_on_each(token_loss: TokenLoss) -> Callable[..., Any]:
    def add(total: jax.Array, weights: jax.Array, chunk: general.Chunk) -> Any:
        total, loss = general.add_gradient(total, weights, chunk, token_loss)
        return total, loss[None]

    return devices.on_each(add, (PER_DEVICE, REPLICATED, PER_DEVICE), PER_DEVICE, donate_argnums=0)
