"""Reads anyone's back-off model as a flat n-gram model with the very same scores.

It gives a listed n-gram its p(w | h), and any other word γ(h) p(w | h'). As in `smoothers.py`,

    θ_hw = ln [ p(w | h) / (γ(h) p(w | h')) ]        Z(h) = Z(h') / γ(h)

Those Z are kept, though a file's probabilities need not add up to 1.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from loglin_jax.features.ngrams.counting import Counted, index_listed
from loglin_jax.formats.arpa_file import Section, read_arpa
from loglin_jax.formats.markers import ABSENT, BOS, EOS, UNK
from loglin_jax.inference.scoring import LN_10
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import Config
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import EOS_ID, UNK_ID, NgramList, Vocabulary

MISSING_UNK = -100  # the log₁₀ probability that KenLM gives it
# A listed n-gram has at least this weight, since one of 0 counts as not listed.
LISTED = 1e-30
NORMALISED_WITHIN = 0.02


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BackoffModel(NgramModel):
    kind = "back-off"
    knows_tokenizer = False

    @classmethod
    def read(cls, path: PathLike, encoding: str) -> Self:
        vocabulary, listed = _listed(*read_arpa(path, encoding), path)
        counted, log_probs, log_backoffs = _indexed(listed, len(vocabulary))
        weights, log_normalisers, masses = _as_weights(counted, log_probs, log_backoffs)
        if abs((worst := masses[np.abs(masses - 1).argmax()]) - 1) > NORMALISED_WITHIN:
            warn(
                f"The probabilities of {path} add up to {worst:.3g} after some history. Its scores "
                "are the file's own, but mixing, adapting and exporting normalise them."
            )
        return cls(vocabulary, Tokenizer(), counted.ngrams, weights, log_normalisers)

    def check_tokenizer(self, tokenizer: Tokenizer, name: object) -> None:
        """Refuses a tokeniser that could never give most of the file's commonest words."""
        words = self.vocabulary.words[2:200]
        kept = sum(tokenizer(tokenizer.join([word]))[-1:] == [word] for word in words)
        if not tokenizer.sentencepiece and 2 * kept < len(words):
            raise InputError(
                f"Most words of {name} can never match, as the text is cut or lower-cased here. "
                "Use the data.tokenizer and data.lowercase that its text had."
            )

    def with_weights(self, weights: np.ndarray) -> NgramModel:  # type: ignore[override]
        return NgramModel.of(self.vocabulary, self.tokenizer, self.index, weights)

    def normalised(self) -> NgramModel:
        return self.with_weights(self.weights)

    @classmethod
    def restore(
        cls, config: Config, vocabulary: Vocabulary, tokenizer: Tokenizer, stored: Mapping[str, Any]
    ) -> Self:
        model = super().restore(config, vocabulary, tokenizer, stored)
        return dataclasses.replace(model, log_normalisers=stored["log_normalisers"])


def _listed(
    words: list[str], sections: list[Section], path: PathLike
) -> tuple[Vocabulary, Section]:
    """Returns the vocabulary, and the n-grams of all orders as the rows of an `NgramList`."""
    words, spellings = _cleaned(words)
    if EOS not in words:
        raise InputError(f"{path} has no {EOS}. Give a model that was trained on sentences.")
    unknown = UNK if UNK in words or "<UNK>" not in words else "<UNK>"
    if unknown == UNK and "<UNK>" in words:
        warn(f"{path} has both <unk> and <UNK>. Unlike KenLM, we take the second for a word.")
    likeliest = (words[k] for k in np.argsort(-sections[0].log10_probs, kind="stable").tolist())
    kept = dict.fromkeys(word for word in likeliest if word not in (BOS, EOS, unknown))
    vocabulary = Vocabulary(
        (EOS, UNK, *kept), unknown if unknown in words else None, spellings=spellings
    )
    numbers = vocabulary.ids | {BOS: len(vocabulary), unknown: UNK_ID}
    ids = np.array([numbers[word] for word in words], np.int32)
    sizes = [len(section.lines) for section in sections]
    rows = np.full((len(sections), sum(sizes)), ABSENT, np.int32).T
    for section, stop in zip(sections, np.cumsum(sizes), strict=True):
        size, n = section.words.shape
        rows[stop - size : stop, :n] = ids[section.words[:, ::-1]]
    columns = (np.concatenate([section[k] for section in sections]) for k in (1, 2, 3))
    return vocabulary, Section(rows, *columns)


def _cleaned(written: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the words as a cleaned text has them, and how the file spells any that differ.

    A word stays as it is if cleaning would split it, or would make it another of the file's.
    """
    taken, spellings, spell = set(written), {}, Tokenizer().spelling
    for word in written:
        if not word.isascii() and (cleaned := spell(word)) not in taken:
            taken.add(cleaned)
            spellings[cleaned] = word
    respelt = {word: cleaned for cleaned, word in spellings.items()}
    return [respelt.get(word, word) for word in written], spellings


def _indexed(listed: Section, num_words: int) -> tuple[Counted, np.ndarray, np.ndarray]:
    """Returns the n-grams, each n-gram's ln p (NaN if unlisted) and each history's ln γ."""
    rows = listed.words.T
    # No text has anything before <s> or after </s>, and <s> is never predicted.
    is_real = ~((rows[:-1] == num_words) & (rows[1:] != ABSENT)).any(axis=0)
    is_real &= ~(rows[1:] == EOS_ID).any(axis=0)
    predicts = is_real & (rows[0] != num_words)
    backs_off = is_real & (listed.log10_backoffs != 0) & (rows[0] != EOS_ID) & (rows[-1] == ABSENT)
    # As a history, an n-gram is one place further back, and its padding is the predicted word.
    both = rows.compress(predicts, axis=1), np.roll(rows.compress(backs_off, axis=1), 1, axis=0)
    index, counted, (numbers, histories) = index_listed([NgramList(x.T) for x in both], num_words)
    if np.bincount(numbers).max() > 1:  # of two entries for one n-gram, the first counts
        kept = ~predicts
        kept[np.flatnonzero(predicts)[np.unique(numbers, return_index=True)[1]]] = True
        return _indexed(Section(*(column[kept] for column in listed)), num_words)
    log_probs, log_backoffs = (
        np.full(sum(index.sizes), np.nan),
        np.zeros(len(counted.history_count)),
    )
    log_probs[UNK_ID] = MISSING_UNK * LN_10
    log_probs[numbers] = listed.log10_probs[predicts] * LN_10
    log_backoffs[histories[::-1]] = listed.log10_backoffs[backs_off][::-1] * LN_10  # so for <s> too
    return counted, log_probs, log_backoffs


def _as_weights(
    counted: Counted, log_probs: np.ndarray, log_backoffs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns θ, ln Z, and what each history's probabilities add up to."""
    weights, log_z, masses = log_probs.copy(), -log_backoffs, np.zeros(len(log_backoffs))
    index, words = counted.ngrams, counted.ngrams.sizes[0]
    masses[0] = np.exp(log_probs[:words]).sum()
    starts = np.cumsum([0, *map(len, index.histories)])
    for n, (below, span) in enumerate(itertools.pairwise(index.spans), 1):
        here, start, stop = slice(span.start, span.stop), starts[n], starts[n + 1]
        history = index.ngrams[n] // words
        backed_off = log_backoffs[start:][history] + log_probs[below.start :][counted.suffixes[n]]
        is_listed = ~np.isnan(log_probs[here])
        log_probs[here] = np.where(is_listed, log_probs[here], backed_off)
        weights[here] = log_probs[here] - backed_off + LISTED * is_listed
        shorter = index.histories[n] // (words + 1) + starts[n - 1]
        log_z[start:stop] += log_z[shorter]
        gains = np.bincount(history, np.exp(log_probs[here]) - np.exp(backed_off), stop - start)
        masses[start:stop] = np.exp(log_backoffs[start:stop]) * masses[shorter] + gains
    return weights, log_z, masses
