"""Interpolated modified Kneser-Ney (Chen and Goodman 1998), written as log-linear weights.

An interpolated model is p(w | h) = own(h, w) + γ(h) p(w | h'). Giving the n-gram the weight

    θ_hw = ln [ p(w | h) / (γ(h) p(w | h')) ]

makes the log-linear model equal to it, with Z(h) = Z(h') / γ(h). So the baseline is scored by the
same code as any other model, and training can start from it.
"""

from typing import NamedTuple

import numpy as np

from loglin_jax.core.nested import Tree

FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])


class Estimate(NamedTuple):
    weights: np.ndarray
    notes: tuple[str, ...]


def kneser_ney(tree: Tree, sizes: list[int]) -> Estimate:
    """`sizes` are the numbers of n-grams of each order."""
    suffix = np.asarray(tree.ngrams.parent)
    # How many words precede an n-gram; its plain count at the top order and after <s>.
    preceded = np.bincount(suffix)[:-1]
    adjusted = np.where(preceded > 0, preceded, tree.ngram_count)
    weights, fallbacks = np.empty(len(suffix)), []
    probability = np.full(len(suffix) + 1, 1 / sizes[0])  # the last is what unigrams back off to
    for n, stop in enumerate(np.cumsum(sizes)):
        order = slice(stop - sizes[n], stop)
        counts, history = adjusted[order], tree.history[order] - tree.history[order][:1]
        discounts = _discounts(counts)
        if discounts is None:
            discounts = FALLBACK_DISCOUNTS
            fallbacks.append(str(n + 1))
        taken = discounts[np.minimum(counts, 3)]
        total = np.bincount(history, counts)
        gamma = np.bincount(history, taken) / total
        backed_off = gamma[history] * probability[suffix[order]]
        probability[order] = (counts - taken) / total[history] + backed_off
        weights[order] = np.log(probability[order] / backed_off)
    weights[: sizes[0]] -= weights[: sizes[0]].mean()  # the same model, for less penalty
    note = (
        f"Kneser-Ney uses fixed discounts (0.5, 1, 1.5) at order {', '.join(fallbacks)}: "
        "the counts are too few or too even to estimate them."
    )
    return Estimate(weights, (note,) if fallbacks else ())


def _discounts(counts: np.ndarray) -> np.ndarray | None:
    """What counts of 0, 1, 2 and more give up, if the counts of counts allow an estimate."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not seen[:3].all():
        return None
    k = np.arange(1, 4)
    discounts = k - (k + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.append(0, discounts) if (discounts > 0).all() else None
