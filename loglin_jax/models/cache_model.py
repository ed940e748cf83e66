"""Mixes n-grams with a cache: (1 − share) p(w | h) + share · w's frequency in the recent text."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from loglin_jax.features import keys
from loglin_jax.formats.markers import ABSENT
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.settings.config import Config
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import Tokens, Vocabulary

HALF_LIVES = (12.5, 25, 50, 100, 200, 400, 800, 1600)
SHARES = np.linspace(0.01, 0.4, 40)
NOT_LOG_LINEAR = (
    "kneser_ney_cache is a mixture, not a log-linear model. "
    "Use kneser_ney, or a model with a cache template."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CacheModel(LanguageModel):
    ngrams: NgramModel
    share: float
    half_life: float

    across_lines = True

    @classmethod
    def around(cls, ngrams: NgramModel, share: float, half_life: float) -> Self:
        return cls(ngrams.vocabulary, ngrams.tokenizer, ngrams, share, half_life)

    @classmethod
    def tuned(cls, ngrams: NgramModel, valid: Tokens) -> Self:
        """Returns the model with the share and half-life that suit the validation text."""
        p, tried = np.exp(ngrams.text_log_probs(valid)), []
        for half_life in HALF_LIVES:
            recent = _recent_share(valid, half_life, p)
            tried += [(np.log(p + x * (recent - p)).sum(), float(x), half_life) for x in SHARES]
        return cls.around(ngrams, *max(tried)[1:])

    @property
    def lookback(self) -> int:
        return int(40 * self.half_life)  # by then a word counts for a trillionth

    @property
    def log_linear(self) -> NgramModel:
        """Returns the model that has the weights."""
        return self.ngrams

    def with_weights(self, weights: np.ndarray) -> Self:
        return dataclasses.replace(self, ngrams=self.ngrams.with_weights(weights))

    def log_probs(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        p = np.exp(self.ngrams.log_probs(tokens, np.arange(len(tokens))))
        return np.log(p + self.share * (_recent_share(tokens, self.half_life, p) - p))[positions]

    def next_log_probs(self, tokens: Tokens) -> np.ndarray:
        p, earlier = np.exp(self.ngrams.next_log_probs(tokens)), tokens.ids[-2::-1]
        if not (depth := tokens.depth[-1]):
            return np.log(p)
        recent = np.bincount(earlier[:depth], 0.5 ** (np.arange(depth) / self.half_life), len(p))
        return np.log(p + self.share * (recent / recent.sum() - p))

    def for_fragments(self) -> NgramModel:
        return self.ngrams  # or the cache's whole share would go to those few words

    def stored(self) -> dict[str, Any]:
        cache = {"share": self.share, "half_life": self.half_life}
        return self.ngrams.stored() | {"kind": "ngrams with a cache", "cache": cache}

    @classmethod
    def restore(
        cls, config: Config, vocabulary: Vocabulary, tokenizer: Tokenizer, stored: Mapping[str, Any]
    ) -> Self:
        ngrams = NgramModel.restore(config, vocabulary, tokenizer, stored)
        return cls.around(ngrams, **stored["cache"])


def _recent_share(tokens: Tokens, half_life: float, when_empty: np.ndarray) -> np.ndarray:
    """Returns each word's share of the earlier tokens in its file, which fade with distance."""
    decay, here, time = 0.5 ** (1 / half_life), np.arange(len(tokens)), tokens.history_index.time
    link = tokens.visible(keys.previous_equal(tokens.ids))
    linked = (link != ABSENT) & (time - time[link] <= tokens.depth)
    # amount = decay ** (gap − 1) + decay ** gap × the amount at the word's last place. Each round
    # doubles how many such steps are summed.
    factor = linked * decay ** np.where(linked, time - time[link], 0)
    amount, link = factor / decay, np.where(linked, link, here)
    while factor.max() > 1e-18:
        amount, factor, link = amount + factor * amount[link], factor * factor[link], link[link]
    total = (1 - decay ** np.maximum(tokens.depth, 1)) / (1 - decay)
    return np.where(tokens.depth > 0, amount / total, when_empty)
