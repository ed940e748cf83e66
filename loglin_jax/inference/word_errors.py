"""Computes word error rates. The words are a reader's, whatever tokens a model cuts them into."""

import dataclasses
import re

import numpy as np

from loglin_jax.formats.reading import clean
from loglin_jax.inference import significance
from loglin_jax.text.tokenizers import Tokenizer

_CHINESE_OR_JAPANESE = re.compile(r"\([\u3040-\u30ff\u3400-\u9fff]\)|[\u3040-\u30ff\u3400-\u9fff]")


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
    def of(cls, before: np.ndarray, after: np.ndarray, best: np.ndarray) -> "ErrorRates":
        """Returns the rates, from each choice's [utterances, 4] `alignment.counts`."""
        sizes, words = after[:, 0], int(after[:, 0].sum())
        by_utterance = np.array([sizes, before[:, 1:].sum(axis=1), after[:, 1:].sum(axis=1)])
        gain = significance.difference(*significance.in_blocks(by_utterance))
        rates = (float(x[:, 1:].sum() / max(x[:, 0].sum(), 1)) for x in (before, after, best))
        edits = *after[:, 1:].sum(axis=0).tolist(), *before[:, 1:].sum(axis=0).tolist()
        is_told = len(sizes) >= significance.FEWEST_BLOCKS
        noise = ([gain.low, gain.high], gain.p_value) if is_told else (None, None)
        return cls(*rates, words, *edits, *noise)  # type: ignore[arg-type, call-arg]


def words_in(text: str, tokenizer: Tokenizer, cased: bool) -> list[str]:
    """Returns what the spaces separate. In a script that has none, each character is a word."""
    text = tokenizer.lower(clean(text))
    text = text if cased else text.lower()
    if tokenizer.name != "whitespace":
        text = _CHINESE_OR_JAPANESE.sub(r" \g<0> ", text)
    return re.sub(r"^<s>|</s>$", "", text.strip()).split()
