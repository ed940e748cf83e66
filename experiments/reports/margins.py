"""Measures how far one setting lies above another, and whether that is more than noise."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from loglin_jax.inference import significance

from ..runs import run_files, run_store
from .frames import Frame, Setting
from .metrics import VALID
from .ranking import Ranking, text_of


class Margin(NamedTuple):
    """A margin is a figure less its reference, as a share of that, with any 95% interval."""

    change: float
    low: float = math.nan
    high: float = math.nan

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def margin(
    ranking: Ranking,
    setting: Setting,
    reference: Setting,
    columns: tuple[str, str] = (VALID, VALID),
) -> Margin:
    """Returns the margin between two settings, each in its column of `results.csv`.

    Folds are different texts, so their spread holds all the noise. Seeds share one text, whose luck
    is added to theirs. That luck is known only for two runs' validation figures.
    """
    from scipy.special import stdtrit

    level, folds = reference[columns[1]], len(setting["texts"])
    change = setting[columns[0]] / level - 1
    a, b = (
        _by_replicate(ranking, setting, columns[0]),
        _by_replicate(ranking, reference, columns[1]),
    )
    # Without pairs the spreads are pooled, so that one lucky seed cannot pass for a better setting.
    samples = [a - b] if set(a.index) == set(b.index) else [a, b]
    freedom = sum(len(sample) - 1 for sample in samples)
    squares = sum(len(sample) * sample.var(ddof=0) for sample in samples)
    error = math.sqrt(squares / max(freedom, 1) * sum(1 / len(sample) for sample in samples))
    if folds > 1:
        # Folds share training text, so their spread understates the noise (Nadeau and Bengio 2003).
        config, result = setting["runs"][0].config, setting["runs"][0].result
        held_out_share = result.valid.tokens / result.train_tokens  # as when seeds draw the cases
        if config.data.folds:
            held_out_share = 1 / (config.data.folds - 1)
        error *= math.sqrt(1 + len(a) * held_out_share)
    below = above = stdtrit(freedom, 0.975) * error / level if freedom else 0.0
    if folds == 1:
        if set(columns) != {VALID}:
            return Margin(change)
        blocks = [_mean_blocks(ranking.folder.path, each) for each in (setting, reference)]
        if min(each.shape[1] for each in blocks) < significance.FEWEST_BLOCKS:
            return Margin(change)
        text = significance.difference(blocks[0][0], blocks[0][1], blocks[1][1])
        low, middle, high = np.expm1([text.low, text.mean, text.high])
        below, above = math.hypot(below, middle - low), math.hypot(above, high - middle)
    return Margin(change, change - below, change + above)


def _by_replicate(ranking: Ranking, setting: Setting, column: str) -> Frame:
    """Returns a setting's mean figure for each fold, or without folds for each seed."""
    has_folds = len(setting["texts"]) > 1
    replicates = {
        run.folder: text_of(run) if has_folds else run.config.seed for run in setting["runs"]
    }
    runs = ranking.runs.loc[[setting.name]]
    return runs[column].astype(float).groupby(runs["folder"].map(replicates).to_numpy()).mean()


def _mean_blocks(path: Path, setting: Setting) -> np.ndarray:
    """Returns [2, blocks]: the tokens of each block, and its mean loss over the seeds."""
    runs = [run_store.read_table(path / run.folder / run_files.BLOCKS) for run in setting["runs"]]
    if not all(runs):
        return np.zeros((2, 0))
    return np.mean([[(row["tokens"], row["loss_nats"]) for row in rows] for rows in runs], 0).T
