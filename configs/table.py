"""A model of the cases of a table, with no penalty: a choice model, a classifier or a grammar.

    loglin train --config=table --config.data.train=docs/examples/trips.csv --workdir=runs/trips \\
      --config.table.case=trip --config.table.output=mode --config.table.count=chosen \\
      --config.table.features=mode,cost,minutes

Expect a table of coefficients with their standard errors, in seconds.
"""

from loglin_jax.configs import ngram
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.data.format = "cases"
    config.reg.l1 = config.reg.l2 = 0
    config.optim.tol = 1e-6
    return config
