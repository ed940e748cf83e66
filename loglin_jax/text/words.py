"""This module holds a text as numbered words, before any vocabulary is chosen."""

import array
import collections
import dataclasses
import functools
import hashlib
import itertools
import math
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

import numpy as np

from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import as_text
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.folders import Found
from loglin_jax.settings.config import Paths
from loglin_jax.text.numbering import Numbering, Sources as Sources
from loglin_jax.text.tokenizers import Tokenizer

UNCOUNTED = -1
LONG_LINE = 100  # words. A shorter line is not cut in two when text is held out


@dataclasses.dataclass(frozen=True)
class Words:
    types: list[str]  # the distinct words, in order of appearance
    ids: np.ndarray  # [words] each word's place in `types`
    lengths: np.ndarray  # [lines] words on each line
    first_lines: np.ndarray  # [files] the line on which each starts
    characters: np.ndarray  # [lines] with each space, and the line's end; UNCOUNTED if it was cut
    sources: np.ndarray  # [lines] the number of the file that each came from
    respelt: Mapping[str, int]  # how often it wrote a word in a way that cleaning changed

    def word_counts(self) -> np.ndarray:
        return np.bincount(self.ids, minlength=len(self.types))

    def checksum(self) -> str:
        """Returns a digest that depends on the words and lines, and not on how they were saved."""
        return hashlib.sha256(self._coded() + self.lengths.astype("<i4").tobytes()).hexdigest()

    def _coded(self) -> bytes:
        """Returns each word's CRC, which unlike its number does not depend on the rest."""
        codes = np.array([zlib.crc32(word.encode()) for word in self.types], "<u4")
        return codes[self.ids].tobytes()

    def is_same(self, other: "Words") -> bool:
        return len(self.ids) == len(other.ids) and self.checksum() == other.checksum()

    def has_file_within(self, other: "Words") -> bool:
        """Returns whether one of its files is one of the other's, or a long stretch of it."""
        ours, theirs = self._coded(), other._coded()
        files = {theirs[4 * start : 4 * stop] for start, stop in other.file_spans()}
        each = [ours[4 * start : 4 * stop] for start, stop in self.file_spans()]
        long, shared = (
            [x for x in each if len(x) > 4 * LONG_LINE],
            [x for x in each if x in files],
        )
        # Among many short files, a few may be the same by chance, as "thank you" is.
        if 10 * sum(map(len, shared)) > len(ours) or not files.isdisjoint(long):
            return True
        return any(file in theirs for file in long[:10])  # each search goes through the whole text

    def unknown(self, known: Container[str]) -> collections.Counter[str]:
        """Returns how often it has each word that is not among these."""
        pairs = zip(self.types, self.word_counts().tolist(), strict=True)
        return collections.Counter({word: n for word, n in pairs if n and word not in known})

    def file_spans(self) -> list[tuple[int, int]]:
        """Returns the place of each file's first word, and of the word after its last."""
        starts = self._line_ends[self.first_lines].tolist()
        return list(itertools.pairwise([*starts, len(self.ids)]))

    def split_off(self, size: int) -> tuple["Words", "Words"]:
        """Returns the text before its last `size` words or so, and those."""
        total = len(self.ids)
        cut = self._line_end_near(total - size, total / 2, total - size / 2)
        return self.keeping((0, cut)), self.keeping((cut, total))

    def split_off_each(self, size: int) -> tuple["Words", "Words"]:
        """Returns the text without the end of each file, and those ends: `size` words or so."""
        kept, ends = [], []
        held = 0  # words in the ends so far
        for start, stop in self.file_spans():
            # What one file gives too little, so that its lines stay whole, the next makes up.
            due = min(max(size * stop // len(self.ids) - held, 0), stop - start)
            slack = max(due / 2, LONG_LINE)
            low, high = max(stop - due - slack, start), min(stop - due + slack, stop)
            cut = self._line_end_near(stop - due, low, high)
            kept.append((start, cut))
            ends.append((cut, stop))
            held += stop - cut
        if len(kept) == 1 or not size / 2 <= held <= len(self.ids) / 2:
            return self.split_off(size)
        return self.keeping(*kept), self.keeping(*ends)

    def split_fold(self, fold: int, folds: int) -> tuple["Words", "Words"]:
        """Returns the text without one of `folds` blocks of about equal size, and that block."""
        total = len(self.ids)
        slack = total // (4 * folds)
        even = total * fold // folds, total * (fold + 1) // folds
        start, stop = (self._line_end_near(x, x - slack, x + slack) for x in even)
        return self.keeping((0, start), (stop, total)), self.keeping((start, stop))

    def _line_end_near(self, wanted: int, low: float, high: float) -> int:
        """Returns the line end from `low` to `high` that is nearest to `wanted`, or else that."""
        ends = self._line_ends
        allowed = ends[ends.searchsorted(math.ceil(low)) : ends.searchsorted(int(high), "right")]
        return allowed[np.abs(allowed - wanted).argmin()] if len(allowed) else wanted

    @functools.cached_property
    def _line_ends(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.lengths))

    def keeping(self, *spans: tuple[int, int]) -> "Words":
        """Returns the words from each start up to its stop. Each span begins as a file does."""
        bounds = self._line_ends
        kept = []
        is_first = np.isin(np.arange(len(self.lengths)), self.first_lines)
        for start, stop in (span for span in spans if span[0] < span[1]):
            first, last = np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop)
            lines = slice(first, last)
            lengths = np.diff(bounds[first : last + 1].clip(start, stop))
            characters = np.where(lengths == self.lengths[lines], self.characters[lines], UNCOUNTED)
            firsts = is_first[lines] | (np.arange(len(lengths)) == 0)
            kept.append((self.ids[start:stop], lengths, firsts, characters, self.sources[lines]))
        ids, lengths, firsts, characters, sources = map(np.concatenate, zip(*kept, strict=True))
        first_lines = np.flatnonzero(firsts)
        return Words(self.types, ids, lengths, first_lines, characters, sources, self.respelt)


def number_words(
    sources: Sources, tokenizer: Tokenizer, check_types: Callable[[int], None] | None = None
) -> Words:
    """Tokenises and numbers the lines of each named source in turn, skipping blank ones.

    `check_types` is told how many distinct words there are so far, and may refuse.
    """
    numbering = Numbering(tokenizer, check_types)
    ids, lengths, characters = array.array("i"), array.array("i"), array.array("q")
    owners = array.array("q")
    for of_lines, block in numbering.blocks(sources):
        is_filled = block.lengths > 0
        ids.frombytes(block.ids.tobytes())
        lengths.frombytes(block.lengths[is_filled].astype(np.intc).tobytes())
        characters.frombytes(block.characters[is_filled].astype(np.int64).tobytes())
        owners.frombytes(of_lines[is_filled].astype(np.int64).tobytes())
    owner = np.frombuffer(owners, np.int64)
    for empty in np.flatnonzero(np.bincount(owner, minlength=len(sources)) == 0).tolist():
        refuse_empty(sources[empty][0], is_all=not lengths)
    return Words(
        list(numbering.numbers),
        np.frombuffer(ids, np.intc),
        np.frombuffer(lengths, np.intc),
        np.flatnonzero(np.diff(owner, prepend=-1)),
        np.frombuffer(characters, np.int64),
        owner,
        numbering.respelt,
    )


def refuse_empty(name: str, is_all: bool = False) -> None:
    """Refuses a text with no words, unless it is one among the files of a folder or a pattern."""
    if is_all or not isinstance(name, Found):
        raise InputError(f"{name} is empty. Give text with one sentence on each line.")


def checked_lines(lines: Iterable[str]) -> Iterator[str]:
    """Yields sentences that were given in memory, and refuses anything but strings."""
    if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
        raise InputError("Give a list of lines, each a string, even if there is only one.")
    return map(as_text, lines)


def sources_of(
    text: Paths, sentences: Iterable[str] | None, layout: Layout
) -> list[tuple[str, Iterator[str]]]:
    files = layout.sources(text)
    if bool(files) == (sentences is not None):
        raise InputError("Give the text either as files, or as sentences=[...].")
    return files if sentences is None else [("sentences", checked_lines(sentences))]
