"""A text as numbered words, before any vocabulary is chosen."""

import array
import collections
import dataclasses
import hashlib
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from loglin_jax.errors import InputError, warn
from loglin_jax.text.tokenizers import BOS, EOS, Tokenizer

# Longer lines are tokenised piece by piece, so that their words are never all strings at once.
_PIECE = 1 << 16
_PIECES = re.compile(rf"(?s).{{1,{_PIECE}}}\S*")
_UNSEGMENTED = re.compile("[\u3040-\u30ff\u4e00-\u9fff]{5}")


@dataclasses.dataclass(frozen=True)
class Words:
    types: list[str]  # the distinct words, in order of appearance
    ids: np.ndarray  # [words] each word's place in `types`
    lengths: np.ndarray  # [lines] words on each line
    first_lines: np.ndarray  # [files] the line on which each starts

    def checksum(self) -> str:
        """Depends on the words and lines alone, and not on how the file was saved."""
        # Each word stands for its own CRC, since its number depends on what was read before it.
        codes = np.array([zlib.crc32(word.encode()) for word in self.types], "<u4")
        digest = hashlib.sha256(codes[self.ids].tobytes() + self.lengths.astype("<i4").tobytes())
        return digest.hexdigest()

    def split_off(self, size: int) -> tuple["Words", "Words"]:
        """The text before its last `size` words or so, and those. Lines stay whole if they can."""
        ends = np.cumsum(self.lengths)
        wanted = len(self.ids) - size
        inner = ends[(ends >= len(self.ids) / 2) & (ends <= len(self.ids) - size / 2)]
        cut = inner[np.abs(inner - wanted).argmin()] if len(inner) else wanted
        ends = np.union1d(ends, [cut])
        lengths = np.diff(ends, prepend=0)
        kept = np.count_nonzero(ends <= cut)
        return (
            Words(
                self.types,
                self.ids[:cut],
                lengths[ends <= cut],
                self.first_lines[self.first_lines < kept],
            ),
            Words(
                self.types,
                self.ids[cut:],
                lengths[ends > cut],
                np.unique(np.maximum(self.first_lines - kept, 0)),
            ),
        )


def number_words(sources: Sequence[tuple[str, Iterable[str]]], tokenizer: Tokenizer) -> Words:
    """Tokenises and numbers the lines of each named source in turn, skipping blank ones."""
    numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    ids, lengths = array.array("i"), array.array("i")
    first_lines = []
    for name, lines in sources:
        first_lines.append(len(lengths))
        before = len(ids)
        for line_number, line in enumerate(lines, 1):
            start = len(ids)
            for words in _tokenize(line, tokenizer):
                ids.extend(map(numbers.__getitem__, words))
            if BOS in numbers or EOS in numbers:
                raise InputError(
                    f"{name}, line {line_number}: {BOS} or {EOS} stands inside the line. "
                    "Put each sentence on a line of its own."
                )
            if len(ids) > start:
                lengths.append(len(ids) - start)
        if len(ids) == before:
            raise InputError(f"{name} is empty. Give text with one sentence on each line.")
    text = Words(
        list(numbers),
        np.frombuffer(ids, np.intc),
        np.frombuffer(lengths, np.intc),
        np.array(first_lines),
    )
    if tokenizer.name == "whitespace" and _looks_unsegmented(text):
        warn(
            f"{sources[0][0]} seems to have no spaces between its words. "
            "Train with data.tokenizer set to characters or chinese."
        )
    return text


def _tokenize(line: str, tokenizer: Tokenizer) -> Iterator[list[str]]:
    """The line's words in pieces, without the sentence markers at its ends."""
    pieces = _PIECES.findall(line.strip()) if len(line) > _PIECE else [line]
    for index, piece in enumerate(pieces):
        words = tokenizer(piece)
        if words and words[0] == BOS and index == 0:
            del words[0]
        if words and words[-1] == EOS and index == len(pieces) - 1:
            del words[-1]
        yield words


def _looks_unsegmented(words: Words) -> bool:
    sample = words.ids[:1000]
    return sum(bool(_UNSEGMENTED.search(words.types[i])) for i in sample) > 0.2 * len(sample)
