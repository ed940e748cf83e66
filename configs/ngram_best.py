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
    "constant":       (-2.58,  0.45,  0.08,  0.97,  3.42, -0.67,  0.75, -1.42),
    "unseen":         ( 1.76,  0.00,  0.00,  0.00,  0.11,  0.00,  0.00,  0.00),
    "once":           (-1.78, -0.81, -0.66, -0.73,  1.11, -0.28,  0.06, -0.31),
    "twice":          (-0.40, -0.21, -0.28, -0.18,  0.92, -0.15,  0.16, -0.15),
    "count":          ( 0.65,  0.34,  0.23,  0.76, -1.97, -0.47, -0.91, -1.59),
    "history":        ( 0.00, -1.43, -0.62, -0.98,  0.00, -0.16, -0.59, -0.38),
    "successors":     ( 0.00,  1.83,  1.03,  1.22,  0.00,  0.46,  1.16,  0.66),
    "suffix":         ( 0.00, -1.03, -0.76, -0.93,  0.00,  0.49,  0.89,  1.01),
    "suffix_history": ( 0.00,  0.00, -0.07, -0.03,  0.00,  0.00, -0.48, -0.08),
    "extensions":     ( 0.84,  0.32,  0.51,  0.00,  0.87, -0.48,  0.04,  0.00),
    "novelty":        ( 0.03,  0.72,  0.82, -0.06, -0.35, -0.40, -0.07,  2.35),
    "scarcity":       ( 1.42, -0.38,  0.13,  0.24, -2.19,  0.66,  0.03, -0.72),
    "unseen_share":   ( 0.59,  0.00,  0.00,  0.00, -0.94,  0.00,  0.00,  0.00),
}  # fmt: skip


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.reg.rule = {"l1": {}, "l2": {}}
    for k, (strength, level) in enumerate(COLUMNS):
        config.reg.rule[strength][level] = {name: row[k] for name, row in RULE.items() if row[k]}
    return config
