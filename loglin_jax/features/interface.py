"""Defines what any index of features can tell about the weights that it numbers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from loglin_jax.features.spans import Span


class OutputFeatures(NamedTuple):
    """Holds the features of every output of one softmax, as the definition takes them."""

    indices: np.ndarray  # [outputs, slots]
    values: np.ndarray  # [outputs, slots]


class Classes(NamedTuple):
    names: Sequence[str]
    of_word: np.ndarray


class Mentions(NamedTuple):
    """Lists all that a model holds about one word."""

    attributes: dict[str, list[str]]
    predicting: np.ndarray  # the numbers of the features that predict just this word
    conditioning: np.ndarray  # and of those that ask for it in the history


class FeatureIndex(Protocol):
    @property
    def spans(self) -> list[Span]: ...

    @property
    def lookback(self) -> int:
        """Returns how many tokens back a probability can depend on."""

    @property
    def classes(self) -> Classes | None:
        """Returns the classes of a factored softmax, or None for a flat one."""

    def describe(self, span: Span, numbers: np.ndarray, words: Sequence[str]) -> np.ndarray:
        """Returns the names of these weights of one span."""

    def mentions(self, word: int) -> Mentions: ...
