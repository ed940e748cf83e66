"""Scoring with a flat n-gram model, whose normalisers are all known beforehand."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from loglin_jax import core
from loglin_jax.core import nested
from loglin_jax.features.ngrams import NgramIndex, Spelt, index_listed
from loglin_jax.features.scorer import Mentions, Options
from loglin_jax.features.spans import Span
from loglin_jax.text.tokenizers import BOS
from loglin_jax.text.vocabulary import ABSENT, Tokens

# Two shapes serve every text, so scoring compiles at most twice.
SMALL_BATCH, BATCH = 1 << 7, 1 << 14

_scores = jax.jit(core.scores)


@dataclasses.dataclass(frozen=True)
class NgramScorer:
    index: NgramIndex
    log_normalisers: np.ndarray  # ln Z of every history, order by order

    classes = None

    @classmethod
    def of(cls, index: NgramIndex, tree: nested.Tree, weights: np.ndarray) -> "NgramScorer":
        with jax.enable_x64(True):
            return cls(index, np.asarray(nested.log_normalisers(weights, tree)))

    @classmethod
    def listing(
        cls, ngrams: Spelt, weights: np.ndarray, num_words: int
    ) -> tuple["NgramScorer", np.ndarray]:
        """The model in which these n-grams have these weights, and any that they need have 0."""
        index, tree, (numbers,) = index_listed([ngrams], num_words)
        placed = np.bincount(numbers, weights, sum(index.sizes)).astype(np.float64)
        return cls.of(index, tree, placed), placed

    @property
    def spans(self) -> list[Span]:
        return self.index.spans

    @property
    def lookback(self) -> int:
        return len(self.index.ngrams) - 1

    def log_probs(
        self, weights: jax.Array, tokens: Tokens | Spelt, positions: np.ndarray
    ) -> np.ndarray:
        histories = self.index.history_numbers(tokens)
        indices = self.index.features(histories, tokens.ids)
        batch = SMALL_BATCH if len(indices) <= SMALL_BATCH else BATCH
        padded = np.full((-(-len(indices) // batch), batch, indices.shape[1]), ABSENT, np.int32)
        padded.reshape(-1, indices.shape[1])[: len(indices)] = indices
        with jax.enable_x64(True):
            scores = np.concatenate([_scores(weights, part) for part in padded])
        return scores[positions] - self.log_normalisers[histories.max(axis=1)[positions]]

    def options(self, tokens: Tokens) -> dict[str, Options]:
        indices = self.index.following(self.index.history_numbers(tokens)[-1])
        return {"word": Options(indices, np.ones(indices.shape))}

    def describe(self, span: Span, numbers: np.ndarray, words: Sequence[str]) -> np.ndarray:
        length = self.spans.index(span) + 1
        ngrams = self.index.spell(numbers).words[:, length - 1 :: -1].tolist()
        spelt = (" ".join([words[w] if w < len(words) else BOS for w in ids]) for ids in ngrams)
        return np.fromiter(spelt, object)

    def mentions(self, word: int) -> Mentions:
        is_word = self.index.spell(np.arange(sum(self.index.sizes))).words == word
        return Mentions({}, np.flatnonzero(is_word[:, 0]), np.flatnonzero(is_word[:, 1:].any(1)))

    def without_zeros(self, weights: np.ndarray) -> tuple["NgramScorer", np.ndarray]:
        kept = np.flatnonzero(weights)
        return self.listing(self.index.spell(kept), weights[kept], self.index.sizes[0])

    def as_ngrams(self) -> NgramIndex:
        return self.index

    def stored(self) -> dict[str, Any]:
        stored = {"log_normalisers": self.log_normalisers}
        for n, (name, *_) in enumerate(self.spans):
            stored[f"{name}.histories"] = self.index.histories[n]
            stored[f"{name}.features"] = self.index.ngrams[n]
        return stored

    @classmethod
    def restore(cls, order: int, stored: Mapping[str, Any]) -> "NgramScorer":
        histories, ngrams = (
            [stored[f"ngram{n}.{part}"] for n in range(1, order + 1)]
            for part in ("histories", "features")
        )
        return cls(NgramIndex(histories, ngrams), stored["log_normalisers"])
