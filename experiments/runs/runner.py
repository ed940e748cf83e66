"""Doing runs, each into a folder of its own."""

import contextlib
import csv
import dataclasses
import io
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loglin_jax.inference import significance
from loglin_jax.models import model_file
from loglin_jax.runtime import machine, threads
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike, write_json, write_text
from loglin_jax.settings import registry
from loglin_jax.settings.config import Config, refuse_idle
from loglin_jax.text.corpus import Corpus, load_corpus
from loglin_jax.training.result import Result

from .. import process, tables
from . import live_curves, ownership, provenance, run_files, run_store

if TYPE_CHECKING:
    from loglin_jax.models.model import Model
    from loglin_jax.optim.records import Step
    from loglin_jax.runtime.lockstep import Stream
    from loglin_jax.runtime.processes import Processes
    from loglin_jax.training.pipeline import Setup
    from loglin_jax.training.stage_records import Folders

# Runs that go together leave some memory to others. More of them would save little more time.
USED_MEMORY, MOST_IN_STEP = 0.7, 16
WRITTEN = *run_files.RUN, run_files.CHECKPOINT


def train(
    config: Config,
    workdir: PathLike,
    *,
    tensorboard: bool = False,
    progress: bool = False,
    distributed: bool = False,
) -> Result:
    """Trains into `workdir`. If that run is already there and finished, returns its result.

    With `distributed`, all the processes that `jax.distributed` has joined train it together.
    """
    check(config)
    runner = Runner(progress, tensorboard=tensorboard)
    config, folder = run_files.with_absolute_paths(config), Path(workdir)
    if (folder / run_files.CONFIG).is_file():
        stored = run_store.read_config(folder)
        config = config.continuing(stored)
        # A sweep's runs stay held-out fits, and with validation text the key does nothing.
        in_sweep = (folder.parent / run_files.SWEEP).exists()
        if config.data.refit != stored.data.refit and (in_sweep or not runner.corpus(config).whole):
            config = config.replace({"data.refit": stored.data.refit})
    else:
        run_files.refuse_taken(folder, run_files.TUNING)
    refuse_idle(config)
    result = runner.finished(config, folder)
    is_damaged = result and not model_file.is_whole(folder / run_files.MODEL)
    if distributed:
        from loglin_jax.training import pipeline

        processes = runner.processes = pipeline.processes_for(config, runner.corpus(config))
        remedy = "Give them a --workdir that they all can see."
        processes.require_same("whether the run is finished", (bool(result), is_damaged), remedy)
        if processes.number and (is_damaged or not result):  # only the first writes
            runner.progress = False
            return runner.fit(config, folder)[1].result
    if is_damaged:
        ownership.delete(folder, run_files.MODEL)  # so that it is trained again
    return runner.run(config, folder)


def check(config: Config) -> None:
    from loglin_jax.training.named_functions import check_config

    check_config(config)


def stage_folders(folder: Path, in_sweep: bool = False) -> "Folders":
    from loglin_jax.training.stage_records import Folders

    return Folders(
        folder / run_files.STAGES, folder.parent / run_files.STAGES if in_sweep else None
    )


def block_losses(log_probs: np.ndarray, place: np.ndarray) -> list[dict[str, float]]:
    """The tokens and the loss, in nats, of each block of whole sentences."""
    by_token = np.array([np.ones(len(place)), -log_probs])
    blocks = significance.in_blocks(significance.by_sentence(by_token, place))
    return [{"tokens": int(size), "loss_nats": loss} for size, loss in blocks.T.tolist()]


class FirstFit(NamedTuple):
    """What a run stores of its fit with validation text, but for the model."""

    result: Result
    curve: list[dict[str, Any]]
    blocks: list[dict[str, Any]]

    @classmethod
    def of_run(cls, folder: Path, result: Result) -> "FirstFit":
        tables = (_read_rows(folder / name) for name in (run_files.CURVE, run_files.BLOCKS))
        return cls(result, *tables)

    @classmethod
    def read(cls, path: Path) -> "FirstFit | None":
        """Returns None if it is missing or damaged, so that the fit is done again."""
        with contextlib.suppress(InputError):
            record = run_store.read_record(path, "")
            return cls(Result.from_dict(record["result"]), record["curve"], record["blocks"])
        return None

    def write(self, path: Path) -> None:
        run_store.write_record(path, self._asdict() | {"result": self.result.to_dict()})


def _read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8-sig") if path.exists() else io.StringIO() as file:
        return [
            {k: json.loads(x or "null") for k, x in row.items()} for row in csv.DictReader(file)
        ]


class Runner:
    """Does runs in turn, keeping the last corpus and index for those that can share them."""

    def __init__(
        self,
        progress: bool,
        on_step: "Callable[[Step], None] | None" = None,
        tensorboard: bool = False,
    ) -> None:
        self.progress, self._on_step, self.tensorboard = progress, on_step, tensorboard
        if tensorboard:
            live_curves.library()  # so that it is missed before any work
        self._corpus: tuple[object, Corpus] | None = None
        self._setup: tuple[object, Setup] | None = None
        self.processes: Processes | None = None  # if they share each run
        # For a folder that is in use. A companion would hold up the others, and be deaf to Ctrl-C.
        self._may_wait = True

    def corpus(self, config: Config) -> Corpus:
        key: object = dataclasses.replace(config.data, refit=True)  # which changes no text
        if config.reg.center:  # the old model must have this config's features
            key = (
                key,
                config.reg.center,
                config.features,
                config.softmax,
                config.dense,
                config.optim,
            )
        if self._corpus is None or self._corpus[0] != key:
            if config.reg.center:
                from loglin_jax.training.adaptation import load_corpus_to_adapt

                self._corpus = key, load_corpus_to_adapt(config)
            else:
                self._corpus = key, load_corpus(config.data)
            process.suit_allocation_to(self._corpus[1].size)
        return self._corpus[1]

    def seen_by_model(self, config: Config) -> Corpus:
        """Returns the corpus that the saved model of such a run is fitted on."""
        corpus = self.corpus(config)
        return corpus.whole() if corpus.whole and config.data.refit else corpus

    def setup(self, config: Config) -> "Setup":
        from loglin_jax.training.pipeline import set_up

        if self._setup is None or self._setup[0] != config.feature_identity():
            self._setup = None  # frees the old index before the new one is built
            corpus = self.corpus(config)
            self.say(f"Indexing {corpus.size:,} tokens")
            self._setup = config.feature_identity(), set_up(config, corpus)
        return self._setup[1].among(self.processes) if self.processes else self._setup[1]

    def most_at_once(self, config: Config) -> int:
        """How many runs like this one, on its index, gain from going together and fit in memory."""
        from loglin_jax.training import memory
        from loglin_jax.training.nested_corpus import NestedCorpus

        source: Any = self.setup(config).source
        shared = memory.to_fit(config, len(source.corpus.counted), len(source.info))
        if isinstance(source, NestedCorpus):  # whose fit leaves a core idle for much of each step
            return 2 if threads.cores() > 1 and 3 * shared < machine.installed_memory() else 1
        spare = USED_MEMORY * machine.installed_memory() - shared
        return int(
            np.clip(1 + spare // memory.for_another_run(config, len(source.info)), 1, MOST_IN_STEP)
        )

    def companion(
        self, on_step: "Callable[[Step], None]", stream: "Stream | None", progress: bool
    ) -> "Runner":
        """It shares this one's corpus and index; and with a `stream`, other companions' chunks."""
        assert self._setup
        other, (identity, setup) = Runner(progress, on_step, self.tensorboard), self._setup
        other._setup = identity, setup.in_step(stream) if stream else setup
        other._corpus, other._may_wait = self._corpus, False
        return other

    def finished(self, config: Config, folder: Path) -> Result | None:
        """This run's stored result, if any. Refuses a folder that holds something else."""
        if folder.is_file():
            raise InputError(f"{folder} is a file, so cannot be made a folder. Change --workdir.")
        if not (folder / run_files.CONFIG).exists():
            run_files.refuse_taken(
                folder, run_files.SWEEP, run_files.STUDY, *run_files.RUN, lacking=run_files.CONFIG
            )
            ownership.refuse_foreign(folder, *WRITTEN)
            return None
        stored, result = run_store.read_config(folder), run_store.trusted_result(folder)
        anywhere = run_files.without_paths if result else run_files.without_folders
        run_files.refuse_differences(folder, anywhere(stored).flat(), anywhere(config).flat())
        if result:
            now = self.corpus(config).checksums | registry.checksums(config)
            run_files.refuse_changed(folder, result.checksums, now)
        whole = run_store.result_unless_lost(folder)
        if whole and (folder / run_files.MODEL).exists():
            return whole
        ownership.refuse_foreign(folder, *WRITTEN)
        return None

    def run(
        self, config: Config, folder: Path, label: str = "Training", in_sweep: bool = False
    ) -> Result:
        if result := self.finished(config, folder):
            self.say(f"{folder} is already finished")
            return result
        if not (folder / run_files.STAGES).exists():
            self.setup(config)  # what it refuses is refused before anything is written
        with ownership.locked(folder, wait=in_sweep and self._may_wait):
            if result := self.finished(config, folder):  # another process may have been quicker
                return result
            with ownership.writing(folder, *WRITTEN):
                # A run that has lost a file still has these.
                ownership.delete(folder, run_files.RESULT, run_files.EVALUATIONS)
                write_json(folder / run_files.CONFIG, config.to_dict())
                model, (result, curve, blocks) = self.fit(config, folder, label, in_sweep)
                model.save(folder / run_files.MODEL)
                if curve:
                    write_text(folder / run_files.CURVE, tables.as_csv(curve))
                write_text(folder / run_files.BLOCKS, tables.as_csv(blocks))
                count = self.processes.count if self.processes else 1
                write_json(folder / run_files.PROVENANCE, provenance.describe(count))
                run_store.write_result(folder, result)
                ownership.delete(folder, run_files.CHECKPOINT)
            stage_folders(folder).clear()
        return result

    def fit(
        self, config: Config, folder: Path, label: str = "Training", in_sweep: bool = False
    ) -> "tuple[Model, FirstFit]":
        """Fits with validation text and, if that was held out, again on all the text.

        The first fit's figures are kept until the second ends, and each fit has checkpoints.
        """
        from loglin_jax.training import pipeline
        from loglin_jax.training.stage_records import Curve

        corpus, stages = self.corpus(config), stage_folders(folder, in_sweep)
        kept = folder / run_files.CHECKPOINT, stages
        path = self.first_fit_file(config, folder) if config.data.refit and corpus.whole else None
        first = FirstFit.read(path) if path else None
        if self.processes:
            self.processes.require_same("the fits that are done", bool(first), "Start them again.")
        if not first:
            setup = self.setup(config)
            with self._watching(label, folder) as watch:
                (model, result, curve), log_probs = pipeline.run(setup, config, watch, *kept)
            blocks = block_losses(log_probs, corpus.valid.place)
            first = FirstFit(result, [step._asdict() for step in curve], blocks)
            if not path:
                return model, first
            del model, setup
            if not (self.processes and self.processes.number):
                first.write(path)
        assert corpus.whole
        self._setup = None  # so that the second fit can take its memory
        whole = corpus.whole()
        self.say(f"Fitting again, on all {whole.size:,} tokens")
        setup = pipeline.set_up(config, whole)
        setup = setup.among(self.processes) if self.processes else setup
        with self._watching("Second fit", None) as watch:
            model, result = pipeline.refit(setup, config, first.result, Curve(watch), *kept)
        return model, first._replace(result=result)

    def first_fit_file(self, config: Config, folder: Path) -> Path:
        from loglin_jax.training.pipeline import identity_of

        folder.mkdir(parents=True, exist_ok=True)
        path = stage_folders(folder).file("fit-{}.json", identity_of(config, self.corpus(config)))
        assert path
        return path

    def say(self, message: str) -> None:
        if self.progress:
            print(message, file=sys.stderr)

    @contextlib.contextmanager
    def _watching(self, label: str, folder: Path | None) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            watchers = [self._on_step, stack.enter_context(self.progress_bar(label))]
            if self.tensorboard and folder and not (self.processes and self.processes.number):
                watchers.append(stack.enter_context(live_curves.writing(folder)))
            yield lambda step: [watch(step) for watch in watchers if watch]

    @contextlib.contextmanager
    def progress_bar(self, label: str, shown: bool = True) -> Iterator[Any]:
        from tqdm import tqdm

        figures: dict[str, str] = {}
        pause = 0.1 if sys.stderr.isatty() else 30  # a log file keeps every redraw
        with tqdm(
            desc=label, unit=" steps", disable=not (self.progress and shown), mininterval=pause
        ) as bar:

            def show(step: "Step") -> None:
                figures["J"] = f"{step.objective:.6f}"
                if step.gap is not None:
                    figures["gap"] = f"{step.gap:.1e}"
                if step.valid_perplexity is not None:
                    figures["valid"] = f"{step.valid_perplexity:.2f}"
                bar.set_postfix(figures, refresh=False)
                bar.update(step.iteration - bar.n)

            yield show
