"""N-grams mixed with a cache: (1 − share) p(w | h) + share · w's part of the recent text."""

import dataclasses
from typing import Any, NoReturn

import jax
import numpy as np

from loglin_jax.errors import InputError
from loglin_jax.features import keys
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.features.ngrams import Spelt
from loglin_jax.text.vocabulary import ABSENT, Tokens

HALF_LIVES = (12.5, 25, 50, 100, 200, 400, 800, 1600)
SHARES = np.linspace(0.01, 0.4, 40)
NOT_LOG_LINEAR = (
    "kneser_ney_cache is a mixture, not a log-linear model, so it can only score text. "
    "Use kneser_ney, or a model with a cache template."
)


@dataclasses.dataclass(frozen=True)
class CachedScorer(NgramScorer):
    share: float
    half_life: float

    @classmethod
    def tuned(cls, plain: NgramScorer, log_probs: np.ndarray, valid: Tokens) -> "CachedScorer":
        """With the share and half-life that suit the validation text, given its plain scores."""
        tried = []
        for half_life in HALF_LIVES:
            p = np.exp(log_probs)
            recent = _recent_share(valid, half_life, p)
            tried += [(np.log(p + x * (recent - p)).sum(), float(x), half_life) for x in SHARES]
        return cls(plain.index, plain.log_normalisers, *max(tried)[1:])

    @property
    def lookback(self) -> int:
        return int(40 * self.half_life)  # by then a word counts for a trillionth

    def log_probs(
        self, weights: jax.Array, tokens: Tokens | Spelt, positions: np.ndarray
    ) -> np.ndarray:
        assert isinstance(tokens, Tokens)
        p = np.exp(super().log_probs(weights, tokens, np.arange(len(tokens))))
        return np.log(p + self.share * (_recent_share(tokens, self.half_life, p) - p))[positions]

    def options(self, tokens: Tokens) -> NoReturn:
        raise InputError(NOT_LOG_LINEAR)

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"cache": {"share": self.share, "half_life": self.half_life}}


def _recent_share(tokens: Tokens, half_life: float, when_empty: np.ndarray) -> np.ndarray:
    """Each token's word's share of all earlier tokens in its file, which fade with distance."""
    decay, here = 0.5 ** (1 / half_life), np.arange(len(tokens))
    link = keys.previous_equal(tokens.ids)
    linked = (link != ABSENT) & (here - link <= tokens.depth)
    # amount = decay ** (gap − 1) + decay ** gap × the amount at the word's last place. Each round
    # doubles how many such steps are summed.
    factor = np.where(linked, decay ** (here - link), 0)
    amount, link = factor / decay, np.where(linked, link, here)
    while factor.max() > 1e-18:
        amount, factor, link = amount + factor * amount[link], factor * factor[link], link[link]
    total = (1 - decay ** np.maximum(tokens.depth, 1)) / (1 - decay)
    return np.where(tokens.depth > 0, amount / total, when_empty)
