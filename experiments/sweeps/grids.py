"""Turns `--grid` flags into the list of configs that they mean."""

import contextlib
import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings.config import Config

from .. import tables
from ..runs.run_files import with_absolute_paths
from ..runs.sweep_folder import REPLICATE_KEYS

Point = Mapping[str, Any]
# Each key's values, to be combined in every way; or else a list of points.
Grid = Mapping[str, Iterable[Any]] | Sequence[Point]
MAX_RUNS = 10_000
FINE_COUNT = 1000  # of a range to draw from
SPACINGS = {"log": np.geomspace, "linear": np.linspace}


def parse_grid(flags: Iterable[str], for_drawing: bool = False) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for flag in flags:
        key, _, values = flag.partition("=")
        if not (key and values):
            raise InputError(f"--grid={flag} gives no values. Write --grid=reg.l2=0.1,0.3,1.")
        grid.setdefault(key.removeprefix("config."), []).extend(
            x for value in _split_values(values) for x in _spread(_unquoted(value), for_drawing)
        )
    return grid


def parse_point(flag: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in _split_values(flag)]
    if not (pairs and all(key and value for key, _, value in pairs)):
        raise InputError(f"--exclude cannot be {flag}. Write --exclude=reg.l1=0,reg.l2=0.")
    if len({key for key, _, _ in pairs}) < len(pairs):
        raise InputError(f"--exclude={flag} has a key twice. Give an --exclude for each value.")
    return {key.removeprefix("config."): _unquoted(value) for key, _, value in pairs}


def _split_values(text: str) -> list[str]:
    """Cuts at the commas outside brackets and quotes."""
    values, depth = [""], 0
    for piece in re.findall(r""""[^"]*"|'[^']*'|.""", text):
        depth += (piece in "[({") - (piece in "])}")
        if piece == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += piece
    return [value.strip() for value in values if value.strip()]


def _unquoted(value: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", value)


def _spread(value: str, for_drawing: bool) -> list[str]:
    """Expands a range: `0..4` to whole numbers, and `log:0.01:10:7` to seven in equal ratios."""
    if whole := re.fullmatch(r"(\d{1,9})\.\.(\d{1,9})", value):
        if int(whole[1]) > int(whole[2]):
            raise InputError(f"The range {value} runs backwards. Write {whole[2]}..{whole[1]}.")
        values = range(int(whole[1]), int(whole[2]) + 1)
        if len(values) > MAX_RUNS:
            raise InputError(f"The range {value} has more than {MAX_RUNS:,} values. Use log:.")
        return list(map(str, values))
    spacing, colon, limits = value.partition(":")
    if not (colon and spacing in SPACINGS):
        return [value]
    if for_drawing and limits.count(":") == 1:
        limits += f":{FINE_COUNT}"
    try:
        low, high, count = map(float, limits.split(":"))
    except ValueError:
        low = high = count = 0
    floor = 0 if spacing == "log" else -np.inf
    if not (floor < low < high < np.inf and 2 <= count <= MAX_RUNS and count.is_integer()):
        raise InputError(
            f"{value} is no range. Write {spacing}:LOW:HIGH:COUNT, as in {spacing}:0.01:10:7."
        )
    # Rounded, so that a wider range meets the same values again.
    return [f"{x:.3g}" for x in SPACINGS[spacing](low, high, int(count))]  # type: ignore[operator]


def points_of(grid: Grid, exclude: Sequence[Point], draws: int | None, seed: int) -> list[Point]:
    """Returns all the grid's points, or `draws` of them at random, each with all its replicates."""
    if not isinstance(grid, Mapping):
        if draws or not (grid and all(isinstance(point, Mapping) for point in grid)):
            raise InputError("Give a list of points, each a dict; or a dict of each key's values.")
        return list(grid)
    axes = {
        key: [values]
        if isinstance(values, str) or not isinstance(values, Iterable)
        else list({repr(x): x for x in values}.values())
        for key, values in grid.items()
    }
    if not all(axes.values()) or (draws is not None and not (axes and draws > 0)):
        raise InputError(NO_VALUES)
    drawn = {key: axes.pop(key) for key in list(axes) if draws and key not in REPLICATE_KEYS}
    refuse_too_many((draws or 1) * math.prod(map(len, axes.values())))
    allowed = (x for x in _in_random_order(drawn, seed) if not is_excluded(x, exclude))
    return [
        point | dict(zip(axes, values, strict=True))
        for point in itertools.islice(allowed, draws)
        for values in itertools.product(*axes.values())
    ]


NO_VALUES = "A sweep needs values to try. Add, say, --grid=reg.l2=0.1,0.3,1."


def refuse_too_many(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"The grid has more than {MAX_RUNS:,} runs. Draw some with --random=50.")


def _in_random_order(axes: dict[str, list[Any]], seed: int) -> Iterator[dict[str, Any]]:
    """Yields the points in a random order that the seed fixes, so a search can be made longer."""
    draw, seen = random.Random(seed).random, set()  # the same in every version of Python
    size = math.prod(map(len, axes.values()))
    for _ in range(30 * min(size, MAX_RUNS)):
        places = {key: int(draw() * len(axes[key])) for key in sorted(axes)}
        if repr(places) not in seen:
            seen.add(repr(places))
            yield {key: axes[key][places[key]] for key in axes}


def check_exclusions(exclude: Sequence[Point], keys: Sequence[str], grid: Grid) -> None:
    for key, value in (pair for point in exclude for pair in point.items()):
        if key not in keys:
            raise InputError(f"{key} is not swept, so cannot be excluded. {suggest(key, keys)}")
        values = grid.get(key) if isinstance(grid, Mapping) else None
        if isinstance(values, list) and _plain(value) not in map(_plain, values):
            raise InputError(f"The grid has no {key}={value} to exclude. Give one of its values.")


def is_excluded(point: Point, exclude: Sequence[Point]) -> bool:
    """Returns whether a point is excluded. It makes no config, since the point may be invalid."""
    return any(
        all(key in point and _plain(point[key]) == _plain(x) for key, x in unwanted.items())
        for unwanted in exclude
    )


def _plain(value: Any) -> float | str:
    text = str(value) if isinstance(value, np.generic) else tables.as_setting(value)
    with contextlib.suppress(ValueError, ArithmeticError):
        return float(Fraction(text))
    return text.lower() if text.lower() in ("none", "true", "false") else text


def expand(
    configs: Mapping[str, Config], points: Sequence[tuple[str, Point]]
) -> list[tuple[str, Config]]:
    """Returns each distinct config that the named points lead to, checked."""
    checked = [configs[name].replace(point) for name, point in points]
    # An argument may be meant for some of the runs only. One that none takes is refused later.
    taken = {key for config in checked for key in config.arguments() if config.uses_key(key)}
    expanded = []
    for (name, point), config in zip(points, checked, strict=True):
        # Keys that a run ignores are left alone, so that it is not done once for each value.
        changes = {key: x for key, x in point.items() if config.uses_key(key) or ".args." in key}
        changes |= dict.fromkeys(taken.intersection(config.unused_keys(config.arguments())))
        changes["data.refit"] = False  # only the best run is fitted again
        expanded.append((name, with_absolute_paths(configs[name].replace(changes))))
    return list({repr(pair): pair for pair in expanded}.values())
