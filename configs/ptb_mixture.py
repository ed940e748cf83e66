"""Trains a mixture of three models like `ptb_dense`, with different numbers of classes.

    loglin train --config=ptb_mixture --workdir=runs/ptb_mixture

Expect validation perplexity 67.0 and test 63.7, in about 35 minutes and 4.2 GB on two cores.
"""

from loglin_jax.configs import ptb_dense
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ptb_dense.get_config()
    config.optim.epochs = 2
    config.dense.scale = 0.72  # about what validation text chooses for ptb_dense
    config.mixture = {
        f"classes{count}": {"softmax": {"classes": count}} for count in [90, 150, 300]
    }
    return config
