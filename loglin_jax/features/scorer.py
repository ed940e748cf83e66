"""What a model needs, besides its weights, to give probabilities and to name its features."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from loglin_jax.features.ngrams import NgramIndex
from loglin_jax.features.spans import Span
from loglin_jax.text.vocabulary import Tokens


class Options(NamedTuple):
    """The features of every output of one softmax, as the definition takes them."""

    indices: np.ndarray  # [outputs, slots]
    values: np.ndarray  # [outputs, slots]


class Classes(NamedTuple):
    names: Sequence[str]
    of_word: np.ndarray


class Mentions(NamedTuple):
    """All that a model holds about one word."""

    attributes: dict[str, list[str]]
    predicting: np.ndarray  # the numbers of the features that predict just this word
    conditioning: np.ndarray  # and of those that ask for it in the history


class Scorer(Protocol):
    @property
    def spans(self) -> list[Span]: ...

    @property
    def lookback(self) -> int:
        """How many tokens back a probability can depend on."""

    @property
    def classes(self) -> Classes | None:
        """Those of a factored softmax."""

    def log_probs(self, weights: jax.Array, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        """ln p(w | h) of the tokens at these positions."""

    def options(self, tokens: Tokens) -> dict[str, Options]:
        """For the last token's place: of the `word` softmax, and of `class` if there is one."""

    def describe(self, span: Span, numbers: np.ndarray, words: Sequence[str]) -> np.ndarray:
        """These weights of one span, named in words."""

    def mentions(self, word: int) -> Mentions: ...

    def without_zeros(self, weights: np.ndarray) -> tuple["Scorer", np.ndarray]:
        """The same model with as few zero weights as it can have."""

    def as_ngrams(self) -> NgramIndex:
        """Only for a flat model of n-grams alone: what its weights stand for."""

    def stored(self) -> dict[str, Any]: ...
