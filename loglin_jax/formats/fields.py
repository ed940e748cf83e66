"""The fields of many lines of bytes, read as numbers or found among words, all at once."""

import contextlib
from typing import NamedTuple

import numpy as np

# A whole number of so many digits is exact, and so is its quotient by a power of ten.
MOST_DIGITS = 15
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Fields(NamedTuple):
    text: bytes  # with spaces after it, so that a field can be read past its end
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def split(cls, lines: bytes) -> tuple["Fields", np.ndarray]:
        """At ASCII spaces; and how many each line has. A line break stands before each line."""
        text = lines + b" " * (MOST_DIGITS + 2)
        codes = np.frombuffer(text, np.uint8)
        is_space = (codes == 32) | (codes - 9 < 5)
        edges = np.flatnonzero(is_space[:-1] != is_space[1:]) + 1
        starts, stops = edges[::2].copy(), edges[1::2]
        firsts = np.searchsorted(starts, np.flatnonzero(codes == 10))
        return cls(text, starts, stops - starts), np.diff(firsts, append=len(starts))

    def take(self, places: np.ndarray) -> "Fields":
        return Fields(self.text, self.starts[places], self.sizes[places])

    def at(self, place: int | np.integer) -> bytes:
        return self.text[self.starts[place] : self.starts[place] + self.sizes[place]]

    def numbers(self) -> np.ndarray:
        """Just what `float` gives, or NaN."""
        codes, count = np.frombuffer(self.text, np.uint8), len(self.starts)
        is_negative, whole = codes[self.starts] == ord("-"), np.zeros(count)
        digits, points, decimals = np.zeros((3, count), np.uint8)
        sizes = np.minimum(self.sizes, MOST_DIGITS + 3).astype(np.uint8)
        for k in range(min(sizes.max(initial=0), MOST_DIGITS + 2)):
            code = codes[k:][self.starts] * (k < sizes)
            is_digit = code - 48 < 10
            whole = whole * (is_digit * np.uint8(9) + 1) + (code - 48) * is_digit
            digits, points, decimals = (
                digits + is_digit,
                points + (code == 46),
                decimals + is_digit * points,
            )
        found = whole / (10.0 ** np.arange(256))[decimals] * np.where(is_negative, -1, 1)
        is_plain = (
            (is_negative + digits + points == sizes) & (points < 2) & (digits - 1 < MOST_DIGITS)
        )
        for place in np.flatnonzero(~is_plain):
            found[place] = np.nan
            with contextlib.suppress(ValueError):
                found[place] = float(self.at(place))
        return found

    def hashes(self) -> np.ndarray:
        """Of 64 bits, so two words of a vocabulary all but never have the same."""
        eights: np.ndarray = np.ndarray(len(self.text) - 7, "<u8", self.text, strides=(1,))
        found, longer, done = self.sizes.astype(np.uint64) * _ODD, np.arange(len(self.sizes)), 0
        while len(longer):
            some = longer if done else slice(None)
            left = self.sizes[some] - done
            mixed = (
                found[some] ^ (eights[done:][self.starts[some]] & _MASKS[np.minimum(left, 8)])
            ) * _ODD
            found[some], longer, done = mixed ^ (mixed >> np.uint64(32)), longer[left > 8], done + 8
        return found


class WordTable:
    """Finds words by their hashes: in one step, or by a search where two share a slot."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._hashes, self._order = hashes, np.argsort(hashes).astype(np.int32)
        bits = len(hashes).bit_length() + 3
        self._sorted, self._shift = hashes[self._order], np.uint64(64 - bits)
        self._slots = np.zeros(1 << bits, np.int32)
        self._slots[hashes >> self._shift] = np.arange(len(hashes))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Each one's place among the table's, or −1."""
        found = self._slots[(hashes >> self._shift).view(np.int64)]
        missed = np.flatnonzero(self._hashes[found] != hashes)
        again = self._order.take(np.searchsorted(self._sorted, hashes[missed]), mode="clip")
        found[missed] = np.where(self._hashes[again] == hashes[missed], again, -1)
        return found
