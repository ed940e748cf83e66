"""Trains the best single model of readable features found for Penn Treebank.

    loglin train --config=ptb_best --workdir=runs/ptb_best

Expect validation perplexity 90.0 and test 85.6, in a minute or two on two cores.
"""

from loglin_jax.configs import rich
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = rich.get_config()
    config.data.name = "ptb"
    config.data.min_count = 1
    config.softmax.classes = 150
    return config
