"""Trains rich features on top of a small recurrent network, on Penn Treebank.

    loglin train --config=ptb_dense --workdir=runs/ptb_dense

Expect validation perplexity 71.4 and test 67.6, in about thirteen minutes on two cores. It takes
other text as it is: add --config.data.train=my.txt, or --config.data.name=pd98.
"""

from loglin_jax.configs import rich
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = rich.get_config()
    config.data.name = "ptb"
    config.data.min_count = 0  # all of Penn Treebank's words, whose rare ones are <unk> already
    config.dense.size = 128
    config.dense.across_lines = True
    config.reg.l2 = 2.5  # less is left for the sparse weights to learn
    return config
