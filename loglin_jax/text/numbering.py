"""This module cuts lines into words and numbers the words, a block of lines at a time."""

import array
import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from loglin_jax.formats.fields import Fields
from loglin_jax.formats.markers import BOS, EOS
from loglin_jax.formats.reading import ASCII_SPACES, clean
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import MAX_WORD_LENGTH
from loglin_jax.text.tokenizers import Tokenizer

# Longer lines are tokenised piece by piece, so that their words are never all strings at once.
_PIECE = 1 << 16
_PIECES = re.compile(f"(?s).{{1,{_PIECE}}}[^{ASCII_SPACES}]*")
CHARACTERS_IN_BLOCK = 1 << 18
FEWEST_AT_ONCE = 1 << 12  # characters, below which NumPy costs more than it saves
REMEMBERED_BITS = 19  # so that about half a million words are found by their hashes alone
_MARKER_END = re.compile(">(?<=s>)")  # quicker than looking for "s>", since s is so common
_WORD = np.dtype([("hash", np.uint64), ("number", np.int32), ("length", np.int32)])
_ODD_SPACES = "\x1c\x1d\x1e\x1f"  # to Python, but not to `Fields`
_WIDE_SPACES = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")

# Each text's name, for messages, and its lines.
Sources = Sequence[tuple[str, Iterable[str]]]


class NumberedLines(NamedTuple):
    ids: np.ndarray  # [words]
    lengths: np.ndarray  # [lines] words on each, blank ones too
    characters: np.ndarray  # [lines] with one space after each word


class _Stretch(NamedTuple):
    source: int
    name: str
    first: int  # the number of its first line
    lines: list[str]


class Numbering:
    """Numbers words in order of appearance. `check` is told how many there are, and may refuse."""

    def __init__(self, tokenizer: Tokenizer, check: Callable[[int], None] | None = None) -> None:
        self.numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        self._tokenizer = tokenizer
        self._check = check or (lambda _: None)
        self._remembered = np.zeros(1 << REMEMBERED_BITS, _WORD)  # the last word in each slot
        self.respelt = collections.Counter[str]()  # the words that cleaning changed, as written

    def blocks(self, sources: Sources) -> Iterator[tuple[np.ndarray, NumberedLines]]:
        """Yields blocks of lines, with each line's source. Short sources share a block."""
        waiting, total = list[_Stretch](), 0
        for source, (name, lines) in enumerate(sources):
            first = 1
            for block, size in _in_blocks(lines):
                waiting.append(_Stretch(source, name, first, block))
                first, total = first + len(block), total + size
                if total > CHARACTERS_IN_BLOCK:
                    yield from self._numbered(waiting, total)
                    waiting, total = [], 0
        yield from self._numbered(waiting, total)

    def _numbered(
        self, stretches: list[_Stretch], size: int
    ) -> Iterator[tuple[np.ndarray, NumberedLines]]:
        # A long line goes piece by piece, so that one which is past a limit is soon refused.
        suits = stretches and FEWEST_AT_ONCE <= size < 8 * CHARACTERS_IN_BLOCK
        lines = list(itertools.chain.from_iterable(x.lines for x in stretches))
        if suits and self._tokenizer.name == "whitespace" and (quick := self._all_at_once(lines)):
            yield np.repeat([x.source for x in stretches], [len(x.lines) for x in stretches]), quick
            return
        for source, name, first, lines in stretches:
            yield np.full(len(lines), source), self._word_by_word(lines, name, first)

    def since(self, count: int) -> list[str]:
        """Returns the distinct words that came after the first `count`."""
        return list(itertools.islice(reversed(self.numbers), len(self.numbers) - count))[::-1]

    def _word_by_word(self, lines: list[str], name: str, first: int) -> NumberedLines:
        ids = array.array("i")
        sizes = []
        for number, line in enumerate(lines, first):
            start = len(ids)
            characters = 0
            for piece, words in _tokenize(line, self._tokenizer, name, number):
                ids.extend(map(self.numbers.__getitem__, words))
                cleaned = clean(piece)
                characters += len(" ".join(cleaned.split())) + 1
                if cleaned != piece and self._tokenizer.name != "exact":
                    self._count_respelt(piece)
                self._check(len(self.numbers))
            sizes.append((len(ids) - start, characters))
        return NumberedLines(np.frombuffer(ids, np.intc), *np.array(sizes, np.int64).T)

    def _count_respelt(self, text: str) -> None:
        written = self._tokenizer.cut(self._tokenizer.lower(text.replace("\ufeff", "")))
        self.respelt.update(word for word in written if clean(word) != word)

    def _all_at_once(self, lines: list[str]) -> NumberedLines | None:
        """Numbers the lines with NumPy, or returns None if any needs a closer look."""
        text = "\0".join(["", *lines])
        if not text.isascii():
            text = _WIDE_SPACES.sub(" ", text)
            if self._tokenizer.verbatim or clean(text) != text:
                return None
        size = len(text)
        text = self._tokenizer.lower(text)
        if len(text) != size or _MARKER_END.search(text) or any(x in text for x in _ODD_SPACES):
            return None
        written = text.encode(errors="surrogatepass").replace(b"\n", b" ").replace(b"\0", b"\n")
        fields, lengths = Fields.split(written)
        if len(lengths) > len(lines) or fields.sizes.max(initial=0) > MAX_WORD_LENGTH:
            return None  # so that it is refused, with its line's number
        found = self._look_up(fields)
        characters = np.append(0, np.cumsum(found["length"] + 1))[np.cumsum(lengths)]
        return NumberedLines(found["number"].copy(), lengths, np.diff(characters, prepend=0))

    def _look_up(self, fields: Fields) -> np.ndarray:
        """Returns a `_WORD` for each field. Only those that are not remembered are decoded."""
        hashes = fields.hashes()
        slots = (hashes >> np.uint64(64 - REMEMBERED_BITS)).view(np.int64)
        found = self._remembered.take(slots)
        if len(missed := np.flatnonzero(found["hash"] != hashes)):
            _, firsts, places = np.unique(hashes[missed], return_index=True, return_inverse=True)
            new, order = np.zeros(len(firsts), _WORD), np.argsort(firsts)
            words = fields.take(missed[firsts[order]]).decoded()  # in order of appearance
            new["hash"] = hashes[missed[firsts]]
            new["number"][order] = list(map(self.numbers.__getitem__, words))
            new["length"][order] = list(map(len, words))
            self._remembered[slots[missed[firsts]]], found[missed] = new, new[places]
            self._check(len(self.numbers))
        return found


def _in_blocks(lines: Iterable[str]) -> Iterator[tuple[list[str], int]]:
    """Yields blocks of lines, each with its number of characters."""
    block: list[str] = []
    size, lines = 0, iter(lines)
    # Runs start short, so that a text of very long lines is not read far ahead.
    while run := list(itertools.islice(lines, min(len(block) // 4 + 1, 256))):
        block += run
        if (size := size + sum(map(len, run)) + len(run)) > CHARACTERS_IN_BLOCK:
            yield block, size
            block = []
            size = 0
    if block:
        yield block, size


def sentences(lines: Iterable[str], tokenizer: Tokenizer, name: str) -> Iterator[list[str]]:
    """Yields the words of each line, even of a blank one."""
    return (sentence(line, tokenizer, name, number) for number, line in enumerate(lines, 1))


def sentence(line: str, tokenizer: Tokenizer, name: str, number: int) -> list[str]:
    if len(line) <= MAX_WORD_LENGTH and "s>" not in line and "S>" not in line:
        return tokenizer(line)  # there is nothing to check
    return [word for _, words in _tokenize(line, tokenizer, name, number) for word in words]


def _tokenize(
    line: str, tokenizer: Tokenizer, name: str, number: int
) -> Iterator[tuple[str, list[str]]]:
    """Yields the line in pieces, each with its words, without sentence markers at its ends."""
    if marked := "s>" in line or "S>" in line:
        flags = re.IGNORECASE if tokenizer.lowercase else re.NOFLAG
        line = re.sub(r"^[\s\ufeff]*<s>|</s>\s*$", "", line, flags=flags)
    pieces = _PIECES.findall(line.strip(ASCII_SPACES)) if len(line) > _PIECE else [line]
    for index, piece in enumerate(pieces):
        words = tokenizer.between_words + tokenizer(piece) if index else tokenizer(piece)
        if marked and (BOS in words or EOS in words):
            hint = " If these are counts, set data.format=counts." if words[-1].isdecimal() else ""
            raise InputError(
                f"{name}, line {number}: {BOS} or {EOS} stands inside the line. "
                f"Put each sentence on a line of its own.{hint}"
            )
        if len(piece) > MAX_WORD_LENGTH and max(map(len, words), default=0) > MAX_WORD_LENGTH:
            raise InputError(
                f"{name}, line {number}: a word is longer than the limit of {MAX_WORD_LENGTH:,} "
                "characters. Remove it, or train with data.tokenizer set to characters or chinese."
            )
        yield piece, words
