"""From a config to a trained model and its figures."""

import dataclasses
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from loglin_jax import memory
from loglin_jax.adaptation import Centred, adapting_config, load_center, load_corpus_to_adapt
from loglin_jax.baselines.models import Counts
from loglin_jax.config import Config, Paths
from loglin_jax.core import Penalty
from loglin_jax.errors import InputError
from loglin_jax.evaluation import Evaluation
from loglin_jax.features import functions
from loglin_jax.features.attributes import check_templates
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.files import PathLike
from loglin_jax.model import Model
from loglin_jax.optim.blockwise import Strengths
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.fits import Fit, Step
from loglin_jax.optim.full_batch import minimize
from loglin_jax.optim.minibatch import descend
from loglin_jax.optim.steepest import steepest
from loglin_jax.problems import GeneralProblem, NestedProblem
from loglin_jax.result import HeldOut, Result
from loglin_jax.text.corpus import Corpus, load_corpus

# An L1 that no gradient overcomes.
HOLDS_AT_ZERO = 1e30
# Which weights are zero settles later than J does.
SHRINKING_TOL = 1e-6


class Run(NamedTuple):
    model: Model
    result: Result
    curve: list[Step]


class Trainer:
    """An indexed corpus, which any number of runs with the same features can share."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        self.corpus = corpus
        memory.check_index(config, len(corpus.train))
        counts = Counts(corpus, config.features.order)
        memory.check_index(config, len(corpus.train), sum(counts.index.sizes))
        baseline, self._notes = counts.model(config, "kneser_ney")
        self._kneser_ney, self._kneser_ney_cache = self._held_out(baseline), None
        if config.across_lines() or config.baseline.name:
            self._kneser_ney_cache = self._held_out(counts.with_cache(baseline))
        self._last_optimum: np.ndarray | None = None
        self.problem: NestedProblem | GeneralProblem | Centred
        if config.baseline.name:
            self._counts = counts
            return
        old: Any = None
        if config.reg.center:
            model = load_center(config)
            old, before = (model.scorer, model.weights), self._held_out(model).valid
            self._notes += (f"Before adapting, validation perplexity was {before.perplexity:.2f}.",)
        if isinstance(old[0], NgramScorer) if old else config.is_nested():
            self.problem = NestedProblem(
                config, corpus, counts.index, counts.tree, baseline.weights, old
            )
        else:
            del counts, baseline
            self.problem = GeneralProblem(config, corpus, old)
        if old:
            self.problem = Centred(self.problem)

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

        notes = self._idle_templates()
        if config.reg.max_nonzero:
            config, fit = self._shrink(config, config.reg.max_nonzero, on_step)
            notes += (f"The weakest L1 that meets reg.max_nonzero is {config.reg.l1:g}.",)
        else:
            identity = json.dumps([config.to_dict(), self._checksums(config)])
            fit = self.fit(config, on_step, Checkpoints(checkpoint, identity))
        weights = fit.weights
        cost = self.strengths(config).cost(weights)
        if isinstance(self.problem, Centred):
            weights = weights + self.problem.center
        survey = self.problem.survey(weights)
        scorer, kept = survey.scorer, weights
        if config.reg.max_nonzero:
            scorer, kept = scorer.without_zeros(weights)
        model = Model(config, self.corpus.vocabulary, scorer, kept, functions.checksums(config))
        result = dataclasses.replace(
            self._result(model, survey.loss, began, notes),
            objective=float((survey.loss + cost) / len(self.corpus.train)),
            converged=fit.converged,
            stop_reason=fit.stop_reason,
            gap=fit.curve[-1].gap,
            iterations=fit.iterations,
            num_features=len(weights) - len(self.problem.held),
            num_nonzero=int(np.count_nonzero(weights)),
            found_l1=config.reg.l1 if config.reg.max_nonzero else None,
            mean_active=float(survey.mean_active),
            indistinct_share=survey.indistinct_share,
        )
        return Run(model, result, fit.curve)

    def _shrink(
        self, config: Config, limit: int, on_step: Callable[[Step], None]
    ) -> tuple[Config, Fit]:
        from loglin_jax.shrinking import weakest_l1

        def fit(l1: float) -> Fit:
            tol = min(config.optim.tol, SHRINKING_TOL)
            return self.fit(config.replace({"reg.l1": l1, "optim.tol": tol}), on_step)

        spans, templates = self.problem.spans, config.features.templates
        exempt = [span for span in spans if not templates[span.template].l1]
        if (free := sum(span.size for span in exempt)) > limit:
            raise InputError(
                f"reg.max_nonzero is {limit:,}, but {free:,} weights bear no L1. Raise it, or "
                f"raise features.templates.{exempt[-1].template}.l1 above 0."
            )
        fits_anyway = spans[-1].stop - len(self.problem.held) <= limit
        l1, found = (0.0, fit(0.0)) if fits_anyway else weakest_l1(fit, limit)
        return config.replace({"reg.l1": l1}), found

    def strengths(self, config: Config) -> Strengths:
        spans, by_template = self.problem.spans, config.strengths()
        exact = np.array([by_template[span.template] for span in spans]).T
        # Kept within float32's range, so that a tiny penalty does not become none.
        l1, l2 = np.where(exact > 0, np.clip(exact, 1e-30, 1e24), 0).astype(np.float32)
        return Strengths([span.size for span in spans], l1, l2)

    def penalty(self, config: Config) -> Penalty:
        """The strengths for each weight."""
        penalty = self.strengths(config).per_weight()
        np.put(np.asarray(penalty.l1), self.problem.held, HOLDS_AT_ZERO)
        return penalty

    def fit(
        self,
        config: Config,
        on_step: Callable[[Step], None] = lambda step: None,
        checkpoints: Checkpoints | None = None,
    ) -> Fit:
        """With `reg.center`, its weights are the change from the old model's."""
        problem, settings = self.problem, config.optim
        checkpoints = checkpoints or Checkpoints()
        memory.check_fit(config, len(self.corpus.train), problem.spans[-1].stop)
        if settings.uses_batches():
            assert not isinstance(problem, NestedProblem)
            loss, strengths = problem.batch_loss(config), self.strengths(config)
            return descend(
                loss, problem.start, strengths, settings, config.seed, on_step, checkpoints
            )
        solver, start, penalty = problem.solver, problem.start, self.penalty(config)
        if settings.name == "steepest":
            solver, start = steepest(), np.zeros_like(start)
        # Only a run that will converge is sure to end in the same place from a warm start.
        elif self._last_optimum is not None and np.all(penalty.l2) and settings.max_steps >= 100:
            start = self._last_optimum
        penalty = jax.device_put(penalty)  # frees the host's copy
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
        return fit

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
        valid, test = self.corpus.valid, self.corpus.test
        self.valid_log_probs = model.token_log_probs(valid)  # of the latest model
        return HeldOut(
            Evaluation.of(self.valid_log_probs, valid.unknown),
            None if test is None else Evaluation.of(model.token_log_probs(test), test.unknown),
        )

    def _idle_templates(self) -> tuple[str, ...]:
        busy = {span.template for span in self.problem.spans if span.size}
        idle = dict.fromkeys(name for name, *_ in self.problem.spans if name not in busy)
        return (f"These templates have no features in this text: {', '.join(idle)}.",) * bool(idle)


def train(config: Config) -> Run:
    """Trains a model and evaluates it, beside Kneser-Ney. Nothing is written or printed."""
    check_templates(config)
    corpus = load_corpus_to_adapt(config) if config.reg.center else load_corpus(config.data)
    return Trainer(config, corpus).train(config)


def adapt(path: PathLike, text: Paths, changes: Mapping[str, Any] | None = None) -> Run:
    """Trains on `text`, with the model at `path` as the centre of the penalty."""
    return train(adapting_config(path, {"data.train": text, **(changes or {})}))
