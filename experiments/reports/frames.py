"""Defines the frame of a sweep's settings, and the questions that reports ask of it.

A *setting* is the finished runs that differ only in their seed or fold, which are its replicates.
A *group* is the settings that share their vocabulary and validation text. Only within a group do
perplexities compare, since a smaller vocabulary makes `<unk>` cheap.

The frame has a row for each setting, group by group and best first, and these columns:

    each swept key, KIND    the label of its value, as an ordered category
    each figure             the mean over the runs, or NaN; `_sd` ends the standard deviation's name
    group, rank             its place, counted from 1
    point, ignored          each key's value, and the swept keys that have no effect on it
    runs, texts             its entries in the sweep, and the validation texts that they predict
    characters              what its bits per character count; they compare where this is equal
    shortfall               why any of its runs did not converge
"""

from collections.abc import Iterable
from math import isnan
from typing import TYPE_CHECKING, Any, TypeAlias

from . import labels, metrics

if TYPE_CHECKING:
    import pandas as pd

Frame: TypeAlias = "pd.DataFrame"
Setting: TypeAlias = "pd.Series"  # a row of the frame of settings
Row = dict[str, Any]

KIND = "penalty"  # Every sweep has this key, which says which penalties are above zero.
SIZE = "data.max_words"  # More text is always better, so settings are compared within each size.
NO_KEY = ""  # This key has one value, so splitting by it changes nothing.


def each_of(settings: Frame) -> list[Setting]:
    """Returns the rows of a frame of settings."""
    return [setting for _, setting in settings.iterrows()]


def values_of(settings: Frame, key: str) -> list[Any]:
    """Returns each setting's value of a key, as its config has it."""
    return [point[key] for point in settings["point"]]


def split_by(settings: Frame, keys: Iterable[str] = ()) -> list[Frame]:
    """Splits the settings by their group and by these keys, keeping their order."""
    return [subset for _, subset in settings.groupby(_by(keys), sort=False, observed=True)]


def best_of_each(settings: Frame, keys: Iterable[str] = ()) -> Frame:
    """Returns the best setting for each group and each combination of these keys' values."""
    return settings.drop_duplicates(_by(keys))


def through_best(settings: Frame, keys: Iterable[str]) -> Frame:
    """Returns the settings that agree in these keys with the best of their group."""
    return settings[settings.groupby(_by(keys), observed=True)["rank"].transform("min") == 1]


def label_of(setting: Setting, keys: Iterable[str]) -> str:
    """Returns a setting's values of these keys, as they would be typed."""
    used = [key for key in keys if key not in setting["ignored"]]
    pairs = [f"{key}={labels.as_typed(setting['point'][key])}" for key in used]
    return ", ".join(pairs) or "the one setting"


def plain(number: float) -> float | None:
    """Returns a frame's number as a Python value: None for NaN, and an int if it is whole."""
    if isnan(number):
        return None
    return int(number) if float(number).is_integer() else float(number)


def mean_and_sd(setting: Setting, column: str) -> str:
    """Returns a figure as text, with the standard deviation of any replicates."""
    mean, sd = setting[column], setting[f"{column}_sd"]
    return " ± ".join(format(x, metrics.form_of(column, mean)) for x in (mean, sd) if not isnan(x))


def _by(keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(["group", *keys]))
