"""Trains n-grams whose strengths follow their counts, of any order from 2 up.

    loglin train --config=ngram_best --config.data.train=my.txt --workdir=runs/mine

With no tuning, expect a perplexity 2 to 4% below Kneser-Ney's on a million words, and about 1% on
20,000. `docs/penalties.md` explains the rule, and `loglin reproduce count_rule` fits it.
"""

import itertools

from loglin_jax.configs import ngram
from ml_collections import ConfigDict

COLUMNS = list(itertools.product(("l1", "l2"), ("unigrams", "bigrams", "middle", "highest")))
RULE = {
    "constant":       (-2.23,  0.44,  0.25,  0.77,  2.49, -0.57,  0.72, -1.14),
    "unseen":         ( 1.77,  0.00,  0.00,  0.00,  0.25,  0.00,  0.00,  0.00),
    "once":           (-0.89, -0.73, -0.60, -0.70,  3.16, -0.34, -0.01, -0.33),
    "twice":          (-0.13, -0.16, -0.31, -0.22,  1.83, -0.18,  0.13, -0.11),
    "count":          ( 0.23,  0.33,  0.29,  0.74, -1.87, -0.50, -0.86, -1.54),
    "history":        ( 0.00, -1.36, -0.53, -1.05,  0.00, -0.17, -0.63, -0.39),
    "successors":     ( 0.00,  1.71,  0.89,  1.27,  0.00,  0.48,  1.23,  0.76),
    "suffix":         ( 0.00, -0.99, -0.83, -0.76,  0.00,  0.48,  0.89,  0.91),
    "suffix_history": ( 0.00,  0.00, -0.10, -0.04,  0.00,  0.00, -0.45, -0.09),
    "extensions":     ( 0.87,  0.30,  0.57,  0.00,  1.78, -0.52,  0.00,  0.00),
    "novelty":        (-0.13,  0.57,  0.64,  0.08, -0.48, -0.55, -0.07,  2.19),
    "scarcity":       ( 1.15, -0.37,  0.20,  0.34, -2.13,  0.75,  0.39, -0.95),
}  # fmt: skip


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.reg.rule = {"l1": {}, "l2": {}}
    for k, (strength, level) in enumerate(COLUMNS):
        config.reg.rule[strength][level] = {name: row[k] for name, row in RULE.items() if row[k]}
    return config
