"""Defines the first stage of a model with a dense term: that term alone, on top of the unigrams.

Sparse weights learn the training text by heart within an epoch. Trained beside them, a dense term
would have nothing left to learn from.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from loglin_jax.core import dense, general
from loglin_jax.core.losses import TokenLoss, summed_loss
from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty
from loglin_jax.features.batching import dense_inputs
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.shuffling import shuffled_batches
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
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


class DenseTask(GeneralTask):
    """Fits a general task's dense term, but for its scale, with the unigrams' scores as offsets."""

    def __init__(self, task: GeneralTask) -> None:
        vars(self).update(vars(task))
        tokens, classes, settings = len(self.corpus.train), self.word_classes, self.config.dense
        cells = classes.max() + 1 + np.bincount(classes)[classes[self.corpus.train.ids]].mean()
        fitting = min(tokens / FEWEST_STEPS, MOST_CELLS / cells)
        wanted = self.optim.batch_size or int(np.clip(fitting, *DEFAULT_SIZES))
        self._steps = math.ceil(tokens / wanted)
        size = math.ceil(tokens / self._steps)
        self._packer, self._run = Packer(size, slack=1.2), max(size // RUNS_IN_BATCH, 1)
        # Fixed, since padding changes how sums are rounded, and a resumed run must not differ.
        self._rows = size + (size // self._run + 3) * (settings.window - 1)
        memory.check_dense(settings.size, len(classes), self._rows, size * cells)
        self._unigrams = unigram_scores(self.index)
        with jax.enable_x64(False):
            self.start = {"dense": {k: x for k, x in task.init()["dense"].items() if k != "scale"}}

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
            for_dropout = np.array([seed, number * self._steps + step], np.uint32)
            size = len(groups[step]) * self.num_tokens() / len(tokens)
            return StepInput(size, [(for_dropout, *self._piece(tokens, groups[step]))])

        return threads.imap(step_input, range(skipped, self._steps))

    def empty_totals(self, params: Params) -> Params:
        return {}  # a step has one piece, so there is nothing to add to

    def add_gradient(
        self, totals: Params, params: Params, pieces: Iterable[Any]
    ) -> tuple[Params, float]:
        (piece,), about = pieces, (self.encoder, self.config.dense.dropout, self.token_loss)
        loss, gradient = _gradient(params["dense"], *piece, *about)
        return {"dense": gradient}, float(loss)

    def perplexity(self, params: Params, split: str) -> float:
        tokens = self.examples(split)
        count = math.ceil(len(tokens) / self._packer.chunk_size)
        pieces = (self._piece(tokens, x) for x in np.array_split(np.arange(len(tokens)), count))
        nats = sum(float(_nats(params["dense"], *piece, self.encoder)) for piece in pieces)
        return float(np.exp(nats / len(tokens)))

    def _piece(self, tokens: Tokens, positions: np.ndarray) -> tuple[general.Chunk, dense.Inputs]:
        """Returns a chunk that lists no features, and the dense term's inputs for it."""
        outputs = self.index.outputs
        unpadded = UnpaddedChunk(tokens, positions, outputs, self._packer.chunk_size)
        rivals = unpadded.high - unpadded.low
        of_words = self._unigrams["word"][np.repeat(unpadded.low, rivals) + count_within(rivals)]
        unpadded.offsets = np.append(
            np.tile(self._unigrams["class"], unpadded.chunk_size), of_words
        )
        (chunk,) = self._packer.pack([unpadded])
        about = self.config.dense, outputs, chunk, self._packer, self._rows
        return chunk, dense_inputs.padded(tokens, positions, *about)


def _loss(
    params: Any, chunk: Any, inputs: Any, encoder: Any, token_loss: TokenLoss = None, **options: Any
) -> jax.Array:
    """Returns the summed loss of a batch under the dense term and the unigrams."""
    scores = chunk.offsets + dense.scores(params | {"scale": 1}, encoder, inputs, **options)
    return summed_loss(general.softmaxes(scores, chunk), chunk.counts, token_loss)


_nats = jax.jit(_loss, static_argnums=3, compiler_options=devices.DENSE_OPTIONS)


@functools.partial(jax.jit, static_argnums=(4, 5, 6), compiler_options=devices.DENSE_OPTIONS)
def _gradient(
    params: Any, seed: Any, chunk: Any, inputs: Any, encoder: Any, rate: float, loss: TokenLoss
) -> Any:
    """Returns the loss of a batch under dropout, and its gradient."""
    dropout = dense.make_dropout(jax.random.fold_in(jax.random.key(seed[0]), seed[1]), rate)
    return jax.value_and_grad(_loss)(params, chunk, inputs, encoder, loss, dropout=dropout)
