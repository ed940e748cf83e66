"""Defines the commands `sweep` and `report`."""

from pathlib import Path
from typing import Any, cast

from loglin_jax.runtime.errors import InputError

from .. import tables
from ..config_files import load_config
from ..reports import reporting
from ..reports.figure_choice import AXES, FigureChoice
from ..reports.findings import findings
from ..reports.pivots import pivot
from ..reports.settings_table import settings_table
from ..runs import run_files
from ..sweeps import grids, sweeping
from .base import Changes, Given, command, show

MOST_ROWS = 16


@command(
    "sweep",
    "workdir",
    "config grid random exclude workers scheduler dry_run data tensorboard functions json",
    "--config=quickstart --grid=reg.l2=0.03,0.1,0.3,1 --workdir=runs/l2",
)
def sweep(given: Given, changes: Changes) -> int:
    """Train at every point of a grid, and rank the settings on validation text."""
    grid = grids.parse_grid(given.grid or (), for_drawing=bool(given.random))
    for key in changes.keys() & grid.keys():
        raise InputError(f"{key} is both set and swept. Drop --config.{key}, or its --grid.")
    configs: Any = None  # those of the sweep that is there
    if given["config"].present or not Path(given.workdir, run_files.SWEEP).exists():
        configs = {name: load_config(name, changes) for name in given.config}
        configs = configs if len(configs) > 1 else configs[given.config[0]]
    rows = sweeping.sweep(
        configs,
        grid,
        given.workdir,
        changes=changes if configs is None else None,
        exclude=list(map(grids.parse_point, given.exclude or ())),
        random=given.random,
        data=given.data or (),
        workers=given.workers,
        scheduler=given.scheduler,
        functions=given.functions or (),
        dry_run=given.dry_run,
        tensorboard=given.tensorboard,
        progress=True,
    )
    if given.dry_run:
        columns = [*list(rows[0])[1 : list(rows[0]).index("status") + 1], "folder"]
        listed = [{column: tables.as_setting(row[column]) for column in columns} for row in rows]
        show(given, rows, tables.as_text(listed))
        return 0
    show_sweep(given, cast(reporting.Report, rows))
    return int(any(row["status"] == "failed" for row in rows))


@command(
    "report",
    "workdir",
    f"{' '.join(FigureChoice().flat())} functions json",
    "--workdir=runs/sizes --x=features.order --hue=penalty --facet=data.max_words",
)
def report(given: Given, changes: Changes) -> int:
    """Write a sweep's figure, tables and page again, from the runs that have finished."""
    asked = {name: given[name].value for name in FigureChoice().flat() if given[name].present}
    show_sweep(given, reporting.report(given.workdir, **asked))
    return 0


def show_sweep(given: Given, rows: reporting.Report) -> None:
    """Prints the findings, and then the table of the chosen figure, or else of the settings."""
    view, table = rows.view, settings_table(rows.view.ranking)
    is_chosen = view.choice.strengths or any(map(view.choice.get, AXES))
    sections = [findings(view).as_text()]
    if view.ranking.groups and (is_chosen or len(table) > MOST_ROWS):
        sections.append(tables.as_text(pivot(view.pooled).shown))
    else:
        sections.append(tables.as_text(table[:MOST_ROWS]))
    more = f", with all {len(table):,} settings" if len(table) > MOST_ROWS else ""
    sections.append(f"Report{more}: {Path(given.workdir, run_files.PAGE)}")
    show(given, rows, "\n\n".join(filter(None, sections)))
