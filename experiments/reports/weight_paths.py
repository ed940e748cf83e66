"""How the weights move as a penalty grows, with the strongest features named."""

from pathlib import Path
from typing import Any

import numpy as np

import loglin_jax
from loglin_jax.features.spans import Span
from loglin_jax.runtime.errors import warn

from .. import tables
from ..runs import run_files
from . import labels
from .figures import draw_lines, drawing, fit_scale
from .ranking import Ranking, Setting
from .views import split_by, strengths_and_others

NAMED, SAMPLED, MOST_STEPS = 8, 100, 12


def path_of(ranking: Ranking) -> tuple[str, list[Setting]] | None:
    """The strength with the most values, and its settings with every other key at its best."""
    paths = []
    for key in strengths_and_others(ranking)[0]:
        line = split_by(ranking.groups[0], [other for other in ranking.keys if other != key])[0]
        # A shrunk model drops its zeros, so each has other features. A mixture has none.
        line = [
            s
            for s in line
            if tables.is_number(s.values[key])
            and not (s.runs[0].config.reg.max_nonzero or s.runs[0].config.mixture)
        ]
        paths.append((key, sorted(line, key=lambda setting: setting.values[key])))
    key, line = max(paths, key=lambda pair: len(pair[1]), default=("", []))
    picked = np.unique(np.linspace(0, len(line) - 1, MOST_STEPS).round().astype(int))
    return (key, [line[k] for k in picked]) if len(line) > 2 else None


def draw(stem: Path, folder: Path, key: str, line: list[Setting], title: str) -> bool:
    """False if the models cannot be opened."""
    # Each fold has other features, so all must be of the same one.
    runs = [setting.runs[setting.texts.index(line[0].texts[0])] for setting in line]
    files = [folder / run.folder / run_files.MODEL for run in runs]
    try:
        model = loglin_jax.load(files[0])
        sums: Any = sum(map(_weights, files))
    except (ValueError, OSError) as error:
        warn(f"The weight paths are left out. {error}")
        return False
    strong = _strongest(sums, model.log_linear.index.spans)
    sample = np.random.default_rng(0).integers(len(sums), size=SAMPLED)
    weights = np.array([_weights(file)[np.append(strong, sample)] for file in files])
    strengths = [setting.values[key] for setting in line]
    names = labels.of_features(list(model.features(strong)))
    with drawing(stem) as (axes,):
        fit_scale(axes, strengths)
        others = axes.plot(strengths, weights[:, len(strong) :], color="0.8", linewidth=0.6)
        lines = {name: zip(strengths, weights[:, k], strict=True) for k, name in enumerate(names)}
        draw_lines(axes, lines, xlabel=labels.of_key(key), ylabel="weight", title=title)
        others[0].set_label(f"{SAMPLED} at random")
        others[0].legend_place = 1  # type: ignore[attr-defined]
    return True


def _strongest(weights: np.ndarray, spans: list[Span]) -> np.ndarray:
    """The lowest weight, and each template's highest, then each one's second, and so on."""
    ranked = [(-1, 0.0, int(weights.argmin()))]
    for span in spans:
        own, count = -weights[span.start : span.stop], min(NAMED, span.size)
        top = sorted(np.argpartition(own, count - 1)[:count], key=own.__getitem__) if count else []
        ranked += [(rank, own[k], span.start + int(k)) for rank, k in enumerate(top)]
    chosen = np.array(list(dict.fromkeys(number for *_, number in sorted(ranked)))[:NAMED])
    return chosen[np.argsort(-weights[chosen])]


def _weights(file: Path) -> np.ndarray:
    with np.load(file) as archive:
        return archive["weights"]
