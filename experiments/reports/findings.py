"""What a sweep shows, in sentences: the best setting, by how much, and any reason for doubt."""

import math
from collections.abc import Iterator, Sequence

from .. import tables
from ..runs import run_files
from . import labels
from .margins import margin
from .pivots import figure
from .ranking import BITS, VALID, Ranking, Setting
from .views import (
    FEW,
    KIND,
    View,
    heeds,
    is_ordered,
    is_strength,
    split_by,
    strengths_and_others,
    value_of,
)

# More text is always better, and more folds are no better.
_NO_BEST = "data.max_words", "data.folds"


def findings(view: View) -> list[str]:
    ranking, found = view.ranking, []
    strengths, others = strengths_and_others(ranking)
    if len(ranking.groups) > 1:
        found += _across_groups(ranking)
    for group in ranking.groups:
        scope = f" in group {group[0].group}" * (len(ranking.groups) > 1)
        found.append(_best(ranking, group[0], scope))
        found += _against(view, group[0], group[1:], "the next best")
        found += _within_one_standard_error(group, strengths)
        if strengths and others:
            found += _each_at_its_best(view, group, strengths, others)
        found += edge_warnings(view, group)
    for name in ranking.texts:
        if any(setting.mean(f"{name}_perplexity") is None for setting in ranking.settings):
            found.append(f"Some runs have not scored {name} yet. Give the same eval command again.")
    for setting in (s for s in ranking.settings if ranking.folder.refitted() in s.runs):
        found.append(
            f"These figures are of fits that held text out. {run_files.FINAL}/{run_files.MODEL} is "
            f"{_label(setting)}, fitted on all the text."
        )
    failed = [entry for entry in ranking.folder.entries if entry.status == "failed"]
    return found + [f"Failed: {ranking.folder.label(entry)}. {entry.error}" for entry in failed]


def _label(setting: Setting, keys: Sequence[str] | None = None) -> str:
    heeded = [key for key in (setting.values if keys is None else keys) if heeds(setting, key)]
    values = {key: labels.as_typed(value_of(setting, key)) for key in heeded}
    return ", ".join(f"{key}={text}" for key, text in values.items()) or "the one setting"


def _across_groups(ranking: Ranking) -> list[str]:
    found = [
        "The groups differ in vocabulary, in validation text or in the folds that have finished, "
        "so their perplexities cannot be compared."
    ]
    best = [group[0] for group in ranking.groups]
    caveats = {s.group: r.valid.bits_caveat for s in best if (r := s.runs[0].result)}
    if ranking.is_one_text:
        each = ", ".join(f"{s.mean(BITS):.4f} in group {s.group}" for s in best)
        found.append(f"Bits per character can. The best has {each}.")
    elif len(set(caveats.values())) > 1:
        found.append(
            "Nor can bits per character, since they do not all predict the same of a text."
        )
        found += [f"Group {k}: {caveat}" for k, caveat in caveats.items() if caveat]
    return found


def _best(ranking: Ranking, best: Setting, scope: str) -> str:
    text = f"Best{scope}: {_label(best)}, with validation perplexity {figure(best, VALID)}"
    text += f" (the mean and standard deviation of {len(best.runs)} runs)" * (len(best.runs) > 1)
    text += f". Kneser-Ney gives {best.mean(f'kneser_ney_{VALID}'):.2f}."
    if cached := best.mean(f"kneser_ney_cache_{VALID}"):
        text += f" The run looks at earlier lines; with a cache, Kneser-Ney gives {cached:.2f}."
    for name in ranking.texts:
        if ours := figure(best, f"{name}_perplexity"):
            theirs = best.mean(f"kneser_ney_{name}_perplexity")
            text += f" On {name} it has {ours}" + (
                f", and Kneser-Ney {theirs:.2f}." if theirs else "."
            )
    return text + f" The run did not converge ({best.shortfall})." * bool(best.shortfall)


def _against(view: View, best: Setting, rivals: list[Setting], who: str) -> list[str]:
    if not rivals:
        return []
    rival = rivals[0]
    if not (found := margin(view.ranking.folder.path, best, rival)):
        return ["There are too few validation sentences to tell the runs from noise."]
    ending = f" ({rival.shortfall})" * bool(rival.shortfall)
    means = f", whose mean is {figure(rival, VALID)}" * (len(rival.runs) > 1)
    paired = f"over {found.pairs} pairs of runs, " * (found.pairs > 1)
    verdict = "more than noise" if found.is_clear else "within noise"
    return [
        f"It is {abs(found.gain):.2%} below {who}, {_label(rival)}{ending}{means}. That is "
        f"{verdict}: {paired}the 95% interval is {found.low:.2%} to {found.high:.2%}."
    ]


def _within_one_standard_error(group: list[Setting], strengths: list[str]) -> Iterator[str]:
    """The rule of Breiman et al. (1984) and of glmnet, along each strength through the best."""
    best, folds = group[0], len(set(group[0].texts))
    if folds < 2:
        return
    error = (best.sd(VALID) or 0) / math.sqrt(folds)
    for key in strengths:
        (line, *_) = split_by(group, [other for other in best.values if other != key])
        near = [s for s in line if s.mean(VALID) <= best.mean(VALID) + error]
        if best.values[key] is not None:
            strongest = max(near, key=lambda setting: setting.values[key] or 0)
            yield (
                f"The strongest within one standard error ({error:.2f}) of the best is "
                f"{_label(strongest, [key])}, with {strongest.mean(VALID):.2f}."
            )


def _each_at_its_best(
    view: View, group: list[Setting], strengths: list[str], others: list[str]
) -> list[str]:
    best = [cell[0] for cell in split_by(group, others)]
    if len(best) < 2:
        return []
    listed = "; ".join(
        f"{_label(s, others)} has {figure(s, VALID)}"
        + f" at {_label(s, strengths)}" * any(heeds(s, key) for key in strengths)
        for s in best
    )
    found = [f"Each at its own best strength: {listed}."] if len(best) <= FEW else []
    if best[1] is not group[1]:  # else that has just been said
        found += _against(view, best[0], best[1:], "the best that differs in more than a strength")
    return found


def edge_warnings(view: View, group: list[Setting]) -> Iterator[str]:
    strengths, others = strengths_and_others(view.ranking)
    fixed = [key for key in view.asked if key in strengths or key == KIND]
    if set(strengths) <= set(fixed) and view.x in fixed:
        fixed.remove(view.x)
    keys = list(dict.fromkeys(others + fixed))
    for best, *rest in split_by(group, keys):
        scope = f" for {_label(best, keys)}" * bool(keys)
        for key in [key for key in strengths if key not in keys]:
            # For both penalties, each alone is the next point down, so it counts as tried.
            alike = [s for s in group if KIND in keys and _differs_by_zero(s, best, key, keys)]
            yield from _edge(best, [best, *rest, *alike], key, scope)
    for key in [key for key in others if key != KIND and key not in _NO_BEST]:
        yield from _edge(group[0], group, key, "")


def _differs_by_zero(setting: Setting, best: Setting, key: str, fixed: list[str]) -> bool:
    """Whether it has the key at zero, and would otherwise be in the same cell as the best."""
    return setting.values[key] == 0 and all(
        x == best.values[k] if k in fixed else bool(x) == bool(best.values[k])
        for k, x in setting.values.items()
        if k != key
    )


def _edge(best: Setting, among: list[Setting], key: str, scope: str) -> Iterator[str]:
    value, tried = best.values[key], [setting.values[key] for setting in among]
    numbers = {x for x in tried if tables.is_number(x)}
    if not (is_ordered(tried) and len(numbers) > 2 and value in numbers):
        return
    # Nothing lies below zero, or below a count of one.
    floor = 0 if isinstance(value, float) or is_strength(key) else 1
    too_low = floor < value == min(numbers)
    if too_low or value == max(numbers):
        yield (
            f"The best {key}{scope} is at the edge of the grid. "
            f"Try values {'below' if too_low else 'above'} {tables.as_setting(value)}."
        )
