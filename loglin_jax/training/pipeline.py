"""Does a whole run, from a config to a model and its figures. `Pipeline.run` has the steps."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from loglin_jax.models.loading import read_outline
from loglin_jax.optim.records import OnStep, Step
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.runtime.processes import ALONE, Processes
from loglin_jax.runtime.store import Store
from loglin_jax.settings import kinds, registry
from loglin_jax.settings.config import Config, Paths, refuse_unused_keys
from loglin_jax.training import adaptation
from loglin_jax.training.dataset import Dataset
from loglin_jax.training.result import Final, HeldOut, Result, Run
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.tasks.task import Task
from loglin_jax.training.trainers.trainer import Trained, Trainer, identity_of

Sentences = Iterable[str] | None

NOT_REFITTED = "The model of this run has not seen the text that was held out."


def train(
    config: Config,
    on_step: OnStep | None = None,
    *,
    train: Sentences = None,
    valid: Sentences = None,
    test: Sentences = None,
    distributed: bool = False,
) -> Run:
    """Trains a model and evaluates it, beside Kneser-Ney. Nothing is written or printed.

    If text was held out for that, the model is fitted again on all of it, and returned.
    `on_step` is called with each step's figures. Sentences replace the config's for that split.
    With `distributed`, all the processes that `jax.distributed` has joined train it together.
    """
    if not (on_step is None or callable(on_step)):
        raise InputError("on_step must be a function. Give sentences by keyword, as train=[...].")
    config, pipeline = _with_data(config, {"train": train, "valid": valid, "test": test})
    if distributed:
        pipeline.distribute(config)
    model, record = pipeline.run(config, RunLog(on_step))
    return Run(model, record.result, record.curve)


def adapt(
    path: PathLike, text: Paths = (), changes: Mapping[str, Any] | None = None, **options: Any
) -> Run:
    """Trains on `text`, with the model at `path` as the centre. It takes the options of `train`."""
    return train(
        adaptation.adapting_config(path, {"data.train": text, **(changes or {})}), **options
    )


def prepare(
    config: Config, *, train: Sentences = None, valid: Sentences = None, test: Sentences = None
) -> Task:
    """Reads and indexes the texts, and returns the task. Sentences replace the config's text."""
    config, pipeline = _with_data(config, {"train": train, "valid": valid, "test": test})
    kind = trainer_class(config)
    if kind.without_task:
        raise InputError(kind.without_task)
    return kind(config, pipeline.corpus(config), compare=False).indexed


def trainer_class(config: Config) -> type[Trainer]:
    """Returns the trainer of the config's kind. Templates that are adapted stay templates."""
    is_of_templates = config.reg.center and read_outline(config.reg.center)[0] == "templates"
    return kinds.trainer_class("templates" if is_of_templates else config.kind)


class RunRecord(NamedTuple):
    """Holds all that a run reports, besides its model."""

    result: Result
    curve: list[Step]
    blocks: list[list[float]]  # the size and the nats of each block of the validation data


class Pipeline:
    """Does runs in turn, and keeps the last dataset and trainer for those that can share them."""

    def __init__(
        self,
        in_memory: Mapping[str, Iterable[Any]] | None = None,
        say: Callable[[str], None] = lambda message: None,
        on_read: Callable[[int], None] = lambda size: None,
    ) -> None:
        self._in_memory, self._say, self._on_read = in_memory or {}, say, on_read
        self._corpus: tuple[object, Dataset] | None = None
        self._trainer: tuple[object, Trainer] | None = None
        self._trained: dict[str, tuple[Trained, list[Step]]] = {}  # by `train_together`
        self.processes = ALONE

    def run(self, config: Config, log: RunLog) -> tuple[Any, RunRecord]:
        """Returns the model, and the record of a fit with validation data.

        If that data was held out, the model is of a second fit, on all the data.
        """
        corpus = self.corpus(config)
        if not (config.data.refit and corpus.whole):
            return self._first_fit(config, log)
        entry = log.store.load("fit", identity_of(config, corpus))
        self.processes.require_same("the fits that are done", bool(entry), "Start them again.")
        if entry:
            curve = [Step(*step) for step in entry["curve"]]
            first = RunRecord(Result.from_dict(entry["result"]), curve, entry["blocks"])
            log.add(curve)
        else:
            first = self._first_fit(config, log)[1]
            self.keep_first_fit(config, log.store, first)
        self._trainer = None  # so that the second fit can take its memory
        model, result = self._second_fit(config, corpus.whole(), log, first.result)
        return model, first._replace(result=result)

    def corpus(self, config: Config) -> Dataset:
        """Returns the config's data, read and split."""
        kind = trainer_class(config)
        if not self._corpus or self._corpus[0] != kind.data_identity(config):
            self._corpus = kind.data_identity(config), kind.read(config, self._in_memory)
            self._on_read(self._corpus[1].size)
        return self._corpus[1]

    def trainer(self, config: Config) -> Trainer:
        """Returns the config's trainer, which has indexed its data."""
        if not self._trainer or self._trainer[0] != config.feature_identity():
            self._trainer, corpus = None, self.corpus(config)  # the old index is freed first
            self._say(f"Indexing {corpus.size:,} {trainer_class(config).unit}")
            trainer = trainer_class(config)(config, corpus, self.processes)
            self._trainer = config.feature_identity(), trainer
        return self._trainer[1]

    def distribute(self, config: Config) -> None:
        """Shares this run among the processes that `jax.distributed` has joined."""
        if not jax.distributed.is_initialized():
            raise InputError(
                "No processes are joined. First call jax.distributed.initialize in each."
            )
        if not trainer_class(config).can_distribute(config):
            raise InputError(
                "Several processes can share a model like rich, but not flat n-grams, a baseline, "
                "a dense term or a mixture. Train this one in one process."
            )
        self.processes = Processes.joined_by_jax()
        identity = identity_of(config, self.corpus(config))
        remedy = "Give each the same command, and the same files."
        self.processes.require_same("their config or their text", identity, remedy)

    def train_together(self, runs: Sequence[tuple[Config, RunLog]]) -> None:
        """Does the first fits of runs with one `grouping_key` together, and keeps them."""
        trained = self.trainer(runs[0][0]).train_together(runs)
        self._trained = {repr(runs[k][0]): (x, runs[k][1].curve) for k, x in trained.items()}

    def keep_first_fit(self, config: Config, store: Store, first: RunRecord) -> None:
        """Stores the record of a first fit, from which `run` goes straight on to the second."""
        values = first._asdict() | {"result": first.result.to_dict()}
        store.save("fit", identity_of(config, self.corpus(config)), **values)

    def _first_fit(self, config: Config, log: RunLog) -> tuple[Any, RunRecord]:
        """Returns the model that never saw the validation data, and its record."""
        trainer, corpus = self.trainer(config), self.corpus(config)
        began = time.perf_counter()
        if repr(config) in self._trained:
            trained, curve = self._trained.pop(repr(config))
            log.add(curve)
            began -= curve[-1].seconds
        else:
            trained = trainer.train(config, log, chosen={})
        held_out, blocks = trainer.evaluate(trained.model)
        notes = [*corpus.notes, *trained.notes, *trainer.review(config, held_out["valid"])]
        if corpus.whole and not config.data.refit:
            notes.append(NOT_REFITTED)
        baselines: dict[str, Any] = {k: HeldOut(**x) for k, x in trainer.baselines.items()}
        result = Result(
            across_lines=config.across_lines(),
            vocabulary_size=len(corpus.vocabulary),
            seconds=time.perf_counter() - began,
            train_perplexity=math.exp(trained.nats / corpus.total_weight),
            train_tokens=corpus.size,
            valid=held_out["valid"],
            test=held_out.get("test"),
            checksums=corpus.checksums | registry.checksums(config),
            notes=tuple(dict.fromkeys(notes)),
            chosen=trained.chosen,
            **baselines,
            **trained.figures,
        )
        return trained.model, RunRecord(result, list(log.curve), blocks)

    def _second_fit(
        self, config: Config, corpus: Dataset, log: RunLog, first: Result
    ) -> tuple[Any, Result]:
        """Returns the model of all the data, and the first fit's result with `final` added."""
        self._say(f"Fitting again, on all {corpus.size:,} {trainer_class(config).unit}")
        has_test = "test" in corpus.held_out
        trainer = trainer_class(config)(config, corpus, self.processes, compare=has_test)
        began = time.perf_counter()
        trained = trainer.train(config, log, first.chosen)
        figures: dict[str, Any] = trained.figures | {"log_likelihood": -trained.nats}
        if has_test:
            figures["test"] = trainer.evaluate(trained.model)[0]["test"]
            figures[f"{trainer.baseline}_test"] = trainer.baselines[trainer.baseline]["test"]
        kept = figures.keys() & {field.name for field in dataclasses.fields(Final)}
        final = Final(
            train_tokens=corpus.size,
            vocabulary_size=len(corpus.vocabulary),
            seconds=time.perf_counter() - began,
            notes=tuple(note for note in trained.notes if note not in first.notes),
            **{name: figures[name] for name in kept},
        )
        notes = tuple(note for note in first.notes if note != NOT_REFITTED)
        return trained.model, dataclasses.replace(first, final=final, notes=notes)


def _with_data(config: Config, splits: Mapping[str, Sentences]) -> tuple[Config, Pipeline]:
    """Returns the checked config, without the files that these splits replace, and its pipeline."""
    if not isinstance(config, Config):
        raise InputError(f"{config!r:.40} is not a Config. Get one from experiments.load_config.")
    given = {split: lines for split, lines in splits.items() if lines is not None}
    config = config.replace({f"data.{split}": () for split in given})
    if "train" in given:
        config = config.replace({"data.name": None})
    kinds.check(config)
    refuse_unused_keys(config)
    return config, Pipeline(given)
