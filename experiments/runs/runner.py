"""Doing runs, each into a folder of its own."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from loglin_jax import machine, registry, threads
from loglin_jax.config import Config
from loglin_jax.errors import InputError
from loglin_jax.files import PathLike, write_json, write_text
from loglin_jax.inference import significance
from loglin_jax.models import model_file
from loglin_jax.text.corpus import Corpus, load_corpus
from loglin_jax.training.result import Result

from .. import process, tables
from . import live_curves, provenance, run_files, run_store

if TYPE_CHECKING:
    from loglin_jax.core.processes import Processes
    from loglin_jax.lockstep import Stream
    from loglin_jax.optim.records import Step
    from loglin_jax.training.pipeline import Setup
    from loglin_jax.training.stage_records import Folders

# Runs that go together leave some memory to others. More of them would save little more time.
USED_MEMORY, MOST_IN_STEP = 0.7, 16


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
    if not (Path(workdir) / run_files.CONFIG).exists():
        run_files.refuse_taken(Path(workdir), run_files.TUNING)
    runner = Runner(progress, tensorboard=tensorboard)
    config, folder = run_files.with_absolute_paths(config), Path(workdir)
    result = runner.finished(config, folder)
    is_damaged = result and not model_file.is_whole(folder / run_files.MODEL)
    if distributed:
        from loglin_jax.training import pipeline

        processes = runner.processes = pipeline.processes_for(config, runner.corpus(config))
        remedy = "Give them a --workdir that they all can see."
        processes.require_same("whether the run is finished", (bool(result), is_damaged), remedy)
        if processes.number and (is_damaged or not result):  # only the first writes
            runner.progress, checkpoint = False, folder / run_files.CHECKPOINT
            return pipeline.run(runner.setup(config), config, None, checkpoint)[0].result
    if is_damaged:
        (folder / run_files.MODEL).unlink()  # so that it is trained again
    return runner.run(config, folder)


def check(config: Config) -> None:
    from loglin_jax.training.named_parts import check_config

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
        if config.reg.center:
            from loglin_jax.training.adaptation import load_corpus_to_adapt

            return load_corpus_to_adapt(config)  # each time, since it checks the config too
        if self._corpus is None or self._corpus[0] != config.data:
            self._corpus = config.data, load_corpus(config.data)
            process.suit_allocation_to(self._corpus[1].size)
        return self._corpus[1]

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
            return None
        stored, result = run_store.read_config(folder), run_store.trusted_result(folder)
        anywhere = run_files.without_paths if result else run_files.without_folders
        run_files.refuse_differences(folder, anywhere(stored).flat(), anywhere(config).flat())
        if result:
            now = self.corpus(config).checksums | registry.checksums(config)
            run_files.refuse_changed(folder, result.checksums, now)
        whole = run_store.result_unless_lost(folder)
        return whole if (folder / run_files.MODEL).exists() else None

    def run(
        self, config: Config, folder: Path, label: str = "Training", in_sweep: bool = False
    ) -> Result:
        if result := self.finished(config, folder):
            self.say(f"{folder} is already finished")
            return result
        from loglin_jax.training.pipeline import run

        setup = self.setup(config)
        with run_files.claimed(folder, wait=in_sweep and self._may_wait):
            if result := self.finished(config, folder):  # another process may have been quicker
                return result
            for name in run_files.RESULT, run_files.EVALUATIONS:  # of a run that lost a file
                (folder / name).unlink(missing_ok=True)
            write_json(folder / run_files.CONFIG, config.to_dict())
            with self._watching(label, folder) as watch:
                (model, result, curve), valid_log_probs = run(
                    setup,
                    config,
                    watch,
                    folder / run_files.CHECKPOINT,
                    stage_folders(folder, in_sweep),
                )
            model.save(folder / run_files.MODEL)
            if curve:
                write_text(
                    folder / run_files.CURVE, tables.as_csv([step._asdict() for step in curve])
                )
            blocks = block_losses(valid_log_probs, setup.source.corpus.valid.place)
            write_text(folder / run_files.BLOCKS, tables.as_csv(blocks))
            write_json(folder / run_files.PROVENANCE, provenance.describe(setup.processes.count))
            run_store.write_result(folder, result)
            (folder / run_files.CHECKPOINT).unlink(missing_ok=True)
            stage_folders(folder).clear()
        return result

    def say(self, message: str) -> None:
        if self.progress:
            print(message, file=sys.stderr)

    @contextlib.contextmanager
    def _watching(self, label: str, folder: Path) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            watchers = [self._on_step, stack.enter_context(self.progress_bar(label))]
            if self.tensorboard:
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
