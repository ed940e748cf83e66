"""A sweep seen along up to three keys. Each cell shows the best setting over all the other keys."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

from loglin_jax.runtime.errors import InputError, suggest

from .. import tables
from ..runs.sweep_folder import REPLICATE_KEYS
from . import labels
from .ranking import BITS, VALID, Ranking, Row, Setting

KIND = "penalty"  # a key of every sweep: which penalties are above zero
FEW = 8  # values, for a key to get a colour or a panel each without being asked
MOST_LINES, MOST_PANELS = 30, 24


def is_strength(key: str) -> bool:
    return key.endswith((".l1", ".l2")) or key.startswith("reg.args.")


def value_of(setting: Setting, key: str | None) -> Any:
    if key != KIND:
        return setting.values.get(key or "")
    config = setting.runs[0].config
    l1, l2 = map(any, zip(*config.strengths().values(), strict=True))
    named = [config.reg.name] * bool(config.reg.name and config.reg.args.get("strength", 1))
    return config.baseline.name or " + ".join([*named, *["L1"] * l1, *["L2"] * l2]) or "none"  # type: ignore[list-item]


def heeds(setting: Setting, key: str | None) -> bool:
    """False where it ignores a swept key, as a baseline does a penalty."""
    config = setting.runs[0].config
    if key not in setting.values or setting.values[key] is not None:
        return True
    return config.has(key) and config.heeds(key)


def distinct(settings: Iterable[Setting], key: str | None) -> list[Any]:
    values = (value_of(setting, key) for setting in settings)
    return sorted({repr(value): value for value in values}.values(), key=labels.order)


def suits_lines(ranking: Ranking, key: str) -> bool:
    """Whether it has few values, which settings share. After a random search they do not."""
    values = distinct(ranking.settings, key)
    return len(values) <= FEW and (len(values) < len(ranking.settings) or not is_ordered(values))


def varied(ranking: Ranking) -> list[str]:
    return [key for key in ranking.keys if len(distinct(ranking.settings, key)) > 1]


def is_ordered(values: Sequence[Any]) -> bool:
    return all(tables.is_number(value) or value is None for value in values)


def strengths_and_others(ranking: Ranking) -> tuple[list[str], list[str]]:
    """The keys that vary. Where L1 alone stands against L2 alone, the kind is one of the others."""
    keys, settings = varied(ranking), ranking.settings
    strengths = [key for key in keys if is_strength(key) and is_ordered(distinct(settings, key))]
    contest = {"reg.l1", "reg.l2"} <= {*keys} and {"L1", "L2"} <= {*distinct(settings, KIND)}
    return strengths, [key for key in keys if key not in strengths] + [KIND] * contest


def split_by(settings: Iterable[Setting], keys: Sequence[str | None]) -> list[list[Setting]]:
    """By group and by these keys' values. The settings keep their order."""
    parts: dict[str, list[Setting]] = {}
    for setting in settings:
        place = setting.group, [value_of(setting, key) for key in keys]
        parts.setdefault(repr(place), []).append(setting)
    return list(parts.values())


@dataclasses.dataclass(frozen=True)
class View:
    ranking: Ranking
    x: str | None = None
    hue: str | None = None
    facet: str | None = None
    y: str = VALID
    asked: Sequence[str] = ()  # those of its keys that the user chose
    among: Sequence[Setting] = ()  # the settings to choose from, if not all

    @classmethod
    def chosen(cls, ranking: Ranking, *keys: str | None, y: str | None = None) -> Self:
        """From the `x`, `hue` and `facet` that were asked for. With none, it chooses all three."""
        given = [key.removeprefix("config.") if key else None for key in keys]
        for key in filter(None, given):
            if key in REPLICATE_KEYS:
                raise InputError(f"Each {key} is a replicate, and is averaged. Choose another key.")
            if key not in (known := [*ranking.keys, KIND]):
                raise InputError(f"{key} is not swept here. {suggest(key, known)}")
            if given.count(key) > 1:
                raise InputError(f"{key} is given twice. Give --x, --hue and --facet a key each.")
        usual = _usual_keys(ranking)
        if any(given):
            spare = [key for key in [*usual, *varied(ranking)] if key and key not in given]
            usual = [given[0] or next(iter(spare), None), *given[1:]]
        x, hue, facet = usual
        view = cls(ranking, x, hue, facet, y or VALID, list(filter(None, given)))
        if not y and view.is_all_dots and ranking.is_one_text:  # x is a tokeniser, or the like
            view = dataclasses.replace(view, y=BITS)
        view._check()
        return view

    def _check(self) -> None:
        settings = self.ranking.settings
        known = dict.fromkeys(k for s in settings for k in s.figures[0] if s.mean(k) is not None)
        if settings and self.y not in known:
            raise InputError(f"No run has a figure for {self.y}. {suggest(self.y, known)}")
        if self.asked and (len(self.hues) > MOST_LINES or len(self.panels) > MOST_PANELS):
            raise InputError(
                f"A figure holds up to {MOST_LINES} lines and {MOST_PANELS} panels. "
                "Put the key with the most values on --x."
            )

    @property
    def keys(self) -> list[str]:
        return [key for key in (self.x, self.hue, self.facet) if key]

    @functools.cached_property
    def cells(self) -> list[Setting]:
        """The best setting of each, on validation text, whatever `y` is."""
        best = (cell[0] for cell in split_by(self.among or self.ranking.settings, self.keys))
        keys = self.facet, self.hue, self.x
        return sorted(best, key=lambda s: [s.group, *(labels.order(value_of(s, k)) for k in keys)])

    @property
    def panels(self) -> list[list[Setting]]:
        return split_by(self.cells, [self.facet])

    @property
    def is_all_dots(self) -> bool:
        """Whether each value of x is in a group of its own."""
        groups = self.ranking.groups
        return len(groups) > 1 and all(len(distinct(group, self.x)) == 1 for group in groups)

    @property
    def is_scattered(self) -> bool:
        """Whether another key changes with every step along x, as in a random search."""
        settings, others = self.ranking.settings, set(varied(self.ranking)) - {self.x}
        return any(len(distinct(settings, key)) == len(settings) > 2 for key in others)

    @functools.cached_property
    def pooled(self) -> "View":
        """What the figure and its table show. Groups share an axis only in bits per character."""
        if self.y.endswith("bits_per_character") and self.ranking.is_one_text:
            return dataclasses.replace(self, ranking=self.ranking.by_bits())
        return self

    @property
    def hues(self) -> list[str]:
        return list(self.labels(self.hue).values())

    def labels(self, key: str | None) -> dict[str, str]:
        return self._labels[key]

    def label(self, setting: Setting, key: str | None) -> str:
        return self._labels[key][repr(value_of(setting, key))]

    @functools.cached_property
    def _labels(self) -> dict[str | None, dict[str, str]]:
        keys, settings = [*self.ranking.keys, KIND], self.ranking.settings
        named = {key: labels.of_values(key, distinct(settings, key)) for key in keys}
        return {None: {"None": ""}, **named}  # type: ignore[dict-item]

    def titled(self, setting: Setting, keys: Iterable[str | None]) -> str:
        """As in "order 3, L2 0.1". A name needs no key before it."""

        def part(key: str) -> str:
            is_name = isinstance(value_of(setting, key), str | tuple) or key == "baseline.name"
            return f"{labels.of_key(key)}: " * (not is_name) + self.label(setting, key)

        return ", ".join(map(part, filter(None, keys)))

    def title(self, panel: list[Setting]) -> str:
        parts = self.titled(panel[0], [self.facet]), self.group_name(panel[0])
        return ", ".join(filter(None, parts))

    def group_name(self, setting: Setting) -> str:
        """Its number, and the values that set it apart. With one group there is no name."""
        groups = self.ranking.groups
        fixed = [key for key in varied(self.ranking) if key != self.facet]
        fixed = [key for key in fixed if all(len(distinct(group, key)) == 1 for group in groups)]
        values = f" ({self.titled(setting, fixed)})" * bool(fixed)
        return f"group {setting.group}{values}" * (len(groups) > 1)

    @property
    def baseline(self) -> str:
        """The column that has Kneser-Ney's figure for `y`."""
        return f"kneser_ney_{self.y}"

    def best_rows(self) -> list[Row]:
        """Those of `best.csv`."""
        return [
            {key: value_of(cell, key) for key in self.keys} | self.ranking.merged(cell)
            for cell in self.cells
        ]


def _usual_keys(ranking: Ranking) -> list[str | None]:
    """The x, hue and facet that show the most.

    Strengths are shown while every key fits, and are otherwise each at their best.
    """
    strengths, others = strengths_and_others(ranking)
    values = {key: distinct(ranking.settings, key) for key in strengths + others}
    plain = [key for key in others if key != KIND]
    shown = strengths + plain
    if plain and (len(shown) > 3 or KIND in others):
        shown = others + strengths * (len(others) < 2)

    def suits_x(key: str) -> tuple[bool, bool, int]:
        return key in strengths, is_ordered(values[key]), len(values[key])

    x = max(shown, key=suits_x, default=None)
    rest = [key for key in shown if key != x and suits_lines(ranking, key)]
    rest.sort(key=lambda key: (key != KIND, key.startswith("data.")))
    return [x, *rest, None, None][:3]
