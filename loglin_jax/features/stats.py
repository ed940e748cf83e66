"""Measures how well a model's features tell the n-grams of its training text apart."""

import numpy as np

from loglin_jax.features import keys
from loglin_jax.text.vocabulary import NgramList, Tokens


def indistinct_share(tokens: Tokens | NgramList, order: int, signatures: np.ndarray) -> float:
    """Returns the share of the distinct n-grams that have the same features as another.

    Tokens have the same signature if the same features fire for them, of those that such an n-gram
    holds all the words for.
    """
    ngram = tokens.ids
    for offset in range(1, order):
        before = tokens.back(offset) + 1  # so that ABSENT is a value like any other
        ngram = keys.number(keys.pair(ngram, before, int(before.max()) + 1))[1]
    of_ngram = np.empty(ngram.max() + 1, signatures.dtype)
    of_ngram[ngram] = signatures
    sharing = np.unique(of_ngram[np.bincount(ngram) > 0], return_counts=True)[1]
    return float(sharing[sharing > 1].sum() / sharing.sum())
