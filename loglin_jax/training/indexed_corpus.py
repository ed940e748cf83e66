"""What a task needs of a corpus whose features have been numbered. There are two kinds."""

import abc
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from loglin_jax.core.definition import Array
from loglin_jax.core.losses import TokenLoss, summed_loss
from loglin_jax.features.spans import Span
from loglin_jax.models.model import Kind
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.named_corpora import SPLITS
from loglin_jax.text.vocabulary import Tokens
from loglin_jax.training.weight_info import WeightInfo

if TYPE_CHECKING:  # it imports numba
    from loglin_jax.models.dense_term import DenseTerm

# By the softmax's name. `docs/tasks.md` gives their shapes.
Offsets = Mapping[str, Array] | None


class Batch(NamedTuple):
    """Some tokens of a text, padded to a fixed number."""

    words: Array  # [tokens] each one's place in the vocabulary
    history: Array  # [tokens, history] the words before it, latest first; <s> fills the rest
    positions: Array  # [tokens] each one's place in its text
    mask: Array  # [tokens] False for padding
    counts: Array  # [tokens] how much each counts in the loss: its file's weight, or 0 for padding
    features: Any  # which features fire. Not public
    dense: Any = None  # what a dense term needs. Not public

    @classmethod
    def of(
        cls, tokens: Tokens, positions: np.ndarray, size: int, history: int, features: Any
    ) -> "Batch":
        padded = np.pad(positions, (0, size - len(positions))).astype(np.int32)
        back = np.arange(1, history + 1)
        before = tokens.ids.take(padded[:, None] - back, mode="clip")
        before[back > tokens.place[padded, None]] = tokens.bos_id
        mask = np.arange(size) < len(positions)
        counts = (mask * (1 if tokens.weights is None else tokens.weights[padded])).astype(
            np.float32
        )
        return cls(tokens.ids[padded], before, padded, mask, counts, features)


class TrainingFigures(NamedTuple):
    """Of some weights, on the training text."""

    nats: float  # −Σ ln p
    loss: float  # the same, unless the config names a loss
    mean_active: float
    indistinct_share: float


class IndexedCorpus(abc.ABC):
    """Runs that differ only in how they are fitted share one. The kind never changes J."""

    corpus: Corpus
    spans: list[Span]
    start: np.ndarray  # the weights that training starts from
    info: WeightInfo
    word_classes: np.ndarray  # [words]
    # Places among the weights that are no features of the model, and stay at zero.
    gaps: np.ndarray = np.zeros(0, int)
    # A trained dense term that is held fixed, and is part of every score.
    dense: "DenseTerm | None" = None

    def tokens(self, split: str) -> Tokens:
        if split not in SPLITS:
            raise InputError(f"There is no split {split!r}. {suggest(str(split), SPLITS)}")
        if (tokens := getattr(self.corpus, split)) is None:
            raise InputError("There is no test text. Set data.test.")
        return tokens

    def without_gaps(self, weights: Any) -> Any:
        return jax.numpy.asarray(weights).at[self.gaps].set(0) if len(self.gaps) else weights

    @abc.abstractmethod
    def batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        """Every token of the split once."""

    @abc.abstractmethod
    def cells(self, batch: Batch) -> tuple[jax.Array, jax.Array]:
        """The token and the word of each score of the word softmax."""

    @abc.abstractmethod
    def log_probs(self, weights: jax.Array, batch: Batch, offsets: Offsets) -> jax.Array:
        """ln p(w | h) of each token; 0 for padding."""

    def loss(
        self, weights: jax.Array, batch: Batch, offsets: Offsets, token_loss: TokenLoss
    ) -> jax.Array:
        return summed_loss(self.log_probs(weights, batch, offsets), batch.counts, token_loss)

    @abc.abstractmethod
    def tangent(self, weights: jax.Array, split: str, token_loss: TokenLoss) -> Tangent:
        """`loss` over the whole split, with its gradient and a preconditioner."""

    @abc.abstractmethod
    def measure(self, weights: jax.Array, token_loss: TokenLoss) -> TrainingFigures: ...

    @abc.abstractmethod
    def language_model(self, weights: np.ndarray) -> Kind: ...
