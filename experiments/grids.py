"""From `--grid` flags to the list of configs that they mean."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from loglin_jax.config import Config
from loglin_jax.errors import InputError

from .runs import with_absolute_paths

Grid = Mapping[str, Iterable[Any]]
MAX_RUNS = 10_000


def parse_grid(flags: Iterable[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for flag in flags:
        key, _, values = flag.partition("=")
        if not (key and values):
            raise InputError(f"--grid={flag} gives no values. Write --grid=reg.l2=0.1,0.3,1.")
        grid.setdefault(key.removeprefix("config."), []).extend(_split_values(values))
    return grid


def _split_values(text: str) -> list[str]:
    """Cuts at the commas outside brackets and quotes."""
    values, depth = [""], 0
    for piece in re.findall(r""""[^"]*"|'[^']*'|.""", text):
        depth += (piece in "[({") - (piece in "])}")
        if piece == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += piece
    return [
        re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip()) for value in values if value.strip()
    ]


def expand(config: Config, grid: Grid) -> list[Config]:
    """Every distinct combination, each checked."""
    axes = {
        key: [v] if isinstance(v, str) or not isinstance(v, Iterable) else list(v)
        for key, v in grid.items()
    }
    if not axes or not all(axes.values()):
        raise InputError("A sweep needs values to try. Add, say, --grid=reg.l2=0.1,0.3,1.")
    points = list(itertools.islice(itertools.product(*axes.values()), MAX_RUNS + 1))
    if len(points) > MAX_RUNS:
        raise InputError(f"The grid has more than {MAX_RUNS:,} runs. Sweep fewer values.")
    configs = (with_absolute_paths(config.replace(dict(zip(axes, p, strict=True)))) for p in points)
    return list({repr(config): config for config in configs}.values())
