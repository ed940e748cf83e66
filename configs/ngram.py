"""Trains a trigram model for any corpus, with Chen's (2009) penalties.

    loglin train --config=ngram --config.data.train=my.txt --workdir=runs/mine

Expect a perplexity close to Kneser-Ney's. Start your own configs from this one: it has every key.
"""

from ml_collections import ConfigDict

from loglin_jax import Config


def get_config() -> ConfigDict:
    # Values are checked, and converted, when the config becomes a `Config` again.
    return ConfigDict(Config().to_dict(), type_safe=False)
