"""All of a sweep's plots."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..runs import run_files, run_store
from . import labels, line_plots, weight_paths
from .figures import COLOURS, draw_lines, drawing
from .ranking import VALID, Setting
from .views import MOST_PANELS, View, split_by, suits_lines, value_of, varied

MAIN = "figure"
MOST_CELLS = 14  # along one side of a heat map


def draw_all(view: View, claim: Callable[..., None]) -> dict[str, Path]:
    """Draws what the finished runs allow into `plots/`. Gives each caption its SVG file.

    `claim` is told the name of each file before it is written, and may refuse.
    """
    ranking, drawn = view.ranking, {}
    keys, folder = varied(ranking), ranking.folder.path

    def stem(caption: str, name: str = "") -> Path:
        name = re.sub(r"[^a-z0-9]+", "_", (name or caption).lower())
        claim(*(f"{run_files.PLOTS}/{name}.{kind}" for kind in ("svg", "pdf")))
        drawn[caption] = folder / run_files.PLOTS / f"{name}.svg"
        return folder / run_files.PLOTS / name

    if view.x:
        hidden = [key for key in keys if key not in view.keys]
        caption = f"{labels.of_key(view.y).capitalize()} by {', '.join(view.keys)}"
        caption += f", each at its best {', '.join(hidden)}" * bool(hidden)
        line_plots.draw_view(stem(caption, MAIN), view.pooled)
    for key in [key for key in keys if not View(ranking, key).is_all_dots]:
        others = [k for k in (view.hue, view.x, view.facet, *keys) if k in keys and k != key]
        hue = next((k for k in others if suits_lines(ranking, k)), None)
        # A slice through the best, unless that has nothing to show, as after a random search.
        fixed = [k for k in keys if k not in (key, hue)]
        cut = [s for group in ranking.groups for s in split_by(group, fixed)[0]]
        is_line = len(split_by(cut, [key])) > len(ranking.groups)
        caption = f"Perplexity against {key}"
        is_one = is_line and len(ranking.groups) == 1
        held = f"with {view.titled(cut[0], fixed)}" if is_one else "at the best of the other keys"
        sliced = View(ranking, key, hue, among=cut if is_line else ())
        _training_and_validation(stem(caption + f", {held}" * bool(fixed), caption), sliced)
    by_size = sorted(keys, key=lambda key: (not key.startswith("reg."), -len(view.labels(key))))
    if len(pair := [key for key in by_size if len(view.labels(key)) <= MOST_CELLS][:2]) == 2:
        both = View(ranking, pair[0], pair[1])
        places = len(view.labels(pair[0])) * len(view.labels(pair[1]))
        if 2 * max(map(len, both.panels)) > places:  # a random search leaves most of them empty
            _heat_map(stem("Lowest validation perplexity by two keys"), both)
    fitted = [setting for setting in ranking.settings if setting.mean("num_nonzero") is not None]
    if len({setting.mean("num_nonzero") for setting in fitted}) > 1:
        _sparsity(stem("Sparsity against perplexity"), view, fitted)
    if ranking.groups and (found := weight_paths.path_of(ranking)):
        key, line = found
        caption, title = f"Weights along {key}", view.titled(line[0], [k for k in keys if k != key])
        if not weight_paths.draw(stem(caption, "weight_paths"), folder, key, line, title):
            del drawn[caption]
    best = [setting for setting in fitted if setting.group == fitted[0].group][: len(COLOURS)]
    if best:
        _learning_curves(stem("Learning curves of the best runs", "learning_curves"), view, best)
    return drawn


def _training_and_validation(stem: Path, view: View) -> None:
    panels = view.panels[: MOST_PANELS // 2]
    both = dataclasses.replace(view, y="train_perplexity"), view
    with drawing(stem, 2 * len(panels), line_plots.legend_title(view), columns=2) as every:
        for k, axes in enumerate(every):
            text = ["Training text", "Validation text"][k % 2]
            title = ", ".join(filter(None, [text, view.title(panels[k // 2])]))
            line_plots.draw_panel(axes, both[k % 2], panels[k // 2], title)


def _heat_map(stem: Path, view: View) -> None:
    columns, rows = (list(view.labels(key).values()) for key in (view.x, view.hue))
    panels = view.panels[:MOST_PANELS]
    with drawing(stem, len(panels)) as every:
        for axes, panel in zip(every, panels, strict=True):
            values = np.full((len(rows), len(columns)), np.nan)
            size = min(10, axes.get_position().width * axes.figure.bbox.width / 7 / len(columns))
            for cell in panel:
                x, y = (
                    columns.index(view.label(cell, view.x)),
                    rows.index(view.label(cell, view.hue)),
                )
                values[y, x] = cell.mean(VALID)
                text = format(values[y, x], ".1f" if values[y, x] < 1e4 else ".0e")
                axes.text(
                    x, y, text + "†" * bool(cell.shortfall), ha="center", va="center", size=size
                )
            # A few very bad runs must not wash out the differences among the good ones.
            worst = min(np.nanmax(values), 1.5 * np.nanmin(values))
            image = axes.imshow(
                values, cmap="YlGnBu_r", vmax=worst, alpha=0.6, origin="lower", aspect="auto"
            )
            axes.figure.colorbar(image, ax=axes, label=labels.of_key(VALID))
            slant = 30 * (sum(map(len, columns)) > 40)
            axes.set_xticks(range(len(columns)), columns, rotation=slant)
            axes.set_yticks(range(len(rows)), rows)
            short = "† did not converge" * any(cell.shortfall for cell in panel)
            axes.set_title("; ".join(filter(None, [view.title(panel), short])))
            axes.set(xlabel=labels.of_key(str(view.x)), ylabel=labels.of_key(str(view.hue)))


def _sparsity(stem: Path, view: View, fitted: list[Setting]) -> None:
    fitted = sorted(fitted, key=lambda s: (s.group, labels.order(value_of(s, view.facet))))
    panels = split_by(fitted, [view.facet])[:MOST_PANELS]
    with drawing(stem, len(panels), line_plots.legend_title(view)) as every:
        for axes, panel in zip(every, panels, strict=True):
            line_plots.draw_scatter(axes, view, panel, "num_nonzero")


def _learning_curves(stem: Path, view: View, best: list[Setting]) -> None:
    keys = [key for key in view.ranking.keys if len({view.label(s, key) for s in best}) > 1]
    files = (view.ranking.folder.path / s.runs[0].folder / run_files.CURVE for s in best)
    names = (view.titled(setting, keys) or line_plots.ALONE for setting in best)
    curves = dict(zip(names, map(run_store.read_table, files), strict=True))
    columns = {"objective": "J, nats per token", "gap": "proven distance from the minimum"}
    columns[VALID] = "validation perplexity"
    steps = [step for curve in curves.values() for step in curve]
    present = [column for column in columns if any(step.get(column) for step in steps)]
    with drawing(stem, panels=max(len(present), 1)) as panels:
        for axes, column in zip(panels, present, strict=False):
            lines = {
                name: [(step["iteration"], step.get(column) or np.nan) for step in curve]
                for name, curve in curves.items()
            }
            scale = "log" if column == "gap" else "linear"
            draw_lines(axes, lines, ".-", xlabel="step", ylabel=columns[column], yscale=scale)
