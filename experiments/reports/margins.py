"""Measures by how much one setting beats another, and whether that is more than noise."""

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
    """A margin is the fall from the second's figure, as a share of it, with a 95% interval."""

    gain: float
    low: float
    high: float
    pairs: int  # of replicates

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def margin(ranking: Ranking, first: Setting, second: Setting) -> Margin | None:
    """Returns the first's margin, or None if there is too little validation text to tell.

    Folds are different texts, so their spread holds all the noise. Seeds share one text, whose luck
    is added to theirs.
    """
    from scipy.special import stdtrit

    gain, folds = 1 - first[VALID] / second[VALID], len(first["texts"])
    a, b = _by_replicate(ranking, first), _by_replicate(ranking, second)
    pairs = len(a) if set(a.index) == set(b.index) else 0
    # Without pairs the spreads are pooled, so that one lucky seed cannot pass for a better setting.
    samples = [b - a] if pairs else [a, b]
    freedom = sum(len(sample) - 1 for sample in samples)
    squares = sum(len(sample) * sample.var(ddof=0) for sample in samples)
    error = math.sqrt(squares / max(freedom, 1) * sum(1 / len(sample) for sample in samples))
    if folds > 1:
        # Folds share training text, so their spread understates the noise (Nadeau and Bengio 2003).
        config, result = first["runs"][0].config, first["runs"][0].result
        held_out_share = result.valid.tokens / result.train_tokens  # as when seeds draw the cases
        if config.data.folds:
            held_out_share = 1 / (config.data.folds - 1)
        error *= math.sqrt(1 + len(a) * held_out_share)
    below = above = stdtrit(freedom, 0.975) * error / second[VALID] if freedom else 0.0
    if folds == 1:
        blocks = [_mean_blocks(ranking.folder.path, setting) for setting in (first, second)]
        if min(each.shape[1] for each in blocks) < significance.FEWEST_BLOCKS:
            return None
        text = significance.difference(blocks[0][0], blocks[0][1], blocks[1][1])
        low, middle, high = -np.expm1([text.high, text.mean, text.low])
        below, above = math.hypot(below, middle - low), math.hypot(above, high - middle)
    return Margin(gain, gain - below, gain + above, pairs)


def _by_replicate(ranking: Ranking, setting: Setting) -> Frame:
    """Returns a setting's mean validation figure for each fold, or without folds for each seed."""
    has_folds = len(setting["texts"]) > 1
    replicates = [text_of(run) if has_folds else run.config.seed for run in setting["runs"]]
    figures = ranking.runs.loc[[setting.name], VALID].astype(float)
    return figures.groupby(np.array(replicates)).mean()


def _mean_blocks(path: Path, setting: Setting) -> np.ndarray:
    """Returns [2, blocks]: the tokens of each block, and its mean loss over the seeds."""
    runs = [run_store.read_table(path / run.folder / run_files.BLOCKS) for run in setting["runs"]]
    if not all(runs):
        return np.zeros((2, 0))
    return np.mean([[(row["tokens"], row["loss_nats"]) for row in rows] for rows in runs], 0).T
