"""Finds how two models differ on a text, whether that is noise, and where it comes from."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from loglin_jax.formats.markers import EOS, UNK
from loglin_jax.inference import significance
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.unknown_words import IMPOSSIBLE, spelling_nats
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import UNK_ID, Tokens
from loglin_jax.text.words import Words


@dataclasses.dataclass(frozen=True)
class Contribution:
    name: str
    tokens: int
    nats: float  # what it adds to the whole difference


@dataclasses.dataclass(frozen=True)
class Comparison:
    """A difference is the first model's loss less the second's: below zero, the first is better."""

    perplexities: list[float]
    bits_per_character: list[float | None]
    difference: float
    unit: str  # "nats per token", or "bits per character" if their tokens or words differ
    interval: list[float]
    p_value: float
    tokens: list[Contribution]  # by word, largest first
    frequencies: list[Contribution]
    templates: list[Contribution]
    notes: list[str]


class _Scored(NamedTuple):
    model: LanguageModel
    words: Words
    tokens: Tokens
    losses: np.ndarray  # [tokens] with the spelling of unknown words; infinite if there is no <unk>
    figures: Evaluation


def compare(
    models: Sequence[LanguageModel],
    sources: Sequence[tuple[str, list[str]]],
    top: int | None,
    allow_unknown: bool,
) -> Comparison:
    first, second = both = [_scored(model, sources, allow_unknown) for model in models]
    notes: list[str] = []
    by_word, by_frequency, by_template = [], [], []
    same_tokens = first.words.is_same(second.words)
    same_words = first.model.vocabulary.checksum() == second.model.vocabulary.checksum()
    if same_tokens:
        possible = np.isfinite(first.losses + second.losses)
        losses = np.where(possible, [first.losses, second.losses], 0)
        ids, each_token = first.tokens.ids[possible], (losses[0] - losses[1])[possible]
        by_word = _largest(_contributions(first.model.vocabulary.words, ids, each_token), top)
        by_frequency = _contributions(
            *_frequency_bands(ids, len(first.model.vocabulary)), each_token
        )
        by_template = _by_template(first, second) if same_words and possible.all() else []
    if same_tokens and (same_words or not possible.all()):
        unit = "nats per token"
        sums = significance.by_sentence(np.vstack([possible, losses]), first.tokens.place)
        if not possible.all():
            notes.append(f"A model has no <unk>, so only {len(ids):,} tokens are compared.")
    else:
        unit, sums = "bits per character", _bits_by_line(first, second, same_tokens)
        cause = "Their vocabularies differ" if same_tokens else "They cut the text differently"
        notes.append(f"{cause}, so their perplexities cannot be compared.")
    if sums.shape[1] < significance.FEWEST_BLOCKS:
        notes.append(significance.TOO_FEW)
    found = significance.difference(*significance.in_blocks(sums))
    return Comparison(
        [each.figures.perplexity for each in both],
        [each.figures.bits_per_character for each in both],
        found.mean,
        unit,
        [found.low, found.high],
        found.p_value,
        tokens=by_word,
        frequencies=by_frequency,
        templates=by_template,
        notes=notes,
    )


def _scored(
    model: LanguageModel, sources: Sequence[tuple[str, list[str]]], allow_unknown: bool
) -> _Scored:
    words = model.words_of(sources, allow_unknown)
    tokens = model.vocabulary.encode(words)
    log_probs = model.text_log_probs(tokens)
    figures = Evaluation.of(log_probs, tokens, model.tokenizer)
    sizes = np.array([0 if x in model else len(x.encode(errors="replace")) for x in words.types])
    of_tokens = np.insert(sizes[words.ids], np.cumsum(words.lengths), 0)
    losses = spelling_nats(tokens.ids == UNK_ID, of_tokens) - log_probs
    return _Scored(model, words, tokens, np.where(log_probs < IMPOSSIBLE, np.inf, losses), figures)


def _bits_by_line(first: _Scored, second: _Scored, same_tokens: bool) -> np.ndarray:
    if not np.isfinite(first.losses.sum() + second.losses.sum()):
        raise InputError(
            "The models cut the text differently, and one has no <unk> for the words that it "
            "lacks. Compare them on a text that has only words of its own."
        )
    dropped = [" and ".join(x.model.tokenizer.drops) or "nothing" for x in (first, second)]
    if dropped[0] != dropped[1] and not same_tokens:
        raise InputError(
            f"The first model leaves out {dropped[0]}, and the second {dropped[1]}, so neither can "
            "be called better. Train both with tokenisers that keep the same of a text."
        )
    if not np.array_equal(first.words.characters, second.words.characters):
        raise InputError("One model's tokeniser finds no words in some lines. Take those out.")
    nats = [significance.by_sentence(each.losses, each.tokens.place) for each in (first, second)]
    return np.array([first.words.characters, *np.divide(nats, math.log(2))])


def _contributions(
    names: Sequence[str], group: np.ndarray, each_token: np.ndarray
) -> list[Contribution]:
    counts, nats = np.bincount(group), np.bincount(group, each_token) / len(group)
    return [
        Contribution(names[k], int(counts[k]), float(nats[k]))
        for k in np.flatnonzero(counts).tolist()
    ]


def _largest(found: list[Contribution], top: int | None = None) -> list[Contribution]:
    return sorted((x for x in found if x.nats), key=lambda x: -abs(x.nats))[:top]


def _frequency_bands(ids: np.ndarray, size: int) -> tuple[list[str], np.ndarray]:
    """Returns the bands' names, and each token's band. Words are numbered commonest first."""
    lasts = 10 ** np.arange(1, 9)
    names = [f"words {n // 10 + (n > 10):,} to {min(n, size - 2):,}" for n in lasts.tolist()]
    bands = np.where(ids > UNK_ID, 2 + np.searchsorted(lasts, ids - UNK_ID), ids)
    return [EOS, UNK, *names], bands


def _by_template(first: _Scored, second: _Scored) -> list[Contribution]:
    size, nats = len(first.tokens), collections.defaultdict[str, float](float)
    for sign, (model, _, tokens, *_) in (1, first), (-1, second):
        if not (savings := model.savings(tokens)):
            return []
        for template, saved in savings.items():
            nats[template] -= sign * saved / size
    # With no weights, models with different classes still differ.
    rest = float(np.mean(first.losses - second.losses)) - sum(nats.values())
    found = _largest([Contribution(name, size, amount) for name, amount in nats.items()])
    if abs(rest) > 1e-4:
        found.append(Contribution("the rest", size, rest))
    return found
