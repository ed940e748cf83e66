"""Holds arrays that tables fill in place, and that JAX can then use without a copy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Arrays = tuple[np.ndarray, ...]


class Columns:
    """Holds arrays of one length, which grow at their ends.

    It gives out views, which are good only until more places are asked for.
    """

    def __init__(self, kinds: Sequence[Any], capacity: int = 0) -> None:
        self._kinds, self._size = kinds, 0
        self._arrays = tuple(aligned((capacity,), kind) for kind in kinds)

    def __len__(self) -> int:
        return self._size

    @property
    def filled(self) -> Arrays:
        return tuple(array[: self._size] for array in self._arrays)

    def reserve(self, count: int) -> Arrays:
        """Returns so many places after those that are filled. None counts until it is kept."""
        needed = self._size + count
        return tuple(array[self._size :] for array in self.at_length(needed, spare=needed))

    def keep(self, count: int) -> None:
        self._size += count

    def add(self, count: int) -> Arrays:
        """Returns the next places, all of which the caller must write."""
        places = self.reserve(count)
        self.keep(count)
        return places

    def at_length(self, length: int, spare: int = 0) -> Arrays:
        """Returns what is filled, followed up to this length by uninitialised memory."""
        if length > len(self._arrays[0]):
            filled = self.filled
            self._arrays = tuple(aligned((length + spare,), kind) for kind in self._kinds)
            for array, old in zip(self._arrays, filled, strict=True):
                array[: self._size] = old
        return tuple(array[:length] for array in self._arrays)


def aligned(shape: tuple[int, ...], kind: Any) -> np.ndarray:
    """Returns an empty array that starts at a multiple of 64 bytes, so JAX need not copy it."""
    spare = np.empty(math.prod(shape) * np.dtype(kind).itemsize + 64, np.uint8)
    return np.ndarray(shape, kind, spare, -spare.ctypes.data % 64)
