"""Draws what the best setting's runs have stored: coefficients, and a confusion matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import loglin_jax
from loglin_jax.runtime.errors import warn

from ..runs import run_files
from . import labels
from .coefficients import MOST_SHOWN
from .figures import COLOURS, canvas
from .ranking import Ranking
from .summaries import MOST_OUTPUTS_SHOWN, confusion_matrix

Z_95 = 1.959964


def plots_of_best(ranking: Ranking) -> Iterator[tuple[str, str, Figure]]:
    """Yields the name, the caption and the figure of each plot that its runs allow."""
    if not (best := ranking.best):
        return
    is_refitted = ranking.folder.refitted() in best.runs
    path = ranking.folder.path / (run_files.FINAL if is_refitted else best.runs[0].folder)
    if (path / run_files.COEFFICIENTS).exists():
        try:
            model: Any = loglin_jax.load(path / run_files.MODEL)
            which = (
                f"The {MOST_SHOWN} largest weights"
                if len(model.weights) > MOST_SHOWN
                else "Weights"
            )
            caption = f"{which} of the best setting, with any 95% intervals"
            yield "coefficients", caption, _coefficients(model)
        except (ValueError, OSError) as error:
            warn(f"The plot of the weights is left out. {error}")
    outputs, counts = confusion_matrix(run.result.valid for run in best.runs)
    if 0 < len(outputs) <= 2 * MOST_OUTPUTS_SHOWN:
        caption = "Confusion matrix of the best setting, on held-out cases"
        yield "confusion", caption, _confusion(outputs, np.array(counts))


def _coefficients(model: Any) -> Figure:
    """Returns a panel for each term, since their weights are in different units."""
    by_term: dict[str, list[Any]] = {}
    for row in model.coefficient_rows(MOST_SHOWN):
        by_term.setdefault(row["template"], []).append(row)
    heights = [len(rows) for rows in by_term.values()]
    with canvas() as (figure, (axes,)):
        axes.remove()
        figure.set_size_inches(6, 0.4 + 0.22 * sum(heights) + 0.4 * len(heights))
        panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        for axes, rows in zip(panels, by_term.values(), strict=True):
            weights, places = [row["weight"] for row in rows], np.arange(len(rows))
            errors = [Z_95 * (row["standard_error"] or 0) for row in rows]
            axes.axvline(0, color="gray", linewidth=0.8)
            axes.errorbar(weights, places, xerr=errors, fmt="o", color=COLOURS[0], markersize=4)
            names = (labels.clipped(row["name"], 36) for row in rows)
            marks = (" (reference)" if row["reference"] else "" for row in rows)
            axes.set_yticks(places, list(map(str.__add__, names, marks)))
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.locator_params("x", nbins=5)
        axes.set_xlabel("weight")
    return figure


def _confusion(outputs: list[str], counts: np.ndarray) -> Figure:
    names = [labels.clipped(name) for name in outputs]
    with canvas() as (figure, (axes,)):
        figure.set_size_inches(6, max(3.3, 0.15 * len(names) + 2))
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
        image = axes.imshow(shares, cmap="YlGnBu", vmin=0, vmax=1, alpha=0.6)
        figure.colorbar(image, ax=axes, label="share of the row")
        for (row, column), count in np.ndenumerate(counts if len(names) <= 12 else []):
            axes.text(column, row, f"{count:g}", ha="center", va="center", size=8)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="predicted", ylabel="seen")
    return figure
