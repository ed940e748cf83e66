"""Lays out, styles and saves figures, for reports and studies alike."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from loglin_jax.runtime.files import atomic_writer

from . import fonts

STYLE: Any = {
    "text.parse_math": False,  # labels hold users' text, in which a dollar sign is no formula
    "svg.hashsalt": "loglin",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
}
# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers serve in grey print.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31"
MARKERS = "os^Dv<P>X"

Points = Iterable[tuple[Any, Any]]


@contextlib.contextmanager
def canvas(
    panels: int = 1, legend_title: str = "", first: Sequence[str] = (), columns: int = 0
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yields a figure and its axes. It then gets one legend, which starts with `first`."""
    columns = columns or (2 if panels == 4 else min(panels, 3))
    rows = math.ceil(panels / columns)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=([6, 8, 9.6][columns - 1], 0.3 + 3 * rows), layout="constrained")
        axes = [figure.add_subplot(rows, columns, k + 1) for k in range(panels)]
        yield figure, axes
        _add_legend(figure, legend_title, first)


def _add_legend(figure: Figure, title: str, first: Sequence[str]) -> None:
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    marks = {label: mark for each in pairs for mark, label in each}
    if not marks:
        return
    order = [label for label in dict.fromkeys([*map(as_label, first), *marks]) if label in marks]
    width, height = figure.get_size_inches()
    fitting = max(int(width / (0.7 + 0.075 * max(map(len, marks)))), 1)
    rows = math.ceil(len(marks) / fitting)
    figure.set_size_inches(width, height + 0.22 * (rows + bool(title)))
    options: Any = {"ncols": math.ceil(len(marks) / rows), "frameon": False, "title": title}
    figure.legend([marks[k] for k in order], order, loc="outside lower center", **options)


@matplotlib.rc_context(STYLE)
def save(figure: Figure, stem: Path) -> None:
    """Writes a figure as SVG and as PDF, with the same bytes each time."""
    texts = figure.findobj(Text)
    families = fonts.families_for("".join(text.get_text() for text in texts))
    if len(families) > 1:
        matplotlib.rcParams["pdf.fonttype"] = 3  # as outlines, which any kind of font can give
        for text in texts:
            text.set_fontfamily(families)
    stem.parent.mkdir(exist_ok=True)
    for kind, undated in ("svg", {"Date": None}), ("pdf", {"CreationDate": None}):
        image = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # that has been said
            figure.savefig(image, format=kind, metadata=undated)
        figure.set_layout_engine(None)  # laying it out takes as long as drawing it
        with atomic_writer(f"{stem}.{kind}") as file:
            file.write(image.getvalue())


def styles(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns a colour and a marker for each name. Many lines go from dark to light."""
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(names)))
    colours: Any = COLOURS if len(names) <= len(COLOURS) else shades
    return {
        name: {"color": colours[k], "marker": MARKERS[k % len(MARKERS)], "markersize": 4.5}
        for k, name in enumerate(names)
    }


def as_label(name: str) -> str:
    """Returns a name that the legend will show, even if it starts with an underscore."""
    return f"\u200b{name}" if name.startswith("_") else name


def draw_lines(axes: Axes, lines: Mapping[str, Points], style: str = "o-", **labels: str) -> None:
    """Draws named points, joined if `style` ends in -, and with large markers if it has an o.

    The `labels` are those of `Axes.set`, such as `xlabel` and `yscale`.
    """
    for (name, points), look in zip(lines.items(), styles(list(lines)).values(), strict=True):
        look["linestyle"] = "-" if style.endswith("-") else ""
        look["markersize"] = 4.5 if "o" in style else 2.5
        axes.plot(*zip(*points, strict=True), label=as_label(name), **look)
    finish(axes, **labels)


def finish(axes: Axes, **labels: str) -> None:
    """Sets the labels, and adds a grid and plain numbers for the ticks."""
    axes.set(**labels)
    axes.grid(alpha=0.25)
    for axis in axes.xaxis, axes.yaxis:
        if axis.get_scale() != "linear" and not isinstance(axis.major.locator, ticker.FixedLocator):
            # The default labels are formulas, which the style turns off.
            low, high = axis.get_view_interval()
            if axis.get_scale() == "log" and high < 100 * low:
                steps = (1, 2, 5) if high > 5 * low else np.arange(1, 10)
                axis.set_major_locator(ticker.LogLocator(subs=steps))  # type: ignore[arg-type]
            axis.set_major_formatter(ticker.FuncFormatter(_tick))
            axis.set_minor_formatter(ticker.NullFormatter())


def _tick(value: float, place: object = None) -> str:
    for size, letter in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.4g}{letter}"
    return f"{value:.4g}"


def fit_scale(axes: Axes, values: Sequence[float]) -> None:
    """Makes x logarithmic where the values are nearer to equal ratios than to equal steps."""
    distinct = sorted(set(values))
    positive = [value for value in distinct if value > 0]
    is_even = len(distinct) > 2 and np.ptp(np.diff(distinct)) < 0.1 * np.diff(distinct).min()
    if len(positive) > 1 and positive[-1] >= 5 * positive[0] and not is_even:
        if distinct[0] <= 0:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        else:
            axes.set_xscale("log")
    places = axes.xaxis.get_transform().transform(np.array(distinct, float))
    names = list(map(_tick, distinct))
    # A panel is some 34 characters wide.
    needed = [(len(a + b) / 2 + 1) / 34 for a, b in itertools.pairwise(names)]
    if len(distinct) <= 8 and all(np.diff(places) > np.ptp(places) * np.array(needed)):
        axes.set_xticks(distinct, names)
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    elif axes.get_xscale() == "linear":
        axes.xaxis.set_major_formatter(ticker.FuncFormatter(_tick))
