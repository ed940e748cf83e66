"""Trains runs, each into a separate folder."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from loglin_jax.models import model_file
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike, write_json, write_text
from loglin_jax.runtime.store import Store
from loglin_jax.settings import kinds, registry
from loglin_jax.settings.config import Config, refuse_unused_keys
from loglin_jax.training.result import Result

from .. import process, tables
from . import ownership, provenance, run_files, run_store, watching

if TYPE_CHECKING:  # these import JAX, which a report should not wait for
    from loglin_jax.training.pipeline import Pipeline
    from loglin_jax.training.run_log import RunLog

WRITTEN = *run_files.RUN, run_files.CHECKPOINT


class Job(NamedTuple):
    """Describes a run that is still to be done."""

    config: Config
    folder: Path
    label: str = "Training"
    in_sweep: bool = False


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
    kinds.check(config)
    runner = Runner(progress, tensorboard)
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
    refuse_unused_keys(config)
    result = runner.finished(config, folder)
    is_damaged = result and not model_file.is_whole(folder / run_files.MODEL)
    if distributed:
        from loglin_jax.training.run_log import RunLog

        runner.pipeline.distribute(config)
        processes = runner.pipeline.processes
        remedy = "Give them a --workdir that they all can see."
        processes.require_same("whether the run is finished", (bool(result), is_damaged), remedy)
        if processes.number and (is_damaged or not result):  # only the first writes
            runner.progress, log = False, RunLog(None, Store(folder, read_only=True))
            return runner.pipeline.run(config, log)[1].result
    if is_damaged:
        ownership.delete(folder, run_files.MODEL)  # so that it is trained again
    return runner.run(Job(config, folder))


class Runner:
    """Drives a pipeline, shows its progress, and stores each run that it gives."""

    def __init__(self, progress: bool = False, tensorboard: bool = False) -> None:
        self.progress, self.tensorboard = progress, tensorboard
        if tensorboard:
            watching.tensorboard_library()  # so that it is missed before any work

    @functools.cached_property
    def pipeline(self) -> "Pipeline":
        from loglin_jax.training.pipeline import Pipeline

        return Pipeline(say=self.say, on_read=process.suit_allocation_to)

    def corpus(self, config: Config) -> Any:
        return self.pipeline.corpus(config)

    def seen_by_model(self, config: Config) -> Any:
        """Returns the data that the saved model of such a run is fitted on."""
        corpus = self.corpus(config)
        return corpus.whole() if corpus.whole and config.data.refit else corpus

    def finished(self, config: Config, folder: Path) -> Result | None:
        """Returns this run's stored result, if any. Refuses a folder that holds something else."""
        if folder.is_file():
            raise InputError(f"{folder} is a file, so cannot be made a folder. Change --workdir.")
        if not (folder / run_files.CONFIG).exists():
            run_files.refuse_taken(
                folder, run_files.SWEEP, run_files.STUDY, *run_files.RUN, lacking=run_files.CONFIG
            )
            ownership.refuse_foreign(folder, *WRITTEN, *kinds.KINDS[config.kind].sheets)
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
        ownership.refuse_foreign(folder, *WRITTEN, *kinds.KINDS[config.kind].sheets)
        return None

    def run(self, job: Job) -> Result:
        """Returns the job's stored result, after doing what is left of the run."""
        config, folder = job.config, job.folder
        if result := self.finished(config, folder):
            self.say(f"{folder} is already finished")
            return result
        if not (folder / run_files.STAGES).exists():
            self.pipeline.trainer(config)  # what it refuses is refused before anything is written
        with ownership.locked(folder, wait=job.in_sweep):
            if result := self.finished(config, folder):  # another process may have been quicker
                return result
            with self._begun(job) as log:
                model, (result, curve, blocks) = self.pipeline.run(config, log)
                model.save(folder / run_files.MODEL)
                _write_sheets(model, folder)
                if curve:
                    steps = [step._asdict() for step in curve]
                    write_text(folder / run_files.CURVE, tables.as_csv(steps))
                rows = [
                    {"tokens": round(size, 9 if size % 1 else None), "loss_nats": nats}
                    for size, nats in blocks
                ]
                write_text(folder / run_files.BLOCKS, tables.as_csv(rows))
                described = provenance.describe(self.pipeline.processes.count)
                write_json(folder / run_files.PROVENANCE, described)
                run_store.write_result(folder, result)
                ownership.delete(folder, run_files.CHECKPOINT)
            log.store.clear_stages()
        return result

    def train_together(self, jobs: Sequence[Job]) -> None:
        """Does the fits of a group of jobs side by side, so that `run` need only store each."""
        self.say(f"Training {len(jobs)} runs together. The progress is the first one's.")
        with contextlib.ExitStack() as stack:
            runs: list[tuple[Config, RunLog]] = []
            for job in jobs:
                with contextlib.suppress(InputError):  # `run` waits for a folder that is in use
                    stack.enter_context(ownership.locked(job.folder))
                    if not self.finished(job.config, job.folder):
                        runs.append((job.config, stack.enter_context(self._begun(job, not runs))))
            if runs:
                self.pipeline.train_together(runs)

    def carry_over(self, source: Path, result: Result, job: Job) -> None:
        """Makes the run in `source` the job's first fit, so that only its second is left to do."""
        from loglin_jax.optim.records import Step
        from loglin_jax.training.pipeline import RunRecord

        steps: list[Any] = run_store.read_table(source / run_files.CURVE)
        curve = [Step(**row | {"iteration": int(row["iteration"])}) for row in steps]
        blocks = [list(row.values()) for row in run_store.read_table(source / run_files.BLOCKS)]
        self.pipeline.keep_first_fit(
            job.config, Store(job.folder), RunRecord(result, curve, blocks)
        )

    def say(self, message: str) -> None:
        if self.progress:
            from tqdm import tqdm

            tqdm.write(message, file=sys.stderr)  # which keeps it apart from a bar

    @contextlib.contextmanager
    def _begun(self, job: Job, shown: bool = True) -> Iterator["RunLog"]:
        """Claims the run's files, writes its config, and gives the log for its steps."""
        from loglin_jax.training.run_log import RunLog

        with ownership.writing(job.folder, *WRITTEN), contextlib.ExitStack() as stack:
            # A run that has lost a file still has these.
            ownership.delete(job.folder, run_files.RESULT, run_files.EVALUATIONS)
            write_json(job.folder / run_files.CONFIG, job.config.to_dict())
            watchers = [stack.enter_context(watching.bar(job.label, self.progress and shown))]
            if self.tensorboard:
                watchers.append(stack.enter_context(watching.tensorboard(job.folder)))
            shared = Store(job.folder.parent) if job.in_sweep else None
            yield RunLog(
                lambda step: [watch(step) for watch in watchers], Store(job.folder), shared
            )


def _write_sheets(model: Any, folder: Path) -> None:
    """Writes the further files that this kind of model has, such as its coefficients."""
    for name, method in kinds.KINDS[model.config.kind].sheets.items():
        first = next(rows := getattr(model, method)())
        with ownership.writing(folder, name, sealed=True):
            values = (row.values() for row in itertools.chain([first], rows))
            tables.write_sheet(str(folder / name), list(first), values)
