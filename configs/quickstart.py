"""Trains trigrams on Python's own help text, which needs no download.

    loglin sweep --config=quickstart --grid=reg.l2=0.01,0.03,0.1,0.3,1,3,10 --workdir=runs/l2

Expect a few seconds, and the best penalty near 0.3. The text varies with Python's version.
"""

from loglin_jax.configs import ngram
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.data.name = "pydoc"
    config.data.min_count = 2
    config.reg.l1 = 0.0  # so that a sweep of l2 shows its whole effect
    config.reg.l2 = 0.3
    return config
