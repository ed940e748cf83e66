"""Trains rich features on Penn Treebank that see nothing from earlier lines.

    loglin train --config=ptb_sentence --workdir=runs/ptb_sentence

Expect validation perplexity 113 and test 107, in about a minute on two cores.
"""

from loglin_jax.configs import rich
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = rich.get_config()
    config.data.name = "ptb"
    config.data.min_count = 1
    config.softmax.classes = 150
    config.optim.epochs = 2
    config.features.templates = rich.nearby() | rich.recent(across_lines=False)
    return config
