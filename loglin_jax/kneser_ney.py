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


def kneser_ney(tree: Tree) -> Estimate:
    weights, fallbacks = [], []
    probability = np.array([1 / len(tree[0].count)])
    for n, order in enumerate(tree):
        counts = _adjusted_counts(tree, n)
        discounts = _discounts(counts)
        if discounts is None:
            discounts = FALLBACK_DISCOUNTS
            fallbacks.append(str(n + 1))
        taken = discounts[np.minimum(counts, 3)]
        total = np.bincount(order.history, counts)
        gamma = np.bincount(order.history, taken) / total
        backed_off = gamma[order.history] * probability[order.suffix]
        probability = (counts - taken) / total[order.history] + backed_off
        weights.append(np.log(probability / backed_off))
    weights[0] -= weights[0].mean()  # changes no probability, and costs less penalty
    note = (
        f"Kneser-Ney uses fixed discounts (0.5, 1, 1.5) at order {', '.join(fallbacks)}: "
        "the counts are too few or too even to estimate them."
    )
    return Estimate(np.concatenate(weights), (note,) if fallbacks else ())


def _adjusted_counts(tree: Tree, n: int) -> np.ndarray:
    """How many words precede each n-gram; its plain count at the top order and after `<s>`."""
    counts = np.asarray(tree[n].count)
    if n + 1 == len(tree):
        return counts
    preceded = np.bincount(tree[n + 1].suffix, minlength=len(counts))
    return np.where(preceded > 0, preceded, counts)


def _discounts(counts: np.ndarray) -> np.ndarray | None:
    """What counts of 0, 1, 2 and more give up, if the counts of counts allow an estimate."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if not seen[:3].all():
        return None
    k = np.arange(1, 4)
    discounts = k - (k + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.append(0, discounts) if (discounts > 0).all() else None
