"""The whole distribution of the next word, straight from the definition."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from loglin_jax import core
from loglin_jax.features.scorer import Options
from loglin_jax.inference.state import State
from loglin_jax.text.vocabulary import EOS_ID

if TYPE_CHECKING:
    from loglin_jax.model import Model

_scores = jax.jit(core.scores)


class Factor(NamedTuple):
    """One softmax, as each word meets it. A flat model has one factor, and a factored one two."""

    options: Options
    output: np.ndarray  # [words] the output that stands for the word: its class, or itself
    scores: np.ndarray  # [words] θ·f of that output
    log_normalisers: np.ndarray  # [words] ln Z over that output's rivals

    @property
    def log_probs(self) -> np.ndarray:
        return self.scores - self.log_normalisers


def factors(model: "Model", state: State) -> dict[str, Factor]:
    """By the softmax's name: `class`, if there is one, and `word`."""
    tokens, _ = state.continued(model, np.array([EOS_ID], np.int32), np.array([1]))
    words, classes = np.arange(len(model.vocabulary)), model.scorer.classes
    class_of = classes.of_word if classes else np.zeros_like(words)
    found = {}
    for name, options in model.scorer.options(tokens).items():
        with jax.enable_x64(True):
            scores = np.asarray(_scores(model.device_weights, *options))
        output = class_of if name == "class" else words
        rivals = np.zeros(len(scores), int) if name == "class" else class_of
        found[name] = Factor(options, output, scores[output], _log_sums(scores, rivals)[output])
    return found


def log_distribution(model: "Model", state: State) -> np.ndarray:
    return np.sum([factor.log_probs for factor in factors(model, state).values()], axis=0)


def _log_sums(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """ln Σ exp over each score's group."""
    top = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(top, groups, scores)
    return (top + np.log(np.bincount(groups, np.exp(scores - top[groups]))))[groups]
