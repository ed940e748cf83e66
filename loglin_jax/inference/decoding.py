"""Scores one word at a time, as a decoder asks for them."""

import itertools
from collections.abc import Iterable

import numpy as np

from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.scoring import LN_10
from loglin_jax.inference.state import State, one_word
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import FOREIGN_STATE, UNK_ID, Tokens

# Each word comes with a copy of its state, so a large batch goes in pieces.
STATES_AT_ONCE = 1024
NO_STATE = "That is not a state. Make one from any text with model.begin(text)."


def advance(model: LanguageModel, state: State, word: str) -> tuple[float, State]:
    if not isinstance(state, State):
        raise InputError(NO_STATE)
    number = model.vocabulary.ids.get(word) if isinstance(word, str) else None
    number = _number(model, word) if number is None else number
    log_prob = model.log_prob_after(state.ids, state.bos, number)
    return log_prob / LN_10, state.after_known(model, (number,))


def advance_batch(
    model: LanguageModel, states: Iterable[State], words: Iterable[str]
) -> tuple[np.ndarray, list[State]]:
    if isinstance(states, State) or isinstance(words, str):
        raise InputError("Give a list of states and a list of words. For one of each, use advance.")
    states, numbers = list(states), [_number(model, word) for word in words]
    if not all(isinstance(state, State) for state in states):
        raise InputError(NO_STATE)
    if len(states) != len(numbers):
        raise InputError(
            f"There are {len(states):,} states and {len(numbers):,} words. Give one for each."
        )
    steps, found = list(zip(states, numbers, strict=True)), np.zeros(len(states))
    for bos in True, False:
        alike = [k for k, state in enumerate(states) if state.bos == bos]
        for start in range(0, len(alike), STATES_AT_ONCE):
            some = alike[start : start + STATES_AT_ONCE]
            found[some] = _log_probs(model, [steps[k] for k in some], bos)
    return found / LN_10, [state.after_known(model, (number,)) for state, number in steps]


def _log_probs(model: LanguageModel, steps: list[tuple[State, int]], bos: bool) -> np.ndarray:
    texts = [(*state.ids, number) for state, number in steps]
    ids = np.fromiter(itertools.chain.from_iterable(texts), np.int32)
    if not 0 <= ids.min() <= ids.max() < len(model.vocabulary):
        raise InputError(FOREIGN_STATE)
    sizes = np.array(list(map(len, texts)))
    return model.log_probs(Tokens.of(ids, sizes, len(model.vocabulary), bos), np.cumsum(sizes) - 1)


def _number(model: LanguageModel, word: str) -> int:
    ids = model.vocabulary.ids
    if isinstance(word, str) and word in ids:
        return ids[word]
    return ids.get(one_word(model, word), UNK_ID)
