"""Points out each best value that is the highest or the lowest that a sweep tried."""

import collections
from collections.abc import Iterator
from typing import Any

from .. import tables
from .frames import KIND, SIZE, Frame, Row, label_of, split_by, values_of
from .views import View, is_ordered, strengths_and_others

# More text is always better, and more folds are no better.
_NO_BEST = KIND, SIZE, "data.folds"
MOST_NAMED = 4
OVERALL = "overall"


def edge_warnings(view: View, group: Frame) -> Iterator[str]:
    """Yields a sentence for each key and edge, about the whole group and the figure's parts."""
    strengths, others = strengths_and_others(view.ranking)
    for key in [key for key in strengths + others if key not in _NO_BEST]:
        # Each line has a best x, and each mark a best of the strengths that are not shown.
        fixed = others if key in strengths else []
        if key == view.x or (key in strengths and key not in view.keys):
            fixed = fixed + view.keys
        fixed = [k for k in dict.fromkeys(fixed) if k != key]
        scopes = collections.defaultdict(list)
        for cell in [group, *(split_by(group, fixed) if fixed else [])]:
            best, tried = cell.iloc[0], values_of(cell, key)
            # For both penalties, each alone is the next point down, so it counts as tried.
            at_zero = (point for point in group["point"] if point[key] == 0)
            rest = [k for k in view.ranking.keys if k != key]
            if KIND in fixed and any(_are_alike(x, best["point"], rest, fixed) for x in at_zero):
                tried.append(0)
            if advice := _beyond(tried, key in strengths):
                scopes[advice].append(OVERALL if cell is group else f"for {label_of(best, fixed)}")
        for advice, each in scopes.items():
            more = [f"{len(each) - MOST_NAMED} more"] if len(each) > MOST_NAMED else []
            where = "" if each == [OVERALL] else f" ({'; '.join(each[:MOST_NAMED] + more)})"
            yield f"Try {key} {advice}, since the best is at the edge of the grid{where}."


def _are_alike(a: Row, b: Row, keys: list[str], fixed: list[str]) -> bool:
    """Returns whether two points agree in the fixed keys, and in which other keys are zero."""
    return all(a[key] == b[key] if key in fixed else bool(a[key]) == bool(b[key]) for key in keys)


def _beyond(tried: list[Any], is_strength: bool) -> str:
    """Returns where to look next, if the first of the values, which is the best, is at an end."""
    best, numbers = tried[0], {x for x in tried if tables.is_number(x)}
    # Two orders or two sizes are a comparison, and no search.
    if not (is_ordered(tried) and len(numbers) > (1 if is_strength else 2) and best in numbers):
        return ""
    # Nothing lies below zero, or below a count of one.
    floor = 0 if isinstance(best, float) or is_strength else 1
    if floor != best == min(numbers):
        return f"below {tables.as_setting(best)}"
    return f"above {tables.as_setting(best)}" if best == max(numbers) else ""
