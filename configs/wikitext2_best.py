"""Trains the best model of readable features found for WikiText-2. `ptb_dense` does better.

    loglin train --config=wikitext2_best --workdir=runs/wikitext2_best

Expect validation perplexity 96 and test 90, in about three minutes and 3.2 GB on two cores.
"""

from loglin_jax.configs import rich
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = rich.get_config()
    config.data.name = "wikitext2"
    config.data.min_count = 1
    config.softmax.classes = 300
    config.optim.epochs = 2
    return config
