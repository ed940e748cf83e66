"""Computes perplexity, with the counts that make it comparable, and bits per character."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from loglin_jax.formats.markers import ABSENT
from loglin_jax.inference.language_model import ALLOW_UNKNOWN, LanguageModel
from loglin_jax.inference.scoring import score_lines
from loglin_jax.inference.unknown_words import IMPOSSIBLE, spelling_nats
from loglin_jax.runtime.tabular import Tabular
from loglin_jax.text import mismatches
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import EOS_ID, UNK_ID, Tokens, bytes_in
from loglin_jax.text.words import Sources, refuse_empty

NO_UNK = "The model has no <unk>, so its perplexity is that of the words that it knows."


@dataclasses.dataclass(frozen=True)
class Evaluation(Tabular):
    perplexity: float
    tokens: int  # words, and one </s> a line
    oovs: int  # words that were mapped to <unk>
    perplexity_without_oovs: float
    # None if the text was cut inside a line, and in results of format 1.
    characters: int | None = None  # with one for each space and each line's end
    bits_per_character: float | None = None  # with the spelling of unknown words
    bits_caveat: str | None = None  # what those leave out. They compare only where it is the same
    # Of a table's cases, which then stand for the tokens.
    accuracy: float | None = None
    confusion: dict[str, dict[str, float]] | None = None  # by the output seen, and that predicted

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Evaluation":
        """Returns stored figures, without any bits per character that left out unknown words."""
        figures = cls(
            **{x.name: values[x.name] for x in dataclasses.fields(cls) if x.name in values}
        )
        if "spelling" in (figures.bits_caveat or ""):  # as in format 2
            return dataclasses.replace(figures, bits_per_character=None, bits_caveat=None)
        return figures

    @classmethod
    def of(cls, log_probs: np.ndarray, tokens: Tokens, tokenizer: Tokenizer) -> "Evaluation":
        """Returns the figures of a text, given each token's natural log probability."""
        sums = _Sums.of(log_probs, np.where(tokens.unknown, ABSENT, tokens.ids))
        return _from_sums(sums, tokens.characters, tokens.unknown_bytes, tokenizer)


def evaluate(model: LanguageModel, sources: Sources, allow_unknown: bool) -> Evaluation:
    """Returns the figures of the sources. Each is one text, and is read a block at a time."""
    by_block, characters, unknown = list[_Sums](), 0, collections.Counter[str]()
    for name, lines in sources:
        before = len(by_block)
        for block in score_lines(model, lines, name, one_text=True, blank=False, unknown=unknown):
            by_block.append(_Sums.of(block.log_probs, block.ids))
            characters += block.characters
        if len(by_block) == before:
            refuse_empty(name, is_all=name is sources[-1][0] and not by_block)
    sums = _Sums(*map(sum, zip(*by_block, strict=True)))
    if not allow_unknown:
        mismatches.check_known(unknown, sums.words, model, sources[0][0], ALLOW_UNKNOWN)
    return _from_sums(sums, characters, bytes_in(unknown), model.tokenizer)


class _Sums(NamedTuple):
    tokens: int
    words: int
    nats: float
    oovs: int
    oov_nats: float
    unks: int  # those, and any that the text writes as <unk>
    unk_nats: float

    @classmethod
    def of(cls, log_probs: np.ndarray, ids: np.ndarray) -> "_Sums":
        """Returns the sums over some tokens, among which an unknown word is ABSENT."""
        of_oovs, of_unks = log_probs[ids == ABSENT], log_probs[(ids == ABSENT) | (ids == UNK_ID)]
        nats, oov_nats, unk_nats = (
            -float(x.sum(dtype=np.float64)) for x in (log_probs, of_oovs, of_unks)
        )
        words = int(np.count_nonzero(ids != EOS_ID))
        return cls(len(ids), words, nats, len(of_oovs), oov_nats, len(of_unks), unk_nats)


def _from_sums(
    sums: _Sums, characters: int | None, unknown_bytes: int, tokenizer: Tokenizer
) -> Evaluation:
    def perplexity(left_out: int = 0, nats: float = 0) -> float:
        return float(np.exp((sums.nats - nats) / (sums.tokens - left_out)))

    if -sums.unk_nats < IMPOSSIBLE * sums.unks:
        known = perplexity(sums.unks, sums.unk_nats)
        return Evaluation(known, sums.tokens, sums.unks, known, characters, None, NO_UNK)
    nats = sums.nats + spelling_nats(sums.unks, unknown_bytes)
    caveat = f"These bits per character leave out {' and '.join(tokenizer.drops)}."
    return Evaluation(
        perplexity=perplexity(),
        tokens=sums.tokens,
        oovs=sums.oovs,
        perplexity_without_oovs=perplexity(sums.oovs, sums.oov_nats),
        characters=characters,
        bits_per_character=characters and nats / math.log(2) / characters,
        bits_caveat=caveat if tokenizer.drops else None,
    )
