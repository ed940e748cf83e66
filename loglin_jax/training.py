"""From a config to a trained model and its figures."""

import dataclasses
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loglin_jax.config import Config
from loglin_jax.core import Penalty
from loglin_jax.evaluation import Evaluation
from loglin_jax.features import functions
from loglin_jax.features.attributes import check_templates
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.features.ngrams import index_ngrams
from loglin_jax.kneser_ney import kneser_ney
from loglin_jax.model import Model
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.fits import Step
from loglin_jax.optim.full_batch import minimize
from loglin_jax.optim.minibatch import descend
from loglin_jax.optim.steepest import steepest
from loglin_jax.problems import GeneralProblem, NestedProblem
from loglin_jax.result import HeldOut, Result
from loglin_jax.text.corpus import Corpus, load_corpus

# An L1 that no gradient overcomes.
HOLDS_AT_ZERO = 1e30


class Run(NamedTuple):
    model: Model
    result: Result
    curve: list[Step]


class Trainer:
    """An indexed corpus, which any number of runs with the same features can share."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        self.corpus = corpus
        index, tree = index_ngrams(corpus.train, len(corpus.vocabulary), config.features.order)
        weights, self.notes = kneser_ney(tree, index.sizes)
        baseline = Model(config, corpus.vocabulary, NgramScorer.of(index, tree, weights), weights)
        self.baseline = self._held_out(baseline)
        self.problem: NestedProblem | GeneralProblem
        if config.is_nested():
            self.problem = NestedProblem(config, corpus, index, tree, weights)
        else:
            del index, tree, weights, baseline
            self.problem = GeneralProblem(config, corpus)

    @np.errstate(over="ignore")  # a run that blows up is reported once, below
    def train(
        self,
        config: Config,
        on_step: Callable[[Step], None] = lambda step: None,
        checkpoint: Path | None = None,
    ) -> Run:
        began = time.perf_counter()
        problem, penalty, tokens = self.problem, self._penalty(config), len(self.corpus.train)
        checksums = self.corpus.checksums | functions.checksums(config)
        checkpoints = Checkpoints(checkpoint, json.dumps([config.to_dict(), checksums]))
        weights, stop_reason, curve = self._fit(config, penalty, on_step, checkpoints)
        scorer = problem.scorer(weights)
        survey = problem.survey(weights, scorer)  # type: ignore[arg-type]
        l1, l2 = penalty
        cost = np.sum(np.abs(weights) * (l1 + np.abs(weights) * l2 / 2), dtype=np.float64)
        model = Model(config, self.corpus.vocabulary, scorer, weights, functions.checksums(config))
        held_out = self._held_out(model)
        result = Result(
            objective=float((survey.loss + cost) / tokens),
            converged=stop_reason == "converged",
            stop_reason=stop_reason,
            gap=curve[-1].gap,
            iterations=curve[-1].iteration,
            num_features=len(weights) - len(problem.held),
            num_nonzero=int(np.count_nonzero(weights)),
            mean_active=float(survey.mean_active),
            indistinct_share=survey.indistinct_share,
            across_lines=any(t.across_lines for t in config.features.templates.values()),
            vocabulary_size=len(self.corpus.vocabulary),
            seconds=time.perf_counter() - began,
            train_perplexity=float(np.exp(survey.loss / tokens)),
            train_tokens=tokens,
            valid=held_out.valid,
            test=held_out.test,
            kneser_ney=self.baseline,
            checksums=checksums,
            notes=self.corpus.notes + self.notes + self._idle_templates(),
        )
        figures = [result.objective, result.train_perplexity, *dataclasses.astuple(result.valid)]
        if not np.isfinite(figures).all():
            raise FloatingPointError("The model's perplexity is not finite. Lower optim.rate.")
        return Run(model, result, curve)

    def _penalty(self, config: Config) -> Penalty:
        names, sizes = zip(*self.problem.spans, strict=True)
        templates = [config.features.templates[name] for name in names]
        exact = np.array([(config.reg.l1 * t.l1, config.reg.l2 * t.l2) for t in templates]).T
        # Kept within float32's range, so that a tiny penalty does not become none.
        l1, l2 = np.repeat(
            np.where(exact > 0, np.clip(exact, 1e-30, 1e24), 0).astype(np.float32), sizes, axis=1
        )
        l1[self.problem.held] = HOLDS_AT_ZERO
        return Penalty(l1, l2)

    def _fit(
        self,
        config: Config,
        penalty: Penalty,
        on_step: Callable[[Step], None],
        checkpoints: Checkpoints,
    ) -> tuple[np.ndarray, str, list[Step]]:
        problem, settings = self.problem, config.optim
        if settings.uses_batches():
            assert isinstance(problem, GeneralProblem)
            loss = problem.batch_loss(config)
            return descend(
                loss, problem.start, penalty, settings, config.seed, on_step, checkpoints
            )
        textbook = settings.name == "steepest"
        fit = minimize(
            problem.loss(),
            np.zeros_like(problem.start) if textbook else problem.start,
            penalty,
            steepest() if textbook else problem.solver,
            tol=settings.tol,
            max_steps=settings.max_steps,
            on_step=on_step,
            checkpoints=checkpoints,
        )
        return fit.weights, fit.stop_reason, fit.curve

    def _held_out(self, model: Model) -> HeldOut:
        valid, test = (
            None if tokens is None else Evaluation.of(model.token_log_probs(tokens), tokens.unknown)
            for tokens in (self.corpus.valid, self.corpus.test)
        )
        assert valid is not None
        return HeldOut(valid, test)

    def _idle_templates(self) -> tuple[str, ...]:
        busy = {name for name, size in self.problem.spans if size}
        idle = dict.fromkeys(name for name, _ in self.problem.spans if name not in busy)
        return (f"These templates have no features in this text: {', '.join(idle)}.",) * bool(idle)


def train(config: Config) -> Run:
    """Trains a model and evaluates it, beside Kneser-Ney. Nothing is written or printed."""
    check_templates(config)
    return Trainer(config, load_corpus(config.data)).train(config)
