"""Defines the task of any templates, flat or factored, which goes chunk by chunk."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import dense, general
from loglin_jax.core.curvature import DiagonalCurvature
from loglin_jax.core.losses import TokenLoss, summed_loss
from loglin_jax.core.params import Params
from loglin_jax.features.batching import dense_inputs
from loglin_jax.features.batching.observed import fired
from loglin_jax.features.batching.packing import MOST_TOKENS, Packer, with_clean_padding
from loglin_jax.features.batching.shuffling import shuffled_batches
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.stats import indistinct_share
from loglin_jax.features.templates.attributes import Attributes
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.indexed_text import IndexedText, chunk_log_probs
from loglin_jax.features.templates.table import TokenContexts
from loglin_jax.models.dense_term import DenseTerm, initial_params
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.model import Model
from loglin_jax.models.named_encoders import encoder_of
from loglin_jax.models.template_model import TemplateModel
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.optim.minibatch import StepInput
from loglin_jax.runtime import devices
from loglin_jax.runtime.devices import PER_DEVICE, REPLICATED
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.processes import Processes
from loglin_jax.settings.config import Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.training import memory
from loglin_jax.training.tasks.batch import Batch, Offsets
from loglin_jax.training.tasks.task import Task, TrainingFigures
from loglin_jax.training.tasks.weight_info import WeightInfo

_log_probs = jax.jit(general.log_probs)
_dense_scores = jax.jit(dense.scores, static_argnums=1)


class GeneralTask(Task):
    """Fits any templates, from the unigrams or from an `old` model, whose features it then has.

    A piece of a step is a *round*: a list with a chunk for each device.
    """

    corpus: Corpus

    def __init__(
        self,
        config: Config,
        corpus: Corpus,
        old: TemplateModel | None,
        attributes: Attributes,
        processes: Processes,
    ) -> None:
        known: TokenContexts = {}
        attributes = old.index.contexts.attributes if old else attributes
        index = TemplateIndex.learn(config, corpus, known, attributes)
        if old:
            known.clear()
            both = [(each, np.arange(each.spans[-1].stop)) for each in (old.index, index)]
            index, (numbers, _) = TemplateIndex.combined(both)
            start = np.zeros(index.spans[-1].stop, old.weights.dtype)
            start[numbers] = old.weights
        train = IndexedText(index, corpus.train, known)
        if not old:
            start = _unigram_weights(index)
        self.index, self.word_classes = index, index.outputs.class_of.copy()
        self._processes, self._texts = processes, {"train": train}
        self._packers, self._squares = dict[tuple[str, int], Packer](), dict[Any, jax.Array]()
        counts = functools.partial(train.feature_sums, power=0)
        features = WeightInfo(
            index.spans, index.context_numbers, counts, index.suffixes, index.words
        )
        super().__init__(config, corpus, features, start)
        # A trained dense term that is held fixed, and its g(h) for the tokens of each split.
        self.dense, self._encoded = old.dense if old else None, dict[str, np.ndarray]()
        self.fixed = {"dense": self.dense.params} if self.dense else {}

    def _configure(self, config: Config) -> None:
        super()._configure(config)
        self.encoder = encoder_of(config.dense) if config.has_dense() else None

    def on_top_of(self, term: DenseTerm, rescaled: bool = False) -> Self:
        """Returns the task with this term held fixed. If only `rescaled`, it keeps its g(h)."""
        other = copy.copy(self)
        other.dense, other.fixed = term, {"dense": term.params}
        other._encoded = self._encoded if rescaled else {}
        return other

    def text(self, split: str) -> IndexedText:
        """Returns the split's text, whose chunks have the scores of any fixed dense term."""
        text = self._sparse_text(split)
        if not self.dense:
            return text
        if split not in self._encoded:
            self._encoded[split] = self.dense.encode(text.tokens, np.arange(len(text.tokens)))
        return text.with_offsets(self.dense.offsets(text.tokens, self._encoded[split]))

    def _sparse_text(self, split: str) -> IndexedText:
        if split not in self._texts:
            self._texts[split] = IndexedText(self.index, self.examples(split))
        return self._texts[split]

    def init(self) -> Params:
        if not self.encoder or self.dense:
            return super().init()
        fresh = initial_params(self.config.dense, self.index.outputs, self.config.seed)
        return super().init() | {"dense": jax.tree.map(lambda x: jnp.array(x, float), fresh)}

    def _batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        text, size = self._sparse_text(split), size or self.index.packer.chunk_size
        if size > MOST_TOKENS:
            raise InputError(f"A batch holds up to {MOST_TOKENS:,} tokens. Add up smaller ones.")
        tokens, count = text.tokens, math.ceil(len(text.tokens) / size)
        groups = np.array_split(np.arange(len(tokens)), count)
        if seed is not None:
            groups = shuffled_batches(len(tokens), count, [seed, 0])
        packer = self._packers.setdefault(("batches", size), Packer(size, slack=1.3))

        def batch_of(positions: np.ndarray, chunk: general.Chunk) -> Batch:
            batch = Batch.of(tokens, positions, size, history, with_clean_padding(chunk))
            if not self.encoder:
                return batch
            about = self.config.dense, self.index.outputs, chunk, packer
            return batch._replace(dense=dense_inputs.padded(tokens, positions, *about))

        return map(batch_of, groups, text.chunks(groups, packer))

    def cells(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """Returns the token of the batch, and the word, of each score of the word softmax."""
        chunk, outputs = jax.tree.map(jnp.asarray, (batch.features, self.index.outputs))
        token = jnp.where(chunk.owner < len(batch.words), chunk.owner, 0)
        # A token's cells are the words of its class in order, and the observed word is among them.
        shift = outputs.slot_of[batch.words] - chunk.observed_cell
        return token, outputs.word_in.take(jnp.arange(len(token)) + shift[token], mode="clip")

    def _log_probs(self, params: Params, batch: Batch, offsets: Offsets) -> jax.Array:
        chunk = batch.features
        if self.encoder:
            scores = _dense_scores(_dense_params(params), self.encoder, batch.dense)
            chunk = chunk._replace(offsets=scores)
        by_cell = None if offsets is None else self._by_cell(dict(offsets), batch)
        return _log_probs(params["sparse"], chunk, by_cell)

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

    def _model(self, params: Params) -> Model:
        vocabulary, term = self.corpus.vocabulary, None
        if self.encoder:
            term = DenseTerm.of(self.config.dense, self.index.outputs, _dense_params(params))
        tokenizer = self.corpus.tokenizer
        lm = TemplateModel(vocabulary, tokenizer, self.index, params["sparse"], dense=term)
        return Model(self.config, lm, FunctionRecord.of(self.config, vocabulary.words))

    def feature_squares(self, split: str) -> np.ndarray:
        return self._sparse_text(split).feature_sums(2)

    def memory(self) -> memory.Estimate:
        return memory.general_fit(self.config, self.corpus.size, self.index.outputs.classes)

    def epoch(self, number: int, skipped: int) -> Iterator[StepInput]:
        size, steps, count = len(self.corpus.train), self.steps_in_epoch(), devices.mesh().size
        in_batch = math.ceil(size / steps / self._processes.count)
        rounds = math.ceil(in_batch / (self.index.packer.chunk_size * count))
        in_chunk = math.ceil(in_batch / (rounds * count))
        # Shuffled chunks are more alike than those of running text, so they need less padding.
        packer = self._packers.setdefault(("epochs", in_chunk), Packer(in_chunk))
        groups = shuffled_batches(size, steps, [self.config.seed, number])[skipped:]
        sizes = (len(positions) * (self.num_tokens() / size) for positions in groups)
        shares = list(map(self._processes.share, groups))
        return map(StepInput, sizes, self.text("train").batches(shares, packer))

    def add_gradient(
        self, totals: Params, params: Params, pieces: Iterable[list[general.Chunk]]
    ) -> tuple[Params, float]:
        """Returns what the default does, but adds in place, and sums over any other processes."""
        total, add, losses = totals["sparse"], _add_on_each(self.token_loss), list[jax.Array]()
        for chunks in pieces:
            total, loss = add(total, params["sparse"], devices.per_device(chunks))
            jax.block_until_ready(losses[-1:])  # or chunks would pile up in JAX's queue
            losses.append(loss)
        total, summed = self._processes.add_up(total, float(np.sum(losses, dtype=np.float64)))
        return {"sparse": total}, summed

    def tangent(self, params: Params, split: str) -> Tangent:
        rounds = next(self.text(split).batches([self._share(split)], self.index.packer))
        totals, loss = self.add_gradient(
            self.empty_totals(params), devices.replicated(params), rounds
        )
        if (name := (split, params["sparse"].dtype)) not in self._squares:
            self._squares[name] = jnp.asarray(self.feature_squares(split)) + 1
        curvature = DiagonalCurvature(self._squares[name])
        return Tangent(jnp.asarray(loss), devices.summed(totals["sparse"]), curvature)

    def perplexity(self, params: Params, split: str) -> float:
        text = self.text(split)
        found = text.log_probs(_on_host(params["sparse"]), self._share(split))
        return float(np.exp(-self._processes.gather_shares(found, len(text.tokens)).mean()))

    def measure(self, fits: Sequence[Params]) -> list[TrainingFigures]:
        order, text = self.config.features.order, self.text("train")
        bounds = np.array([0, *(span.stop for span in self.features.spans)])
        is_local = np.array([table.template.fits_in(order) for table in self.index.tables])
        weights = [_on_host(params["sparse"]) for params in fits]

        def columns_of(chunk: UnpaddedChunk) -> list[np.ndarray]:
            found, size = fired(chunk), len(chunk.positions)
            active = np.bincount(found.token, found.value != 0, size).astype(np.float32)
            signatures = found.signatures(size, bounds, is_local)
            return [active, signatures, *(chunk_log_probs(chunk, each) for each in weights)]

        columns = zip(*text.map_chunks(columns_of, self._share("train")), strict=True)
        active, signatures, *log_probs = (
            self._processes.gather_shares(np.concatenate(column), len(text.tokens))
            for column in columns
        )
        counts = np.ones(1) if text.tokens.weights is None else text.tokens.weights
        shared = float(active.mean(dtype=float)), indistinct_share(text.tokens, order, signatures)
        figures = []
        for each in log_probs:
            loss = nats = float(-(counts * each).sum())
            if self.token_loss:
                loss = float(summed_loss(jnp.asarray(each), counts, self.token_loss))
            figures.append(TrainingFigures(nats, loss, *shared))
        return figures

    def _share(self, split: str) -> np.ndarray:
        """Returns the positions of the split that this process takes."""
        return self._processes.share(np.arange(len(self.examples(split))))


def _dense_params(params: Params) -> dense.DenseParams:
    if not isinstance(params.get("dense"), Mapping):
        raise InputError('This config has a dense term. Give its params under "dense" too.')
    return params["dense"]


def _on_host(weights: Any) -> np.ndarray:
    return np.asarray(weights.addressable_data(0) if isinstance(weights, jax.Array) else weights)


def unigram_scores(index: TemplateIndex) -> dict[str, np.ndarray]:
    """Returns the scores of the classes and slots that give the words' relative frequencies."""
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
    """Returns a compiled call by which each device adds its chunk's gradient to its total."""

    def add(total: jax.Array, weights: jax.Array, chunk: general.Chunk) -> Any:
        total, loss = general.add_gradient(total, weights, chunk, token_loss)
        return total, loss[None]

    return devices.jit_on_devices(
        add, (PER_DEVICE, REPLICATED, PER_DEVICE), PER_DEVICE, donate_argnums=0
    )
