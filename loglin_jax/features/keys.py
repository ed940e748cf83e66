"""Numbers integer keys by their places in sorted order. Unlike a hash, that never confuses two."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loglin_jax.formats.markers import ABSENT


class Tally(NamedTuple):
    keys: np.ndarray  # [distinct] sorted
    counts: np.ndarray  # [distinct]


def pair(first: np.ndarray, second: np.ndarray, second_size: int) -> np.ndarray:
    """Returns one key for two numbers, or ABSENT if either is."""
    # Narrow keys sort twice as fast, in half the memory.
    narrow = (int(first.max(initial=0)) + 1) * second_size < 1 << 31
    kind = np.int32 if narrow else np.int64
    keys = np.add(first.astype(kind) * second_size, second, dtype=kind, casting="unsafe")
    np.copyto(keys, ABSENT, where=(first == ABSENT) | (second == ABSENT))
    return keys


def tally(keys: np.ndarray) -> Tally:
    present = keys[keys != ABSENT]
    present.sort()
    return _runs(present)


def distinct(keys: np.ndarray) -> np.ndarray:
    """Returns the distinct keys, sorted, without ABSENT."""
    if keys.max(initial=0) < len(keys):  # few enough to mark without sorting
        seen = np.zeros(keys.max(initial=0) + 2, bool)  # the last takes the ABSENT ones
        seen[keys] = True
        return np.flatnonzero(seen[:-1])
    return tally(keys).keys


def number(keys: np.ndarray) -> tuple[Tally, np.ndarray]:
    """Returns the tally, and each key's place in it."""
    if keys.max(initial=0) < len(keys):  # few enough to count without sorting
        counts = np.zeros(keys.max(initial=0) + 2, np.int64)  # the last takes the ABSENT ones
        np.add.at(counts, keys, 1)
        counts = counts[:-1]
        seen = np.flatnonzero(counts)
        places = np.append(np.cumsum(counts > 0) - 1, ABSENT).astype(np.int32)
        return Tally(seen, counts[seen].astype(np.int32)), places[keys]
    ordered, order = sort(keys)
    absent = np.searchsorted(ordered, 0)
    found = _runs(ordered[absent:])
    numbers = np.full(len(keys), ABSENT, np.int32)
    numbers[order[absent:]] = np.repeat(np.arange(len(found.keys), dtype=np.int32), found.counts)
    return found, numbers


def unite(lists: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns the sorted keys of all the lists, and each list's places among them."""
    found, places = number(np.concatenate(lists))
    return found.keys, np.split(places, np.cumsum([len(keys) for keys in lists])[:-1])


def find(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns each key's place in the sorted table, or ABSENT."""
    numbers = np.full(len(keys), ABSENT, np.int32)
    present = np.flatnonzero(keys != ABSENT)
    which, places = hits(table, keys[present], present)
    numbers[which] = places
    return numbers


def hits(table: np.ndarray, keys: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the owners of the keys that are in the sorted table, and those keys' places."""
    if not len(table):
        return owners[:0], owners[:0]
    if table[-1] < len(keys):  # few enough for a place each; the last is for any beyond them
        direct = np.full(table[-1] + 2, ABSENT, np.int32)
        direct[table] = np.arange(len(table))
        places = direct.take(keys, mode="clip")
        found = np.flatnonzero((places != ABSENT) & (keys != ABSENT))
        return owners[found], places[found]
    # Searching in order keeps the table in the processor's cache.
    ordered, order = sort(keys)
    places = np.searchsorted(table, ordered)
    found = np.flatnonzero(table.take(places, mode="clip") == ordered)
    return owners[order[found]], places[found]


def previous_equal(keys: np.ndarray) -> np.ndarray:
    """Returns where each key last stood before, or ABSENT."""
    ordered, order = sort(keys)
    previous = np.full(len(keys), ABSENT, np.int32)
    repeats = (ordered[1:] == ordered[:-1]) & (ordered[1:] != ABSENT)
    previous[order[1:][repeats]] = order[:-1][repeats]
    return previous


def _runs(ordered: np.ndarray) -> Tally:
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    starts = np.flatnonzero(is_new)
    return Tally(
        ordered[starts].astype(np.int64, copy=False),
        np.diff(starts, append=len(ordered)).astype(np.int32),
    )


def sort(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted keys, and where each came from."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    # Sorting keys with their places in the spare bits is several times faster than argsort.
    packed = (keys.astype(np.int64, copy=False) << bits) | np.arange(len(keys))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)
