"""From a config to a trained model and its figures."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from loglin_jax.config import Config
from loglin_jax.core import Penalty, nested
from loglin_jax.core.curvature import NestedCurvature
from loglin_jax.evaluation import Evaluation
from loglin_jax.features.ngrams import index_ngrams
from loglin_jax.kneser_ney import kneser_ney
from loglin_jax.model import Model
from loglin_jax.optim.full_batch import Loss, Step, minimize
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.result import HeldOut, Result
from loglin_jax.text.corpus import Corpus, load_corpus

# The nested preconditioner is near enough to the Hessian to need little correction. Weights are
# exponents, so it says nothing about steps much longer than 1.
NESTED_SOLVER = owlqn(1, rescale=False, max_change=2)


class Run(NamedTuple):
    model: Model
    result: Result
    curve: list[Step]


class Trainer:
    """An indexed corpus, which any number of runs with the same features can share."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        self.corpus = corpus
        self.index, tree = index_ngrams(corpus.train, len(corpus.vocabulary), config.features.order)
        self.baseline = kneser_ney(tree, self.index.sizes)
        self.tree = jax.device_put(tree)
        self.baseline_figures = self._held_out(self._model(config, self.baseline.weights))

    @staticmethod
    def shared_by(config: Config) -> object:
        """Runs for which this is equal can use one trainer."""
        return config.data, config.features.order

    def train(self, config: Config, on_step: Callable[[Step], None] = lambda step: None) -> Run:
        began = time.perf_counter()
        templates = config.features.resolved().values()
        strengths = [(config.reg.l1 * t.l1, config.reg.l2 * t.l2) for t in templates]
        penalty = Penalty(*np.repeat(np.array(strengths, np.float32).T, self.index.sizes, axis=1))
        loss = Loss(
            lambda weights: nested.loss_and_gradient(weights, self.tree),
            NestedCurvature(self.tree),
            len(self.corpus.train),
        )
        fit = minimize(
            loss,
            self.baseline.weights,
            penalty,
            NESTED_SOLVER,
            tol=config.optim.tol,
            max_steps=config.optim.max_steps,
            on_step=on_step,
        )
        model = self._model(config, fit.weights)
        cost = np.dot(penalty.l1, np.abs(fit.weights)) + np.dot(penalty.l2, fit.weights**2) / 2
        held_out = self._held_out(model)
        result = Result(
            objective=fit.objective,
            converged=fit.converged,
            stop_reason=fit.stop_reason,
            gap=fit.curve[-1].gap,
            iterations=fit.iterations,
            num_features=len(fit.weights),
            num_nonzero=int(np.count_nonzero(fit.weights)),
            vocabulary_size=len(self.corpus.vocabulary),
            seconds=time.perf_counter() - began,
            train_perplexity=float(np.exp(fit.objective - cost / loss.num_examples)),
            train_tokens=loss.num_examples,
            valid=held_out.valid,
            test=held_out.test,
            kneser_ney=self.baseline_figures,
            checksums=self.corpus.checksums,
            notes=self.corpus.notes + self.baseline.notes,
        )
        return Run(model, result, fit.curve)

    def _model(self, config: Config, weights: np.ndarray) -> Model:
        with jax.enable_x64(True):
            log_normalisers = np.asarray(nested.log_normalisers(weights, self.tree))
        return Model(config, self.corpus.vocabulary, self.index, weights, log_normalisers)

    def _held_out(self, model: Model) -> HeldOut:
        valid, test = (
            None if tokens is None else Evaluation.of(model.token_log_probs(tokens), tokens.unknown)
            for tokens in (self.corpus.valid, self.corpus.test)
        )
        assert valid is not None
        return HeldOut(valid, test)


def train(config: Config) -> Run:
    """Trains a model and evaluates it, beside Kneser-Ney. Nothing is written or printed."""
    return Trainer(config, load_corpus(config.data)).train(config)
