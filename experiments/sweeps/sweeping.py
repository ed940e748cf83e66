"""Runs every point of a grid."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.runtime.tabular import Rows
from loglin_jax.settings import kinds
from loglin_jax.settings.config import Config, how_to_use, refuse_unused_keys

from ..config_files import import_functions
from ..reports.figure_choice import FigureChoice
from ..reports.ranking import Ranking
from ..reports.reporting import write_report
from ..runs import locating, ownership, run_files, run_store
from ..runs.runner import Job, Runner
from ..runs.sweep_folder import NAME, Entry, SweepFolder
from . import grids
from .workers import do_jobs, executor


def sweep(
    config: Config | Mapping[str, Config] | None,
    grid: grids.Grid,
    workdir: PathLike,
    *,
    changes: Mapping[str, Any] | None = None,
    exclude: Sequence[grids.Point] = (),
    random: int | None = None,
    data: Sequence[PathLike] = (),
    workers: int = 1,
    scheduler: str | None = None,
    functions: Sequence[str] = (),
    dry_run: bool = False,
    tensorboard: bool = False,
    progress: bool = False,
) -> Rows[dict[str, Any]]:
    """Runs each point of the grid that `workdir` lacks, and writes the report.

    `config` may be several, by name, or None for those of the sweep that is there. `functions`
    names the modules that workers must import, and `data` where texts have moved to.
    Returns the rows of `results.csv`, best first. A run that fails has the status "failed".
    """
    functions, path = [import_functions(module) for module in functions], Path(workdir).absolute()
    runner = Runner(progress, tensorboard=tensorboard)

    def plan() -> tuple[SweepFolder, list[Entry]]:
        folder = SweepFolder.read(path, run_store.result_unless_lost)
        given = {"": config} if isinstance(config, Config) else config
        if given is None:
            folder.locate(data)
        configs = {
            name: run_files.with_absolute_paths(each.replace(changes or {}))
            for name, each in (folder.configs if given is None else given).items()
        }
        if not configs:
            raise InputError(f"{path} holds no sweep to widen. Give a config.")
        for stored in list(folder.configs.values())[:1]:
            configs = {name: each.continuing(stored) for name, each in configs.items()}
        keys, points = _points(folder, configs, grid, exclude, random, widen=given is None)
        wanted = grids.expand(configs, points)
        folder.locate(data, [each for _, each in wanted])
        for _, each in wanted if given is None else ():
            locating.refuse_missing(each, path)
        entries = folder.add(keys, configs, wanted)
        _refuse_unused_keys(folder, keys)
        return folder, entries

    if isinstance(grid, Mapping):  # it is gone through twice
        grid = {k: list(x) if hasattr(x, "__next__") else x for k, x in grid.items()}
    folder, wanted = plan()
    _check(folder, wanted, runner, alone=workers == 1 and not scheduler)
    if dry_run:
        return Rows(Ranking.of(folder).rows())
    with executor(workers, scheduler) as pool, ownership.locked(path):
        folder, wanted = plan()  # another process may have added to it meanwhile
        run_entries(folder, wanted, runner, pool, functions)
        try:
            if best := _to_refit(folder, runner):
                refit(folder, best, runner, pool, functions)
        finally:
            rows = write_report(folder)
        return rows


def _refuse_unused_keys(folder: SweepFolder, swept: list[str]) -> None:
    runs = [entry.config for entry in folder.entries]
    for config in folder.configs.values():
        refuse_unused_keys(config, runs)
    for key in () if runs[0].data.has_old_rules() else swept:
        if key == "data.refit":
            raise InputError("A sweep's runs are never fitted again. Drop --grid=data.refit.")
        if not any(config.uses_key(key) for config in runs):
            remedy = how_to_use(runs[0], key)
            raise InputError(f"{key} would do nothing in this sweep. {remedy}, or drop its --grid.")


def _to_refit(folder: SweepFolder, runner: Runner) -> Entry | None:
    """Returns the first run of the best setting, if the sweep held text out and is to use it."""
    best = Ranking.of(folder).best
    entry = best.runs[0] if best else None
    if entry and folder.configs[entry.name].data.refit and runner.corpus(entry.config).whole:
        return entry
    return None


def refit(
    folder: SweepFolder,
    entry: Entry,
    runner: Runner,
    pool: Executor | None,
    functions: Sequence[str],
) -> None:
    """Fits a run's setting on all the text, into `final/`, with what that run has chosen."""
    path, config = folder.path / run_files.FINAL, entry.config.replace({"data.refit": True})
    if folder.final != entry.folder:
        if not folder.final:
            run_files.refuse_taken(folder.path, run_files.FINAL)
        elif path.exists():
            ownership.delete(path, *run_files.RUN, run_files.CHECKPOINT)
        folder.final = entry.folder
        folder.write()
    if runner.finished(config, path):
        return
    assert entry.result
    job = Job(config, path, f"{run_files.FINAL}: {folder.label(entry)}", in_sweep=True)
    runner.carry_over(folder.path / entry.folder, entry.result, job)
    for _, finish in do_jobs([job], runner, pool, functions):
        finish()


def _points(
    folder: SweepFolder,
    configs: Mapping[str, Config],
    grid: grids.Grid,
    exclude: Sequence[grids.Point],
    random: int | None,
    widen: bool,
) -> tuple[list[str], list[tuple[str, grids.Point]]]:
    """Returns the swept keys, and each point with its config's name.

    When a sweep is widened, or has no grid, the keys that the grid leaves out keep their values.
    """
    new = grids.points_of(grid, exclude, random, next(iter(configs.values())).seed)
    keys = list(dict.fromkeys(key for point in new for key in point))
    if not (grid or any(configs) or folder.entries):
        raise InputError(grids.NO_VALUES)
    grids.check_exclusions(exclude, [*(keys or grid), *folder.keys, NAME], grid)  # type: ignore[list-item]
    points: list[tuple[str, grids.Point]] = []
    for name in configs:
        earlier = [entry for entry in folder.entries if entry.name == name] or folder.entries
        kept = [folder.point(entry) for entry in earlier if widen or not grid] or [{}]
        kept = [{k: x for k, x in old.items() if any(k not in p for p in new)} for old in kept]
        kept = list({repr(old): old for old in kept}.values())
        grids.refuse_too_many(len(points) + len(kept) * len(new))
        points += [(name, old | dict(point)) for old in kept for point in new]
    points = [(k, x) for k, x in points if not grids.is_excluded({NAME: k, **x}, exclude)]
    if not points:
        raise InputError("Every point of the grid is excluded. Exclude fewer.")
    return keys, points


def run_entries(
    folder: SweepFolder,
    wanted: list[Entry],
    runner: Runner,
    pool: Executor | None,
    functions: Sequence[str],
) -> None:
    """Trains the wanted runs that are not finished, and records each as it ends."""
    for entry in wanted:
        entry.result = runner.finished(entry.config, folder.path / entry.folder)
    folder.write()
    # Runs that share an index come together.
    todo = sorted((e for e in wanted if not e.result), key=lambda e: e.config.feature_identity())
    by_folder = {folder.path / entry.folder: entry for entry in todo}
    jobs = [
        Job(entry.config, path, f"[{k}/{len(todo)}] {folder.label(entry)}", in_sweep=True)
        for k, (path, entry) in enumerate(by_folder.items(), 1)
    ]
    outcomes = do_jobs(jobs, runner, pool, functions)
    with contextlib.ExitStack() as stack:
        stack.callback(folder.write)
        stack.enter_context(contextlib.closing(outcomes))
        for job, finish in outcomes:
            entry = by_folder[job.folder]
            try:
                finish()
                entry.result, entry.error = run_store.read_result(job.folder), None
            except Exception as error:  # one run's failure must not cost the others
                entry.result, entry.error = None, f"{type(error).__name__}: {error}"
                runner.say(f"{job.label} failed. {entry.error}")
                folder.write()


def _check(folder: SweepFolder, wanted: list[Entry], runner: Runner, alone: bool) -> None:
    """Refuses whatever can be refused before anything is written."""
    texts = {entry.config.data for entry in wanted}
    piped = any("-" in entry.config.files() for entry in wanted)
    if piped and (len(texts) > 1 or not alone):
        raise InputError("Standard input can be read only once. For this sweep, use a file.")
    ownership.refuse_foreign_report(folder.path)
    FigureChoice.read(folder.path)
    for entry in wanted:
        kinds.check(entry.config)
    for entry in sorted(folder.entries, key=lambda entry: repr(entry.config.data)):
        if entry.config.data in texts:
            holds_out = runner.corpus(entry.config).whole
            if holds_out and folder.configs[entry.name].data.refit and not folder.final:
                run_files.refuse_taken(folder.path, run_files.FINAL)
            runner.finished(entry.config, folder.path / entry.folder)
