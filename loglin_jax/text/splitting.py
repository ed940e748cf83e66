"""This module cuts UTF-8 at ASCII spaces and numbers the words, in one compiled loop."""

import numpy as np

from loglin_jax.runtime.compiled import inlined, without_allocation

_IS_SPACE = np.array([code < 128 and chr(code).isspace() for code in range(256)])
_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads the keys over the slots
_HALF = np.uint64(32)
# The table grows only as it must, so that it stays in the processor's cache.
FIRST_WORDS = (1 << 14) - 1
NO_BREAKS = 255  # UTF-8 never has it


class Splitter:
    """Numbers words in order of appearance. It compares their bytes, so two are never confused."""

    def __init__(self) -> None:
        self.count = 0  # distinct words so far
        self._bytes = 0  # their length, with a space after each
        self._spelt = np.zeros(0, np.uint8)
        self._allocate(FIRST_WORDS)

    def split(self, text: bytes, line_end: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Returns each word's number, each line's words and characters, and the new words.

        The text must end with a space or with `line_end`. Each word's characters include a space.
        """
        before = self._bytes
        if before + len(text) > len(self._spelt):
            self._spelt = np.pad(self._spelt, (0, before + len(text)))
        while not (found := self._number(text, line_end)):
            known = self._spelt[:before].tobytes()
            self._allocate(4 * len(self._words) + 3)
            self.count = self._bytes = 0
            self._number(known, NO_BREAKS)
        new = self._spelt[before : self._bytes].tobytes().decode(errors="surrogatepass")
        return *found, new.split(" ")[:-1]

    def _allocate(self, words: int) -> None:
        self._slots = np.zeros(2 << words.bit_length(), np.int32)  # 1 + a word's number
        self._words = np.zeros((words, 3), np.int64)  # its key, its size and where it is spelt

    def _number(self, text: bytes, line_end: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the words' numbers and the lines' sizes, or None if the table is full."""
        ids = np.empty(len(text) // 2, np.int32)
        lines = np.empty((text.count(line_end), 2), np.int64)
        table = self._slots, self._words, self._spelt, self.count, self._bytes
        found = _number(np.frombuffer(text, np.uint8), line_end, ids, lines, *table)
        words, self.count, self._bytes = found
        return (ids[:words], lines) if words >= 0 else None


@without_allocation
def _number(
    text: np.ndarray,
    line_end: int,
    ids: np.ndarray,
    lines: np.ndarray,
    slots: np.ndarray,
    words: np.ndarray,
    spelt: np.ndarray,
    count: int,
    used: int,
) -> tuple[int, int, int]:
    """Fills `ids` and `lines`. Returns the words found, or −1 if full; then `count` and `used`."""
    found = breaks = first_on_line = characters = size = key = 0
    for at in range(len(text)):
        code = text[at]
        if not _IS_SPACE[code] and code != line_end:
            # Up to eight bytes, the key is the word itself.
            key = (key << 8) + (key >> 56 & 0xFF) * 0x1F3D5B79 + code
            size += 1
            characters += code >> 6 != 2  # in UTF-8, a byte 10xxxxxx starts no character
            continue
        if size:
            slot = (np.uint64(key) * _ODD >> _HALF) * np.uint64(len(slots)) >> _HALF
            while slots[slot] and not _is_same(words[slots[slot] - 1], key, size, text, at, spelt):
                slot = slot + np.uint64(1) & np.uint64(len(slots) - 1)
            if not slots[slot]:
                if count == len(words):
                    return -1, count, used
                words[count, 0], words[count, 1], words[count, 2] = key, size, used
                for k in range(size):
                    spelt[used + k] = text[at - size + k]
                spelt[used + size] = ord(" ")
                used += size + 1
                count += 1
                slots[slot] = count
            ids[np.uint64(found)] = slots[slot] - 1
            found += 1
            characters += 1
            size = key = 0
        if code == line_end:
            lines[breaks, 0], lines[breaks, 1] = found - first_on_line, characters
            breaks += 1
            first_on_line = found
            characters = 0
    return found, count, used


@inlined
def _is_same(
    word: np.ndarray, key: int, size: int, text: np.ndarray, end: int, spelt: np.ndarray
) -> bool:
    is_same = (word[0] == key) & (word[1] == size)
    if size > 8 and is_same:
        for k in range(size):
            is_same &= spelt[np.uint64(word[2] + k)] == text[np.uint64(end - size + k)]
    return is_same
