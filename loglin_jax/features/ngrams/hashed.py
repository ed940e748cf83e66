"""Keeps an n-gram model as one hash table, from which compiled loops score.

Read backwards, the n-grams and the histories make one tree: a node is its parent with one older
word. It holds the score of the longest n-gram that it ends in, and ln Z of the longest history.
So one walk back from a token finds both its own score and the normaliser of the next token.

The roots are the words and `<s>`, and the other nodes are numbered after them, by slot. A node's
key pairs its parent's number with its oldest word. So two n-grams are never confused.
"""

import array
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from loglin_jax.features.ngrams.index import NgramIndex
from loglin_jax.runtime import threads
from loglin_jax.runtime.compiled import compiled, inlined, prefetch, without_allocation
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import FOREIGN_STATE, Tokens

TOKENS_IN_JOB, TOKENS_IN_BLOCK = 1 << 16, 128
SLOTS_PER_NODE, MOST_FILLED = 1.7, 0.8
SCORE, LOG_NORMALISER = 0, 1  # a node's two values
_EMPTY = 0  # in the place of a key
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class HashedNgrams:
    def __init__(self, index: NgramIndex, weights: np.ndarray, log_normalisers: np.ndarray) -> None:
        self._words, self._order = index.sizes[0], len(index.sizes)
        self._without_history = float(log_normalisers[0])
        # A history is nearly always an n-gram too, and then needs no node of its own.
        if not self._filled(index, weights, log_normalisers, len(weights)):
            self._filled(index, weights, log_normalisers, len(weights) + len(log_normalisers))
        self._model = self._keys, self._values, self._words, self._order, self._without_history

    def log_probs(self, tokens: Tokens) -> np.ndarray:
        text, found = (tokens.ids, tokens.place, tokens.depth, tokens.bos), np.empty(len(tokens))

        def score(start: int) -> None:
            scratch = tuple(np.empty((3, TOKENS_IN_BLOCK + 1), np.int64))
            _log_probs(*self._model, text, start, found[start : start + TOKENS_IN_JOB], scratch)

        list(threads.imap(score, range(0, len(tokens), TOKENS_IN_JOB)))
        return found

    @functools.cached_property
    def log_prob_after(self) -> Callable[[tuple[int, ...], bool, int], float]:
        """Returns a function of (the line so far, whether `<s>` starts it, a word) to ln p."""
        # For these types alone, since telling them takes longer than the loop does.
        types = tuple(map(numba.typeof, (*self._model, array.array("i"), True, 0)))
        step = functools.partial(_log_prob_after.compile(types), *self._model)
        return lambda ids, bos, word: step(array.array("i", ids), bos, word)

    def _filled(
        self, index: NgramIndex, weights: np.ndarray, log_normalisers: np.ndarray, nodes: int
    ) -> bool:
        """Makes the table, and returns whether so many nodes were enough."""
        words, slots = self._words, min(int(SLOTS_PER_NODE * nodes) + 8, 0xFFFFFFFF)
        keys = self._keys = np.zeros(slots, np.int64)
        values = self._values = np.zeros((words + 1 + slots, 2))
        values[:words, SCORE] = weights[:words]
        values[: words + 1, LOG_NORMALISER] = log_normalisers[0]
        ngram_nodes, scores = np.arange(words), np.array(weights[:words], np.float64)
        first_ngram, first_history, free = words, 1, np.array([int(MOST_FILLED * slots)])
        add, history_nodes = functools.partial(_add, keys, values, words, free), ngram_nodes
        for n, suffix in enumerate(index.suffixes()[1:], 1):
            shorter, oldest = np.divmod(index.histories[n], words + 1)
            history_nodes = oldest if n == 1 else add(history_nodes[shorter], oldest)
            values[history_nodes, LOG_NORMALISER] = log_normalisers[first_history:][: len(oldest)]
            ngram_nodes = add(ngram_nodes[suffix], oldest[index.ngrams[n] // words])
            scores = scores[suffix] + weights[first_ngram:][: len(suffix)]
            values[ngram_nodes, SCORE] = scores
            first_ngram, first_history = first_ngram + len(suffix), first_history + len(oldest)
        return free[0] > 0


@compiled
def _add(
    keys: np.ndarray,
    values: np.ndarray,
    words: int,
    free: np.ndarray,
    parents: np.ndarray,
    oldest: np.ndarray,
) -> np.ndarray:
    """Returns the n-grams' nodes, adding any new ones while there are `free` slots.

    A new node starts with its parent's values.
    """
    nodes, new = np.zeros(len(parents), np.int64), np.zeros(len(parents), np.bool_)
    for start in range(0, len(nodes), TOKENS_IN_BLOCK):
        stop = min(start + TOKENS_IN_BLOCK, len(nodes))
        for k in range(start, stop):
            prefetch(keys, _home(_key(parents[k], oldest[k], words), len(keys)))
        for k in range(start, stop):
            key = _key(parents[k], oldest[k], words)
            slot = _slot(keys, key)
            nodes[k] = _node(slot, words)
            if keys[slot] == _EMPTY and free[0] > 0:
                keys[slot], new[k] = key, True
                free[0] -= 1
    for at in np.flatnonzero(new):
        values[nodes[at], 0], values[nodes[at], 1] = values[parents[at], 0], values[parents[at], 1]
    return nodes


@without_allocation
def _log_probs(
    keys: np.ndarray,
    values: np.ndarray,
    words: int,
    order: int,
    without_history: float,
    text: Any,
    first: int,
    found: np.ndarray,
    scratch: Any,
) -> None:
    """Fills `found` with ln p of the tokens from the `first` on.

    A block goes one order at a time, so that its reads from memory overlap.
    """
    (ids, place, depth, bos), (nodes, live, wanted) = text, scratch
    for start in range(first, first + len(found), TOKENS_IN_BLOCK):
        before, stop = max(start - 1, 0), min(start + TOKENS_IN_BLOCK, first + len(found))
        count = stop - before
        for k in range(count):
            nodes[k], live[k] = ids[before + k], k
        for back in range(1, order):
            tried, count = count, 0
            for k in range(tried):
                token = np.uint64(live[k])
                at = token + np.uint64(before)
                oldest = ids[at - np.uint64(back)] if place[at] >= back else words
                if place[at] >= back or (place[at] == back - 1 and (bos or depth[at] >= back)):
                    key = _key(nodes[token], oldest, words)
                    live[np.uint64(count)], wanted[np.uint64(count)] = token, key
                    prefetch(keys, _home(key, len(keys)))
                    count += 1
            tried, count = count, 0
            for k in range(tried):
                slot, token = _slot(keys, wanted[k]), np.uint64(live[k])
                is_found = keys[slot] != _EMPTY  # a branch on it could not be foreseen
                nodes[token] += is_found * (_node(slot, words) - nodes[token])
                live[np.uint64(count)] = token
                count += is_found
        for k in range(stop - before):
            prefetch(values, nodes[k])
        at_start = values[words, LOG_NORMALISER]
        for k in range(start, stop):
            log_normaliser = values[np.uint64(nodes[max(k - before - 1, 0)]), LOG_NORMALISER]
            if place[k] == 0:
                log_normaliser = at_start if bos or depth[k] else without_history
            found[k - first] = values[np.uint64(nodes[k - before]), SCORE] - log_normaliser


@without_allocation
def _log_prob_after(
    keys: np.ndarray,
    values: np.ndarray,
    words: int,
    order: int,
    without_history: float,
    ids: Any,
    bos: bool,
    word: int,
) -> float:
    for k in range(len(ids)):
        if not 0 <= ids[k] < words:
            raise InputError(FOREIGN_STATE)
    score = values[_deepest(keys, words, word, ids, len(ids), bos), SCORE]
    if not len(ids):
        return score - (values[words, LOG_NORMALISER] if bos else without_history)
    latest = np.int64(ids[len(ids) - 1])
    return score - values[_deepest(keys, words, latest, ids, len(ids) - 1, bos), LOG_NORMALISER]


@inlined
def _deepest(keys: np.ndarray, words: int, node: int, ids: Any, count: int, bos: bool) -> int:
    """Returns the last node on the way from a root back through the first `count` `ids`."""
    for k in range(count - 1, -1 - bos, -1):
        slot = _slot(keys, _key(node, ids[k] if k >= 0 else words, words))
        if keys[slot] == _EMPTY:
            break
        node = _node(slot, words)
    return node


@inlined
def _node(slot: Any, words: int) -> Any:
    return words + 1 + np.int64(slot)


@inlined
def _key(parent: int, oldest: int, words: int) -> int:
    return parent * (words + 1) + oldest + 1


@inlined
def _slot(keys: np.ndarray, key: int) -> Any:
    """Returns the slot where the key is, or else where it would go."""
    slot = _home(key, len(keys))
    while (keys[slot] != key) & (keys[slot] != _EMPTY):
        slot = slot + np.uint64(1) if np.int64(slot) + 1 < len(keys) else np.uint64(0)
    return slot


@inlined
def _home(key: int, slots: int) -> Any:
    return (np.uint64(key) * _ODD >> _HALF) * np.uint64(slots) >> _HALF
