"""Lays a view out as a paper's table, with a column for each x and a row for each line."""

from typing import NamedTuple

from . import labels
from .frames import Frame, Row, each_of, mean_and_sd, plain
from .metrics import MAIN, VALID
from .views import ALONE, View, strengths_and_others, titled

SHORT_MARK = "†"
SHORT_NOTE = f"{SHORT_MARK} did not converge"


class Pivot(NamedTuple):
    numbers: list[Row]
    shown: list[dict[str, str]]
    bold: set[tuple[int, str]]  # by row and column: a panel's best, unless the baseline beats it
    names: int  # how many columns name the rows


def pivot(view: View) -> Pivot:
    """Returns the view's table, in which the baseline's rows end each panel."""
    columns, cells = _in_columns(view)
    rivals = cells.groupby(["group", view.facet, "column"], observed=True)["rank"]
    cells["wins"] = (cells["rank"] == rivals.transform("min")) & (rivals.transform("size") > 1)
    for column in VALID, view.y:
        if (theirs := view.ranking.baseline.column(column)) in cells and MAIN.field in column:
            cells["wins"] &= ~(cells[column] > cells[theirs] + 1e-9)
    hidden = [key for key in strengths_and_others(view.ranking)[0] if key not in view.keys]
    has_groups = len(view.ranking.groups) > 1
    table = Pivot([], [], set(), 1 + bool(view.facet) + has_groups)

    def add_row(panel: Frame, name: str, line: Frame, y: str) -> None:
        names = {"group": view.group_name(panel)} if has_groups else {}
        if view.facet:
            names[labels.of_key(view.facet)] = panel[view.facet].iloc[0]
        names[view.choice.legend or labels.of_key(view.hue) or "model"] = name
        numbers, shown = names | dict.fromkeys(columns), names | dict.fromkeys(columns, "")
        for cell in each_of(cells[cells.index.isin(line.index)]):
            column = cell["column"]
            numbers[column], shown[column] = plain(cell[y]), mean_and_sd(cell, y)
            if y == view.y and cell["shortfall"]:
                shown[column] += SHORT_MARK
            used = [key for key in hidden if key not in cell["ignored"] and cell["point"][key] != 0]
            if y == view.y and view.choice.strengths and used:
                shown[column] += f" ({titled(cell, used)})"
            if y == view.y and cell["wins"]:
                table.bold.add((len(table.shown), column))
        table.numbers.append(numbers)
        table.shown.append(shown)

    for panel in view.panels:
        for hue, line in panel.groupby(view.hue, observed=True):
            add_row(panel, hue or ALONE, line, view.y)
        for hue, line in view.baseline_lines(panel).items():
            name = ", ".join(filter(None, [view.ranking.baseline.label, hue]))
            add_row(panel, name, line, view.baseline_y)
    return table


def _in_columns(view: View) -> tuple[list[str], Frame]:
    """Returns the columns' headings, and the cells, each with its heading as `column`.

    A cell that ignores x, as a smoother does a penalty, stands in each free column of its row.
    """
    affected = view.affected_by_x(view.frame)[view.x].sort_values()
    name = view.choice.xlabel or labels.of_key(view.x or view.y)
    headings = {k: f"{name} {x}".strip() for k, x in affected.items()}
    columns = list(dict.fromkeys(headings.values()))
    cells = view.frame.assign(column=[headings.get(k, columns) for k in view.frame.index])
    cells = cells.sort_index(key=lambda index: index.isin(affected.index)).explode("column")
    return columns, cells.drop_duplicates(["group", view.facet, view.hue, "column"], keep="last")
