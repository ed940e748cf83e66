"""A sweep's `results.csv` and `report.html`."""

import base64
from pathlib import Path
from typing import Any

from loglin_jax.errors import InputError
from loglin_jax.files import PathLike, write_text

from . import ranking, runs, summaries, tables
from .sweep_folder import Entry, SweepFolder


def report(workdir: PathLike) -> list[dict[str, Any]]:
    """Writes the table and the page for a sweep or a run as it stands, and returns the rows."""
    path = Path(workdir)
    folder = SweepFolder.read(path)
    if not folder.entries and (path / runs.CONFIG).exists():
        entry = Entry(".", runs.read_config(path), result=runs.read_result(path))
        folder = SweepFolder(path, ["reg.l1", "reg.l2"], [entry])
    if not folder.entries:
        raise InputError(f"{path} holds no sweep or run. Give the --workdir of one.")
    return write_report(folder)


def write_report(folder: SweepFolder) -> list[dict[str, Any]]:
    import jinja2

    rows = ranking.rows(folder)
    write_text(folder.path / runs.TABLE, tables.as_csv(rows))
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    page = pages.get_template(runs.PAGE).render(
        name=folder.path.resolve().name,
        findings=summaries.sweep_findings(rows),
        plots=_plots(folder, [row for row in rows if row["rank"]]),
        table=summaries.sweep_table(rows),
        notes=dict.fromkeys(note for e in folder.entries if e.result for note in e.result.notes),
        stop_reasons={
            reason: meaning
            for reason, meaning in summaries.STOP_REASONS.items()
            if any(row["stop_reason"] == reason for row in rows)
        },
        config=folder.shared_settings(),
        as_setting=tables.as_setting,
    )
    write_text(folder.path / runs.PAGE, page)
    return rows


def _plots(folder: SweepFolder, finished: list[dict[str, Any]]) -> dict[str, str]:
    """Each plot's caption and image."""
    from . import plots

    varied = [key for key in folder.keys if len({repr(row[key]) for row in finished}) > 1]
    images = {}
    for key in sorted(varied, key=lambda key: not summaries.is_penalty(key)):
        image = plots.perplexity_svg(finished, key, [other for other in varied if other != key])
        images[f"Perplexity against {key}"] = base64.b64encode(image).decode()
    return images
