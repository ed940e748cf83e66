"""The outputs of a model, and text numbered by them."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable

import numpy as np

from loglin_jax.text.tokenizers import BOS, EOS, UNK
from loglin_jax.text.words import Words

EOS_ID, UNK_ID = 0, 1
ABSENT = -1


@dataclasses.dataclass(frozen=True)
class Tokens:
    """The predicted tokens of a text: its words, with `</s>` after each line."""

    ids: np.ndarray  # [tokens]
    place: np.ndarray  # [tokens] how many words stand before it on its line
    depth: np.ndarray  # [tokens] how many tokens stand before it in its file
    unknown: np.ndarray  # [tokens] whether it was mapped to <unk>
    bos_id: int

    def __len__(self) -> int:
        return len(self.ids)

    def reach(self, across_lines: bool) -> np.ndarray:
        """How many tokens back each one may look."""
        return self.depth if across_lines else self.place

    def back(self, offset: int) -> np.ndarray:
        """The word `offset` places before each token: `<s>` before a line, ABSENT before that."""
        before = np.roll(self.ids, offset)
        before[self.place == offset - 1] = self.bos_id
        before[self.place < offset - 1] = ABSENT
        return before


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """`</s>`, `<unk>`, then the kept words. `<s>` is no output, and is numbered after them."""

    words: tuple[str, ...]

    @classmethod
    def of(cls, text: Words, min_count: int, listed: Iterable[str] | None = None) -> "Vocabulary":
        """The listed words, or else those seen `min_count` times; commonest first."""
        counts = np.bincount(text.ids, minlength=len(text.types)).tolist()
        count = dict(zip(text.types, counts, strict=True))
        if listed is None:
            listed = (word for word in count if count[word] >= min_count)
        kept = sorted(set(listed) - {BOS, EOS, UNK}, key=lambda word: (-count.get(word, 0), word))
        return cls((EOS, UNK, *kept))

    def __len__(self) -> int:
        return len(self.words)

    def checksum(self) -> str:
        return hashlib.sha256("\n".join(sorted(self.words)).encode()).hexdigest()

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    def encode(self, text: Words) -> Tokens:
        known = np.array([self.ids.get(word, ABSENT) for word in text.types], np.int32)
        ids = np.insert(known[text.ids], np.cumsum(text.lengths), EOS_ID)
        sizes = text.lengths + 1
        place, depth = _count_within(sizes), _count_within(np.add.reduceat(sizes, text.first_lines))
        unknown = ids == ABSENT
        ids[unknown] = UNK_ID
        return Tokens(ids, place, depth, unknown, bos_id=len(self))


def _count_within(sizes: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... afresh for each size."""
    return (np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)).astype(np.int32)
