"""Defines the interface of a trainer, and how one trains a model that is fitted through a task."""

import abc
import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.records import Fit
from loglin_jax.optim.stopping import kept_epoch
from loglin_jax.runtime import threads
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.processes import ALONE, Processes
from loglin_jax.settings import registry
from loglin_jax.settings.config import FORMAT_2, Config, Paths
from loglin_jax.settings.terms import Table
from loglin_jax.training import choosing, fitting
from loglin_jax.training.dataset import Dataset
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.tasks import named_functions
from loglin_jax.training.tasks.task import Task, TrainingFigures

# What validation data has chosen, such as a number of epochs. A second fit does not choose again.
Chosen = Mapping[str, Any]
RUNAWAYS_NAMED = 8
_NEW_IN_FORMAT_3 = (
    *("table", "reg.sign", "reg.rule", "data.valid_format", "data.test_format"),
    *("dense.word_dropout", "dense.flat_softmax", "dense.attributes"),
)


class Trained(NamedTuple):
    """Holds a model, and what training found out on the way to it."""

    model: Any
    nats: float  # −Σ ln p of the training data
    notes: tuple[str, ...]
    chosen: dict[str, Any]
    figures: dict[str, Any]  # further fields of the result


class Stage(NamedTuple):
    """Holds the task of the last fit, and what was settled on the way to it."""

    task: Task
    notes: tuple[str, ...]
    chosen: dict[str, Any]
    figures: dict[str, Any]


class FurtherData(abc.ABC):
    """Data on which the finished runs of a sweep are evaluated."""

    checksum: str  # which is the same however its files were saved

    @abc.abstractmethod
    def __init__(self, paths: Paths, layout: Mapping[str, Any]) -> None: ...

    @abc.abstractmethod
    def figures(self, model: Any, allow_unknown: bool) -> Evaluation:
        """Returns the model's figures on this data."""

    @abc.abstractmethod
    def baseline_figures(self, model: Any, corpus: Any) -> Evaluation:
        """Returns those of the baseline, when it is trained on the corpus that the model was."""


class Trainer(abc.ABC):
    """Indexes a dataset once, and then trains any config with the same `feature_identity` on it."""

    baseline: ClassVar[str]  # the field of the result that has its baseline
    unit: ClassVar[str]  # what its examples are called
    further_data: ClassVar[type[FurtherData]]
    without_task: ClassVar[str] = ""  # why this kind has no task, if it has none
    indexed: Task

    def __init__(
        self, config: Config, corpus: Dataset, processes: Processes = ALONE, compare: bool = True
    ) -> None:
        """Unless it is to `compare` its models with a baseline, it may skip that baseline."""
        self.corpus, self.processes = corpus, processes
        # By the result's field, the figures of each baseline on each held-out split.
        self.baselines: dict[str, dict[str, Evaluation]] = {}
        self._index(config, compare)

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuses a name or an argument that cannot be used. It needs no data."""
        named_functions.check_config(config)

    @classmethod
    def can_distribute(cls, config: Config) -> bool:
        """Returns whether several processes can share the run."""
        return False

    @classmethod
    @abc.abstractmethod
    def read(cls, config: Config, in_memory: Mapping[str, Iterable[Any]]) -> Dataset:
        """Returns the config's data. What is `in_memory` replaces the files of its split."""

    @classmethod
    @abc.abstractmethod
    def data_identity(cls, config: Config) -> object:
        """Returns a value that is equal for configs of which `read` gives the same."""

    @abc.abstractmethod
    def _index(self, config: Config, compare: bool) -> None:
        """Finds the features, and sets `indexed` and `baselines`."""

    @abc.abstractmethod
    def evaluate(self, model: Any) -> tuple[dict[str, Evaluation], list[list[float]]]:
        """Returns the figures on each held-out split, and each validation block's size and nats."""

    def review(self, config: Config, valid: Evaluation) -> tuple[str, ...]:
        """Returns notes on a model that has these validation figures, or refuses that model."""
        return ()

    def identity(self, config: Config) -> str:
        return identity_of(config, self.corpus)

    def last_stage(self, config: Config, log: RunLog, chosen: Chosen) -> Stage:
        """Does all that comes before the last fit, which here is to settle an open strength."""
        task = self.indexed.with_config(config)
        if config.reg.l2 is not None:
            return Stage(task, (), {}, {})

        def task_at(l2: float) -> Task:
            return task.with_changes({"reg.l2": l2})

        loss = choosing.trials(task_at, log, self.identity(config))
        l2 = chosen.get("l2") or choosing.best_strength(loss)
        note = f"Validation text chose reg.l2={l2:g}."
        if l2 == choosing.STRENGTHS[-1]:
            note = "No strength helps on the validation text, so the old model's weights are kept."
        return Stage(task_at(l2), (note,), {"l2": l2}, {})

    def train(self, config: Config, log: RunLog, chosen: Chosen) -> Trained:
        """Returns the config's model, with what was found on the training data."""
        stage, epochs = self.last_stage(config, log, chosen), chosen.get("epochs")
        if limit := config.reg.max_nonzero:
            from loglin_jax.training.shrinking import shrink  # it imports SciPy's solvers

            task, found = shrink(stage.task, limit, log.watch, epochs)
            note = f"The weakest L1 that meets reg.max_nonzero is {task.config.reg.l1:g}."
            figures = stage.figures | {"found_l1": task.config.reg.l1}
            stage = Stage(task, (note, *stage.notes), stage.chosen, figures)
        else:
            checkpoints = Checkpoints(log.store, self.identity(config), self.processes)
            found = fitting.fit(stage.task, log.watch, checkpoints, epochs=epochs)
        return self._finish(stage, found, log, _measure(stage.task, [found])[0])

    def grouping_key(self, config: Config) -> object:
        """Returns a value that is equal for configs that can `train_together`, or else None."""
        if self.without_task or config.has_dense() or config.reg.max_nonzero or config.reg.center:
            return None
        optim = config.optim
        batches = (config.seed, optim.batch_size) if optim.uses_batches() else ()
        return batches, optim.name, config.reg.name, repr(config.loss)

    def most_together(self, config: Config) -> int:
        """Returns how many runs like this one gain from training together, and fit in memory."""
        task = self.indexed.with_config(config)
        most = task.memory().most_together(len(task.features))
        # A full-batch fit has no batches to share, but leaves a core idle for much of each step.
        return most if config.optim.uses_batches() else min(most, threads.cores(), 2)

    def train_together(self, runs: Sequence[tuple[Config, RunLog]]) -> dict[int, Trained]:
        """Returns, by their places, what `train` would for the runs that do not diverge."""
        stages = [self.last_stage(config, log, {}) for config, log in runs]
        fits = fitting.fit_together(
            [
                (stage.task, log.watch, Checkpoints(log.store, self.identity(config)))
                for stage, (config, log) in zip(stages, runs, strict=True)
            ]
        )
        done, trained = {k: found for k, found in enumerate(fits) if found}, {}
        for k, measured in zip(done, _measure(stages[0].task, list(done.values())), strict=True):
            with contextlib.suppress(FloatingPointError):
                trained[k] = self._finish(stages[k], done[k], runs[k][1], measured)
        return trained

    def _finish(self, stage: Stage, found: Fit, log: RunLog, measured: TrainingFigures) -> Trained:
        task, config, weights = stage.task, stage.task.config, found.weights["sparse"]
        log.add(found.curve)
        try:
            model = task.model(task.fixed | found.weights)
        except InputError as error:  # the fit is at fault, and not what was given
            raise FloatingPointError(str(error)) from None
        with jax.enable_x64(weights.dtype == np.float64):
            objective = (measured.loss + float(task.penalty(found.weights))) / task.num_tokens()
        _refuse_divergence(task, measured.nats, objective)
        figures = {
            "objective": objective,
            "converged": found.converged,
            "stop_reason": found.stop_reason,
            "gap": found.curve[-1].gap,
            "iterations": log.curve[-1].iteration,
            "num_features": len(weights) - len(task.features.gaps),
            "num_nonzero": int(np.count_nonzero(weights)),
            "mean_active": measured.mean_active,
            "indistinct_share": measured.indistinct_share,
        }
        notes, chosen = [], dict(stage.chosen)
        busy = {span.template for span in task.features.spans if span.size}
        if idle := [name for name in task.features.templates if name not in busy]:
            notes.append(f"These templates have no features in this data: {', '.join(idle)}.")
        if found.runaway:
            names = [feature.name for feature in model.features(found.runaway[:RUNAWAYS_NAMED])]
            more = len(found.runaway) - len(names)
            notes.append(
                f"The data are separable, so these weights grow without end: {', '.join(names)}"
                f"{f' and {more:,} more' if more else ''}. They have no standard errors, and nor "
                "have the others. An L2 penalty stops them: set reg.l2 to 0.1 or more."
            )
        if objective < 0:
            notes.append("J is below zero. Check the sign of the loss and the penalty.")
        if config.optim.uses_batches():
            chosen["epochs"] = kept_epoch(found.curve, config.optim.patience)
        return Trained(
            model, measured.nats, (*notes, *stage.notes), chosen, figures | stage.figures
        )


def identity_of(config: Config, corpus: Dataset) -> str:
    """Returns all that one fit depends on, by which its checkpoints and stages are found."""
    values = identifying_values(config.with_paths(os.path.basename))
    for key in FORMAT_2:  # the checksums say which files they are, and how they were read
        del values["data"][key.removeprefix("data.")]
    return json.dumps([values, corpus.checksums | registry.checksums(config)])


def identifying_values(config: Config) -> dict[str, Any]:
    """Returns the config without its unused new keys, so that format 2's checkpoints are found."""
    values = config.to_dict()
    for key in _NEW_IN_FORMAT_3:
        section, _, name = key.rpartition(".")
        held = values[section] if section else values
        if held[name] is False or held[name] in (None, {}, [], (), Table().to_dict()):
            del held[name]
    return values


def require_finite(*figures: float) -> None:
    if not np.isfinite(figures).all():
        raise FloatingPointError("The model's perplexity is not finite. Lower optim.rate.")


def _measure(task: Task, fits: Sequence[Fit]) -> list[TrainingFigures]:
    with jax.enable_x64(True), np.errstate(all="ignore"):  # a fit that blew up is refused next
        return task.measure([found.weights for found in fits])


def _refuse_divergence(task: Task, nats: float, objective: float) -> None:
    """Refuses a fit that is far worse than guessing, where a setting can have made it so."""
    config, outputs, remedies = task.config, len(task.vocabulary), []
    with np.errstate(over="ignore"):
        require_finite(perplexity := np.exp(nats / task.num_tokens()), objective)
    if config.optim.uses_batches():
        remedies.append("Lower optim.rate.")
    if config.loss.name or config.reg.name:
        remedies.append("Check the sign of the loss and the penalty.")
    if remedies and perplexity > (outputs**2 if config.reg.center else 2 * outputs):
        raise FloatingPointError(
            f"Training diverged: its perplexity is {perplexity:.3g}, where guessing among the "
            f"words would give {outputs:,}. {' '.join(remedies)}"
        )
