"""Trains 5-grams on Penn Treebank.

    loglin train --config=ptb_ngram5 --workdir=runs/ptb_ngram5

Expect 2,317,233 features and test perplexity 141.8, beside 141.2 for Kneser-Ney, in seconds.
"""

from loglin_jax.configs import ngram
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.data.name = "ptb"
    config.features.order = 5
    return config
