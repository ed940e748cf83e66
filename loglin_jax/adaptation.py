"""Training with an old model as the centre of the penalty.

The solvers find the change δ from the old weights θ₀: they minimise loss(θ₀ + δ) + R(δ).
"""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from loglin_jax.baselines.cache import NOT_LOG_LINEAR
from loglin_jax.config import Config, Data, Features, Softmax
from loglin_jax.core import devices
from loglin_jax.errors import InputError
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.files import PathLike
from loglin_jax.model import Model, load
from loglin_jax.optim.full_batch import Loss
from loglin_jax.optim.minibatch import BatchLoss
from loglin_jax.problems import GeneralProblem, NestedProblem
from loglin_jax.text.corpus import Corpus, load_corpus


def adapting_config(path: PathLike, changes: Mapping[str, Any]) -> Config:
    """The old model's config, without its texts and with itself as the centre."""
    return _inherited(load(path).config).replace({"reg.center": path, **changes})


def _inherited(old: Config) -> Config:
    data = Data(tokenizer=old.data.tokenizer, lowercase=old.data.lowercase)
    if old.baseline.name == "kneser_ney_cache":
        raise InputError(NOT_LOG_LINEAR)
    if old.baseline.name:
        return Config(data, Features(old.features.order), Softmax())
    cleared = dict.fromkeys(["features.max_weights", "reg.max_nonzero"])
    return dataclasses.replace(old, data=data).replace(cleared)


def load_center(config: Config) -> Model:
    """The old model, if the config has just its features."""
    old = load(str(config.reg.center))
    there, here = _inherited(old.config).flat(), config.flat()
    words = [f"data.{key}" for key in ("tokenizer", "lowercase", "vocabulary", "min_count")]
    for key in there | here:
        free = key.endswith((".l1", ".l2", ".min_count", ".max_weights"))
        fixed = key in words or (key.startswith(("features.", "softmax.")) and not free)
        if fixed and there.get(key) != here.get(key):
            raise InputError(
                f"An adapted model keeps the words and features of {config.reg.center}, so {key} "
                f"must be {there.get(key)}, not {here.get(key)}. Start from its config."
            )
    if isinstance(old.scorer, NgramScorer) and config.optim.uses_batches():
        raise InputError(
            f"{config.reg.center} was fitted without batches. Set optim.name to owlqn."
        )
    return old


def load_corpus_to_adapt(config: Config) -> Corpus:
    """The texts, numbered by the old model's vocabulary."""
    old = load_center(config)
    corpus = load_corpus(config.data, old.vocabulary)
    checksum = hashlib.sha256(old.weights.tobytes()).hexdigest()
    return dataclasses.replace(corpus, checksums=corpus.checksums | {"old model": checksum})


class Centred:
    """A problem in the change from its starting weights."""

    def __init__(self, problem: NestedProblem | GeneralProblem) -> None:
        self.solver, self.spans, self.held = problem.solver, problem.spans, problem.held
        self.center, self.start = problem.start, np.zeros_like(problem.start)
        self.survey, self._problem = problem.survey, problem

    def loss(self) -> Loss:
        return self._shifted(self._problem.loss())

    def validation_loss(self) -> Loss:
        return self._shifted(self._problem.validation_loss())

    def _shifted(self, loss: Loss) -> Loss:
        return loss._replace(
            value_and_gradient=lambda change: loss.value_and_gradient(change + self.center)
        )

    def batch_loss(self, config: Config) -> BatchLoss:
        assert isinstance(self._problem, GeneralProblem)
        loss = self._problem.batch_loss(config)
        center = devices.same(self.center.astype(np.float32))
        return loss._replace(
            add_gradient=lambda total, change, chunks: loss.add_gradient(
                total, change + center, chunks
            ),
            valid_perplexity=lambda change: loss.valid_perplexity(change + center),
        )
