"""The first stage of a model with a dense term: that term alone, on top of the unigrams.

Sparse weights learn the training text by heart within an epoch. Trained beside them, a dense term
would have nothing left to learn from.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from loglin_jax.core import dense, general
from loglin_jax.core.losses import TokenLoss, summed_loss
from loglin_jax.features.batching import dense_inputs
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.shuffling import shuffled_batches
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.optim import loop, stopping, updates
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.minibatch import Minibatch
from loglin_jax.optim.records import Fit, OnStep
from loglin_jax.runtime import devices, threads
from loglin_jax.text.vocabulary import Tokens, count_within
from loglin_jax.training import memory, named_functions
from loglin_jax.training.general_corpus import unigram_scores
from loglin_jax.training.task import Task

# By default a batch has so many tokens, as far as the steps in an epoch and its cells allow.
DEFAULT_SIZES, FEWEST_STEPS, MOST_CELLS = (32, 2048), 100, 1 << 22
# A batch is so many runs of neighbouring tokens. Each costs a window of extra rows.
RUNS_IN_BATCH = 16


def fit(task: Task, on_step: OnStep | None, checkpoints: Checkpoints, epochs: int | None) -> Fit:
    """Fits the dense term's parameters, but for the scale. It may stop after fewer `epochs`."""
    settings, optim, corpus = task.config.dense, task.config.dense.optim, task.indexed.corpus
    tokens = len(corpus.train)
    classes, outputs = task.word_classes, task.general.index.outputs
    cells = outputs.classes + np.bincount(classes)[classes[corpus.train.ids]].mean()
    fitting = min(tokens / FEWEST_STEPS, MOST_CELLS / cells)
    size = optim.batch_size or int(np.clip(fitting, *DEFAULT_SIZES))
    steps = math.ceil(tokens / size)
    batches = _Batches(task, math.ceil(tokens / steps))
    memory.check_fit(task.config, tokens, len(task.features))  # now, and not an hour later
    memory.check_dense(settings.size, len(classes), batches.rows, batches.packer.chunk_size * cells)

    def epoch(number: int, skipped: int) -> Iterator[tuple[float, Any]]:
        def built(step: int) -> tuple[float, Any]:
            seed = np.array([task.config.seed, number * steps + step], np.uint32)
            weight = len(shuffled[step]) * corpus.total_weight / tokens
            return weight, (seed, *batches.of(corpus.train, shuffled[step]))

        shuffled = shuffled_batches(tokens, steps, [task.config.seed, number], batches.run)
        return threads.ahead(built, range(skipped, steps), lead=1, spare=threads.cores())

    def add_gradient(_: None, params: Any, batch: Any) -> tuple[Any, float]:
        loss, gradient = _gradient(params, *batch, task.encoder, settings.dropout, task.token_loss)
        return gradient, float(loss)

    def valid_perplexity(params: Any) -> float:
        every = np.arange(len(corpus.valid))
        parts = np.array_split(every, math.ceil(len(every) / batches.packer.chunk_size))
        nats = [float(_nats(params, *batches.of(corpus.valid, x), task.encoder)) for x in parts]
        return float(np.exp(sum(nats) / len(every)))

    algorithm = Minibatch(
        epoch=epoch,
        add_gradient=add_gradient,
        valid_perplexity=valid_perplexity if corpus.validation else None,
        cost=lambda params: 0,
        update=updates.dense_update(named_functions.transformation(optim, optim.epochs * steps)),
        extra=None,
        num_examples=task.num_tokens(),
        steps_in_epoch=steps,
        keep_best=bool(optim.patience),
        rate_key="dense.optim.rate",
    )
    with jax.enable_x64(False):
        start = {name: x for name, x in task.init()["dense"].items() if name != "scale"}
        stop = stopping.after_epochs(epochs or optim.epochs, optim.patience)
        return loop.run(algorithm, start, stop, on_step, checkpoints)


class _Batches:
    """Chunks that list no features, and have the unigrams' scores as their offsets."""

    def __init__(self, task: Task, size: int) -> None:
        self.packer, self.run = Packer(size, slack=1.2), max(size // RUNS_IN_BATCH, 1)
        self._settings, self._outputs = task.config.dense, task.general.index.outputs
        self._unigrams = unigram_scores(task.general.index)
        # Fixed, since padding changes how sums are rounded, and a resumed run must not differ.
        self.rows = size + (size // self.run + 3) * (self._settings.window - 1)

    def of(self, tokens: Tokens, positions: np.ndarray) -> tuple[general.Chunk, dense.Inputs]:
        unpadded = UnpaddedChunk(tokens, positions, self._outputs, self.packer.chunk_size)
        rivals = unpadded.high - unpadded.low
        of_words = self._unigrams["word"][np.repeat(unpadded.low, rivals) + count_within(rivals)]
        unpadded.offsets = np.append(
            np.tile(self._unigrams["class"], unpadded.chunk_size), of_words
        )
        (chunk,) = self.packer.pack([unpadded])
        about = self._settings, self._outputs, chunk, self.packer, self.rows
        return chunk, dense_inputs.padded(tokens, positions, *about)


def _loss(
    params: Any, chunk: Any, inputs: Any, encoder: Any, token_loss: TokenLoss = None, **options: Any
) -> jax.Array:
    scores = chunk.offsets + dense.scores(params | {"scale": 1}, encoder, inputs, **options)
    return summed_loss(general.softmaxes(scores, chunk), chunk.counts, token_loss)


_nats = jax.jit(_loss, static_argnums=3, compiler_options=devices.DENSE_OPTIONS)


@functools.partial(jax.jit, static_argnums=(4, 5, 6), compiler_options=devices.DENSE_OPTIONS)
def _gradient(
    params: Any, seed: Any, chunk: Any, inputs: Any, encoder: Any, rate: float, loss: TokenLoss
) -> Any:
    dropout = dense.dropping(jax.random.fold_in(jax.random.key(seed[0]), seed[1]), rate)
    return jax.value_and_grad(_loss)(params, chunk, inputs, encoder, loss, dropout=dropout)
