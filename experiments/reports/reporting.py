"""Writes a sweep's tables, plots and page into its folder."""

import base64
import shlex
from collections.abc import Sequence
from pathlib import Path

from loglin_jax.runtime.files import PathLike, write_text

from .. import tables
from ..runs import ownership, run_files
from ..runs.sweep_folder import Entry, SweepFolder
from . import summaries
from .findings import findings
from .frames import Row, each_of
from .pages import render
from .pivots import SHORT_MARK, SHORT_NOTE, pivot
from .ranking import Ranking
from .settings_table import settings_table
from .views import View


def report(
    workdir: PathLike,
    *,
    x: str | None = None,
    hue: str | None = None,
    facet: str | None = None,
    y: str | None = None,
) -> list[Row]:
    """Writes the tables and the page for a sweep or a run as it stands, and returns the rows.

    The figure and its table show the column `y` by the swept keys `x`, `hue` and `facet`.
    """
    return write_report(SweepFolder.open(Path(workdir)), (x, hue, facet), y)


def write_report(
    folder: SweepFolder, keys: Sequence[str | None] = (None, None, None), y: str | None = None
) -> list[Row]:
    """Writes the report, with the view by these keys, and returns the rows of `results.csv`."""
    from . import plots  # Matplotlib is slow to import.

    ranking, path = Ranking.of(folder), folder.path
    view, rows = View.chosen(ranking, *keys, y=y), ranking.rows()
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
            "best.csv": tables.as_csv(_best_rows(view.pooled)),
            "table.csv": tables.as_csv(pivoted.numbers),
            "table.md": tables.as_markdown(pivoted.shown, pivoted.bold) + foot,
            "table.tex": tables.as_booktabs(pivoted.shown, pivoted.bold, pivoted.names, note),
        }
    ownership.refuse_foreign_report(path)
    with ownership.writing(path, *files, run_files.PAGE, run_files.PLOTS, sealed=True) as claim:
        for name, text in files.items():
            write_text(path / name, text)
        write_text(path / run_files.PAGE, _page(view, plots.draw_all(view, claim)))
    return rows


def _best_rows(view: View) -> list[Row]:
    """Returns the rows of `best.csv`: each cell's keys, and then its setting's columns."""
    return [
        {key: cell["point"][key] for key in view.keys} | view.ranking.merged(cell)
        for cell in view.cells
    ]


def _page(view: View, plots: dict[str, Path]) -> str:
    folder, reasons = view.ranking.folder, set(view.ranking.runs["stop_reason"])
    return render(
        run_files.PAGE,
        name=folder.path.resolve().name,
        findings=findings(view),
        plots={
            caption: (svg.stem, base64.b64encode(svg.read_bytes()).decode())
            for caption, svg in plots.items()
        },
        pivot=pivot(view.pooled) if len(view.keys) > 1 else None,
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
