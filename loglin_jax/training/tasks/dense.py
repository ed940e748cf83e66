"""Defines the first stage of a model with a dense term: that term alone, on top of the unigrams.

Sparse weights learn the training text by heart within an epoch. Trained beside them, a dense term
would have nothing left to learn from.
"""

import abc
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import dense, general
from loglin_jax.core.definition import Array
from loglin_jax.core.losses import TokenLoss, summed_loss
from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty
from loglin_jax.features.batching import dense_inputs
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.shuffling import shuffled_batches
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.templates.labelling import LabelIds
from loglin_jax.optim.minibatch import StepInput
from loglin_jax.runtime import devices, threads
from loglin_jax.settings.config import DenseOptim
from loglin_jax.text.vocabulary import Tokens, count_within
from loglin_jax.training import memory
from loglin_jax.training.tasks.general import GeneralTask, unigram_scores
from loglin_jax.training.tasks.task import UNCHANGED

# By default a batch has so many tokens, as far as the steps in an epoch and its cells allow.
DEFAULT_SIZES, FEWEST_STEPS, MOST_CELLS = (32, 2048), 100, 1 << 22
# A batch is so many runs of neighbouring tokens. Each costs a window of extra rows.
RUNS_IN_BATCH = 16
# A word's vector is its own, plus this multiple of the vector of each of its labels.
LABEL_SHARE = 0.5
# A flat term's softmax has the words of its batch, and between one and two times so many others.
# They are drawn by their counts to this power.
DRAWN, DRAWING_POWER = 512, 0.6


class DenseTask(GeneralTask, abc.ABC):
    """Fits a general task's dense term, but for its scale, with the unigrams' scores as offsets."""

    def __init__(self, task: GeneralTask) -> None:
        vars(self).update(vars(task))
        tokens, settings, cells = len(self.corpus.train), self.config.dense, self._cells_of_token()
        fitting = min(tokens / FEWEST_STEPS, MOST_CELLS / cells)
        wanted = self.optim.batch_size or int(np.clip(fitting, *DEFAULT_SIZES))
        self._steps = math.ceil(tokens / wanted)
        size = math.ceil(tokens / self._steps)
        self._packer, self._run = Packer(size, slack=1.2), max(size // RUNS_IN_BATCH, 1)
        # Fixed, since padding changes how sums are rounded, and a resumed run must not differ.
        self._rows = size + (size // self._run + 3) * (settings.window - 1)
        memory.check_dense(settings.size, len(self.word_classes), self._rows, size * cells)
        with jax.enable_x64(False):
            start = {k: x for k, x in task.init()["dense"].items() if k not in ("scale", "prior")}
            self.labels = list[LabelIds]()  # of the words, under each of `dense.attributes`
            for name in settings.attributes:
                names, of = self.index.contexts.attributes[name]
                values = np.where(of.ids >= 0, LABEL_SHARE * of.full_values(), 0)
                self.labels.append(LabelIds(of.ids[:-1], values[:-1].astype(np.float32)))
                start.setdefault("labels", []).append(jnp.zeros((len(names), settings.size)))
        self.start = {"dense": start}

    @abc.abstractmethod
    def _cells_of_token(self) -> float:
        """Returns about how many scores a token of a batch needs."""

    @abc.abstractmethod
    def _piece(self, tokens: Tokens, positions: np.ndarray, seed: np.ndarray | None = None) -> Any:
        """Returns these tokens' `segments`, `counts` and `log_probs`, exact if there is no seed."""

    def term_params(self, params: Params) -> dense.DenseParams:
        """Returns the params of the trained term, whose words' vectors include their labels'."""
        return _with_whole_vectors(params["dense"], self.labels) | {"scale": 1}

    @property
    def optim(self) -> DenseOptim:
        return self.config.dense.optim

    def regulariser(self, changes: Mapping[str, Any] = UNCHANGED) -> Penalty:
        return Penalty()

    def steps_in_epoch(self) -> int:
        return self._steps

    def epoch(self, number: int, skipped: int) -> Iterator[StepInput]:
        tokens, seed = self.corpus.train, self.config.seed
        groups = shuffled_batches(len(tokens), self._steps, [seed, number], self._run)

        def step_input(step: int) -> StepInput:
            of_step = np.array([seed, number * self._steps + step], np.uint32)
            size = len(groups[step]) * self.num_tokens() / len(tokens)
            return StepInput(size, [(of_step, self._piece(tokens, groups[step], of_step))])

        return threads.imap(step_input, range(skipped, self._steps))

    def empty_totals(self, params: Params) -> Params:
        return {}  # a step has one piece, so there is nothing to add to

    def add_gradient(
        self, totals: Params, params: Params, pieces: Iterable[Any]
    ) -> tuple[Params, float]:
        ((seed, piece),), settings = pieces, self.config.dense
        of_words = settings.dropout if settings.word_dropout is None else settings.word_dropout
        about = self.encoder, (settings.dropout, of_words), self.token_loss
        loss, gradient = _gradient(params["dense"], self.labels, piece, seed, *about)
        return {"dense": gradient}, float(loss)

    def perplexity(self, params: Params, split: str) -> float:
        tokens = self.examples(split)
        count = math.ceil(len(tokens) / self._packer.chunk_size)
        pieces = (self._piece(tokens, x) for x in np.array_split(np.arange(len(tokens)), count))
        nats = sum(float(_nats(params["dense"], self.labels, x, self.encoder)) for x in pieces)
        return float(np.exp(nats / len(tokens)))


class FactoredPiece(NamedTuple):
    segments: dense.TextSegments
    counts: Array
    chunk: general.Chunk  # which lists no features
    inputs: dense.Inputs

    def log_probs(self, params: dense.DenseParams, encoded: jax.Array) -> jax.Array:
        scores = jnp.asarray(self.chunk.offsets) + dense.cell_scores(params, encoded, self.inputs)
        return general.softmaxes(scores, self.chunk)


class FactoredTask(DenseTask):
    """Trains the term under the model's own softmax, so that it learns a vector for each class."""

    def _cells_of_token(self) -> float:
        classes = self.word_classes
        return classes.max() + 1 + np.bincount(classes)[classes[self.corpus.train.ids]].mean()

    @functools.cached_property
    def _unigrams(self) -> dict[str, np.ndarray]:
        return unigram_scores(self.index)

    def _piece(self, tokens: Tokens, positions: np.ndarray, seed: np.ndarray | None = None) -> Any:
        outputs = self.index.outputs
        unpadded = UnpaddedChunk(tokens, positions, outputs, self._packer.chunk_size)
        rivals = unpadded.high - unpadded.low
        of_words = self._unigrams["word"][np.repeat(unpadded.low, rivals) + count_within(rivals)]
        unpadded.offsets = np.append(
            np.tile(self._unigrams["class"], unpadded.chunk_size), of_words
        )
        (chunk,) = self._packer.pack([unpadded])
        about = self.config.dense, outputs, chunk, self._packer, self._rows
        inputs = dense_inputs.padded(tokens, positions, *about)
        return FactoredPiece(inputs.segments, chunk.counts, chunk, inputs)


class FlatPiece(NamedTuple):
    segments: dense.TextSegments
    counts: Array
    words: Array  # those that compete in the softmax
    offsets: Array  # [words]
    observed: Array  # [tokens] the place of each among the words

    def log_probs(self, params: dense.DenseParams, encoded: jax.Array) -> jax.Array:
        vectors = params["words"][self.words]
        observed = jnp.sum(encoded * vectors[self.observed], axis=1) + self.offsets[self.observed]
        return observed - jax.nn.logsumexp(encoded @ vectors.T + self.offsets, axis=1)


class FlatTask(DenseTask):
    """Trains the term under one softmax over the words, whose sum a step estimates by a sample."""

    def _cells_of_token(self) -> float:
        # Validation scores every word, but with no gradient it needs an eighth of the memory.
        return max(min(len(self.word_classes), 4 * DRAWN), len(self.word_classes) / 8)

    @functools.cached_property
    def _prior(self) -> np.ndarray:
        counts = self.index.word_counts + 0.5
        return np.log(counts / counts.sum()).astype(np.float32)

    def term_params(self, params: Params) -> dense.DenseParams:
        return super().term_params(params) | {"prior": self._prior}

    def _piece(self, tokens: Tokens, positions: np.ndarray, seed: np.ndarray | None = None) -> Any:
        settings, size, ids = self.config.dense, self._packer.chunk_size, tokens.ids[positions]
        read = dense_inputs.segments(tokens, positions, settings.window, settings.across_lines)
        read = dense.TextSegments(*map(dense_inputs.filled, read, (self._rows, self._rows, size)))
        words, offsets = np.arange(len(self._prior)), self._prior
        if seed is not None:
            words, chances = sample_words(np.exp(DRAWING_POWER * offsets), ids, seed)
            offsets = offsets[words] - np.log(chances, dtype=np.float32)
        counts = np.ones(len(ids)) if tokens.weights is None else tokens.weights[positions]
        counts, observed = (
            dense_inputs.filled(x, size) for x in (counts, np.searchsorted(words, ids))
        )
        return FlatPiece(read, counts, words, offsets, observed)


def sample_words(
    weights: np.ndarray, needed: np.ndarray, seed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the needed words and a sample of the others, in order, and the chance that each had.

    This is priority sampling (Duffield, Lund and Thorup 2007). A sum over the sample, with each
    term divided by its chance, is on average the sum over all the words.
    """
    count = DRAWN * (len(np.unique(needed)) // DRAWN + 2)  # few sizes, so that few are compiled
    if count >= len(weights):
        return np.arange(len(weights)), np.ones(len(weights))
    weights = weights.astype(float)
    weights[needed] = np.inf
    priorities = weights / (1 - np.random.default_rng(seed).random(len(weights)))
    ranked = np.argpartition(-priorities, count)
    words = np.sort(ranked[:count])
    return words, np.minimum(weights[words] / priorities[ranked[count]], 1)


def _with_whole_vectors(params: Any, labels: list[LabelIds]) -> dense.DenseParams:
    words = params["words"]
    for vectors, (ids, values) in zip(params.get("labels", []), labels, strict=True):
        words = words + (values[..., None] * vectors[ids]).sum(axis=1)  # type: ignore[index]
    return {k: x for k, x in params.items() if k != "labels"} | {"words": words}


def _loss(
    params: Any, labels: Any, piece: Any, encoder: Any, loss: TokenLoss = None, *dropouts: Any
) -> jax.Array:
    """Returns the summed loss of a batch under the dense term and the unigrams."""
    params = _with_whole_vectors(params, labels)
    encoded = dense.encode(params, encoder, piece.segments, *dropouts)
    return summed_loss(piece.log_probs(params, encoded), piece.counts, loss)


_nats = jax.jit(_loss, static_argnums=3, compiler_options=devices.DENSE_OPTIONS)


@functools.partial(jax.jit, static_argnums=(4, 5, 6), compiler_options=devices.DENSE_OPTIONS)
def _gradient(
    params: Any, labels: Any, piece: Any, seed: Any, encoder: Any, rates: Any, loss: TokenLoss
) -> Any:
    """Returns the loss of a batch under dropout, and its gradient."""
    dropouts = dense.make_dropouts(jax.random.fold_in(jax.random.key(seed[0]), seed[1]), *rates)
    return jax.value_and_grad(_loss)(params, labels, piece, encoder, loss, *dropouts)
