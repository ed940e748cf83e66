"""Lists which features of a pair table fire, as (weight, cell, value), in compiled loops.

A table is far larger than the processor's cache, so the loops ask for what they will read well
before they read it. Their indices are unsigned, which spares the check for negative ones.
"""

import numpy as np

from loglin_jax.features.batching.columns import Arrays
from loglin_jax.runtime.compiled import compiled, inlined, prefetch

AHEAD = 16  # runs
SEARCHES_AT_ONCE = 256

# For each context of each token: the token, the context's value, and where its features start
# and stop.
Runs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@compiled
def runs_of(contexts: np.ndarray, values: np.ndarray, starts: np.ndarray) -> Runs:
    """Returns the runs of these `contexts` and `values`, which are [tokens, alternatives]."""
    token, context = np.empty(contexts.size, np.int32), np.empty(contexts.size, np.int32)
    value, size = np.empty(contexts.size, np.float32), np.uint64(0)
    for i in range(len(contexts)):
        for k in range(contexts.shape[1]):
            # Each is written and only then kept, since a branch could not be foreseen.
            token[size], context[size], value[size] = i, contexts[i, k], values[i, k]
            size += np.uint64(contexts[i, k] >= 0)
    start, stop = np.empty(size, np.uint32), np.empty(size, np.uint32)
    for run in range(size):
        start[run], stop[run] = starts[np.uint32(context[run])], starts[np.uint32(context[run] + 1)]
    return token[:size], value[:size], start, stop


@compiled
def take_rows(runs: Runs, first: int, classes: int, out: Arrays) -> int:
    """Empties the runs that have every class, and lists them as (first weight, token, value).

    `out` needs a place for every run. Returns how many it has listed.
    """
    token, value, start, stop = runs
    (row_weight, row_token, row_value), size = out, np.uint64(0)
    for run in range(len(token)):
        row_weight[size], row_token[size] = first + start[run], token[run]
        row_value[size], is_full = value[run], stop[run] - start[run] == classes
        size += np.uint64(is_full)
        stop[run] -= is_full * classes
    return int(size)


@compiled
def narrow_to_rivals(runs: Runs, targets: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Narrows each run, in place, to the features of its token's rivals."""
    token, _, start, stop = runs
    for block in range(0, len(token), SEARCHES_AT_ONCE):
        some = slice(block, block + SEARCHES_AT_ONCE)
        _skip_below(targets, start[some], stop[some], low, token[some])
        for run in range(block, min(block + SEARCHES_AT_ONCE, len(token))):
            end, above = np.uint64(start[run]), high[np.uint32(token[run])]
            while end < stop[run] and targets[end] < above:
                end += np.uint64(1)
            stop[run] = end


@compiled
def _skip_below(
    targets: np.ndarray, start: np.ndarray, stop: np.ndarray, low: np.ndarray, token: np.ndarray
) -> None:
    """Moves each start up to its token's `low`. The binary searches take their steps in turn."""
    left, waiting = stop - start, np.empty(len(start) + 1, np.uint32)
    count = np.uint64(0)
    for run in range(len(start)):
        prefetch(targets, start[run] + (left[run] >> 1))
        waiting[count] = run
        count += np.uint64(left[run] > 0)
    while count:
        searches, count = count, np.uint64(0)
        for k in range(searches):
            run = waiting[k]
            middle = np.uint64(start[run] + (left[run] >> 1))
            is_below = targets[middle] < low[np.uint32(token[run])]
            start[run] += is_below * ((left[run] + 1) >> 1)
            left[run] >>= 1
            prefetch(targets, start[run] + (left[run] >> 1))
            waiting[count] = run
            count += np.uint64(left[run] > 0)


@compiled
def of_labels(
    runs: Runs,
    targets: np.ndarray,
    first: int,
    low: np.ndarray,
    high: np.ndarray,
    base: np.ndarray,
    labels: np.ndarray,
    label_values: np.ndarray,
    num_labels: int,
    out: Arrays,
) -> int:
    """Lists the features whose targets are labels, by looking up each rival's labels.

    `out` needs a place for each label of each rival of each run. Returns how many fire.
    """
    tokens, values, starts, stops = runs
    (weight, cell, value), size = out, np.uint64(0)
    # Where a label was last found. It holds for this context only if it lies in the context's run.
    place = np.full(num_labels + 1, -1, np.int32)
    for run, i in enumerate(tokens):
        _fetch_ahead(targets, starts, stops, run)
        start, stop = np.int64(starts[run]), np.int64(stops[run])
        if stop - start < 32 * (high[i] - low[i]):
            for feature in range(np.uint64(start), np.uint64(stop)):
                place[np.uint32(targets[feature] + 1)] = feature
        else:
            for label in labels[low[i] : high[i]].ravel():
                at = first_at_least(targets, start, stop, label)
                if at < stop:
                    place[targets[at] + 1] = at
        shift, amount = base[i], values[run]
        for m in range(labels.shape[1]):
            for slot in range(np.uint64(low[i]), np.uint64(high[i])):
                at = place[np.uint32(labels[slot, m] + 1)]
                weight[size], cell[size] = first + at, shift + np.int64(slot)
                value[size] = amount * label_values[slot, m]
                size += np.uint64((start <= at) & (at < stop))
    return int(size)


@compiled
def total_length(runs: Runs) -> int:
    _, _, start, stop = runs
    return int((stop - start).sum())


@compiled
def spell_out(runs: Runs, targets: np.ndarray, first: int, base: np.ndarray, out: Arrays) -> None:
    token, amount, start, stop = runs
    (weight, cell, value), size = out, np.uint64(0)
    for run in range(len(token)):
        _fetch_ahead(targets, start, stop, run)
        shift, run_value = base[np.uint32(token[run])], amount[run]
        for feature in range(np.uint64(start[run]), np.uint64(stop[run])):
            weight[size], cell[size] = first + np.int64(feature), shift + targets[feature]
            value[size] = run_value
            size += np.uint64(1)


@inlined
def _fetch_ahead(targets: np.ndarray, start: np.ndarray, stop: np.ndarray, run: int) -> None:
    later = np.uint64(min(run + AHEAD, len(start) - 1))
    prefetch(targets, start[later])
    prefetch(targets, stop[later])


@inlined
def first_at_least(ordered: np.ndarray, start: int, stop: int, wanted: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        if ordered[middle] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start
