"""Says what a sweep shows: the answer, a small table of its rivals, and any cautions."""

import functools
import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from .. import tables
from ..runs import run_files
from . import labels
from .edges import edge_warnings
from .frames import (
    SIZE,
    Frame,
    Setting,
    best_of_each,
    each_of,
    label_of,
    mean_and_sd,
    plain,
    split_by,
)
from .margins import margin
from .metrics import BITS, MAIN, VALID, VALID_BITS, WITH_CACHE
from .ranking import Ranking
from .summaries import STOP_REASONS
from .views import FEW, View, strengths_and_others, titled, varied

CHANGE, INTERVAL, VERDICT = "worse by", "95% interval", "that is"


class Findings(NamedTuple):
    answers: list[str]
    table: list[dict[str, str]]
    cautions: list[str]

    def as_text(self) -> str:
        table = (
            tables.as_text(self.table, ["setting", VERDICT], tables.TERMINAL) if self.table else ""
        )
        wrap = functools.partial(textwrap.fill, width=tables.TERMINAL, subsequent_indent="  ")
        answers, cautions = ("\n".join(map(wrap, x)) for x in (self.answers, self.cautions))
        return "\n\n".join(filter(None, [answers, table, cautions]))


def findings(view: View) -> Findings:
    """Returns the findings for each of the sweep's groups, and within it for each size of text."""
    ranking, scope = view.ranking, _scope(view.ranking)
    contests = [each for group in ranking.groups for each in split_by(group, scope)]
    answers = [line for contest in contests for line in _answer(ranking, contest)]
    rows = [row for contest in contests for row in _rivals(ranking, contest)]
    table = [{k: x for k, x in row.items() if any(each[k] for each in rows)} for row in rows]
    return Findings([*answers, *_whole_sweep(ranking)], table, list(_cautions(view)))


def _scope(ranking: Ranking) -> list[str]:
    """Returns the size of the text as a key, if it varies and so does something else."""
    return [SIZE] if {SIZE} < set(varied(ranking)) else []


def _answer(ranking: Ranking, contest: Frame) -> Iterator[str]:
    best, baseline, scope = contest.iloc[0], ranking.baseline, _scope(ranking)
    where = f" in group {best['group']}" if len(ranking.groups) > 1 else ""
    where += f" for {label_of(best, scope)}" if scope else ""
    figure = f"{labels.of_key(VALID)} {mean_and_sd(best, VALID)}"
    change = best[VALID] / best[baseline.column(VALID)] - 1
    beside = f"{abs(change):.2%} {'below' if change < 0 else 'above'} {baseline.label}"
    name = label_of(best, [key for key in ranking.keys if key not in scope])
    yield f"Best{where}: {name}, with {figure}, {beside}."
    if strongest := list(_within_one_standard_error(ranking, contest)):
        yield f"The strongest within one standard error of it: {'; or '.join(strongest)}."


def _whole_sweep(ranking: Ranking) -> Iterator[str]:
    if len(ranking.groups) > 1 and ranking.is_one_text:
        best = best_of_each(ranking.settings).set_index("group")
        each = ", ".join(f"{x:{BITS.form}} in group {k}" for k, x in best[VALID_BITS].items())
        yield f"In bits per character, which compare across groups, the best has {each}."
    refitted = ranking.folder.refitted()
    for setting in each_of(ranking.settings):
        if refitted in setting["runs"]:
            model = f"{run_files.FINAL}/{run_files.MODEL}"
            yield f"{model} is {label_of(setting, ranking.keys)}, fitted on all the data."


def _rivals(ranking: Ranking, group: Frame) -> Iterator[dict[str, str]]:
    """Yields rows for the best, the next, each other choice at its best, and the baselines."""
    best, others = group.iloc[0], strengths_and_others(ranking)[1]
    each_at_its_best = best_of_each(group, others).head(FEW)
    shown = group[group.index.isin([*group.index[:2], *each_at_its_best.index])]
    scope = _scope(ranking)

    def row(name: str, setting: Setting, prefix: str = "") -> dict[str, str]:
        cells = {labels.of_key(key): best[key] for key in scope}
        cells |= {"setting": name, "group": str(best["group"]) if len(ranking.groups) > 1 else ""}
        for text in "valid", *ranking.texts:
            column = prefix + MAIN.column(text)
            cells[f"{text} {MAIN.label}"] = (
                mean_and_sd(setting, column) if column in setting else ""
            )
        cells |= dict.fromkeys([CHANGE, INTERVAL, VERDICT], "")
        if prefix or setting.name != best.name:
            found = margin(ranking, setting, best, (prefix + VALID, VALID))
            cells[CHANGE] = f"{found.change:+.2%}"
            if not math.isnan(found.low):
                cells[INTERVAL] = f"{found.low:+.2%} to {found.high:+.2%}"
                cells[VERDICT] = "more than noise" if found.is_clear else "within noise"
        return cells

    keys = [key for key in ranking.keys if key not in scope]
    for setting in each_of(shown):
        used = [key for key in keys if key not in setting["ignored"]]
        yield row(titled(setting, used) or "the one setting", setting)
    name = ranking.baseline.label
    yield row(name, best, ranking.baseline.column(""))
    if plain(best[WITH_CACHE.column(VALID)]):
        yield row(f"{name} {WITH_CACHE.label}", best, WITH_CACHE.column(""))


def _within_one_standard_error(ranking: Ranking, group: Frame) -> Iterator[str]:
    """Applies the rule of Breiman et al. (1984) and of glmnet along each strength."""
    best = group.iloc[0]
    if (folds := len(best["texts"])) < 2:
        return
    error = best[f"{VALID}_sd"] / math.sqrt(folds)
    for key in strengths_and_others(ranking)[0]:
        if best["point"][key] is not None:
            line = split_by(group, [other for other in ranking.keys if other != key])[0]
            near = each_of(line[line[VALID] <= best[VALID] + error])
            strongest = max(near, key=lambda setting: setting["point"][key] or 0)
            if strongest.name != best.name:
                yield f"{label_of(strongest, [key])}, with {strongest[VALID]:{MAIN.form}}"


def _cautions(view: View) -> Iterator[str]:
    ranking, folder = view.ranking, view.ranking.folder
    if len(ranking.groups) > 1:
        yield from _why_groups_differ(ranking)
    for group in ranking.groups:
        best, *rivals = each_of(group.head(2))
        if rivals and math.isnan(margin(ranking, rivals[0], best).low):
            yield "There is too little validation data to tell the runs from noise."
        for setting in each_of(best_of_each(group, strengths_and_others(ranking)[1]).head(FEW)):
            if reasons := setting["shortfall"]:
                why = STOP_REASONS[reasons.partition(",")[0]]
                yield f"{label_of(setting, ranking.keys)} did not converge ({reasons}): {why}."
        yield from edge_warnings(view, group)
    for name in ranking.texts:
        if ranking.settings[MAIN.column(name)].hasnans:
            yield f"Some runs have not scored {name} yet. Give the same eval command again."
    for entry in folder.entries:
        if entry.status == "failed":
            yield f"Failed: {folder.label(entry)}. {entry.error}"


def _why_groups_differ(ranking: Ranking) -> Iterator[str]:
    yield (
        "The groups differ in their outputs, their validation data or the folds that have "
        "finished, so their perplexities cannot be compared."
    )
    best = best_of_each(ranking.settings).set_index("group")
    caveats = {group: runs[0].result.valid.bits_caveat for group, runs in best["runs"].items()}
    if not ranking.is_one_text and len(set(caveats.values())) > 1:
        yield "Nor can bits per character, since they do not all predict the same of a text."
        yield from (f"Group {group}: {caveat}" for group, caveat in caveats.items() if caveat)
