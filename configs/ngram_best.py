"""Trains n-grams whose strengths follow their counts, of any order and on any corpus.

    loglin train --config=ngram_best --config.data.train=my.txt --workdir=runs/mine

Expect a perplexity 2 to 5% below Kneser-Ney's, with no tuning. `docs/penalties.md` explains the
rule, and `loglin reproduce count_rule` finds its coefficients.
"""

import itertools

from loglin_jax.configs import ngram
from ml_collections import ConfigDict

COLUMNS = list(itertools.product(("l1", "l2"), ("unigrams", "bigrams", "middle", "highest")))
RULE = {
    "constant":       (-1.83,  0.27,  0.20,  1.06,  3.12, -0.73,  0.93, -1.12),
    "unseen":         ( 1.67,  0.00,  0.00,  0.00,  0.19,  0.00,  0.00,  0.00),
    "once":           (-2.27, -0.56, -0.73, -0.86,  2.17, -0.31,  0.14, -0.33),
    "twice":          (-0.90,  0.04, -0.38, -0.39,  1.17, -0.22,  0.23, -0.03),
    "count":          ( 0.29,  0.39,  0.27,  0.66, -1.80, -0.51, -0.82, -1.61),
    "history":        ( 0.00, -0.99, -0.63, -1.40,  0.00, -0.16, -0.46, -0.45),
    "successors":     ( 0.00,  1.22,  1.03,  1.71,  0.00,  0.46,  1.04,  0.68),
    "suffix":         ( 0.00, -0.83, -0.85, -0.79,  0.00,  0.48,  0.86,  0.90),
    "suffix_history": ( 0.00,  0.00, -0.05, -0.04,  0.00,  0.00, -0.53, -0.13),
    "extensions":     ( 1.43,  0.22,  0.51,  0.00,  0.65, -0.38, -0.01,  0.00),
    "novelty":        (-0.01,  0.69,  0.61, -0.01, -0.45, -0.03, -0.11,  2.21),
    "scarcity":       ( 1.46, -0.17,  0.34,  0.18, -3.16,  0.54, -0.30, -0.73),
}  # fmt: skip


def get_config() -> ConfigDict:
    config = ngram.get_config()
    config.reg.rule = {"l1": {}, "l2": {}}
    for k, (strength, level) in enumerate(COLUMNS):
        config.reg.rule[strength][level] = {name: row[k] for name, row in RULE.items() if row[k]}
    return config
