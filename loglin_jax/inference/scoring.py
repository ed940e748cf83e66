"""Scoring lines of text, a block at a time, so that memory does not grow with the text."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from loglin_jax.errors import InputError
from loglin_jax.inference.state import State
from loglin_jax.text.tokenizers import EOS
from loglin_jax.text.vocabulary import ABSENT, EOS_ID

if TYPE_CHECKING:
    from loglin_jax.model import Model

LN_10 = math.log(10)
TOKENS_IN_BLOCK = 1 << 16


@dataclasses.dataclass(frozen=True)
class WordScore:
    word: str
    log10_prob: float
    surprisal_bits: float
    unknown: bool  # whether it was scored as <unk>


class Block(NamedTuple):
    sentences: list[list[str]]
    ids: np.ndarray  # [tokens]
    log_probs: np.ndarray  # [tokens]

    def totals(self) -> np.ndarray:
        """log₁₀ p of each sentence."""
        sizes = list(map(len, self.sentences))
        owner = np.repeat(np.arange(len(sizes)), sizes)
        return np.bincount(owner, self.log_probs, len(sizes)) / LN_10

    def by_word(self) -> Iterator[list[WordScore]]:
        columns = self.log_probs / LN_10, 0 - self.log_probs / math.log(2), self.ids == ABSENT
        words = itertools.chain.from_iterable(self.sentences)
        scores = map(WordScore, words, *(column.tolist() for column in columns))
        return (list(itertools.islice(scores, len(sentence))) for sentence in self.sentences)


def score_sentences(
    model: "Model",
    sentences: Iterable[list[str]],
    *,
    bos: bool = True,
    eos: bool = True,
    one_text: bool = False,
    batch: int | None = None,
) -> Iterator[Block]:
    """`batch` is the most sentences that are read before their scores are given."""
    check_one_text(one_text, bos and eos)
    start = state = State((), bos)
    for block in _blocks(sentences, eos, batch):
        ids, sizes = _numbered(model, block)
        if one_text:
            # As in training, a blank line is no part of the text. It is scored on its own.
            blank = log_probs_after(model, start, np.array([EOS_ID], np.int32), np.array([1]))
            log_probs, kept = np.repeat(blank, len(ids)), np.repeat(sizes > 1, sizes)
            log_probs[kept] = log_probs_after(model, state, ids[kept], np.array([kept.sum()]))
            state = state.after(model, ids[kept].tolist())
        else:
            log_probs = log_probs_after(model, start, ids, sizes)
        yield Block(block, ids, log_probs)


def check_one_text(one_text: bool, marked: bool) -> None:
    if one_text and not marked:
        raise InputError("Fragments cannot be one text, which is made of sentences. Choose one.")


def continuations(model: "Model", state: State, endings: Iterable[list[str]]) -> Iterator[Block]:
    """Scores each ending on its own, after the same state."""
    for block in _blocks(endings, eos=False, most=TOKENS_IN_BLOCK * 16 // (len(state.ids) + 1) + 1):
        ids, sizes = _numbered(model, block)
        yield Block(block, ids, log_probs_after(model, state, ids, sizes))


def log_probs_after(model: "Model", state: State, ids: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """ln p of each token of sequences that lie end to end, and that each follow `state`."""
    return model.token_log_probs(*state.continued(model, ids, sizes))


def totals(blocks: Iterable[Block]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(block.totals() for block in blocks)])


def _numbered(model: "Model", sentences: Sequence[list[str]]) -> tuple[np.ndarray, np.ndarray]:
    ids = model.vocabulary.number(itertools.chain.from_iterable(sentences))
    return ids, np.fromiter(map(len, sentences), np.int64)


def _blocks(
    sentences: Iterable[list[str]], eos: bool, most: int | None
) -> Iterator[list[list[str]]]:
    block, size = [], 0
    for words in sentences:
        if eos:
            words.append(EOS)
        block.append(words)
        size += len(words) or 1
        if size >= TOKENS_IN_BLOCK or len(block) == most:
            yield block
            block, size = [], 0
    if block:
        yield block
