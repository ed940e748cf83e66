"""Defines what a model remembers of the text so far."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from loglin_jax.formats.markers import ABSENT
from loglin_jax.formats.reading import as_text
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import EOS_ID, UNK_ID, Tokens, count_within


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    """Equal states give equal probabilities to whatever follows, so a decoder may merge them."""

    ids: tuple[int, ...]  # the latest tokens, as many as the model can see
    bos: bool  # whether <s> stands before the first of them

    def after(self, model: LanguageModel, more: Iterable[int]) -> "State":
        return self.after_known(model, tuple(UNK_ID if k == ABSENT else k for k in more))

    def after_known(self, model: LanguageModel, more: tuple[int, ...]) -> "State":
        ids, bos = self.ids + more, self.bos
        if EOS_ID in ids and not model.across_lines:
            ids, bos = ids[len(ids) - ids[::-1].index(EOS_ID) :], True
        hidden = len(ids) - model.lookback
        return State(ids, bos) if hidden < 0 else State(ids[hidden:], False)

    def continued(
        self, model: LanguageModel, ids: np.ndarray, sizes: np.ndarray
    ) -> tuple[Tokens, np.ndarray]:
        """Returns a separate text for each sequence, after this state, and their places there."""
        totals, places = sizes + len(self.ids), np.arange(len(ids))
        if self.ids:
            places = np.flatnonzero(count_within(totals) >= len(self.ids))
            ids = np.insert(
                ids, np.repeat(np.cumsum(sizes) - sizes, len(self.ids)), self.ids * len(sizes)
            )
        return Tokens.of(ids, totals, len(model.vocabulary), self.bos), places

    def before_next(self, model: LanguageModel) -> Tokens:
        """Returns a text whose last token stands where the next word would."""
        return Tokens.of_one_file((*self.ids, EOS_ID), len(model.vocabulary), self.bos)


def state_of(model: LanguageModel, context: "str | State", bos: bool = True) -> State:
    """Returns the state after a context, whose last line is the start of a sentence."""
    if isinstance(context, State):
        return context
    context = as_text(context)
    if context.rstrip(" ").endswith("</s>"):
        context += "\n"
    *earlier, last = model.sentences(context.split("\n"), "The context")
    state = State((), bos)
    for words in filter(None, earlier):
        state = state.after(model, [*model.vocabulary.number(words).tolist(), EOS_ID])
    return state.after(model, model.vocabulary.number(last).tolist())


def words_of(model: LanguageModel, phrase: str) -> list[str]:
    """Returns the phrase as the model cuts it. `</s>` is a word like any other here."""
    words = model.tokenize(phrase)
    if not words or "<s>" in words:
        raise InputError(f"{phrase!r} is never predicted. Give a word, or </s>.")
    return words


def one_word(model: LanguageModel, text: str) -> str:
    """Returns the text as one word. A known word is not cut, as a tokeniser might when alone."""
    word, *more = [text] if text in model else words_of(model, text)
    if more:
        raise InputError(f"{text!r} is {1 + len(more)} words to this model. Give one, as {word!r}.")
    return word
