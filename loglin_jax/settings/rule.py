"""Names the coefficients of `reg.rule`, by which strengths follow each feature's counts."""

import itertools

# The last of these is for every template that is no n-gram's.
LEVELS = "unigrams", "bigrams", "middle", "highest", "other"
# `training/tasks/count_rule.py` computes these, and `docs/penalties.md` explains them.
STATISTICS = (
    "constant", "unseen", "once", "twice", "count", "history", "successors", "suffix",
    "suffix_history", "extensions", "novelty", "scarcity", "unseen_share",
)  # fmt: skip
KEYS = [
    ".".join(("reg.rule", *names)) for names in itertools.product(("l1", "l2"), LEVELS, STATISTICS)
]
