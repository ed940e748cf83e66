"""Gives keys and values the short names that plots and papers' tables show."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import tables
from .metrics import BASELINES

if TYPE_CHECKING:
    from loglin_jax.inference.inspection import Feature

LONGEST = 24
_NAMES = {
    "reg.l1": "L1",
    "reg.l2": "L2",
    "reg.name": "added penalty",
    "features.order": "order",
    "data.max_words": "training words",
    "data.train": "training text",
    "data.name": "corpus",
    "optim.name": "optimiser",
    "baseline.name": "model",
    "loss.name": "loss",
    "num_nonzero": "non-zero weights",
    "objective": "J",
}
_NONE = {"data.max_words": "all", "baseline.name": "log-linear"}


def of_key(key: str) -> str:
    """Returns the label of a config key, or of a column of `results.csv`."""
    if key.startswith("features.templates."):
        return key.removeprefix("features.templates.")
    name = key.rpartition(".")[2]
    for baseline in BASELINES:
        name = name.replace(baseline.field, baseline.label)
    return _NAMES.get(key, name.replace("_", " ").replace("valid ", "validation "))


def _order(value: Any) -> tuple[bool, bool, Any]:
    """Sorts numbers first, then names, and last none, which often means no limit."""
    is_name = not tables.is_number(value)
    return is_name, value is None, tables.as_setting(value) if is_name else value


def of_values(key: str, values: Iterable[Any]) -> dict[str, str]:
    """Returns a distinct label for each value, in order, under the value's `repr`."""
    distinct = sorted({repr(value): value for value in values}.values(), key=_order)
    full = [_spelt(key, value) for value in distinct]
    paths = [text for text in full if os.path.isabs(text)]
    depth = 1
    while len({_last_components(path, depth) for path in paths}) < len(set(paths)) and depth < 99:
        depth += 1
    short = [clipped(_last_components(text, depth) if text in paths else text) for text in full]
    return dict(zip(map(repr, distinct), _told_apart(short), strict=True))


def as_typed(value: Any) -> str:
    """Returns a value as in a flag, with a path from the current folder where that is shorter."""
    if isinstance(value, tuple) and len(value) == 1 and os.path.isabs(str(value[0])):
        value = value[0]
    if isinstance(value, str) and os.path.isabs(value) and value.startswith(os.getcwd() + os.sep):
        value = os.path.relpath(value)
    return tables.as_setting(value)


def _spelt(key: str, value: Any) -> str:
    if value is None or value == ():
        return _NONE.get(key, "none")
    if isinstance(value, tuple) and len(value) > 1 and os.path.isabs(str(value[0])):
        return " + ".join(map(os.path.basename, value))
    return f"{value:,}" if type(value) is int else tables.as_setting(value)


def _last_components(path: str, count: int) -> str:
    return "/".join(path.split(os.sep)[-count:])


def clipped(text: str, most: int = LONGEST) -> str:
    """Returns the text, with its middle left out if it is too long."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def of_features(features: "list[Feature]") -> list[str]:
    """Returns the features' labels. Two that are named alike also get their templates."""
    names = [clipped(feature.name, 30) for feature in features]
    named = zip(names, features, strict=True)
    return _told_apart([f"{x} ({f.template})" if names.count(x) > 1 else x for x, f in named])


def _told_apart(names: list[str]) -> list[str]:
    """Returns the names, with a number after each one that is repeated."""
    numbered = (f"{name} ({names[:k].count(name) + 1})" for k, name in enumerate(names))
    return [new if names.count(old) > 1 else old for old, new in zip(names, numbered, strict=True)]
