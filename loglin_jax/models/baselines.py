"""Makes baselines into models."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loglin_jax.features.ngrams.counting import index_ngrams
from loglin_jax.models import smoothers
from loglin_jax.models.cache_model import CacheModel
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.settings.config import Baseline
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.vocabulary import Tokens


class Counts:
    """Holds a corpus's n-grams, from which any baseline follows in closed form."""

    def __init__(self, corpus: Corpus, order: int) -> None:
        self.corpus, counted = corpus, corpus.counted
        if isinstance(counted, Tokens):  # smoothing needs whole counts
            counted = dataclasses.replace(counted, weights=None)
        self.index, self.tree = index_ngrams(counted, len(corpus.vocabulary), order)

    @functools.cached_property
    def kneser_ney(self) -> smoothers.Estimate:
        return smoothers.kneser_ney(self.tree, self.index.sizes)

    def choose(self, settings: Baseline) -> dict[str, Any]:
        """Returns those of the baseline's parameters that validation text chooses."""
        if settings.name == "interpolation":
            shares = smoothers.interpolation_shares(self.tree, self.index, self.corpus.valid)
            return {"shares": shares.tolist()}
        if settings.name == "kneser_ney_cache":
            tuned = CacheModel.tuned(self.model(Baseline("kneser_ney"))[0], self.corpus.valid)
            return {"cache": {"share": tuned.share, "half_life": tuned.half_life}}
        return {}

    def model(
        self, settings: Baseline, shares: Sequence[float] = ()
    ) -> tuple[NgramModel, tuple[str, ...]]:
        """Returns the baseline without any cache, and notes on what it had to decide by itself."""
        tree, sizes, name = self.tree, self.index.sizes, settings.name
        if name == "additive":
            weights, notes = smoothers.additive(tree, settings.delta)
        elif name == "absolute":
            weights, notes = smoothers.absolute_discounting(tree, sizes, settings.discount)
        elif name == "interpolation":
            weights, notes = smoothers.interpolation(tree, self.index, np.array(shares))
        elif name == "katz":
            weights, notes = smoothers.katz(tree, sizes)
        else:
            weights, notes = self.kneser_ney
        vocabulary, tokenizer = self.corpus.vocabulary, self.corpus.tokenizer
        return NgramModel.of(vocabulary, tokenizer, self.index, weights, tree), notes
