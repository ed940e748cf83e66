"""Writes smoothed n-gram models as log-linear weights.

Each gives a seen n-gram some p(w | h), and any other word γ(h) p(w | h'). With the weights

    θ_hw = ln [ p(w | h) / (γ(h) p(w | h')) ]

the log-linear model is equal to it, and Z(h) = Z(h') / γ(h). So a baseline is scored and saved by
the same code as any other model, and training can start from one. The methods follow Chen and
Goodman (1998).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loglin_jax.features.ngrams.index import NgramIndex
from loglin_jax.formats.markers import ABSENT
from loglin_jax.text.vocabulary import Tokens

if TYPE_CHECKING:  # it imports JAX
    from loglin_jax.core.nested import Tree

FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])
KATZ_TRUSTS_ABOVE = 5
BUCKETS_IN_ORDER = 32  # one for each bit of a count
LEAST_LEFT = 1e-6  # of a history's probability; any less would be rounding

# (order − 1, counts, each n-gram's history, p(w | h')) → (p(w | h), γ of each history)
Rule = Callable[[int, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Estimate(NamedTuple):
    weights: np.ndarray
    notes: tuple[str, ...] = ()


class Overall(NamedTuple):
    """Holds what Kneser-Ney needs of a whole text, if a tree has only some of its histories."""

    unigrams: np.ndarray  # [words] their adjusted counts
    counts_of_counts: np.ndarray  # [orders, 4] how many adjusted counts are 1, 2, 3 and 4


def adjusted_counts(tree: Tree) -> np.ndarray:
    """Returns how many words precede each n-gram, or its count at the top order and after `<s>`."""
    preceded = _extensions(tree)
    return np.where(preceded > 0, preceded, tree.ngram_count)


def kneser_ney(tree: Tree, sizes: list[int], overall: Overall | None = None) -> Estimate:
    """Returns interpolated modified Kneser-Ney. `sizes` count the n-grams of each order."""
    fallbacks, adjusted = [], adjusted_counts(tree)
    if overall:
        adjusted[: sizes[0]] = overall.unigrams

    def rule(n: int, counts: np.ndarray, history: np.ndarray, lower: np.ndarray) -> tuple:
        seen = overall.counts_of_counts[n] if overall else counts_of_counts(counts, 4)
        discounts = _modified_discounts(seen)
        if discounts is None:
            discounts = FALLBACK_DISCOUNTS
            fallbacks.append(n + 1)
        return _interpolated(counts, discounts[np.minimum(counts, 3)], history, lower)

    weights = _as_weights(tree, sizes, adjusted, rule)
    return Estimate(weights, _fallback_note("Kneser-Ney", "(0.5, 1, 1.5)", fallbacks))


def absolute_discounting(tree: Tree, sizes: list[int], discount: float | None) -> Estimate:
    """Returns the estimate in which each count gives up `discount`, or else n₁ / (n₁ + 2 n₂)."""

    def rule(n: int, counts: np.ndarray, history: np.ndarray, lower: np.ndarray) -> tuple:
        once, twice = counts_of_counts(counts, 2)
        amount = discount or (once / (once + 2 * twice) if once and twice else 0.5)
        return _interpolated(counts, np.minimum(counts, amount), history, lower)

    return Estimate(_as_weights(tree, sizes, np.asarray(tree.ngram_count), rule))


def additive(tree: Tree, delta: float) -> Estimate:
    """Returns (count + δ) / (total + δ V) after the longest history, or uniform if it is unseen."""
    return Estimate(np.where(_extensions(tree) == 0, np.log1p(tree.ngram_count / delta), 0))


def katz(tree: Tree, sizes: list[int]) -> Estimate:
    """Returns back-off with Good-Turing discounts for counts up to 5."""
    fallbacks = []

    def rule(n: int, counts: np.ndarray, history: np.ndarray, lower: np.ndarray) -> tuple:
        kept = _good_turing(counts)
        if kept is None:
            kept = np.maximum(counts - 0.5, 0)
            fallbacks.append(n + 1)
        total, kept_total = np.bincount(history, counts), np.bincount(history, kept)
        seen = counts > 0
        unseen_mass = 1 - np.bincount(history, lower * seen)
        some_unseen = (np.bincount(history, seen) < sizes[0]) & (unseen_mass > 1e-12)
        # Where no count is discounted, Katz leaves nothing for unseen words: count one more.
        total = np.where(some_unseen, total + (total - kept_total < 1e-9), kept_total)
        gamma = np.where(some_unseen, (1 - kept_total / total) / np.maximum(unseen_mass, 1e-12), 1)
        return np.where(seen, kept / total[history], gamma[history] * lower), gamma

    weights = _as_weights(tree, sizes, np.asarray(tree.ngram_count), rule)
    return Estimate(weights, _fallback_note("Katz", "(0.5)", fallbacks))


def interpolation(tree: Tree, index: NgramIndex, shares: np.ndarray) -> Estimate:
    """Returns Jelinek-Mercer: λ · relative frequency + (1 − λ) p(w | h'), with each bucket's λ."""
    starts, bucket = np.cumsum([0, *map(len, index.histories)]), _buckets(tree, index)

    def rule(n: int, counts: np.ndarray, history: np.ndarray, lower: np.ndarray) -> tuple:
        share = shares[bucket[starts[n] : starts[n + 1]]]
        return _interpolated(counts, counts * (1 - share[history]), history, lower)

    return Estimate(_as_weights(tree, index.sizes, np.asarray(tree.ngram_count), rule))


def interpolation_shares(tree: Tree, index: NgramIndex, valid: Tokens) -> np.ndarray:
    """Returns the λ of each bucket of histories, fitted by EM on validation text."""
    counts, totals = np.asarray(tree.ngram_count), np.asarray(tree.history_count)
    numbers, bucket = index.history_numbers(valid), _buckets(tree, index)
    features = index.features(numbers, valid.ids)
    known, histories = numbers != ABSENT, np.maximum(numbers, 0)
    frequency = np.where(features != ABSENT, counts[features] / totals[histories], 0)
    size = BUCKETS_IN_ORDER * len(index.sizes)
    shares = _fit_shares(frequency, known, bucket[histories], size, 1 / index.sizes[0])
    # In a longer text, a history may be commoner than any here. It takes the λ of the commonest.
    is_used = np.bincount(bucket, minlength=size) > 0
    return shares[np.maximum.accumulate(np.arange(size) * is_used)]


def _buckets(tree: Tree, index: NgramIndex) -> np.ndarray:
    """Returns a number for each history, shared by those of one order with about the same count."""
    orders = np.repeat(range(len(index.sizes)), list(map(len, index.histories)))
    return np.log2(np.asarray(tree.history_count)).astype(int) + BUCKETS_IN_ORDER * orders


def backing_off(tree: Tree, sizes: list[int], probabilities: np.ndarray) -> np.ndarray:
    """Returns the weights that give n-grams these probabilities. One with 0 backs off."""

    def rule(n: int, given: np.ndarray, history: np.ndarray, lower: np.ndarray) -> tuple:
        left, unlisted = (1 - np.bincount(history, x * (given > 0)) for x in (given, lower))
        gamma = np.maximum(left, LEAST_LEFT) / np.maximum(unlisted, LEAST_LEFT)
        return np.where(given > 0, given, gamma[history] * lower), gamma

    return _as_weights(tree, sizes, probabilities, rule)


def _fit_shares(
    frequency: np.ndarray, known: np.ndarray, bucket: np.ndarray, size: int, uniform: float
) -> np.ndarray:
    """Fits λ by EM over [tokens, orders]. Half a token each way keeps it clear of 0 and 1."""
    shares = np.full(size, 0.5)
    for _ in range(50):
        share = np.where(known, shares[bucket], 0)
        passed_down = np.cumprod(1 - share[:, ::-1], axis=1)[:, ::-1]
        reached = np.column_stack([passed_down[:, 1:], np.ones(len(share))])
        here = reached * share * frequency
        here_or_below = np.cumsum(here, axis=1) + passed_down[:, :1] * uniform
        chosen, offered = (
            np.bincount(bucket[known], (mass / here_or_below[:, -1:])[known], size)
            for mass in (here, here_or_below)
        )
        shares = (chosen + 0.5) / (offered + 1)
    return shares


def _as_weights(tree: Tree, sizes: list[int], counts: np.ndarray, rule: Rule) -> np.ndarray:
    suffix = np.asarray(tree.ngrams.parent)
    weights = np.empty(len(suffix))
    probability = np.full(len(suffix) + 1, 1 / sizes[0])  # the last is what unigrams back off to
    for n, stop in enumerate(np.cumsum(sizes)):
        if order := slice(stop - sizes[n], stop) if sizes[n] else None:
            history = np.asarray(tree.history[order] - tree.history[order.start])
            lower = probability[suffix[order]]
            probability[order], gamma = rule(n, counts[order], history, lower)
            weights[order] = np.log(probability[order] / (gamma[history] * lower))
    weights[: sizes[0]] -= weights[: sizes[0]].mean()  # the same model, for less penalty
    return weights


def _interpolated(
    counts: np.ndarray, taken: np.ndarray, history: np.ndarray, lower: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns p(w | h) and γ, when what is `taken` from the counts is shared out as `lower` is."""
    total = np.bincount(history, counts)
    gamma = np.bincount(history, taken) / total
    return (counts - taken) / total[history] + gamma[history] * lower, gamma


def _extensions(tree: Tree) -> np.ndarray:
    return np.bincount(tree.ngrams.parent)[:-1]


def counts_of_counts(counts: np.ndarray, up_to: int) -> np.ndarray:
    return np.bincount(np.minimum(counts, up_to + 1), minlength=up_to + 2)[1:-1]


def _modified_discounts(seen: np.ndarray) -> np.ndarray | None:
    """Returns what counts of 0, 1, 2 and more give up, if the counts of counts can tell."""
    if not seen[:3].all():
        return None
    k = np.arange(1, 4)
    discounts = k - (k + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.append(0, discounts) if (discounts > 0).all() else None


def _good_turing(counts: np.ndarray) -> np.ndarray | None:
    """Returns the discounted counts, if the counts of counts give discounts between 0 and 1."""
    seen = counts_of_counts(counts, KATZ_TRUSTS_ABOVE + 1)
    mass = seen * np.arange(1, len(seen) + 1)
    if not seen.all() or mass[-1] >= mass[0]:
        return None
    ratios = (mass[1:] / mass[:-1] - mass[-1] / mass[0]) / (1 - mass[-1] / mass[0])
    if not ((ratios > 0) & (ratios <= 1)).all():
        return None
    return counts * np.array([0, *ratios, 1])[np.minimum(counts, len(seen))]


def _fallback_note(method: str, discounts: str, orders: list[int]) -> tuple[str, ...]:
    note = (
        f"{method} uses fixed discounts {discounts} at order {', '.join(map(str, orders))}: "
        "the counts are too few or too even to estimate them."
    )
    return (note,) if orders else ()
