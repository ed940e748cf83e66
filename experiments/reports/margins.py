"""By how much one setting beats another, and whether that is more than noise."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loglin_jax.inference import significance

from ..runs import run_files, run_store
from .ranking import VALID, Setting


class Margin(NamedTuple):
    """How much lower the first's perplexity is, as a share of the second's, with a 95% interval."""

    gain: float
    low: float
    high: float
    pairs: int  # of replicates

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def margin(path: Path, first: Setting, second: Setting) -> Margin | None:
    """None if there is too little validation text to tell.

    Folds are different texts, so their spread holds all the noise. Seeds share one text, whose luck
    is added to theirs.
    """
    gain, folds = 1 - first.mean(VALID) / second.mean(VALID), len(set(first.texts))
    a, b = (_by_replicate(setting, by_fold=folds > 1) for setting in (first, second))
    paired = a.keys() == b.keys()
    if paired:
        error, freedom = _spread([[b[k] - a[k] for k in a]]) / len(a) ** 0.5, len(a) - 1
    else:  # one lucky seed must not pass for a better setting
        error = _spread([[*a.values()], [*b.values()]]) * (1 / len(a) + 1 / len(b)) ** 0.5
        freedom = len(a) + len(b) - 2
    if folds > 1:
        # Folds share training text, so their spread understates the noise (Nadeau and Bengio 2003).
        held_out_share = 1 / ((first.runs[0].config.data.folds or folds) - 1)
        error *= math.sqrt(1 + len(a) * held_out_share)
    below = above = _student(freedom) * error / second.mean(VALID)
    if folds == 1:
        blocks = [_mean_blocks(path, setting) for setting in (first, second)]
        if min(each.shape[1] for each in blocks) < significance.FEWEST_BLOCKS:
            return None
        text = significance.difference(blocks[0][0], blocks[0][1], blocks[1][1])
        low, middle, high = -np.expm1([text.high, text.mean, text.low])
        below, above = math.hypot(below, middle - low), math.hypot(above, high - middle)
    return Margin(gain, gain - below, gain + above, len(a) * paired)


def _by_replicate(setting: Setting, by_fold: bool) -> dict[object, float]:
    found: dict[object, list[float]] = {}
    for run, text, row in zip(setting.runs, setting.texts, setting.figures, strict=True):
        found.setdefault(text if by_fold else run.config.seed, []).append(row[VALID])
    return {replicate: float(np.mean(values)) for replicate, values in found.items()}


def _spread(samples: list[list[float]]) -> float:
    """Their pooled standard deviation."""
    squares = sum(len(sample) * float(np.var(sample)) for sample in samples)
    return math.sqrt(squares / max(sum(len(sample) - 1 for sample in samples), 1))


def _student(freedom: int) -> float:
    """Standard errors in half a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975)) if freedom else 0.0


def _mean_blocks(path: Path, setting: Setting) -> np.ndarray:
    """[2, blocks] the tokens of each, and its mean loss over the seeds."""
    runs = [run_store.read_table(path / run.folder / run_files.BLOCKS) for run in setting.runs]
    if not all(runs):
        return np.zeros((2, 0))
    return np.mean([[(row["tokens"], row["loss_nats"]) for row in rows] for rows in runs], 0).T
