"""Draws a view: y against x, with a line for each hue and a panel for each facet."""

import contextlib
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import tables
from . import figures, labels
from .figures import as_label, finish, fit_scale, styles
from .frames import KIND, Frame, Row, each_of, split_by, values_of
from .metrics import MAIN, TRAIN, VALID
from .views import ALONE, MOST_PANELS, View, is_ordered, varied


def canvas(
    view: View, panels: int, columns: int = 0
) -> contextlib.AbstractContextManager[tuple[Figure, list[Axes]]]:
    """Returns a canvas whose legend starts with the view's hues."""
    title = view.choice.legend or ("" if view.hue == KIND else labels.of_key(view.hue))
    first = [hue or ALONE for hue in view.hues] + [view.ranking.baseline.label]
    return figures.canvas(panels, title, first, columns)


def view_figure(view: View) -> Figure:
    """Returns the view's figure, in which only the first column of panels labels its y axis."""
    panels = view.panels[:MOST_PANELS]
    with canvas(view, len(panels)) as (figure, every):
        for axes, panel in zip(every, panels, strict=True):
            draw_panel(axes, view, panel, view.title(panel))
            if axes.get_subplotspec().colspan.start:  # type: ignore[union-attr]
                axes.set_ylabel("")
        if view.choice.title:
            figure.suptitle(view.choice.title)
    return figure


def draw_panel(axes: Axes, view: View, panel: Frame, title: str) -> None:
    """Draws each hue's line, with any error bars and hollow marks, and the baseline's line."""
    panel, looks, is_plain = view.heights(panel), styles(view.hues), view.relative_to == "nothing"
    panel, joined = _lay_out_x(axes, view, panel)
    for hue, line in panel.groupby(view.hue, observed=True):
        look, points = looks[hue], line.dropna(subset=["x"])
        if not joined:  # The marks of different hues would hide each other.
            shift = 0.5 * ((view.hues.index(hue) + 0.5) / len(looks) - 0.5)
            points = points.assign(x=points["x"] + shift)
        if len(points):
            style = "-" if joined and not _is_scattered(view) else ""
            _draw_marks(axes, points, "x", "height", hue or ALONE, look | {"linestyle": style})
        if points["low"].count():
            bars: Any = {"fmt": "none", "color": look["color"], "capsize": 3, "elinewidth": 1}
            lengths = points[["low", "high"]].sub(points["height"], axis=0).abs()
            axes.errorbar(points["x"], points["height"], lengths.to_numpy().T, **bars)
        for cell in each_of(line.drop(points.index)):  # It ignores x, as a smoother does a penalty.
            name = as_label(hue or cell[KIND])
            axes.axhline(cell["height"], color=look["color"], linestyle=":", label=name)
    for hue, line in view.baseline_lines(panel).items():
        points = line.dropna(subset=["x"]).sort_values("x")
        look = {"color": looks[hue]["color"] if hue else "gray", "linewidth": 1, "markersize": 16}
        style = "--" if joined and len(points) > 1 else "_"
        axes.plot(points["x"], points["baseline"], style, **look)
        axes.plot([], "--", label=view.ranking.baseline.label, color="gray", linewidth=1)
    if panel["low"].count():
        name = "± 1 sd" if is_plain else "95% interval"
        axes.plot([], "|", label=name, color="gray", markersize=12)
    if view.y.endswith(MAIN.field) and view.y != TRAIN:
        title += _zoom_in(axes, panel, view.y, "height")
    xlabel, ylabel = view.choice.xlabel or labels.of_key(view.x), view.choice.ylabel or view.y_label
    finish(axes, title=title.strip(), xlabel=xlabel, ylabel=ylabel)


def scatter_figure(view: View, settings: Frame, column: str) -> Figure:
    """Returns the validation figure against another column, with a mark for every setting."""
    panels = split_by(settings.sort_values(["group", view.facet]), [view.facet])[:MOST_PANELS]
    with canvas(view, len(panels)) as (figure, every):
        for axes, panel in zip(every, panels, strict=True):
            for hue, line in panel.groupby(view.hue, observed=True):
                look = styles(view.hues)[hue] | {"linestyle": ""}
                _draw_marks(axes, line, column, VALID, hue or "setting", look)
            fit_scale(axes, list(panel[column]))
            title = view.title(panel) + _zoom_in(axes, panel, VALID, VALID)
            finish(axes, title=title, xlabel=labels.of_key(column), ylabel=labels.of_key(VALID))
    return figure


def _draw_marks(axes: Axes, points: Frame, x: str, y: str, name: str, look: Row) -> None:
    """Draws a mark for each setting, which is hollow if it did not converge."""
    axes.plot(points[x], points[y], label=as_label(name), **look)
    if len(short := points[points["shortfall"] != ""]):
        hollow: Row = look | {"linestyle": "", "markerfacecolor": "white", "zorder": 3}
        axes.plot(short[x], short[y], **hollow)
        axes.plot([], "o", label="not converged", color="gray", fillstyle="none")


def _is_scattered(view: View) -> bool:
    """Returns whether another key changes with every step along x, as in a random search."""
    settings, others = view.ranking.settings, set(varied(view.ranking)) - {view.x}
    return len(settings) > 2 and any(settings[key].is_unique for key in others)


def _lay_out_x(axes: Axes, view: View, panel: Frame) -> tuple[Frame, bool]:
    """Returns the panel with each cell's place as `x`, and whether lines may join the cells."""
    affected = view.affected_by_x(panel)
    values = values_of(affected, view.x)
    if values and all(map(tables.is_number, values)):
        fit_scale(axes, values)
        places = values
    else:
        places, names = affected[view.x].factorize(sort=True)
        slanted: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(names)), names, **(slanted if sum(map(len, names)) > 32 else {}))
        axes.set_xlim(-0.5, max(len(names), 1) - 0.5)
    return panel.assign(x=affected.assign(x=places)["x"]), is_ordered(values)


def _zoom_in(axes: Axes, panel: Frame, column: str, drawn: str) -> str:
    """Leaves far higher figures, which would flatten the rest, off the scale, and says so."""
    near = panel[drawn][panel[column] <= 5 * panel[column].min()]
    if len(near) == len(panel):
        return ""
    low, high = axes.dataLim.ymin, near.max()
    room = 0.05 * max(high - low, abs(high), 1)
    axes.set_ylim(low - room, high + room)
    return f" ({len(panel) - len(near)} above the scale)"
