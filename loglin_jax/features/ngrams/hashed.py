"""Keeps an n-gram model as one hash table, which finds any n-gram at the first try.

Read backwards, the n-grams and the histories make one tree: a node is its parent with one older
word. It holds the score of the longest n-gram that it ends in, and ln Z of the longest history.
So one walk back from a token finds both its own score and the normaliser of the next token.

The roots are the words and `<s>`, and any other node is numbered by its slot. A node's key pairs
its parent's number with its oldest word, so two n-grams are never confused. Keys fall into small
buckets, and each bucket has a seed under which its keys have slots to themselves ("hash and
displace", Belazzougui et al. 2009). So NumPy can look up a whole text, with no compiled loop.
"""

import array
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.ngrams.index import NgramIndex
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import FOREIGN_STATE, Tokens

VERSION = 1  # of this layout, since tables are kept on disk
SLOTS_PER_KEY, KEYS_PER_BUCKET = 1.25, 2
COMPILED_FROM = 100_000  # single words, after which numba repays its start
_ODD, _HALF = 0x9E3779B97F4A7C15, 2**32 - 1
_SIGNED_ODD = _ODD - 2**64


class Level(NamedTuple):
    """Says where the buckets and the slots of the nodes of one length lie."""

    first_bucket: int
    buckets: int
    first_slot: int
    slots: int


class HashedNgrams:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays, self._levels = arrays, [Level(*x) for x in arrays["levels"].tolist()]
        self._words, self._without_history = int(arrays["words"][0]), arrays["unigram_z"].item()
        self._calls = 0

    @classmethod
    def of(cls, index: NgramIndex, weights: np.ndarray, log_normalisers: np.ndarray) -> Self:
        words, suffixes, order = index.sizes[0], index.suffixes(), len(index.sizes)
        log_z = np.split(log_normalisers, np.cumsum(list(map(len, index.histories))))
        scores = np.array(weights[:words], np.float64)
        # For each length, the slots' keys and their [score, ln Z]. The roots need no keys.
        stored = [np.zeros(words + 1, np.int64)]
        values = [np.column_stack([np.append(scores, 0), np.full(words + 1, log_z[0][0])])]
        levels, seeds = [Level(0, 0, 0, words + 1)], [np.zeros(0, np.uint32)]
        ngram_nodes, history_nodes = (
            np.arange(words),
            np.concatenate([*index.histories[1:2], []]).astype(int),
        )
        values[0][history_nodes, 1] = log_z[1]
        for n in range(1, order):
            oldest = index.histories[n] % (words + 1)
            of_ngrams = _key(ngram_nodes[suffixes[n]], oldest[index.ngrams[n] // words], words)
            longer = index.histories[n + 1] if n + 1 < order else oldest[:0]
            of_histories = _key(history_nodes[longer // (words + 1)], longer % (words + 1), words)
            distinct, places = keys.unite([of_ngrams, of_histories])
            found, slots, size = _placed(distinct)
            below = levels[-1]
            level = Level(
                below.first_bucket + below.buckets, len(found), below.first_slot + below.slots, size
            )
            here, held = np.full(size, -1, np.int64), np.zeros((size, 2))
            here[slots] = distinct
            held[slots] = values[-1][distinct // (words + 2) - below.first_slot]  # as its parent
            scores = scores[suffixes[n]] + weights[index.spans[n].start : index.spans[n].stop]
            held[slots[places[0]], 0], held[slots[places[1]], 1] = scores, log_z[n + 1]
            ngram_nodes, history_nodes = (level.first_slot + slots[x] for x in places)
            levels, seeds = [*levels, level], [*seeds, found]
            stored, values = [*stored, here], [*values, held]
        lists: dict[str, Any] = {"seeds": seeds, "keys": stored, "values": values}
        about = {"levels": np.array(levels[1:]), "words": np.array([words]), "unigram_z": log_z[0]}
        return cls({name: np.concatenate(each) for name, each in lists.items()} | about)

    def log_probs(self, tokens: Tokens) -> np.ndarray:
        seeds, stored, values = (self.arrays[name] for name in ("seeds", "keys", "values"))
        nodes = tokens.ids.astype(np.int64)
        live, parents = np.arange(len(nodes)), nodes
        for back, level in enumerate(self._levels, 1):
            wanted = _key(parents, tokens.back(back, live if back > 1 else None), self._words)
            hashes = wanted.view(np.uint64) * np.uint64(_ODD)
            hashes *= seeds[level.first_bucket :].take(_scaled(hashes, level.buckets))
            slots = _scaled(hashes, level.slots) + level.first_slot
            found = np.flatnonzero(stored.take(slots) == wanted)
            live, parents = live.take(found), slots.take(found)
            nodes[live] = parents
        scores, log_z = values.take(nodes, axis=0).T
        log_z, starts = np.roll(log_z, 1), np.flatnonzero(tokens.place == 0)
        has_bos = tokens.bos | (tokens.depth[starts] > 0)
        log_z[starts] = np.where(has_bos, values[self._words, 1], self._without_history)
        return scores - log_z

    def log_prob_after(self, ids: tuple[int, ...], bos: bool, word: int) -> float:
        """Returns ln p of a word after the line so far. `bos` says whether `<s>` starts that."""
        self._calls += 1
        if self._calls <= COMPILED_FROM:
            return _log_prob_after(*self._views, ids, bos, word)
        return self._compiled(array.array("i", ids), bos, word)

    @functools.cached_property
    def _views(self) -> tuple[Any, Any, Any, list[int], int, float]:
        """Returns the first arguments of `_log_prob_after`, as Python reads them fastest."""
        seeds, stored, values = (self.arrays[x].ravel().data for x in ("seeds", "keys", "values"))
        levels = self.arrays["levels"].ravel().tolist()
        return seeds, stored, values, levels, self._words, self._without_history

    @functools.cached_property
    def _compiled(self) -> Callable[..., float]:
        import numba

        from loglin_jax.runtime.compiled import without_allocation

        given = (
            *(np.asarray(x) for x in self._views[:3]),
            np.array(self._views[3], int),
            *self._views[4:],
        )
        # For these types alone, since telling them takes longer than the loop does.
        types = tuple(map(numba.typeof, (*given, array.array("i"), True, 0)))
        return functools.partial(without_allocation(_log_prob_after).compile(types), *given)


def _log_prob_after(
    seeds: Any,
    stored: Any,
    values: Any,
    levels: Any,
    words: int,
    without_history: float,
    ids: Any,
    bos: bool,
    word: int,
) -> float:
    """Walks back from the word for its score, and from the one before it for the normaliser.

    It gives the same in Python as under numba, since it uses only a product's lowest 64 bits.
    """
    for k in range(len(ids)):
        if not 0 <= ids[k] < words:
            raise InputError(FOREIGN_STATE)
    score = 0.0
    for older in len(ids), len(ids) - 1:  # how many words stand before the walk's first
        if older < 0:
            return score - (values[2 * words + 1] if bos else without_history)
        node = word if older == len(ids) else ids[older]
        for n in range(min(len(levels) // 4, older + bos)):
            key = node * (words + 2) + (ids[older - 1 - n] if n < older else words) + 1
            hashed = key * _SIGNED_ODD
            hashed *= seeds[levels[4 * n] + ((hashed >> 32 & _HALF) * levels[4 * n + 1] >> 32)]
            slot = levels[4 * n + 2] + ((hashed >> 32 & _HALF) * levels[4 * n + 3] >> 32 & _HALF)
            if stored[slot] != key:
                break
            node = slot
        score = values[2 * node] if older == len(ids) else score - values[2 * node + 1]
    return score


def _key(parents: np.ndarray, oldest: np.ndarray, words: int) -> np.ndarray:
    """Returns the nodes' keys. An ABSENT word gives one that no node has."""
    return parents * (words + 2) + (oldest + 1)


def _scaled(hashes: np.ndarray, size: int) -> np.ndarray:
    """Returns a number below `size` for each hash, from its top bits."""
    found = hashes >> np.uint64(32)
    found *= np.uint64(size)
    found >>= np.uint64(32)
    return found.view(np.int64)


def _placed(distinct: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns each bucket's seed, each key's slot, and the number of slots."""
    size, buckets = int(SLOTS_PER_KEY * len(distinct)) + 8, len(distinct) // KEYS_PER_BUCKET + 1
    hashes, rng = distinct.view(np.uint64) * np.uint64(_ODD), np.random.default_rng(0)
    bucket, by_bucket = keys.sort(_scaled(hashes, buckets))
    counts = np.bincount(bucket, minlength=buckets)
    seeds, slots = np.ones(buckets, np.uint32), np.zeros(len(distinct), np.int64)
    is_free, claims, firsts = (
        np.ones(size, bool),
        np.zeros(size, np.int32),
        np.cumsum(counts) - counts,
    )
    for count in range(counts.max(), 0, -1):  # the largest first, while there is most room
        waiting = np.flatnonzero(counts == count)
        members = by_bucket[firsts[waiting] + np.arange(count)[:, None]]
        theirs = hashes[members]
        while len(waiting):
            seed = rng.integers(1 << 32, dtype=np.uint64) | np.uint64(1)
            tried = _scaled(theirs * seed, size)
            fits = is_free[tried].all(axis=0)
            wanted = tried[:, fits]
            claims[wanted] = marks = np.arange(wanted.size, dtype=np.int32).reshape(wanted.shape)
            fits[fits] = (claims[wanted] == marks).all(axis=0)
            seeds[waiting[fits]], slots[members[:, fits]] = seed, tried[:, fits]
            is_free[tried[:, fits]] = False
            waiting, members, theirs = waiting[~fits], members[:, ~fits], theirs[:, ~fits]
    return seeds, slots, size
