"""A vocabulary lists a model's outputs, and numbers a text's tokens by them."""

import collections
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from loglin_jax.formats.markers import ABSENT, BOS, EOS, UNK
from loglin_jax.formats.reading import clean, is_regular
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import MAX_VOCABULARY
from loglin_jax.text import mismatches
from loglin_jax.text.words import UNCOUNTED, Words

EOS_ID, UNK_ID = 0, 1
FOREIGN_STATE = "That state is another model's. Get one from this model's begin."


class HasWords(Protocol):
    @property
    def types(self) -> list[str]: ...

    @property
    def respelt(self) -> Mapping[str, int]: ...

    def word_counts(self) -> np.ndarray: ...


class HistoryIndex(NamedTuple):
    """Finds a token's history: its line so far, after the earlier lines that are not excluded."""

    place: np.ndarray  # [tokens] as in `Tokens`
    time: np.ndarray  # [tokens] the difference of two is how far back one sees the other
    at_time: np.ndarray  # the positions of the tokens that are not excluded

    def history(self, position: int, length: int) -> np.ndarray:
        """Returns the positions of the `length` tokens before one, the oldest first."""
        on_line = min(self.place[position], length)
        time = self.time[position]
        earlier = self.at_time[time - length : time - on_line]
        return np.append(earlier, np.arange(position - on_line, position))

    def earlier(self, positions: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Returns the position that lies at each distance back in each token's history."""
        found = positions - distances
        beyond = distances > self.place[positions]
        found[beyond] = self.at_time[(self.time[positions] - distances)[beyond]]
        return found


@dataclasses.dataclass(frozen=True)
class Tokens:
    """These are the predicted tokens of a text: its words, with `</s>` after each line."""

    ids: np.ndarray  # [tokens]
    place: np.ndarray  # [tokens] how many words stand before it on its line
    depth: np.ndarray  # [tokens] how many tokens stand before it in its file
    unknown: np.ndarray  # [tokens] whether it was mapped to <unk>
    bos_id: int
    bos: bool = True  # whether <s> stands before the first line of each file
    characters: int | None = None  # in the text that it was cut from, if they were counted
    unknown_bytes: int = 0  # in the UTF-8 of the words that were mapped to <unk>
    weights: np.ndarray | None = None  # [tokens] how much each counts in training; else once
    excluded: np.ndarray | None = None  # [tokens] whether later lines' histories leave it out

    @classmethod
    def of(cls, ids: np.ndarray, sizes: np.ndarray, bos_id: int, bos: bool = True) -> "Tokens":
        """Returns the tokens of files of these sizes, end to end. An unknown word is ABSENT."""
        depth = count_within(sizes)
        line_starts = np.flatnonzero((depth == 0) | (np.roll(ids, 1) == EOS_ID))
        place = count_within(np.diff(line_starts, append=len(ids)))
        unknown = ids == ABSENT
        return cls(np.where(unknown, np.int32(UNK_ID), ids), place, depth, unknown, bos_id, bos)

    @classmethod
    def of_one_file(cls, ids: Sequence[int], bos_id: int, bos: bool) -> "Tokens":
        """Returns the tokens of known words. For a short text it is much quicker than `of`."""
        if not 0 <= min(ids) <= max(ids) < bos_id:
            raise InputError(FOREIGN_STATE)
        depth = place = np.arange(len(ids), dtype=np.int32)
        numbers = np.array(ids, np.int32)
        if EOS_ID in ids[:-1]:
            starts = np.where(numbers[depth - 1] == EOS_ID, depth, np.int32(0))
            place = depth - np.maximum.accumulate(starts)
        return cls(numbers, place, depth, np.zeros(len(ids), bool), bos_id, bos)

    def __len__(self) -> int:
        return len(self.ids)

    def excluding_from_history(self, excluded: np.ndarray) -> "Tokens":
        """Excludes lines of one file from later histories, so that hypotheses can share one."""
        depth = np.cumsum(~excluded, dtype=np.int32) + np.where(excluded, self.place, np.int32(-1))
        return dataclasses.replace(self, depth=depth, excluded=excluded)

    @functools.cached_property
    def history_index(self) -> HistoryIndex:
        if self.excluded is None:
            every = np.arange(len(self), dtype=np.int32)
            return HistoryIndex(self.place, every, every)
        return HistoryIndex(self.place, self.depth, np.flatnonzero(~self.excluded).astype(np.int32))

    def visible(self, previous: np.ndarray) -> np.ndarray:
        """Returns each token's link to an earlier one, followed past those that it cannot see."""
        if self.excluded is None:
            return previous
        beyond = previous.copy()
        while (hidden := (beyond != ABSENT) & self.excluded[beyond]).any():
            beyond[hidden] = beyond[beyond[hidden]]
        return np.where(np.arange(len(self)) - previous <= self.place, previous, beyond)

    def between(self, start: int, stop: int) -> "Tokens":
        """Returns the tokens from `start` up to `stop`, as if the text began with them."""
        ids, unknown = self.ids[start:stop], self.unknown[start:stop]
        before = np.arange(len(ids), dtype=np.int32)
        place, depth = (np.minimum(x[start:stop], before) for x in (self.place, self.depth))
        return Tokens(ids, place, depth, unknown, self.bos_id, self.bos)

    def reach(self, across_lines: bool) -> np.ndarray:
        """Returns how many tokens back each one may look."""
        return self.depth if across_lines else self.place

    def back(self, offset: int, positions: np.ndarray | None = None) -> np.ndarray:
        """Returns the word `offset` places before each token: `<s>` before a line, then ABSENT."""
        if positions is None:
            before = np.roll(self.ids, offset)
        else:
            before = self.ids.take(positions - offset, mode="clip")
        some = slice(None) if positions is None else positions
        place = self.place[some]
        before[place == offset - 1] = self.bos_id
        before[place < offset - 1] = ABSENT
        if not self.bos:
            before[self.depth[some] < offset] = ABSENT
        return before

    def ngrams(self, positions: np.ndarray, order: int) -> "NgramList":
        """Returns the n-gram that ends at each of these positions, without its weight."""
        return NgramList(np.array([self.back(offset, positions) for offset in range(order)]).T)


@dataclasses.dataclass(frozen=True)
class NgramList:
    """These n-grams can be indexed and looked up just as a text's tokens are."""

    words: np.ndarray  # [n-grams, order] the predicted word first, padded with ABSENT
    weights: np.ndarray | None = None  # [n-grams] how many tokens each stands for; else one

    def __len__(self) -> int:
        return len(self.words)

    @property
    def ids(self) -> np.ndarray:
        return self.words[:, 0]

    def up_to(self, order: int) -> "NgramList":
        """Returns the n-grams of at most this order, in rows of that width."""
        rows = np.full((len(self), order), ABSENT, np.int32)
        rows[:, : self.words.shape[1]] = self.words[:, :order]
        return NgramList(rows[self.back(order) == ABSENT])

    def back(self, offset: int) -> np.ndarray:
        return self.words[:, offset] if offset < self.words.shape[1] else np.full(len(self), ABSENT)


def total_weight(tokens: Tokens | NgramList) -> float:
    """Returns N, the number of tokens that they stand for."""
    return len(tokens) if tokens.weights is None else tokens.weights.sum().item()


def weighted_counts(numbers: np.ndarray, tokens: Tokens | NgramList, size: int) -> np.ndarray:
    """Returns how many tokens have each number but ABSENT. A token may have a row of numbers."""
    present = numbers != ABSENT
    weights = tokens.weights
    if weights is not None:
        weights = np.broadcast_to(weights, numbers.T.shape).T[present]
    is_whole = weights is None or weights.dtype.kind == "i"
    return np.bincount(numbers[present], weights, size).astype(np.int32 if is_whole else np.float32)


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """The outputs are `</s>`, `<unk>` and the kept words. `<s>` is numbered after them."""

    words: tuple[str, ...]
    # The unknown word's spelling in the symbol table that they came from. None if that has none.
    unknown_symbol: str | None = dataclasses.field(default=UNK, compare=False)
    # How many distinct words of the training text became <unk>, if that is known.
    left_out: int = dataclasses.field(default=0, compare=False)
    # How the training text most often wrote a word, where cleaning changes that.
    spellings: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(
        cls, text: HasWords, min_count: int, listed: Iterable[str] | None = None
    ) -> "Vocabulary":
        """Returns the listed words, or else those seen `min_count` times, commonest first.

        A `min_count` of 0 makes words seen once `<unk>`, unless the text already has `<unk>`.
        """
        counts = text.word_counts()
        min_count = min_count or (1 if UNK in text.types and counts[text.types.index(UNK)] else 2)
        if listed is None:
            refuse_too_many(int(np.sum(counts >= min_count)) - (UNK in text.types))
            listed = itertools.compress(text.types, counts >= min_count)
        count = dict(zip(text.types, counts.tolist(), strict=True))
        kept = sorted(set(listed) - {BOS, EOS, UNK}, key=lambda word: (-count.get(word, 0), word))
        refuse_too_many(len(kept))
        words = EOS, UNK, *kept
        left_out = len({word for word in count if count[word]} - {BOS, *words})
        usual = _usual_spellings(count, text.respelt)
        spellings = {word: usual[word] for word in words if word in usual}
        return cls(words, left_out=left_out, spellings=spellings)

    def __len__(self) -> int:
        return len(self.words)

    def checksum(self) -> str:
        return hashlib.sha256("\n".join(sorted(self.words)).encode()).hexdigest()

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @functools.cached_property
    def irregular(self) -> list[str]:
        """Returns the words that a text has only if it is taken as it is written."""
        return [word for word in self.words if not is_regular(word)]

    def number(self, words: Iterable[str]) -> np.ndarray:
        """Returns each word's number, or ABSENT for an unknown word."""
        return np.fromiter(map(self.ids.get, words, itertools.repeat(ABSENT)), np.int32)

    def with_words_of(self, other: "Vocabulary") -> "Vocabulary":
        """Returns a vocabulary with the other's new words after these, which keep their numbers."""
        new = (word for word in other.words if word != self.unknown_symbol)
        words = tuple(dict.fromkeys([*self.words, *new]))
        refuse_too_many(len(words) - 2)
        spellings = {**other.spellings, **self.spellings}
        return dataclasses.replace(self, words=words, spellings=spellings)

    def encode(self, text: Words, weights: Sequence[float] = ()) -> Tokens:
        """Returns the text's tokens. `weights` is empty, or has one for each file."""
        numbers = self.number(text.types)
        ids = np.insert(numbers[text.ids], np.cumsum(text.lengths), EOS_ID)
        tokens = Tokens.of(ids, np.add.reduceat(text.lengths + 1, text.first_lines), len(self))
        if weights:
            each = np.repeat(np.array(weights)[text.sources], text.lengths + 1)
            tokens = dataclasses.replace(tokens, weights=each)
        characters = None if UNCOUNTED in text.characters else int(text.characters.sum())
        unknown_bytes = bytes_in(text.unknown(self.ids)) if ABSENT in numbers else 0
        return dataclasses.replace(tokens, characters=characters, unknown_bytes=unknown_bytes)

    def check_known(self, text: Words, name: str, option: str) -> None:
        """Refuses a text whose words are mostly unknown. `option` is how the user goes on."""
        mismatches.check_known(text.unknown(self.ids), len(text.ids), self.ids, name, option)


def bytes_in(words: Mapping[str, int]) -> int:
    """Returns the length in UTF-8 of a text that has each word so many times."""
    return sum(len(word.encode(errors="replace")) * count for word, count in words.items())


def _usual_spellings(counts: Mapping[str, int], respelt: Mapping[str, int]) -> dict[str, str]:
    """Returns each word's commonest spelling in the text, where that is not its clean one."""
    found = collections.defaultdict[str, dict[str, int]](dict)
    for written, count in respelt.items():
        if written not in counts:  # else it is a word of its own
            found[clean(written)][written] = count
    usual = {word: max(each, key=each.__getitem__) for word, each in found.items()}
    unchanged = {word: counts.get(word, 0) - sum(each.values()) for word, each in found.items()}
    return {word: x for word, x in usual.items() if found[word][x] > unchanged[word]}


def refuse_too_many(words: int) -> None:
    if words > MAX_VOCABULARY:
        raise InputError(
            f"The vocabulary has {words:,} words or more, and the limit is {MAX_VOCABULARY:,}. "
            "Raise data.min_count, or give a shorter data.vocabulary."
        )


def count_within(sizes: np.ndarray) -> np.ndarray:
    """Returns 0, 1, 2, ..., starting afresh for each size."""
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    return np.arange(sizes.sum(), dtype=np.int32) - np.repeat(starts, sizes)
