"""Gives each weight strengths of its own, which follow the counts of its feature.

With s for a feature's statistics, and a and b for the coefficients of its level:

    l1 = its template's l1 × exp(a·s)        l2 = its template's l2 × exp(b·s)
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from loglin_jax.settings import rule
from loglin_jax.training.tasks.weight_info import WeightInfo

LARGEST_EXPONENT = 20.0
AMPLE_TOKENS = 1e6
WEIGHTS_AT_ONCE = 1 << 16  # so that their statistics stay in the processor's cache


def factors(features: WeightInfo, coefficients: Mapping[str, Any], xp: Any = np) -> Any:
    """Returns [2, weights] the factors on l1 and l2. With `jax.numpy` as `xp`, they have slopes."""
    table = xp.asarray([coefficients.get(key, 0) for key in rule.KEYS], np.float32)
    table = table.reshape(2, len(rule.LEVELS), -1)
    at_once = WEIGHTS_AT_ONCE if xp is np else len(features)
    exponents = [table[:, level] @ block for level, block in statistics(features, at_once)]
    return xp.exp(xp.clip(xp.concatenate(exponents, axis=1), -LARGEST_EXPONENT, LARGEST_EXPONENT))


def statistics(features: WeightInfo, at_once: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the level and the [statistics, weights] of each run of weights, in their order."""
    count, context, suffix = features.count, features.context, features.suffix
    has_suffix = suffix != np.arange(len(features))
    extensions = np.bincount(suffix[has_suffix], minlength=len(features))
    history, successors = (_log(np.bincount(context, x)) for x in (count, features.exists))
    first = features.spans[0]  # the unigrams, whose counts add up to the tokens
    scarcity = _log(np.clip(AMPLE_TOKENS / max(count[first.start : first.stop].sum(), 1), 1, 50))
    highest = max(span.ngram_order for span in features.spans)
    for span in features.spans:
        order, counts = span.ngram_order, count[span.start : span.stop]
        level = {2: "bigrams", highest: "highest", 1: "unigrams", 0: "other"}.get(order, "middle")
        level = level if highest > 1 else "other"  # these unigrams have no longer n-grams to serve
        # The history of a unigram is the whole text, whose size should not enter the rule.
        has_history, suffix_has_history = order != 1, order > 2
        novelty = np.count_nonzero(counts == 1) / max(counts.sum(), 1)
        unseen = np.count_nonzero(counts == 0)
        for start in range(span.start, span.stop, at_once):
            here = slice(start, min(start + at_once, span.stop))
            columns = {
                "constant": 1,
                "unseen": (count[here] == 0) / max(unseen, 1),
                "once": count[here] == 1,
                "twice": count[here] == 2,
                "count": _log(count[here]),
                "history": history[context[here]] * has_history,
                "successors": successors[context[here]] * has_history,
                "suffix": _log(count[suffix[here]]) * has_suffix[here],
                "suffix_history": history[context[suffix[here]]] * suffix_has_history,
                "extensions": _log(extensions[here]),
                "novelty": novelty,
                "scarcity": scarcity,
                "unseen_share": unseen / span.size,
            }
            rows = np.broadcast_arrays(*(columns[name] for name in rule.STATISTICS))
            yield rule.LEVELS.index(level), np.stack(rows, dtype=np.float32)


def _log(counts: np.ndarray) -> np.ndarray:
    """Returns a third of ln count, so that the statistics have like sizes. Zero is taken as one."""
    return np.log(np.maximum(counts, 1), dtype=np.float32) / 3
