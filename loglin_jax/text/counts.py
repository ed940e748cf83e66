"""This module reads n-grams with their counts, as SRILM writes them, in place of a text."""

import array
import collections
import dataclasses
import hashlib
import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from loglin_jax.formats.markers import ABSENT, BOS, EOS
from loglin_jax.formats.reading import ascii_split
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.templates import MAX_ORDER
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import UNK_ID, NgramList, Vocabulary

MOST_TOKENS = 2**31 - 1  # counts are kept in 32 bits


@dataclasses.dataclass(frozen=True)
class Counted:
    """These n-grams stand for a text: each token is counted once, in the longest that it ends."""

    types: list[str]
    ngrams: np.ndarray  # [n-grams, order] places in `types`, the last word first; then ABSENT
    weights: np.ndarray  # [n-grams] how often each was seen
    respelt: Mapping[str, int]  # as in `Words`

    def word_counts(self) -> np.ndarray:
        return np.bincount(self.ngrams[:, 0], self.weights, len(self.types)).astype(np.int64)

    def checksum(self) -> str:
        """Returns a digest that does not depend on the order of the file's lines."""
        codes = np.array([*(zlib.crc32(word.encode()) for word in self.types), 0], "<i8")
        rows = np.column_stack([codes[self.ngrams], self.weights]).astype("<i8")
        return hashlib.sha256(rows[np.lexsort(rows.T)].tobytes()).hexdigest()

    def encode(self, vocabulary: Vocabulary) -> NgramList:
        ids = vocabulary.ids | {BOS: len(vocabulary)}
        numbers = np.array([*(ids.get(word, UNK_ID) for word in self.types), ABSENT], np.int32)
        return NgramList(numbers[self.ngrams], self.weights)


def read_counts(sources: Sequence[tuple[str, Iterable[str]]], tokenizer: Tokenizer) -> Counted:
    numbers = collections.defaultdict(itertools.count(2).__next__, {BOS: 0, EOS: 1})
    respelt = collections.Counter[str]()
    by_order = [(array.array("i"), array.array("q")) for _ in range(MAX_ORDER)]
    for name, lines in sources:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            *written, count = ascii_split(tokenizer.lower(line))
            words = written if line.isascii() else list(map(tokenizer.spelling, written))
            is_count = count.isdecimal() and len(count) <= 10 and 0 < len(words) <= MAX_ORDER
            if not is_count or BOS in words[1:] or EOS in words[:-1]:
                raise InputError(
                    f"{name}, line {number} is not an n-gram within one sentence, a tab and a "
                    "whole number. Mend it, or change data.format."
                )
            if len(words) == 1 and words != written:
                respelt[written[0]] += int(count)
            if int(count) and words != [BOS]:
                ids, counts = by_order[len(words) - 1]
                ids.extend(map(numbers.__getitem__, reversed(words)))
                counts.append(int(count))
    order = max((n for n, (_, counts) in enumerate(by_order, 1) if counts), default=0)
    if not order:
        raise InputError(f"{sources[0][0]} is empty. Give an n-gram and its count on each line.")
    kept = []
    for n, (ids, counts) in enumerate(by_order[:order], 1):
        ngrams = np.array(ids, np.int32).reshape(-1, n)
        longest = (ngrams[:, -1] == numbers[BOS]) | (n == order)
        padded = np.pad(ngrams[longest], [(0, 0), (0, order - n)], constant_values=ABSENT)
        kept.append((padded, np.array(counts, np.int64)[longest]))
    ngrams, weights = map(np.concatenate, zip(*kept, strict=True))
    counted = Counted(list(numbers), ngrams, weights, respelt)
    _check_whole(counted, np.bincount(*by_order[0], minlength=len(numbers)), sources[0][0])
    return counted


def _check_whole(counted: Counted, unigrams: np.ndarray, name: str) -> None:
    found = counted.word_counts()
    if found.sum() > MOST_TOKENS:
        raise InputError(f"{name} counts over {MOST_TOKENS:,} tokens, the limit. Count less text.")
    if len(wrong := np.flatnonzero(found != unigrams)):
        word = wrong[0]
        raise InputError(
            f"{name} counts {counted.types[word]} {unigrams[word]:,.0f} times alone, but "
            f"{found[word]:,} times at the end of its longest n-grams. Give every order, with "
            f"{BOS} and {EOS} and with no cutoffs, as ngram-count -write does."
        )
    if not found[counted.types.index(EOS)]:
        raise InputError(f"{name} has no {EOS}. Count the text with its sentence markers.")
