"""Defines a language model whose scores are sums of named weights, and so can be explained."""

import abc
import collections
import dataclasses
import functools
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from loglin_jax.features.interface import FeatureIndex, OutputFeatures
from loglin_jax.formats.markers import ABSENT
from loglin_jax.inference.language_model import Factor, LanguageModel
from loglin_jax.text.vocabulary import Tokens

if TYPE_CHECKING:  # n-grams are scored without it
    import jax

NODES = 16
DENSE = "dense term"  # in the place of a template's name, which cannot have a space


class DenseTerm(Protocol):
    """A dense term adds scale × g(h)·e to each score."""

    @property
    def scale(self) -> float: ...

    @property
    def vectors(self) -> np.ndarray: ...

    def next_values(self, tokens: Tokens) -> dict[str, np.ndarray]:
        """Returns g(h)·e of each output of each softmax, in the place of the last token."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LogLinearModel(LanguageModel):
    index: FeatureIndex
    weights: np.ndarray  # nothing else may hold a way to write to them
    dense: DenseTerm | None = dataclasses.field(default=None, kw_only=True)

    @abc.abstractmethod
    def options(self, tokens: Tokens) -> dict[str, OutputFeatures]:
        """Returns the features in the last token's place: of `word`, and of any `class` softmax."""

    @abc.abstractmethod
    def mixed_gradient(
        self, tokens: Tokens, scales: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Returns Σ share × the gradient of the text's loss where the scores are so scaled.

        It is with respect to the weights, and then to a factor on the dense term.
        """

    @property
    def log_linear(self) -> Self:
        """Returns the model that has the weights, which is this one."""
        return self

    def savings(self, tokens: Tokens) -> dict[str, float]:
        """Returns how many nats each template saves on this text, which add up to the whole.

        As the weights grow together from zero, each is credited with the fall in loss that its own
        growth brings (Aumann and Shapley 1974). The integral is taken by Gauss's rule.
        """
        nodes, shares = np.polynomial.legendre.leggauss(NODES)
        gradient, along_dense = self.mixed_gradient(tokens, (nodes + 1) / 2, shares / 2)
        by_weight = -gradient * self.weights
        saved = collections.defaultdict(float, {DENSE: -along_dense} if self.dense else {})
        for span in self.index.spans:
            saved[span.template] += float(by_weight[span.start : span.stop].sum(dtype=np.float64))
        return saved

    @functools.cached_property
    def lookback(self) -> int:
        return self.index.lookback

    @functools.cached_property
    def device_weights(self) -> "jax.Array":
        import jax

        with jax.enable_x64(True):
            return jax.device_put(self.weights)

    def factors(self, tokens: Tokens) -> dict[str, Factor]:
        """Returns each softmax in the last token's place, straight from the definition."""
        words, classes = np.arange(len(self.vocabulary)), self.index.classes
        class_of = classes.of_word if classes else np.zeros_like(words)
        found, dense = {}, self.dense.next_values(tokens) if self.dense else {}
        for name, options in self.options(tokens).items():
            fired = np.where(options.indices == ABSENT, 0, self.weights[options.indices])
            scores = np.sum(fired * options.values, axis=1)
            if self.dense:
                scores = scores + self.dense.scale * dense[name]
            output = class_of if name == "class" else words
            rivals = np.zeros(len(scores), int) if name == "class" else class_of
            log_z = _log_sums(scores, rivals)[output]
            values = dense[name][output] if dense else None
            names = classes.names if classes and name == "class" else ()
            found[name] = Factor(options, output, scores[output], log_z, values, names)
        return found


def _log_sums(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns ln Σ exp over each score's group."""
    top = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(top, groups, scores)
    return (top + np.log(np.bincount(groups, np.exp(scores - top[groups]))))[groups]
