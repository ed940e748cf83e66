"""Scores another text with every run of a sweep, and with Kneser-Ney beside each."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import loglin_jax
from loglin_jax.formats.reading import as_paths
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings import kinds
from loglin_jax.settings.config import Paths

from ..reports.reporting import Report, write_report
from ..runs import locating, ownership, run_files, run_store
from ..runs.runner import Runner
from ..runs.sweep_folder import Entry, SweepFolder


def evaluate(
    workdir: PathLike,
    text: Paths,
    name: str | None = None,
    *,
    data: Sequence[PathLike] = (),
    allow_unknown: bool = False,
    progress: bool = False,
    **layout: Any,
) -> Report:
    """Adds the column `NAME_perplexity` to the report, and returns the rows of `results.csv`."""
    from loglin_jax.models.function_record import called_functions

    folder, runner = SweepFolder.open(Path(workdir)), Runner(progress)
    ownership.refuse_foreign_report(folder.path)
    trainer = kinds.trainer_class(folder.entries[0].config.kind)
    further = trainer.further_data(text, layout)
    name = name or Path(re.split(r"[*?[]", as_paths(text)[0])[0]).absolute().name.partition(".")[0]
    taken = rf"train|valid|test|{trainer.baseline}\w*"
    if not re.fullmatch(r"\w+", name) or re.fullmatch(taken, name):
        raise InputError(f"The column cannot be named {name}. Give --name a word of your own.")
    folder.locate(data)
    with ownership.locked(folder.path):
        todo = []
        for entry in filter(lambda entry: entry.result, folder.entries):
            stored = run_store.read_evaluations(folder.path / entry.folder).get(name)
            if stored and stored["checksum"] != further.checksum:
                raise InputError(f"{name} is already another text's name. Give another --name.")
            called_functions(entry.config)  # a missing one is refused before any work
            if not (stored and stored[trainer.baseline]):
                todo.append(entry)
        baselines: dict[object, dict[str, Any] | None] = {}
        for number, entry in enumerate(sorted(todo, key=lambda e: repr(e.config.data)), 1):
            runner.say(f"[{number}/{len(todo)}] {folder.label(entry)}")
            path = folder.path / entry.folder
            model = loglin_jax.load(path / run_files.MODEL, cache=False)
            found = dataclasses.asdict(further.figures(model, allow_unknown))
            if (
                key := (trainer.data_identity(entry.config), model.config.features.order)
            ) not in baselines:
                corpus = _training_data(entry, path, runner)
                baselines[key] = corpus and dataclasses.asdict(
                    further.baseline_figures(model, corpus)
                )
            found |= {trainer.baseline: baselines[key], "checksum": further.checksum}
            others = run_store.read_evaluations(path)
            run_store.write_evaluations(path, others | {name: found})
        return write_report(folder)


def _training_data(entry: Entry, path: Path, runner: Runner) -> Any:
    """Returns the data that a run's model was trained on, or None if that is gone."""
    assert entry.result
    try:
        config = locating.refuse_missing(entry.config, path.parent)
        now = runner.corpus(config).checksums
        if run_files.changed({name: entry.result.checksums[name] for name in now}, now):
            raise InputError("The sweep's texts have changed. Say where the old are with --data.")
    except InputError as error:
        warn(f"The baseline is left out. {error}")
        return None
    return runner.seen_by_model(config)
