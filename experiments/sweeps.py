"""Running every point of a grid."""

from pathlib import Path
from typing import Any

from loglin_jax.config import Config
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
    for entry in SweepFolder.read(path).add(list(grid), configs):
        bench.corpus(entry.config)
        bench.finished(entry.config, path / entry.folder)

    with runs.claimed(path):
        folder = SweepFolder.read(path)
        todo = [entry for entry in folder.add(list(grid), configs) if not entry.result]
        folder.write()
        todo.sort(key=lambda entry: (repr(entry.config.data), repr(entry.config.features.order)))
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
