"""Trains the best mixture found for Penn Treebank in which every weight can be read.

    loglin train --config=ptb_readable --workdir=runs/ptb_readable

Expect validation perplexity 84.4 and test 80.5, in about nine minutes and 3.8 GB on two cores.
"""

from loglin_jax.configs import ptb_best
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ptb_best.get_config()
    config.reg.l2 = 0.7  # the mean smooths too, so each part may fit more closely
    config.mixture = {
        f"classes{count}": {"softmax": {"classes": count}} for count in [60, 100, 180, 320]
    }
    return config
