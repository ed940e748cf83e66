"""Scoring with a flat n-gram model, whose normalisers are all known beforehand."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from loglin_jax import core
from loglin_jax.core import nested
from loglin_jax.features.chunks import Fired
from loglin_jax.features.ngrams import NgramIndex
from loglin_jax.text.tokenizers import BOS
from loglin_jax.text.vocabulary import ABSENT, Tokens

# One shape for every text, so that scoring compiles once.
BATCH = 1 << 14

_scores = jax.jit(core.scores)


@dataclasses.dataclass(frozen=True)
class NgramScorer:
    index: NgramIndex
    log_normalisers: np.ndarray  # ln Z of every history, order by order

    @classmethod
    def of(cls, index: NgramIndex, tree: nested.Tree, weights: np.ndarray) -> "NgramScorer":
        with jax.enable_x64(True):
            return cls(index, np.asarray(nested.log_normalisers(weights, tree)))

    def log_probs(self, weights: jax.Array, tokens: Tokens) -> np.ndarray:
        histories = self.index.history_numbers(tokens)
        indices = self.index.features(histories, tokens.ids)
        padded = np.pad(indices, [(0, -len(indices) % BATCH), (0, 0)], constant_values=ABSENT)
        with jax.enable_x64(True):
            batches = np.split(padded, len(padded) // BATCH)
            scores = np.concatenate([_scores(weights, batch) for batch in batches])
        return scores[: len(tokens)] - self.log_normalisers[self.index.longest(histories)]

    def fired(self, tokens: Tokens, position: int) -> Fired:
        features = self.index.features(self.index.history_numbers(tokens), tokens.ids)[position]
        features = features[features != ABSENT]
        return Fired(np.zeros_like(features), features, np.ones(len(features)))

    def describe(self, feature: int, words: Sequence[str]) -> tuple[str, str]:
        order = 0
        while feature >= self.index.sizes[order]:
            feature -= self.index.sizes[order]
            order += 1
        history, word = divmod(int(self.index.ngrams[order][feature]), len(words))
        spelt = []
        for table in self.index.histories[order:0:-1]:
            history, oldest = divmod(int(table[history]), len(words) + 1)
            spelt.append(words[oldest] if oldest < len(words) else BOS)
        return f"ngram{order + 1}", " ".join([*spelt, words[word]])

    def stored(self) -> dict[str, Any]:
        stored = {"log_normalisers": self.log_normalisers}
        for n, (name, _) in enumerate(self.index.spans):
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
