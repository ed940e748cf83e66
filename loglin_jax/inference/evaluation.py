"""Perplexity, with the counts that make it comparable."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from loglin_jax.errors import InputError, warn
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.scoring import score_lines
from loglin_jax.inference.unknown_words import IMPOSSIBLE
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import ABSENT, UNK_ID, Tokens
from loglin_jax.text.words import Sources


@dataclasses.dataclass(frozen=True)
class Evaluation:
    perplexity: float
    tokens: int  # words, and one </s> a line
    oovs: int  # words that were mapped to <unk>
    perplexity_without_oovs: float
    # None if the text was cut inside a line, and in results of format 1.
    characters: int | None = None  # with one for each space and each line's end
    bits_per_character: float | None = None
    bits_caveat: str | None = None  # why they are too low, if the model does not spell all the text

    @classmethod
    def of(cls, log_probs: np.ndarray, tokens: Tokens, tokenizer: Tokenizer) -> "Evaluation":
        """From each token's natural log probability."""
        sums = _Sums.of(log_probs, np.where(tokens.unknown, ABSENT, tokens.ids))
        return _from_sums(sums, tokens.characters, tokenizer)


def evaluate(model: LanguageModel, sources: Sources) -> Evaluation:
    """Each source is one text, and is read a block at a time."""
    parts, characters = list[_Sums](), 0
    for name, lines in sources:
        before = len(parts)
        for block in score_lines(model, lines, name, one_text=True, blank=False):
            parts.append(_Sums.of(block.log_probs, block.ids))
            characters += block.characters
        if len(parts) == before:
            raise InputError(f"{name} is empty. Give text with one sentence on each line.")
    return _from_sums(_Sums(*map(sum, zip(*parts, strict=True))), characters, model.tokenizer)


class _Sums(NamedTuple):
    tokens: int
    nats: float
    oovs: int
    nats_without_oovs: float
    unks: int  # those, and any that the text writes as <unk>
    possible_unks: int

    @classmethod
    def of(cls, log_probs: np.ndarray, ids: np.ndarray) -> "_Sums":
        """An unknown word is ABSENT."""
        is_known, of_unks = ids != ABSENT, log_probs[(ids == ABSENT) | (ids == UNK_ID)]
        return cls(
            len(ids),
            -float(log_probs.sum(dtype=np.float64)),
            len(ids) - int(np.count_nonzero(is_known)),
            -float(log_probs[is_known].sum(dtype=np.float64)),
            len(of_unks),
            int(np.count_nonzero(of_unks >= IMPOSSIBLE)),
        )


def _from_sums(sums: _Sums, characters: int | None, tokenizer: Tokenizer) -> Evaluation:
    if sums.unks and not sums.possible_unks:
        remedy = (
            "Use the perplexity without them."
            if sums.unks == sums.oovs
            else "Take <unk> out of the text."
        )
        warn(
            f"The model has no <unk>, so {sums.unks:,} unknown words each get about "
            f"1e-100. {remedy}"
        )
    return Evaluation(
        perplexity=float(np.exp(sums.nats / sums.tokens)),
        tokens=sums.tokens,
        oovs=sums.oovs,
        perplexity_without_oovs=float(np.exp(sums.nats_without_oovs / (sums.tokens - sums.oovs))),
        characters=characters,
        bits_per_character=characters and sums.nats / math.log(2) / characters,
        bits_caveat=_caveat(sums.unks, tokenizer),
    )


def _caveat(unknown: int, tokenizer: Tokenizer) -> str | None:
    unpaid = [f"the spelling of unknown words and <unk> ({unknown:,} here)"] * bool(unknown)
    unpaid += ["where the spaces are"] * tokenizer.drops_spaces + ["case"] * tokenizer.lowercase
    unpaid += ["whatever your tokeniser leaves out"] * bool(tokenizer.function)
    if not unpaid:
        return None
    return f"Bits per character flatter this model, which does not predict {' or '.join(unpaid)}."
