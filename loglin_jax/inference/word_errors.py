"""Computes word error rates. The words are a reader's, whatever tokens a model cuts them into."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from loglin_jax.formats.reading import clean
from loglin_jax.inference import significance
from loglin_jax.text.tokenizers import Tokenizer

_CHINESE_OR_JAPANESE = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


@dataclasses.dataclass(frozen=True)
class ErrorRates:
    """Rates are fractions of the references' `words`."""

    before: float  # by the other scores alone
    after: float
    oracle: float  # of each utterance's best hypothesis
    words: int
    substitutions: int
    deletions: int
    insertions: int
    substitutions_before: int
    deletions_before: int
    insertions_before: int
    # Of the gain, before − after. None if the utterances are too few to tell.
    interval: list[float] | None
    p_value: float | None

    @classmethod
    def of(
        cls, sizes: np.ndarray, before: np.ndarray, after: np.ndarray, fewest: int
    ) -> "ErrorRates":
        """Returns the rates, from each utterance's words and its [utterances, 3] edits."""
        by_utterance = np.array([sizes, before.sum(axis=1), after.sum(axis=1)])
        words = int(sizes.sum())
        gain = significance.difference(*significance.in_blocks(by_utterance))
        rates = (errors / words for errors in (int(before.sum()), int(after.sum()), fewest))
        edits = *after.sum(axis=0).tolist(), *before.sum(axis=0).tolist()
        is_told = len(sizes) >= significance.FEWEST_BLOCKS
        noise = ([gain.low, gain.high], gain.p_value) if is_told else (None, None)
        return cls(*rates, words, *edits, *noise)  # type: ignore[arg-type, call-arg]


def words_in(text: str, tokenizer: Tokenizer) -> list[str]:
    """Returns what the spaces separate. In a script that has none, each character is a word."""
    text = tokenizer.lower(clean(text))
    if tokenizer.name != "whitespace":
        text = _CHINESE_OR_JAPANESE.sub(r" \g<0> ", text)
    return re.sub(r"^<s>|</s>$", "", text.strip()).split()


def edits(truth: Sequence[str], heard: Sequence[str]) -> tuple[int, int, int]:
    """Returns the substitutions, deletions and insertions of one shortest alignment."""
    counts = collections.Counter(edit.tag for edit in Levenshtein.editops(truth, heard))
    return counts["replace"], counts["delete"], counts["insert"]
