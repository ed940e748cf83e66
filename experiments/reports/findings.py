"""Says what a sweep shows, in sentences: the best setting, by how much, and any doubts."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from .. import tables
from ..runs import run_files
from . import labels
from .frames import (
    KIND,
    Frame,
    Row,
    Setting,
    best_of_each,
    each_of,
    mean_and_sd,
    plain,
    split_by,
    through_best,
    values_of,
)
from .margins import margin
from .metrics import BITS, MAIN, VALID, VALID_BITS, WITH_CACHE
from .ranking import Ranking
from .views import FEW, View, is_ordered, is_strength, strengths_and_others

# More text is always better, and more folds are no better.
_NO_BEST = KIND, "data.max_words", "data.folds"


def findings(view: View) -> Iterator[str]:
    """Yields the findings of each group in turn, and then those of the whole sweep."""
    ranking, folder = view.ranking, view.ranking.folder
    if len(ranking.groups) > 1:
        yield from _across_groups(ranking)
    for group in ranking.groups:
        yield " ".join(_best(ranking, group.iloc[0]))
        yield from _against(ranking, group, "the next best")
        yield from _within_one_standard_error(ranking, group)
        yield from _each_at_its_best(ranking, group)
        yield from edge_warnings(view, group)
    for name in ranking.texts:
        if ranking.settings[MAIN.column(name)].hasnans:
            yield f"Some runs have not scored {name} yet. Give the same eval command again."
    refitted = folder.refitted()
    for setting in each_of(ranking.settings):
        if refitted in setting["runs"]:
            yield (
                f"These figures are of fits that held text out. {run_files.FINAL}/"
                f"{run_files.MODEL} is {_label(setting, ranking.keys)}, fitted on all the text."
            )
    for entry in folder.entries:
        if entry.status == "failed":
            yield f"Failed: {folder.label(entry)}. {entry.error}"


def _label(setting: Setting, keys: Iterable[str]) -> str:
    used = [key for key in keys if key not in setting["ignored"]]
    pairs = [f"{key}={labels.as_typed(setting['point'][key])}" for key in used]
    return ", ".join(pairs) or "the one setting"


def _across_groups(ranking: Ranking) -> Iterator[str]:
    yield (
        "The groups differ in vocabulary, in validation text or in the folds that have finished, "
        "so their perplexities cannot be compared."
    )
    best = best_of_each(ranking.settings).set_index("group")
    caveats = {group: runs[0].result.valid.bits_caveat for group, runs in best["runs"].items()}
    if ranking.is_one_text:
        each = ", ".join(f"{x:{BITS.form}} in group {k}" for k, x in best[VALID_BITS].items())
        yield f"Bits per character can. The best has {each}."
    elif len(set(caveats.values())) > 1:
        yield "Nor can bits per character, since they do not all predict the same of a text."
        yield from (f"Group {group}: {caveat}" for group, caveat in caveats.items() if caveat)


def _best(ranking: Ranking, best: Setting) -> Iterator[str]:
    """Yields the sentences that give a group's best setting and its figures."""
    baseline, count = ranking.baseline, len(best["runs"])
    scope = f" in group {best['group']}" if len(ranking.groups) > 1 else ""
    spread = f" (the mean and standard deviation of {count} runs)" if count > 1 else ""
    figure = f"{labels.of_key(VALID)} {mean_and_sd(best, VALID)}{spread}"
    yield f"Best{scope}: {_label(best, ranking.keys)}, with {figure}."
    yield f"{baseline.label} gives {best[baseline.column(VALID)]:{MAIN.form}}."
    if cached := plain(best[WITH_CACHE.column(VALID)]):
        yield "The run looks at earlier lines;"
        yield f"{WITH_CACHE.label}, {baseline.label} gives {cached:{MAIN.form}}."
    for name in ranking.texts:
        theirs = plain(best[baseline.column(MAIN.column(name))])
        beside = f", and {baseline.label} {theirs:{MAIN.form}}" if theirs else ""
        if ours := mean_and_sd(best, MAIN.column(name)):
            yield f"On {name} it has {ours}{beside}."
    if best["shortfall"]:
        yield f"The run did not converge ({best['shortfall']})."


def _against(ranking: Ranking, settings: Frame, who: str) -> Iterator[str]:
    """Yields the margin of the first of these settings over any second, which is called `who`."""
    if len(settings) < 2:
        return
    best, rival = each_of(settings.head(2))
    if not (found := margin(ranking, best, rival)):
        yield "There are too few validation sentences to tell the runs from noise."
        return
    name = _label(rival, ranking.keys)
    if rival["shortfall"]:
        name += f" ({rival['shortfall']})"
    if len(rival["runs"]) > 1:
        name += f", whose mean is {mean_and_sd(rival, VALID)}"
    paired = f"over {found.pairs} pairs of runs, " if found.pairs > 1 else ""
    verdict = "more than noise" if found.is_clear else "within noise"
    yield (
        f"It is {abs(found.gain):.2%} below {who}, {name}. That is {verdict}: "
        f"{paired}the 95% interval is {found.low:.2%} to {found.high:.2%}."
    )


def _within_one_standard_error(ranking: Ranking, group: Frame) -> Iterator[str]:
    """Applies the rule of Breiman et al. (1984) and of glmnet along each strength."""
    best = group.iloc[0]
    if (folds := len(best["texts"])) < 2:
        return
    error = best[f"{VALID}_sd"] / math.sqrt(folds)
    for key in strengths_and_others(ranking)[0]:
        if best["point"][key] is not None:
            line = through_best(group, [other for other in ranking.keys if other != key])
            near = each_of(line[line[VALID] <= best[VALID] + error])
            strongest = max(near, key=lambda setting: setting["point"][key] or 0)
            yield (
                f"The strongest within one standard error ({error:{MAIN.form}}) of the best is "
                f"{_label(strongest, [key])}, with {strongest[VALID]:{MAIN.form}}."
            )


def _each_at_its_best(ranking: Ranking, group: Frame) -> Iterator[str]:
    """Compares the values of the keys that are no strengths, each at its best strength."""
    strengths, others = strengths_and_others(ranking)
    best = best_of_each(group, others)
    if not strengths or len(best) < 2:
        return

    def described(setting: Setting) -> str:
        at = "" if setting["ignored"] >= {*strengths} else f" at {_label(setting, strengths)}"
        return f"{_label(setting, others)} has {mean_and_sd(setting, VALID)}{at}"

    if len(best) <= FEW:
        yield f"Each at its own best strength: {'; '.join(map(described, each_of(best)))}."
    if best["rank"].iloc[1] > 2:  # The margin over the second has just been given.
        yield from _against(ranking, best, "the best that differs in more than a strength")


def edge_warnings(view: View, group: Frame) -> Iterator[str]:
    """Yields a warning for each best value that is the highest or the lowest that was tried."""
    strengths, others = strengths_and_others(view.ranking)
    fixed = [key for key in view.asked if key in strengths or key == KIND]
    if set(strengths) <= set(fixed) and view.x in fixed:
        fixed.remove(view.x)
    fixed = list(dict.fromkeys(others + fixed))
    for cell in split_by(group, fixed):
        best = cell.iloc[0]
        scope = f" for {_label(best, fixed)}" if fixed else ""
        for key in [key for key in strengths if key not in fixed]:
            tried, rest = values_of(cell, key), [k for k in view.ranking.keys if k != key]
            # For both penalties, each alone is the next point down, so it counts as tried.
            at_zero = (point for point in group["point"] if point[key] == 0)
            if KIND in fixed and any(_are_alike(x, best["point"], rest, fixed) for x in at_zero):
                tried.append(0)
            yield from _edge(key, tried, scope)
    for key in others:
        if key not in _NO_BEST:
            yield from _edge(key, values_of(group, key), "")


def _are_alike(a: Row, b: Row, keys: list[str], fixed: list[str]) -> bool:
    """Returns whether two points agree in the fixed keys, and in which other keys are zero."""
    return all(a[key] == b[key] if key in fixed else bool(a[key]) == bool(b[key]) for key in keys)


def _edge(key: str, tried: list[Any], scope: str) -> Iterator[str]:
    """Yields a warning if the first of the values, which is the best, is at either end of them."""
    best, numbers = tried[0], {x for x in tried if tables.is_number(x)}
    if not (is_ordered(tried) and len(numbers) > 2 and best in numbers):
        return
    # Nothing lies below zero, or below a count of one.
    floor = 0 if isinstance(best, float) or is_strength(key) else 1
    too_low = floor < best == min(numbers)
    if too_low or best == max(numbers):
        yield (
            f"The best {key}{scope} is at the edge of the grid. "
            f"Try values {'below' if too_low else 'above'} {tables.as_setting(best)}."
        )
