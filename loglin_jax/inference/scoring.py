"""Scores lines of text a block at a time, so that memory does not grow with the text."""

import array
import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from loglin_jax.formats.markers import ABSENT, EOS
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.state import State
from loglin_jax.runtime import threads
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.numbering import Numbering
from loglin_jax.text.vocabulary import EOS_ID, Tokens

LN_10 = math.log(10)
TOKENS_IN_BLOCK = 1 << 16


@dataclasses.dataclass(frozen=True)
class WordScore:
    word: str
    log10_prob: float
    surprisal_bits: float
    unknown: bool  # whether it was scored as <unk>
    order: int | None = None  # of the longest n-gram that matched, in a model of n-grams alone


class Block(NamedTuple):
    """Holds some sentences, end to end."""

    sizes: np.ndarray  # [sentences]
    ids: np.ndarray  # [tokens]
    words: list[str]  # [tokens], if they were asked for
    log_probs: np.ndarray = np.zeros(0)  # [tokens], once it is scored
    orders: np.ndarray | None = None  # [tokens], with the words of an n-gram model
    characters: int = 0  # if they were counted

    def totals(self) -> np.ndarray:
        """Returns log₁₀ p of each sentence."""
        owner = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.bincount(owner, self.log_probs, len(self.sizes)) / LN_10

    def by_word(self) -> Iterator[list[WordScore]]:
        columns = self.log_probs / LN_10, 0 - self.log_probs / math.log(2), self.ids == ABSENT
        listed = (column.tolist() for column in (*columns, self.orders) if column is not None)
        scores = map(WordScore, self.words, *listed)
        return (list(itertools.islice(scores, size)) for size in self.sizes.tolist())


def score_sentences(
    model: LanguageModel,
    sentences: Iterable[list[str]],
    *,
    bos: bool = True,
    eos: bool = True,
    one_text: bool = False,
    batch: int | None = None,
) -> Iterator[Block]:
    """Yields scored blocks with their words. It reads at most `batch` sentences ahead."""
    check_one_text(one_text, bos and eos)
    blocks = _blocks(model, sentences, eos, batch, keep_words=True)
    return _each_scored(model, blocks, bos, one_text, batch)


def score_lines(
    model: LanguageModel,
    lines: Iterable[str],
    name: str = "The text",
    *,
    bos: bool = True,
    eos: bool = True,
    one_text: bool = False,
    blank: bool = True,
    unknown: collections.Counter[str] | None = None,
) -> Iterator[Block]:
    """Yields scored blocks without their words, which is quicker. `blank` keeps blank lines.

    It counts in `unknown` each word that the model lacks.
    """
    check_one_text(one_text, bos and eos)

    def blocks() -> Iterator[Block]:
        numbering, known = Numbering(model.tokenizer), np.zeros(0, np.int32)
        types: list[str] = []
        for _, (ids, lengths, characters) in numbering.blocks([(name, model.checked(lines, name))]):
            types += numbering.since(len(known))
            known = np.append(known, model.vocabulary.number(types[len(known) :]))
            numbers = known.take(ids)
            if unknown is not None:
                unknown.update(map(types.__getitem__, ids[numbers == ABSENT].tolist()))
            counted = int(characters[lengths > 0].sum())
            if len(lengths := lengths if blank else lengths[lengths > 0]):
                ends = np.cumsum(lengths) if eos else np.zeros(0, int)
                yield Block(lengths + eos, np.insert(numbers, ends, EOS_ID), [], characters=counted)

    return _each_scored(model, blocks(), bos, one_text)


def _each_scored(
    model: LanguageModel,
    blocks: Iterable[Block],
    bos: bool,
    one_text: bool,
    batch: int | None = None,
) -> Iterator[Block]:
    if one_text and model.across_lines:
        return _as_one_text(model, blocks)
    score = functools.partial(_scored, model, State((), bos))
    # Reading the next block needs the interpreter, and scoring this one hardly does.
    return map(score, blocks) if batch else threads.imap(score, blocks)


def _as_one_text(model: LanguageModel, blocks: Iterable[Block]) -> Iterator[Block]:
    state = State((), bos=True)
    # As in training, a blank line does not belong to the text. It is scored separately.
    blank = log_probs_after(model, state, np.array([EOS_ID], np.int32), np.array([1]))
    for block in blocks:
        log_probs, kept = np.repeat(blank, len(block.ids)), np.repeat(block.sizes > 1, block.sizes)
        log_probs[kept] = log_probs_after(model, state, block.ids[kept], np.array([kept.sum()]))
        state = state.after(model, block.ids[kept].tolist())
        yield block._replace(log_probs=log_probs)


def _scored(model: LanguageModel, state: State, block: Block) -> Block:
    text = state.continued(model, block.ids, block.sizes)
    orders = model.matched_orders(*text) if block.words else None
    return block._replace(log_probs=model.text_log_probs(*text), orders=orders)


def score_with_exclusions(
    model: LanguageModel, sentences: Iterable[list[str]], excluded: np.ndarray
) -> Iterator[Block]:
    """Scores one text, in which no later sentence sees those that are marked `excluded`."""

    def texts() -> Iterator[tuple[Block, Tokens, np.ndarray]]:
        state, marks = State((), bos=True), excluded
        for block in _blocks(model, sentences, eos=True, most=None, keep_words=False):
            here, marks = np.split(marks, [len(block.sizes)])
            hidden = np.repeat(here, block.sizes)
            tokens, places = state.continued(model, block.ids, np.array([len(block.ids)]))
            yield block, tokens.excluding_from_history(np.pad(hidden, (len(state.ids), 0))), places
            state = state.after(model, block.ids[~hidden].tolist())

    def scored(text: tuple[Block, Tokens, np.ndarray]) -> Block:
        block, tokens, places = text
        return block._replace(log_probs=model.log_probs(tokens, places))

    return threads.imap(scored, texts())


def check_one_text(one_text: bool, marked: bool) -> None:
    if one_text and not marked:
        raise InputError("Fragments cannot be one text, which is made of sentences. Choose one.")


def continuations(
    model: LanguageModel, state: State, endings: Iterable[list[str]]
) -> Iterator[Block]:
    """Scores each ending separately, after the same state."""
    most = TOKENS_IN_BLOCK * 16 // (len(state.ids) + 1) + 1  # each gets a copy of the state
    blocks = _blocks(model, endings, eos=False, most=most, keep_words=False)
    return (_scored(model, state, block) for block in blocks)


def log_probs_after(
    model: LanguageModel, state: State, ids: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Returns ln p of each token of sequences that lie end to end, and each follow `state`."""
    return model.text_log_probs(*state.continued(model, ids, sizes))


def totals(blocks: Iterable[Block]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(block.totals() for block in blocks)])


def _blocks(
    model: LanguageModel,
    sentences: Iterable[list[str]],
    eos: bool,
    most: int | None,
    keep_words: bool,
) -> Iterator[Block]:
    sentences, number, absent = iter(sentences), model.vocabulary.ids.get, itertools.repeat(ABSENT)
    while True:
        sizes, kept, failure = [], [], None
        ids: list[int] = []
        try:
            for words in sentences:
                if eos:
                    words.append(EOS)
                sizes.append(len(words))
                ids += map(number, words, absent)
                if keep_words:
                    kept += words
                if len(ids) >= TOKENS_IN_BLOCK or len(sizes) == (most or TOKENS_IN_BLOCK):
                    break
        except InputError as error:  # the lines before a bad one are still scored
            failure = error
        if sizes:
            yield Block(np.array(sizes), np.frombuffer(array.array("i", ids), np.intc), kept)
        if failure:
            raise failure
        if not sizes:
            return
