"""A sweep's plots."""

import collections
import io
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import tables

# Labels hold users' text, in which a dollar sign is no formula.
STYLE: Any = {"text.parse_math": False, "svg.hashsalt": "loglin", "font.size": 10}
MAX_LEGEND_ENTRIES = 12


def perplexity_svg(rows: list[dict[str, Any]], key: str, other_keys: list[str]) -> bytes:
    """Training and validation perplexity against `key`; a line for each setting of the others."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 3.8), layout="constrained")
        training, validation = figure.subplots(1, 2)
        values = [row[key] for row in rows]
        numeric = all(isinstance(x, int | float) and not isinstance(x, bool) for x in values)
        place: Any = float if numeric else tables.as_setting
        one_group = len({row["group"] for row in rows}) == 1
        lines = collections.defaultdict(list)
        for row in sorted(rows, key=lambda row: place(row[key])):
            parts = [f"{k}={tables.as_setting(row[k])}" for k in other_keys]
            # Perplexities of different groups do not compare, so no line joins them.
            parts += [f"group {row['group']}"] * (not one_group)
            lines[", ".join(parts)].append(row)

        for axes, title, split in (
            (training, "Training", "train"),
            (validation, "Validation", "valid"),
        ):
            column = f"{split}_perplexity"

            def points(chosen: list[dict[str, Any]], column: str = column) -> tuple[Any, Any]:
                return [place(row[key]) for row in chosen], [row[column] for row in chosen]

            for label, line in lines.items():
                named = len(lines) <= MAX_LEGEND_ENTRIES
                axes.plot(*points(line), "o-", label=(label or "log-linear") if named else None)
            if unproven := [row for row in rows if not row["converged"]]:
                axes.plot(*points(unproven), "kx", markersize=11, label="not converged")
            axes.set(title=f"{title} text", xlabel=key, ylabel="perplexity")
            axes.grid(alpha=0.25)
            if numeric:
                _scale_axis(axes, sorted(set(values)))

        best = [row for row in rows if row["rank"] == 1 and one_group]
        validation.plot(*points(best), "k*", markersize=14, label="best" * one_group)
        label = "Kneser-Ney"
        for line in lines.values():
            validation.plot(
                *points(line, "kneser_ney_valid_perplexity"), "--", c="gray", label=label
            )
            label = ""
        figure.legend(*validation.get_legend_handles_labels(), loc="outside lower center", ncols=3)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
        return image.getvalue()


def _scale_axis(axes: Axes, values: list[float]) -> None:
    """Logarithmic where the values span a decade, with room for a penalty of zero."""
    positive = [value for value in values if value > 0]
    if positive and positive[-1] >= 10 * positive[0]:
        if len(positive) < len(values):
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        else:
            axes.set_xscale("log")
    if len(values) <= 8:
        axes.set_xticks(values)
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
