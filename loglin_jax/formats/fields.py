"""These classes parse the fields of many lines at once, so that texts are quick to read."""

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
        """Returns the fields between ASCII spaces, and how many there are after each line break."""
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

    def decoded(self) -> list[str]:
        spans = zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True)
        return [self.text[start:stop].decode(errors="surrogatepass") for start, stop in spans]

    def numbers(self) -> np.ndarray:
        """Returns what `float` gives for each field, or NaN if that fails."""
        codes = np.frombuffer(self.text, np.uint8)
        count = len(self.starts)
        is_negative = codes[self.starts] == ord("-")
        whole = np.zeros(count)  # the digits, read without the point
        digits, points, decimals = np.zeros((3, count), np.uint8)
        sizes = np.minimum(self.sizes, MOST_DIGITS + 3).astype(np.uint8)
        for k in range(min(sizes.max(initial=0), MOST_DIGITS + 2)):
            code = codes[k:][self.starts] * (k < sizes)
            is_digit = code - 48 < 10
            whole = whole * (is_digit * np.uint8(9) + 1) + (code - 48) * is_digit
            digits += is_digit
            decimals += is_digit * points
            points += code == ord(".")
        found = whole / (10.0 ** np.arange(256))[decimals] * np.where(is_negative, -1, 1)
        is_plain = (is_negative + digits + points == sizes) & (points < 2)
        is_plain &= (digits > 0) & (digits <= MOST_DIGITS)
        for place in np.flatnonzero(~is_plain):
            found[place] = np.nan
            with contextlib.suppress(ValueError):
                found[place] = float(self.at(place))
        return found

    def hashes(self) -> np.ndarray:
        """Returns each field's hash. It has 64 bits, so two words all but never share one."""
        eights: np.ndarray = np.ndarray(len(self.text) - 7, "<u8", self.text, strides=(1,))
        found = self.sizes.astype(np.uint64) * _ODD
        longer = np.arange(len(self.sizes))  # the fields that have more than `done` bytes
        done = 0
        while len(longer):
            some = longer if done else slice(None)  # a slice needs no copy
            left = self.sizes[some] - done
            next_bytes = eights[done:][self.starts[some]] & _MASKS[np.minimum(left, 8)]
            # One round is enough for the last bytes. Others must reach every bit before more come,
            # or those could cancel them, as they would among ids that differ in two places.
            earlier = _stirred(_stirred(found[some])) if done else found[some]
            found[some] = _stirred(earlier ^ next_bytes)
            longer = longer[left > 8]
            done += 8
        return found


def _stirred(hashes: np.ndarray) -> np.ndarray:
    product = hashes * _ODD
    return product ^ (product >> np.uint64(29))


class WordTable:
    """Finds words by their hashes: in one step, or by a search where two share a slot."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._hashes = hashes
        self._order = np.argsort(hashes).astype(np.int32)
        self._sorted = hashes[self._order]
        bits = len(hashes).bit_length() + 3
        self._shift = np.uint64(64 - bits)
        self._slots = np.zeros(1 << bits, np.int32)
        self._slots[hashes >> self._shift] = np.arange(len(hashes))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Returns the place of each hash among the table's, or −1 if it is not there."""
        found = self._slots[(hashes >> self._shift).view(np.int64)]
        missed = np.flatnonzero(self._hashes[found] != hashes)
        again = self._order.take(np.searchsorted(self._sorted, hashes[missed]), mode="clip")
        found[missed] = np.where(self._hashes[again] == hashes[missed], again, -1)
        return found
