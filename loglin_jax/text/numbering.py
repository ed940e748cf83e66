"""This module cuts lines into words and numbers the words, a block of lines at a time."""

import array
import collections
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loglin_jax.formats.markers import BOS, EOS
from loglin_jax.formats.reading import ASCII_SPACES, clean
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import MAX_WORD_LENGTH
from loglin_jax.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    from loglin_jax.text.splitting import Splitter

# Longer lines are tokenised piece by piece, so that their words are never all strings at once.
_PIECE = 1 << 16
_PIECES = re.compile(f"(?s).{{1,{_PIECE}}}[^{ASCII_SPACES}]*")
CHARACTERS_IN_BLOCK = 1 << 18
REPAYS_NUMBA = 1 << 23  # after so many characters, the compiled loop is worth that import
_MARKER_END = re.compile(">(?<=s>)")  # quicker than looking for "s>", since s is so common
_WIDE_SPACES = re.compile("[\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")


class NumberedLines(NamedTuple):
    ids: np.ndarray  # [words]
    lengths: np.ndarray  # [lines] words on each, blank ones too
    characters: np.ndarray  # [lines] with one space after each word


class Numbering:
    """Numbers words in order of appearance. `check` is told how many there are, and may refuse."""

    def __init__(self, tokenizer: Tokenizer, check: Callable[[int], None] | None = None) -> None:
        self.numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        self._tokenizer = tokenizer
        self._check = check or (lambda _: None)
        self._splitter: Splitter | None = None
        self.respelt = collections.Counter[str]()  # the words that cleaning changed, as written

    def blocks(self, lines: Iterable[str], name: str) -> Iterator[NumberedLines]:
        first = 1  # the number of the block's first line
        read = 0  # characters so far
        for block, size in _in_blocks(lines):
            # A long line goes piece by piece, so that one which is past a limit is soon refused.
            is_plain = self._tokenizer.name == "whitespace" and size < 8 * CHARACTERS_IN_BLOCK
            repays = read >= (CHARACTERS_IN_BLOCK if "numba" in sys.modules else REPAYS_NUMBA)
            quick = self._all_at_once(block) if is_plain and repays else None
            yield quick or self._word_by_word(block, name, first)
            first += len(block)
            read += size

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
        """Numbers the lines in a compiled loop, or returns None if any needs a closer look."""
        from loglin_jax.text.splitting import NO_BREAKS, Splitter

        text = "\0".join([*lines, ""])
        if not text.isascii():
            text = _WIDE_SPACES.sub(" ", text)
            if self._tokenizer.verbatim or clean(text) != text:
                return None
        size = len(text)
        text = self._tokenizer.lower(text)
        if len(text) != size or _MARKER_END.search(text) or text.count("\0") > len(lines):
            return None
        splitter = self._splitter = self._splitter or Splitter()
        splitter.split(_encoded(" ".join([*self.since(splitter.count), ""])), NO_BREAKS)
        ids, sizes, new = splitter.split(_encoded(text), 0)
        if max(map(len, new), default=0) > MAX_WORD_LENGTH:
            return None  # so that it is refused, with its line's number
        collections.deque(map(self.numbers.__getitem__, new), 0)  # a look-up numbers a new word
        self._check(len(self.numbers))
        return NumberedLines(ids, *sizes.T)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _in_blocks(lines: Iterable[str]) -> Iterator[tuple[list[str], int]]:
    """Yields blocks of lines, each with its number of characters."""
    block: list[str] = []
    size = 0
    for line in lines:
        block.append(line)
        if (size := size + len(line) + 1) > CHARACTERS_IN_BLOCK:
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
