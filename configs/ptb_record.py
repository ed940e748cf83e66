"""Trains our best model of Penn Treebank: three larger `ptb_dense`s, mixed.

    loglin train --config=ptb_record --workdir=runs/ptb_record

Expect validation perplexity 58.7 and test 56.2, in about 85 minutes and 7 GB on two cores. For
another text, of half a million words or more, add --config.data.train=my.txt.
"""

from loglin_jax.configs import ngram_best, ptb_dense
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ptb_dense.get_config()
    config.dense.flat_softmax = True
    config.dense.attributes = ("cluster40", "cluster150", "cluster600", "suffix2", "prefix5")
    config.dense.size = 192
    config.dense.dropout = 0.15
    config.dense.word_dropout = 0.05
    config.dense.optim.epochs = 12
    config.dense.optim.batch_size = 4096
    config.dense.scale = 0.68
    config.optim.epochs = 2
    config.reg.rule = ngram_best.get_config().reg.rule
    # The network knows what similar words do, but not exact phrases, nor what came long before.
    for name, template in config.features.templates.items():
        if name != "ngram1" and "triggers" not in name:
            is_exact = name.startswith(("ngram", "cache"))
            template.l2 = template.get("l2", 1) * (0.5 if is_exact else 2.0)
    config.mixture = {
        f"classes{count}": {"softmax": {"classes": count}, "seed": seed}
        for seed, count in enumerate([300, 170, 90])
    }
    return config
