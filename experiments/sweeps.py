"""Running every point of a grid."""

from pathlib import Path
from typing import Any

from loglin_jax.config import Config
from loglin_jax.errors import InputError
from loglin_jax.features.attributes import check_templates
from loglin_jax.files import PathLike

from . import grids, runs
from .reporting import write_report
from .sweep_folder import SweepFolder


def sweep(
    config: Config, grid: grids.Grid, workdir: PathLike, *, progress: bool = False
) -> list[dict[str, Any]]:
    """Runs each combination of the grid's values that `workdir` lacks, and writes the report.

    Returns the rows of `results.csv`, best first. A run that fails has the status "failed".
    """
    configs, path = grids.expand(config, grid), Path(workdir)
    bench = runs.Workbench(progress)
    # Whatever can be refused is, before anything is written.
    planned = SweepFolder.read(path)
    planned.add(list(grid), configs)
    texts = {config.data for config in configs}
    if len(texts) > 1 and any("-" in (*d.train, *d.valid, *d.test) for d in texts):  # type: ignore[misc]
        raise InputError("Standard input can be read only once. To sweep data keys, use a file.")
    for config in configs:
        check_templates(config)
    for entry in sorted(planned.entries, key=lambda entry: repr(entry.config.data)):
        if entry.config.data in texts:
            bench.corpus(entry.config)
            bench.finished(entry.config, path / entry.folder)

    with runs.claimed(path):
        folder = SweepFolder.read(path)
        todo = [
            entry
            for entry in folder.add(list(grid), configs)
            if not bench.finished(entry.config, path / entry.folder)
        ]
        folder.write()
        todo.sort(key=lambda entry: entry.config.feature_identity())
        for number, entry in enumerate(todo, 1):
            label = f"[{number}/{len(todo)}] {folder.label(entry.config)}"
            try:
                entry.result, entry.error = (
                    bench.run(entry.config, path / entry.folder, label),
                    None,
                )
            except Exception as error:  # one run's failure must not cost the others
                entry.error = f"{type(error).__name__}: {error}"
                bench.say(f"{label} failed. {entry.error}")
            folder.write()
        return write_report(folder)
