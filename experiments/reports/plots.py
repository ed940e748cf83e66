"""Chooses and draws all of a sweep's plots."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..runs import run_files, run_store
from . import labels, line_plots, model_plots, weight_paths
from .figures import COLOURS, canvas, draw_lines, save
from .frames import NO_KEY, Frame, Row, best_of_each, each_of, split_by, through_best
from .metrics import MAIN, TRAIN, VALID
from .pivots import SHORT_MARK, SHORT_NOTE
from .views import ALONE, MOST_PANELS, View, sets_groups_apart, suits_lines, titled, varied

MOST_CELLS = 14  # along one side of a heat map
Plot = tuple[str, str, Figure]  # its file's name, its caption and its figure


def draw_all(view: View, claim: Callable[..., None]) -> dict[str, Path]:
    """Saves every plot into `plots/`, and returns each caption's SVG file.

    `claim` is told the name of each file before it is written, and may refuse.
    """
    drawn = {}
    for name, caption, figure in plots_of(view):
        stem = f"{run_files.PLOTS}/{re.sub(r'[^a-z0-9]+', '_', name.lower())}"
        claim(f"{stem}.svg", f"{stem}.pdf")
        save(figure, view.ranking.folder.path / stem)
        drawn[caption] = view.ranking.folder.path / f"{stem}.svg"
    return drawn


def plots_of(view: View) -> Iterator[Plot]:
    """Yields each plot that the finished runs allow."""
    ranking, keys = view.ranking, varied(view.ranking)
    if view.x:
        caption = f"{labels.of_key(view.y).capitalize()} by {', '.join(view.keys)}"
        if hidden := [key for key in keys if key not in view.keys]:
            caption += f", each at its best {', '.join(hidden)}"
        yield "figure", caption, line_plots.view_figure(view.pooled)
    yield from (_against_key(view, key) for key in keys if not sets_groups_apart(ranking, key))
    sizes = {key: ranking.settings[key].nunique() for key in keys}
    by_size = sorted(keys, key=lambda key: (not key.startswith("reg."), -sizes[key]))
    if len(pair := [key for key in by_size if sizes[key] <= MOST_CELLS][:2]) == 2:
        both = View(ranking, pair[0], pair[1])
        # A random search leaves most of the cells empty.
        if 2 * max(map(len, both.panels)) > sizes[pair[0]] * sizes[pair[1]]:
            caption = f"Lowest {labels.of_key(VALID)} by two keys"
            yield caption, caption, _heat_map(both)
    fitted = ranking.settings.dropna(subset=["num_nonzero"])
    if fitted["num_nonzero"].nunique() > 1:
        caption = f"Sparsity against {MAIN.label}"
        yield caption, caption, line_plots.scatter_figure(view, fitted, "num_nonzero")
    if (path := weight_paths.path_of(ranking)) and (figure := weight_paths.draw(ranking, *path)):
        yield "weight_paths", f"Weights along {path[0]}", figure
    yield from model_plots.plots_of_best(ranking)
    if len(fitted):
        best = split_by(fitted)[0].head(len(COLOURS))
        yield "learning_curves", "Learning curves of the best runs", _learning_curves(view, best)


def _against_key(view: View, key: str) -> Plot:
    """Returns the plot of the training and the validation figure against one key."""
    ranking, keys = view.ranking, varied(view.ranking)
    others = [k for k in (view.hue, view.x, view.facet, *keys) if k in keys and k != key]
    hue = next((k for k in others if suits_lines(ranking.settings, k)), NO_KEY)
    fixed = [k for k in others if k != hue]
    # It shows a slice through the best, unless that has no line, as after a random search.
    cut = through_best(ranking.settings, fixed)
    is_line = len(best_of_each(cut, [key])) > len(ranking.groups)
    valid = View(ranking, key, hue, among=cut if is_line else None)
    train, panels = dataclasses.replace(valid, y=TRAIN), valid.panels[: MOST_PANELS // 2]
    with line_plots.canvas(valid, 2 * len(panels), columns=2) as (figure, every):
        for left, right, panel in zip(every[::2], every[1::2], panels, strict=True):
            where = f", {valid.title(panel)}" if valid.title(panel) else ""
            line_plots.draw_panel(left, train, panel, f"Training{where}")
            line_plots.draw_panel(right, valid, panel, f"Validation{where}")
    name = caption = f"{MAIN.label.capitalize()} against {key}"
    if fixed and is_line and len(ranking.groups) == 1:
        caption += f", with {titled(cut.iloc[0], [k for k in keys if k in fixed])}"
    elif fixed:
        caption += ", at the best of the other keys"
    return name, caption, figure


def _heat_map(view: View) -> Figure:
    """Returns a grid of the validation figures, with x across it and the hue up it."""
    columns, rows = list(view.frame[view.x].cat.categories), view.hues
    panels = view.panels[:MOST_PANELS]
    with canvas(len(panels)) as (figure, every):
        for axes, panel in zip(every, panels, strict=True):
            size = min(10, axes.get_position().width * figure.bbox.width / 7 / len(columns))
            for cell in each_of(panel):
                text = format(cell[VALID], ".1f" if cell[VALID] < 1e4 else ".0e")
                text += SHORT_MARK if cell["shortfall"] else ""
                x, y = columns.index(cell[view.x]), rows.index(cell[view.hue])
                axes.text(x, y, text, ha="center", va="center", size=size)
            grid = panel.groupby([view.hue, view.x], observed=False)[VALID].min().unstack()
            # A few very bad runs must not wash out the differences among the good ones.
            worst = min(panel[VALID].max(), 1.5 * panel[VALID].min())
            image = axes.imshow(
                grid, cmap="YlGnBu_r", vmax=worst, alpha=0.6, origin="lower", aspect="auto"
            )
            figure.colorbar(image, ax=axes, label=labels.of_key(VALID))
            slant = 30 if sum(map(len, columns)) > 40 else 0
            axes.set_xticks(range(len(columns)), columns, rotation=slant)
            axes.set_yticks(range(len(rows)), rows)
            note = SHORT_NOTE if any(panel["shortfall"]) else ""
            axes.set_title("; ".join(filter(None, [view.title(panel), note])))
            axes.set(xlabel=labels.of_key(view.x), ylabel=labels.of_key(view.hue))
    return figure


def _learning_curves(view: View, best: Frame) -> Figure:
    """Returns the curves of all the runs of these settings, with a colour for each setting."""
    keys, path = [k for k in view.ranking.keys if best[k].nunique() > 1], view.ranking.folder.path
    curves: dict[str, list[Row]] = {}
    for setting in each_of(best):
        files = (path / run.folder / run_files.CURVE for run in setting["runs"])
        # An empty step breaks the line between one run and the next.
        steps = [step for file in files for step in [*run_store.read_table(file), {}]]
        curves[titled(setting, keys) or ALONE] = steps
    columns = {"objective": "J, in nats", "gap": "proven distance from the minimum"}
    columns[VALID] = labels.of_key(VALID)
    steps = [step for curve in curves.values() for step in curve]
    present = [column for column in columns if any(step.get(column) for step in steps)]
    with canvas(max(len(present), 1)) as (figure, every):
        for axes, column in zip(every, present, strict=False):
            lines = {
                name: [
                    (step.get("iteration", np.nan), step.get(column) or np.nan) for step in curve
                ]
                for name, curve in curves.items()
            }
            scale = "log" if column == "gap" else "linear"
            draw_lines(axes, lines, ".-", xlabel="step", ylabel=columns[column], yscale=scale)
    return figure
