"""Chooses up to three keys along which to see a sweep, and the best setting for each cell."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from loglin_jax.runtime.errors import InputError, suggest

from .. import tables
from ..runs.sweep_folder import REPLICATE_KEYS
from . import labels
from .figure_choice import FigureChoice
from .frames import KIND, NO_KEY, SIZE, Frame, Setting, best_of_each, each_of, split_by, values_of
from .margins import margin
from .metrics import BITS, MAIN, TRAIN, VALID, VALID_BITS
from .ranking import Ranking

FEW = 8  # A key with no more values may get a colour or a panel for each without being asked.
MOST_LINES, MOST_PANELS = 30, 24
ALONE = "best setting"  # This names the line of a view that has no hue.


def is_strength(key: str) -> bool:
    return key.endswith((".l1", ".l2")) or key.startswith(("reg.args.", "reg.rule."))


def is_ordered(values: Sequence[Any]) -> bool:
    return all(tables.is_number(value) or value is None for value in values)


def varied(ranking: Ranking) -> list[str]:
    """Returns the swept keys that have several values among the finished runs."""
    return [key for key in ranking.keys if ranking.settings[key].nunique() > 1]


def suits_lines(settings: Frame, key: str) -> bool:
    """Returns whether a key has a few values that settings share, unlike a random search's."""
    count = settings[key].nunique()
    return count <= FEW and (count < len(settings) or not is_ordered(values_of(settings, key)))


def sets_groups_apart(ranking: Ranking, key: str) -> bool:
    """Returns whether there are several groups, each with one value of the key."""
    return 1 < len(ranking.groups) == len(best_of_each(ranking.settings, [key]))


def strengths_and_others(ranking: Ranking) -> tuple[list[str], list[str]]:
    """Returns the keys that vary. Where L1 alone stands against L2 alone, KIND is among them."""
    keys, settings = varied(ranking), ranking.settings
    strengths = [key for key in keys if is_strength(key) and is_ordered(values_of(settings, key))]
    others = [key for key in keys if key not in strengths]
    if {"reg.l1", "reg.l2"} <= {*keys} and {"L1", "L2"} <= {*settings[KIND]}:
        others.append(KIND)
    return strengths, others


def titled(setting: Setting, keys: Iterable[str]) -> str:
    """Returns a setting's values as in "order: 3, L2: 0.1". A name needs no key before it."""

    def named(key: str) -> str:
        is_name = isinstance(setting["point"][key], str | tuple) or key == "baseline.name"
        return setting[key] if is_name else f"{labels.of_key(key)}: {setting[key]}"

    return ", ".join(named(key) for key in keys if key)


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """A view shows the column `y`, with a line for each `hue` and a panel for each `facet`."""

    ranking: Ranking
    x: str = NO_KEY
    hue: str = NO_KEY
    facet: str = NO_KEY
    y: str = VALID
    choice: FigureChoice = dataclasses.field(default_factory=FigureChoice)
    among: "Frame | None" = None  # the settings to choose from, if not all

    @classmethod
    def chosen(cls, ranking: Ranking, choice: FigureChoice) -> Self:
        """Returns the view by the choice's keys. If that has none, it chooses all three."""
        keys, y = (choice.x, choice.hue, choice.facet), choice.y
        x, hue, facet = given = [(key or NO_KEY).removeprefix("config.") for key in keys]
        asked = [key for key in given if key]
        for key in asked:
            if key in REPLICATE_KEYS:
                raise InputError(f"Each {key} is a replicate, and is averaged. Choose another key.")
            if key not in (known := [*ranking.keys, KIND]):
                raise InputError(f"{key} is not swept here. {suggest(key, known)}")
            if asked.count(key) > 1:
                raise InputError(f"{key} is given twice. Give --x, --hue and --facet a key each.")
        usual = _usual_keys(ranking)
        if not asked:
            x, hue, facet = usual
        x = x or next((k for k in usual + varied(ranking) if k and k not in asked), NO_KEY)
        if not y and sets_groups_apart(ranking, x) and ranking.is_one_text:  # as tokenisers do
            y = VALID_BITS
        view = cls(ranking, x, hue, facet, y or VALID, choice)
        view._check()
        return view

    def _check(self) -> None:
        known = list(self.ranking.settings[self.ranking.figures].dropna(axis=1, how="all"))
        if known and self.y not in known:
            raise InputError(f"No run has a figure for {self.y}. {suggest(self.y, known)}")
        if self.choice.relative_to == "baseline" and known and self.baseline_y not in known:
            raise InputError(f"The baseline has no {self.y}. Give --relative_to=best.")
        is_asked = self.choice.x or self.choice.hue or self.choice.facet
        if is_asked and (len(self.hues) > MOST_LINES or len(self.panels) > MOST_PANELS):
            raise InputError(
                f"A figure holds up to {MOST_LINES} lines and {MOST_PANELS} panels. "
                "Put the key with the most values on --x."
            )

    @property
    def keys(self) -> list[str]:
        return [key for key in (self.x, self.hue, self.facet) if key]

    @property
    def hues(self) -> list[str]:
        return list(self.ranking.settings[self.hue].cat.categories)

    @functools.cached_property
    def frame(self) -> Frame:
        """Returns the best setting of each cell on validation text, whatever `y` is."""
        settings = self.ranking.settings if self.among is None else self.among
        return best_of_each(settings, self.keys).sort_values(["group", *reversed(self.keys)])

    @property
    def cells(self) -> list[Setting]:
        return each_of(self.frame)

    @functools.cached_property
    def panels(self) -> list[Frame]:
        return split_by(self.frame, [self.facet])

    @property
    def relative_to(self) -> str:
        """Returns what the figure's heights are measured from. Folds differ more than settings."""
        has_folds = any(len(texts) > 1 for texts in self.frame["texts"])
        is_held_out = self.y.endswith((MAIN.field, BITS.field)) and self.y != TRAIN
        return self.choice.relative_to or ("best" if has_folds and is_held_out else "nothing")

    def heights(self, panel: Frame) -> Frame:
        """Returns the panel with each mark's `height`, its bar's ends, and the `baseline`'s height.

        They are the figures with a standard deviation, or percentages with a 95% interval.
        """
        panel, sd = panel.dropna(subset=[self.y]), f"{self.y}_sd"
        height, baseline = panel[self.y], panel.get(self.baseline_y, math.nan)
        if self.relative_to == "nothing" or panel.empty:
            low, high = height - panel[sd], height + panel[sd]
            return panel.assign(height=height, low=low, high=high, baseline=baseline)
        cells = each_of(panel)
        if self.relative_to == "best":
            size = SIZE if SIZE in self.keys else NO_KEY
            best = panel.loc[panel.groupby(size, observed=True)["rank"].transform("idxmin")]
            pairs = zip(cells, each_of(best), strict=True)
            margins = [margin(self.ranking, *pair, (self.y, self.y)) for pair in pairs]
            baseline = 100 * (baseline / best[self.y].to_numpy() - 1)
        else:
            margins = [margin(self.ranking, x, x, (self.y, self.baseline_y)) for x in cells]
            baseline = 0 * baseline
        height, low, high = 100 * np.array(margins, float).T
        return panel.assign(height=height, low=low, high=high, baseline=baseline)

    @property
    def y_label(self) -> str:
        reference = {"best": "the best setting", "baseline": self.ranking.baseline.label}.get(
            self.relative_to
        )
        return labels.of_key(self.y) + (f",\n% above {reference}" if reference else "")

    @functools.cached_property
    def pooled(self) -> Self:
        """Returns what the figure and its table show: in bits per character, groups are merged."""
        if self.y.endswith(BITS.field) and self.ranking.is_one_text:
            return dataclasses.replace(self, ranking=self.ranking.by_bits())
        return self

    def affected_by_x(self, cells: Frame) -> Frame:
        """Returns the cells on which x has an effect, or all of them if it has none."""
        affected = cells.loc[[self.x not in ignored for ignored in cells["ignored"]]]
        return cells if affected.empty else affected

    def title(self, panel: Frame) -> str:
        """Returns a panel's facet, and its group if there are several."""
        phrases = [titled(panel.iloc[0], [self.facet])]
        if len(self.ranking.groups) > 1:
            phrases.append(f"group {self.group_name(panel)}")
        return ", ".join(filter(None, phrases))

    def group_name(self, panel: Frame) -> str:
        """Returns the number of a panel's group, and the values that set that group apart."""
        keys = [key for key in varied(self.ranking) if sets_groups_apart(self.ranking, key)]
        first = panel.iloc[0]
        values = titled(first, [key for key in keys if key != self.facet])
        return f"{first['group']} ({values})" if values else str(first["group"])

    @property
    def baseline_y(self) -> str:
        """Returns the column that has the baseline's figure for `y`."""
        return self.ranking.baseline.column(self.y)

    def baseline_lines(self, panel: Frame) -> dict[str, Frame]:
        """Returns the cells that give the baseline's line, or by their labels one for each hue."""
        is_a_hue = self.hue and self.ranking.baseline.field in values_of(panel, KIND)
        if is_a_hue or self.baseline_y not in panel or not panel[self.baseline_y].count():
            return {}
        known = panel.dropna(subset=[self.baseline_y])

        def depends_only_on(key: str) -> bool:
            by_key = known[self.baseline_y].round(6).groupby(known[key], observed=True)
            return by_key.nunique().max() == 1

        # After a random search no two cells share an x, so the hue is asked too.
        follows_hue = depends_only_on(self.hue) and not depends_only_on(NO_KEY)
        if depends_only_on(self.x) and not follows_hue:
            return {"": known.drop_duplicates(self.x)}
        return dict(list(known.groupby(self.hue, observed=True)))


def _usual_keys(ranking: Ranking) -> list[str]:
    """Returns the x, hue and facet that show the most.

    Strengths are shown while every key fits, and are otherwise each at their best.
    """
    settings, (strengths, others) = ranking.settings, strengths_and_others(ranking)
    swept = [key for key in others if key != KIND]
    shown = strengths + swept
    if swept and (len(shown) > 3 or KIND in others):
        shown = others + strengths if len(others) < 2 else others

    def suits_x(key: str) -> tuple[bool, bool, int]:
        return key in strengths, is_ordered(values_of(settings, key)), settings[key].nunique()

    x = max(shown, key=suits_x, default=NO_KEY)
    rest = [key for key in shown if key != x and suits_lines(settings, key)]
    rest.sort(key=lambda key: (key != KIND, key.startswith("data.")))
    return [x, *rest, NO_KEY, NO_KEY][:3]
