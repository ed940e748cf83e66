"""From a config to a trained model and its figures."""

import dataclasses
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loglin_jax.baselines.models import Counts
from loglin_jax.config import Config
from loglin_jax.core import Penalty
from loglin_jax.evaluation import Evaluation
from loglin_jax.features import functions
from loglin_jax.features.attributes import check_templates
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
        counts = Counts(corpus, config.features.order)
        baseline, self._notes = counts.model(config, "kneser_ney")
        self._kneser_ney, self._kneser_ney_cache = self._held_out(baseline), None
        if config.across_lines() or config.baseline.name:
            self._kneser_ney_cache = self._held_out(counts.with_cache(baseline))
        self._last_optimum: np.ndarray | None = None
        self.problem: NestedProblem | GeneralProblem
        if config.baseline.name:
            self._counts = counts
        elif config.is_nested():
            self.problem = NestedProblem(
                config, corpus, counts.index, counts.tree, baseline.weights
            )
        else:
            del counts, baseline
            self.problem = GeneralProblem(config, corpus)

    @np.errstate(over="ignore")  # a run that blows up is reported once, in `_result`
    def train(
        self,
        config: Config,
        on_step: Callable[[Step], None] = lambda step: None,
        checkpoint: Path | None = None,
    ) -> Run:
        began = time.perf_counter()
        if config.baseline.name:
            model, notes = self._counts.model(config, config.baseline.name)
            loss = -model.token_log_probs(self.corpus.train).sum()
            return Run(model, self._result(model, loss, began, notes), [])

        checkpoints = Checkpoints(
            checkpoint, json.dumps([config.to_dict(), self._checksums(config)])
        )
        weights, stop_reason, curve = self.fit(config, on_step, checkpoints)
        scorer = self.problem.scorer(weights)
        survey = self.problem.survey(weights, scorer)  # type: ignore[arg-type]
        l1, l2 = self.penalty(config)
        cost = np.sum(np.abs(weights) * (l1 + np.abs(weights) * l2 / 2), dtype=np.float64)
        model = Model(config, self.corpus.vocabulary, scorer, weights, functions.checksums(config))
        result = dataclasses.replace(
            self._result(model, survey.loss, began, self._idle_templates()),
            objective=float((survey.loss + cost) / len(self.corpus.train)),
            converged=stop_reason == "converged",
            stop_reason=stop_reason,
            gap=curve[-1].gap,
            iterations=curve[-1].iteration,
            num_features=len(weights) - len(self.problem.held),
            num_nonzero=int(np.count_nonzero(weights)),
            mean_active=float(survey.mean_active),
            indistinct_share=survey.indistinct_share,
        )
        return Run(model, result, curve)

    def penalty(self, config: Config) -> Penalty:
        """The strengths for each weight."""
        names, sizes = zip(*self.problem.spans, strict=True)
        templates = [config.features.templates[name] for name in names]
        exact = np.array([(config.reg.l1 * t.l1, config.reg.l2 * t.l2) for t in templates]).T
        # Kept within float32's range, so that a tiny penalty does not become none.
        strengths = np.where(exact > 0, np.clip(exact, 1e-30, 1e24), 0).astype(np.float32)
        l1, l2 = np.repeat(strengths, sizes, axis=1)
        l1[self.problem.held] = HOLDS_AT_ZERO
        return Penalty(l1, l2)

    def fit(
        self,
        config: Config,
        on_step: Callable[[Step], None] = lambda step: None,
        checkpoints: Checkpoints | None = None,
    ) -> tuple[np.ndarray, str, list[Step]]:
        """The weights, why fitting stopped, and its curve."""
        problem, settings, penalty = self.problem, config.optim, self.penalty(config)
        checkpoints = checkpoints or Checkpoints()
        if settings.uses_batches():
            assert isinstance(problem, GeneralProblem)
            loss = problem.batch_loss(config)
            return descend(
                loss, problem.start, penalty, settings, config.seed, on_step, checkpoints
            )
        solver, start = problem.solver, problem.start
        if settings.name == "steepest":
            solver, start = steepest(), np.zeros_like(start)
        # Only a run that will converge is sure to end in the same place from a warm start.
        elif self._last_optimum is not None and np.all(penalty.l2) and settings.max_steps >= 100:
            start = self._last_optimum
        fit = minimize(
            problem.loss(),
            start,
            penalty,
            solver,
            tol=settings.tol,
            max_steps=settings.max_steps,
            on_step=on_step,
            checkpoints=checkpoints,
        )
        self._last_optimum = fit.weights if fit.converged else None
        return fit.weights, fit.stop_reason, fit.curve

    def forget(self) -> None:
        """Makes the next run start cold."""
        self._last_optimum = None

    def _result(self, model: Model, loss: float, began: float, notes: tuple[str, ...]) -> Result:
        held_out, across_lines = self._held_out(model), model.config.across_lines()
        train_perplexity = float(np.exp(loss / len(self.corpus.train)))
        scored = [figures.perplexity for figures in (held_out.valid, held_out.test) if figures]
        if not np.isfinite([train_perplexity, *scored]).all():
            raise FloatingPointError("The model's perplexity is not finite. Lower optim.rate.")
        return Result(
            across_lines=across_lines,
            vocabulary_size=len(self.corpus.vocabulary),
            seconds=time.perf_counter() - began,
            train_perplexity=train_perplexity,
            train_tokens=len(self.corpus.train),
            valid=held_out.valid,
            test=held_out.test,
            kneser_ney=self._kneser_ney,
            kneser_ney_cache=self._kneser_ney_cache if across_lines else None,
            checksums=self._checksums(model.config),
            notes=tuple(dict.fromkeys(self.corpus.notes + self._notes + notes)),
        )

    def _checksums(self, config: Config) -> dict[str, str]:
        return self.corpus.checksums | functions.checksums(config)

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
