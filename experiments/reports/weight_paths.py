"""Draws how the weights move as a penalty grows, and names the strongest features."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import loglin_jax
from loglin_jax.features.spans import Span
from loglin_jax.runtime.errors import warn

from ..runs import run_files
from . import labels
from .figures import canvas, draw_lines, fit_scale
from .frames import Frame, Setting, each_of, through_best, values_of
from .ranking import Ranking, text_of
from .views import strengths_and_others, titled, varied

NAMED, SAMPLED, MOST_STEPS = 8, 100, 12


def path_of(ranking: Ranking) -> tuple[str, Frame] | None:
    """Returns the strength with the most values, and its settings with the rest at their best."""
    paths = []
    for key in strengths_and_others(ranking)[0]:
        line = through_best(ranking.groups[0], [other for other in ranking.keys if other != key])
        usable = [_has_all_weights(x) and x["point"][key] is not None for x in each_of(line)]
        paths.append((key, line[usable].sort_values(key)))
    if not any(len(line) > 2 for _, line in paths):
        return None
    key, line = max(paths, key=lambda pair: len(pair[1]))
    return key, line.iloc[np.unique(np.linspace(0, len(line) - 1, MOST_STEPS).round().astype(int))]


def _has_all_weights(setting: Setting) -> bool:
    """Returns whether a setting minimised J, and did not then drop its zeros by shrinking."""
    result = setting["runs"][0].result
    return result.objective is not None and result.found_l1 is None


def draw(ranking: Ranking, key: str, line: Frame) -> Figure | None:
    """Returns the figure of the weights along a line, or None if its models cannot be opened."""
    # Each fold has other features, so all the runs must be of the same one.
    text = text_of(line["runs"].iloc[0][0])
    runs = [next(run for run in each if text_of(run) == text) for each in line["runs"]]
    files = [ranking.folder.path / run.folder / run_files.MODEL for run in runs]
    try:
        model = loglin_jax.load(files[0], cache=False)
        sums: Any = sum(map(_weights, files))
    except (ValueError, OSError) as error:
        warn(f"The weight paths are left out. {error}")
        return None
    strong = _strongest(sums, model.spans)
    sample = np.random.default_rng(0).integers(len(sums), size=SAMPLED)
    weights = np.array([_weights(file)[np.append(strong, sample)] for file in files])
    strengths, names = values_of(line, key), labels.of_features(list(model.features(strong)))
    title = titled(line.iloc[0], [other for other in varied(ranking) if other != key])
    with canvas(first=names) as (figure, (axes,)):
        fit_scale(axes, strengths)
        others = axes.plot(strengths, weights[:, len(strong) :], color="0.8", linewidth=0.6)
        others[0].set_label(f"{SAMPLED} at random")
        lines = {name: zip(strengths, weights[:, k], strict=True) for k, name in enumerate(names)}
        draw_lines(axes, lines, xlabel=labels.of_key(key), ylabel="weight", title=title)
    return figure


def _strongest(weights: np.ndarray, spans: list[Span]) -> np.ndarray:
    """Returns the features with the lowest weight, and with each template's highest in turn."""
    ranked = [(-1, 0.0, int(weights.argmin()))]
    for span in spans:
        top = pd.Series(weights[span.start : span.stop]).nlargest(NAMED)
        ranked += [(rank, -x, span.start + k) for rank, (k, x) in enumerate(top.items())]
    chosen = np.array(list(dict.fromkeys(number for *_, number in sorted(ranked)))[:NAMED])
    return chosen[np.argsort(-weights[chosen])]


def _weights(file: Path) -> np.ndarray:
    with np.load(file) as archive:
        return archive["weights"]
