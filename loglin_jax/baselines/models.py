"""Baselines as models."""

import dataclasses

from loglin_jax.baselines import smoothers
from loglin_jax.baselines.cache import CachedScorer
from loglin_jax.config import Config
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.features.ngrams import index_ngrams
from loglin_jax.model import Model
from loglin_jax.text.corpus import Corpus


class Counts:
    """A corpus's n-grams, from which any baseline is a closed form."""

    def __init__(self, corpus: Corpus, order: int) -> None:
        self.corpus = corpus
        self.index, self.tree = index_ngrams(corpus.train, len(corpus.vocabulary), order)

    def model(self, config: Config, name: str) -> tuple[Model, tuple[str, ...]]:
        """The baseline, and what it had to decide by itself."""
        tree, sizes, settings = self.tree, self.index.sizes, config.baseline
        if name == "additive":
            weights, notes = smoothers.additive(tree, settings.delta)
        elif name == "absolute":
            weights, notes = smoothers.absolute_discounting(tree, sizes, settings.discount)
        elif name == "interpolation":
            weights, notes = smoothers.interpolation(tree, self.index, self.corpus.valid)
        elif name == "katz":
            weights, notes = smoothers.katz(tree, sizes)
        else:
            weights, notes = smoothers.kneser_ney(tree, sizes)
        scorer = NgramScorer.of(self.index, tree, weights)
        model = Model(config, self.corpus.vocabulary, scorer, weights)
        if name != "kneser_ney_cache":
            return model, notes
        model = self.with_cache(model)
        return model, (*notes, "The cache was tuned on the validation text.")

    def with_cache(self, model: Model) -> Model:
        assert isinstance(model.scorer, NgramScorer)
        valid = self.corpus.valid
        cached = CachedScorer.tuned(model.scorer, model.token_log_probs(valid), valid)
        return dataclasses.replace(model, scorer=cached)
