"""Does a stored run or sweep again, and says what differs."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loglin_jax.models import model_file
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings import kinds
from loglin_jax.settings.config import Config
from loglin_jax.training.result import Result

from .. import tables
from ..config_files import import_functions
from ..reports.figure_choice import FigureChoice
from ..reports.reporting import write_report
from ..runs import locating, ownership, run_files, run_store
from ..runs.runner import Runner, train
from ..runs.sweep_folder import Entry, SweepFolder
from .sweeping import refit, run_entries
from .workers import executor

PERPLEXITY_TOLERANCE = 0.002


@dataclasses.dataclass(frozen=True)
class Reproduction:
    matches: bool
    figures: list[dict[str, Any]]  # each with `figure`, `stored`, `now`, `matches` and any `run`
    differences: list[str]
    stop_reason: str  # of the new run, or each of those of a sweep


def reproduce(
    run_dir: PathLike,
    workdir: PathLike,
    *,
    data: Sequence[PathLike] = (),
    workers: int = 1,
    functions: Sequence[str] = (),
    progress: bool = False,
) -> Reproduction:
    """Trains a stored run or sweep again in `workdir`, and compares the figures.

    A run matches if J is within `optim.tol`, and each perplexity within 0.2%.
    """
    old, new = Path(run_dir), Path(workdir).absolute()
    functions = [import_functions(module) for module in functions]
    if old.resolve() == new.resolve():
        raise InputError("A run cannot be checked against itself. Choose another --workdir.")
    if (old / run_files.SWEEP).exists():
        stored = SweepFolder.read(old, run_store.trusted_result)
        stored.locate(data)
        return _reproduce_sweep(stored, new, Runner(progress), workers, functions)
    if not run_store.trusted_result(old):
        raise InputError(
            f"{old} holds no finished run: it has no {run_files.RESULT} and no {run_files.SWEEP}. "
            "Give the folder of one, or a study's name."
        )
    config = locating.located(run_store.read_config(old), old, data)
    if run_store.trusted_result(new):
        raise InputError(f"{new} already holds a finished run. Choose another --workdir.")
    _record_of(old, config)  # any damage is found before the work
    train(config, new, progress=progress)
    return _compare(old, new, config)


def _reproduce_sweep(
    stored: SweepFolder, new: Path, runner: Runner, workers: int, functions: Sequence[str]
) -> Reproduction:
    finished = [entry for entry in stored.entries if entry.result]
    if not finished:
        raise InputError(f"{stored.path} holds no finished run. Finish the sweep first.")
    for entry in finished:
        _record_of(stored.path / entry.folder, entry.config)
        kinds.check(locating.refuse_missing(entry.config, stored.path))
    entries = [Entry(entry.folder, entry.config, name=entry.name) for entry in finished]
    again = dataclasses.replace(stored, path=new, entries=entries, is_reproduction=True, final=None)
    # Only an unfinished reproduction may be carried on. A copy of the sweep would prove nothing.
    there = SweepFolder.read(new, run_store.result_unless_lost)
    refitted, is_done = stored.refitted(), all(entry.result for entry in there.entries)
    unfinished = there.is_reproduction and not (is_done and (there.refitted() or not refitted))
    again.final = there.final
    if not (unfinished and [e.folder for e in there.entries] == [e.folder for e in entries]):
        again.refuse_taken()
        run_files.refuse_taken(
            new, run_files.SWEEP, run_files.FINAL, *(entry.folder for entry in entries)
        )
    with executor(workers, None) as pool, ownership.locked(new):
        run_entries(again, entries, runner, pool, functions)
        done = {again.label(e): (e.folder, e.config) for e in entries if e.result}
        for entry in entries:
            if entry.result and refitted and entry.folder == refitted.folder:
                refit(again, entry, runner, pool, functions)
                done[run_files.FINAL] = run_files.FINAL, entry.config
        FigureChoice.read(stored.path).write(new)
        write_report(again)

    each = [_compare(stored.path / name, new / name, config) for name, config in done.values()]
    differences = [line for run in each for line in run.differences]
    differences += [f"{again.label(e)} failed. {e.error}" for e in entries if not e.result]
    if left_out := len(stored.entries) - len(finished):
        differences.append(f"Runs that had not finished are left out: {left_out}.")
    return Reproduction(
        all(entry.result for entry in entries) and all(run.matches for run in each),
        [
            {"run": label, **row}
            for label, run in zip(done, each, strict=True)
            for row in run.figures
        ],
        list(dict.fromkeys(differences)),
        ", ".join(dict.fromkeys(run.stop_reason for run in each)),
    )


def _compare(old: Path, new: Path, config: Config) -> Reproduction:
    stored, now = run_store.trusted_result(old), run_store.trusted_result(new)
    assert stored and now
    configs, versions = zip(_record_of(old, config), _record_of(new, config), strict=True)
    used = [each.pop("devices", None) for each in versions]
    figures, tolerance = [], config.optim.tol
    if any(devices and "× cpu" not in devices for devices in used):
        # An accelerator adds in another order each time, so J may differ as ln perplexity may.
        tolerance = max(tolerance, PERPLEXITY_TOLERANCE)
    if stored.objective is not None and now.objective is not None:
        figures.append(("J", stored.objective, now.objective, tolerance))
    before, after = _perplexities(stored), _perplexities(now)
    figures += [(k, x, after[k], PERPLEXITY_TOLERANCE * x) for k, x in before.items() if k in after]
    rows = [
        {"figure": name, "stored": a, "now": b, "matches": abs(a - b) <= tolerance}
        for name, a, b, tolerance in figures
    ]
    differences = [
        *(f"Checksum of {k} differs" for k in run_files.changed(stored.checksums, now.checksums)),
        *_differences("Config key", *configs),
        *_differences("Version of", *versions),
    ]
    if used[0] and used[0] != used[1]:
        differences.append(f"Devices: {used[0]}, now {used[1]}")
    is_old = run_store.read_json(old / run_files.RESULT)["format"] == 1
    if is_old and (old.parent / run_files.SWEEP).exists() and not all(x["matches"] for x in rows):
        differences.append("In format 1, a sweep's run could start from its neighbour's weights.")
    return Reproduction(all(row["matches"] for row in rows), rows, differences, now.stop_reason)


def _perplexities(result: Result) -> dict[str, float]:
    texts = {"valid": result.valid, "test": result.test}
    if final := result.final:
        texts["final test"] = final.test
    found = {f"{name} perplexity": figures.perplexity for name, figures in texts.items() if figures}
    if final:
        found["final training perplexity"] = math.exp(-final.log_likelihood / final.train_tokens)
    return found


def _record_of(folder: Path, config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the config that a run's model remembers, and the versions that trained it."""
    if (folder / run_files.MODEL).exists():
        trained = model_file.read_config(folder / run_files.MODEL)
        config = trained.replace({"reg.l1": config.reg.l1} if config.reg.max_nonzero else {})
    provenance = folder / run_files.PROVENANCE
    versions = run_store.read_json(provenance, "Delete it.") if provenance.exists() else {}
    return run_files.without_paths(config).flat(), versions


def _differences(what: str, before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [
        f"{what} {key}: {tables.as_setting(before.get(key, 'not recorded'))}, "
        f"now {tables.as_setting(after.get(key, 'absent'))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
