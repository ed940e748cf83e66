"""Writes a sweep's tables, plots and page into its folder."""

import base64
import functools
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike, write_text
from loglin_jax.runtime.tabular import Rows

from .. import tables
from ..runs import ownership, run_files
from ..runs.sweep_folder import Entry, SweepFolder
from . import summaries
from .figure_choice import FigureChoice
from .findings import findings
from .frames import Frame, Row, each_of, plain
from .metrics import VALID
from .pages import render
from .pivots import SHORT_MARK, SHORT_NOTE, pivot
from .ranking import Ranking
from .settings_table import settings_table
from .views import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(Rows[Row]):
    """Holds the rows of `results.csv`, best first, and gives the main figure and its numbers."""

    def __init__(self, view: View) -> None:
        super().__init__(view.ranking.rows())
        self.view = view

    @property
    def points(self) -> Frame:
        """Returns a frame with a row for each mark of the figure."""
        import pandas as pd

        return pd.DataFrame(_marks(self.view.pooled))

    @functools.cached_property
    def figure(self) -> "Figure":
        """Returns the main figure, as matplotlib's, to edit and to save."""
        from . import line_plots

        if not self.view.ranking.groups:
            raise InputError("No run has finished, so there is no figure. Finish the sweep first.")
        return line_plots.view_figure(self.view.pooled)


def report(workdir: PathLike, **flags: Any) -> Report:
    """Writes the tables and the page for a sweep or a run as it stands.

    The `flags` are those of the command, such as `x`, `hue` and `title`, and they are stored.
    """
    folder = SweepFolder.open(Path(workdir))
    return write_report(folder, FigureChoice.read(folder.path).changed(flags))


def write_report(folder: SweepFolder, choice: FigureChoice | None = None) -> Report:
    """Writes the report with the figure of this choice, or else of the one that is stored."""
    from . import plots  # Matplotlib is slow to import.

    ranking, path, stored = Ranking.of(folder), folder.path, FigureChoice.read(folder.path)
    try:
        view = View.chosen(ranking, choice or stored)
    except InputError as error:
        if choice not in (None, stored):
            raise
        warn(f"The stored figure no longer suits this sweep, so the usual one is drawn. {error}")
        view = View.chosen(ranking, FigureChoice())
    rows = Report(view)
    table = settings_table(ranking)
    files = {
        "results.csv": tables.as_csv(rows),
        "results.md": tables.as_markdown(table),
        "results.tex": tables.as_latex(table),
    }
    if ranking.groups:
        pivoted = pivot(view.pooled)
        marked = any(SHORT_MARK in cell for row in pivoted.shown for cell in row.values())
        note, foot = (SHORT_NOTE, f"\n{SHORT_NOTE}\n") if marked else ("", "")
        files |= {
            "summary.csv": tables.as_csv(list(map(ranking.summary, each_of(ranking.settings)))),
            "best.csv": tables.as_csv(_marks(view.pooled)),
            "table.csv": tables.as_csv(pivoted.numbers),
            "table.md": tables.as_markdown(pivoted.shown, pivoted.bold) + foot,
            "table.tex": tables.as_booktabs(pivoted.shown, pivoted.bold, pivoted.names, note),
        }
    ownership.refuse_foreign_report(path)
    with ownership.writing(path, *files, run_files.PAGE, run_files.PLOTS, sealed=True) as claim:
        for name, text in files.items():
            write_text(path / name, text)
        write_text(path / run_files.PAGE, _page(view, plots.draw_all(view, claim)))
    (choice or stored).write(path)
    return rows


def _marks(view: View) -> list[Row]:
    """Returns the rows of `best.csv`: each mark's keys, its setting's columns, and its place."""
    return [
        {key: mark["point"][key] for key in view.keys}
        | view.ranking.merged(mark)
        | {name: plain(mark[name]) for name in ("height", "low", "high", "baseline")}
        for panel in view.panels
        for mark in each_of(view.heights(panel))
    ]


def _page(view: View, plots: dict[str, Path]) -> str:
    folder, reasons = view.ranking.folder, set(view.ranking.runs["stop_reason"])
    settings = view.ranking.settings
    return render(
        run_files.PAGE,
        name=folder.path.resolve().name,
        findings=findings(view),
        plots={
            caption: (svg.stem, base64.b64encode(svg.read_bytes()).decode())
            for caption, svg in plots.items()
        },
        pivot=pivot(view.pooled) if len(view.keys) > 1 or view.choice.strengths else None,
        beats_baseline=list(
            settings[VALID] <= settings[view.ranking.baseline.column(VALID)] + 1e-9
        ),
        table=settings_table(view.ranking),
        notes=dict.fromkeys(note for e in folder.entries if e.result for note in e.result.notes),
        stop_reasons={k: meaning for k, meaning in summaries.STOP_REASONS.items() if k in reasons},
        commands={
            folder.label(entry): _repeat_command(entry) for entry in folder.entries if entry.result
        },
        config=folder.shared_settings(),
        as_setting=tables.as_setting,
    )


def _repeat_command(entry: Entry) -> str:
    flags = [f"--config={entry.folder}/{run_files.CONFIG}", f"--workdir=again/{entry.folder}"]
    return shlex.join(["loglin", "train", *flags])
