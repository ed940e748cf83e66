"""Keeps an n-gram model as one hash table, which finds any n-gram at the first try.

Read backwards, the n-grams and the histories make one tree: a node is its parent with one older
word. It holds the score of the longest n-gram that it ends in, and ln Z of the longest history.
So one walk back from a token finds both its own score and the normaliser of the next token.

The roots are the words and `<s>`, and any other node is numbered by its slot. A node's key pairs
its parent's number with its oldest word, so two n-grams are never confused. Keys fall into small
buckets, and each bucket has a seed under which its keys have slots to themselves ("hash and
displace", Belazzougui et al. 2009). So NumPy can look up a whole text, with no compiled loop.
"""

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
_ODD, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1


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

    @functools.cached_property
    def log_prob_after(self) -> Callable[[tuple[int, ...], bool, int], float]:
        """Returns a function of (the line so far, whether `<s>` starts it, a word) to ln p."""
        # For one number at a time, Python's own views and integers are quicker than NumPy's.
        seeds, stored, values = (self.arrays[k].ravel().data for k in ("seeds", "keys", "values"))
        words, levels, no_history = self._words, self._levels, self._without_history

        def deepest(node: int, older: tuple[int, ...]) -> int:
            for (first_bucket, buckets, first_slot, slots), word in zip(levels, older):  # noqa: B905
                key = node * (words + 2) + word + 1
                hashed = key * _ODD & _WORD
                hashed = hashed * seeds[first_bucket + ((hashed >> 32) * buckets >> 32)] & _WORD
                if stored[slot := first_slot + ((hashed >> 32) * slots >> 32)] != key:
                    break
                node = slot
            return node

        @functools.lru_cache(1 << 14)  # a decoder tries many words after one state
        def known(ids: tuple[int, ...], bos: bool) -> tuple[tuple[int, ...], Any]:
            if ids and not 0 <= min(ids) <= max(ids) < words:
                raise InputError(FOREIGN_STATE)
            older = (*ids[::-1], words) if bos else ids[::-1]
            return older, values[2 * deepest(older[0], older[1:]) + 1] if older else no_history

        def log_prob_after(ids: tuple[int, ...], bos: bool, word: int) -> float:
            older, log_z = known(ids, bos)
            return values[2 * deepest(word, older)] - log_z

        return log_prob_after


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
