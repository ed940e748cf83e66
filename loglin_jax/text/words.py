"""A text as numbered words, before any vocabulary is chosen."""

import array
import dataclasses
import hashlib
import re
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

import numpy as np

from loglin_jax.config import Paths
from loglin_jax.errors import InputError, warn
from loglin_jax.text.layouts import Layout
from loglin_jax.text.numbering import Numbering
from loglin_jax.text.reading import clean
from loglin_jax.text.tokenizers import Tokenizer

_UNSEGMENTED = re.compile("[\u3040-\u30ff\u4e00-\u9fff]{5}")
UNCOUNTED = -1
SAMPLE = 1000  # words that are looked at for signs of the wrong tokeniser

# Each text's name, for messages, and its lines.
Sources = Sequence[tuple[str, Iterable[str]]]


@dataclasses.dataclass(frozen=True)
class Words:
    types: list[str]  # the distinct words, in order of appearance
    ids: np.ndarray  # [words] each word's place in `types`
    lengths: np.ndarray  # [lines] words on each line
    first_lines: np.ndarray  # [files] the line on which each starts
    characters: np.ndarray  # [lines] with each space, and the line's end; UNCOUNTED if it was cut
    sources: np.ndarray  # [lines] the number of the file that each came from

    def word_counts(self) -> np.ndarray:
        return np.bincount(self.ids, minlength=len(self.types))

    def checksum(self) -> str:
        """Depends on the words and lines alone, and not on how the file was saved."""
        # Each word stands for its own CRC, since its number depends on what was read before it.
        codes = np.array([zlib.crc32(word.encode()) for word in self.types], "<u4")
        digest = hashlib.sha256(codes[self.ids].tobytes() + self.lengths.astype("<i4").tobytes())
        return digest.hexdigest()

    def split_off(self, size: int) -> tuple["Words", "Words"]:
        """The text before its last `size` words or so, and those."""
        total = len(self.ids)
        cut = self._line_end_near(total - size, total / 2, total - size / 2)
        return self.keeping((0, cut)), self.keeping((cut, total))

    def split_fold(self, fold: int, folds: int) -> tuple["Words", "Words"]:
        """The text without one of so many blocks of about equal size, and that block."""
        total, slack = len(self.ids), len(self.ids) // (4 * folds)
        even = total * fold // folds, total * (fold + 1) // folds
        start, stop = (self._line_end_near(x, x - slack, x + slack) for x in even)
        return self.keeping((0, start), (stop, total)), self.keeping((start, stop))

    def _line_end_near(self, wanted: int, low: float, high: float) -> int:
        """Lines stay whole if they can."""
        ends = np.append(0, np.cumsum(self.lengths))
        allowed = ends[(low <= ends) & (ends <= high)]
        return allowed[np.abs(allowed - wanted).argmin()] if len(allowed) else wanted

    def keeping(self, *spans: tuple[int, int]) -> "Words":
        """The words from each start up to its stop. Each span begins as a file does."""
        ends = np.cumsum(self.lengths)
        is_first = np.isin(np.arange(len(ends)), self.first_lines)
        parts = []
        for start, stop in spans:
            lengths = np.minimum(ends, stop) - np.maximum(ends - self.lengths, start)
            characters = np.where(lengths == self.lengths, self.characters, UNCOUNTED)
            kept = lengths > 0
            firsts = is_first[kept] | (np.arange(kept.sum()) == 0)
            parts.append(
                (self.ids[start:stop], lengths[kept], firsts, characters[kept], self.sources[kept])
            )
        ids, lengths, firsts, *rest = map(np.concatenate, zip(*parts, strict=True))
        return Words(self.types, ids, lengths, np.flatnonzero(firsts), *rest)


def number_words(
    sources: Sources,
    tokenizer: Tokenizer,
    check_types: Callable[[int], None] | None = None,
) -> Words:
    """Tokenises and numbers the lines of each named source in turn, skipping blank ones.

    `check_types` is told how many distinct words there are so far, and may refuse.
    """
    numbering = Numbering(tokenizer, check_types)
    ids, lengths, characters = array.array("i"), array.array("i"), array.array("q")
    first_lines = []
    for name, lines in sources:
        first_lines.append(len(lengths))
        for block in numbering.blocks(lines, name):
            ids.frombytes(block.ids.tobytes())
            lengths.frombytes(block.lengths[block.lengths > 0].astype(np.intc).tobytes())
            characters.frombytes(block.characters[block.lengths > 0].tobytes())
        if len(lengths) == first_lines[-1]:
            raise InputError(f"{name} is empty. Give text with one sentence on each line.")
    text = Words(
        list(numbering.numbers),
        np.frombuffer(ids, np.intc),
        np.frombuffer(lengths, np.intc),
        np.array(first_lines),
        np.frombuffer(characters, np.int64),
        np.repeat(np.arange(len(first_lines)), np.diff(first_lines, append=len(lengths))),
    )
    warn_if_unsegmented([text.types[i] for i in text.ids[:SAMPLE]], tokenizer, sources[0][0])
    return text


def checked_lines(lines: Iterable[str]) -> Iterator[str]:
    """Sentences that were given in memory, cleaned as those of a file are."""
    if isinstance(lines, str | bytes) or not isinstance(lines, Iterable):
        raise InputError("Give a list of lines, each a string, even if there is only one.")
    return map(clean, lines)


def sources_of(
    text: Paths, sentences: Iterable[str] | None, layout: Layout
) -> list[tuple[str, Iterator[str]]]:
    files = layout.sources(text)
    if bool(files) == (sentences is not None):
        raise InputError("Give the text either as files, or as sentences=[...].")
    return files if sentences is None else [("sentences", checked_lines(sentences))]


def warn_if_unsegmented(
    sample: Sequence[str], tokenizer: Tokenizer, name: str, known: Container[str] = ()
) -> None:
    runs = sum(word not in known and bool(_UNSEGMENTED.search(word)) for word in sample)
    if tokenizer.name == "whitespace" and runs > 0.2 * len(sample):
        warn(
            f"{name} seems to have no spaces between its words. "
            "Add them, or train with data.tokenizer set to characters or chinese."
        )
