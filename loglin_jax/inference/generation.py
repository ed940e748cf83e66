"""Samples sentences."""

import math
from collections.abc import Iterator

import numpy as np

from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.state import State, state_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import EOS_ID, Tokens

MAX_COUNT = 10_000_000


def sentences(
    model: LanguageModel,
    prompt: str,
    count: int,
    temperature: float,
    top: int | None,
    max_words: int,
    seed: int,
) -> Iterator[str]:
    """Yields sentences, each going on from the prompt."""
    if count > MAX_COUNT or max_words > MAX_COUNT:
        raise InputError(
            f"count and max_words may be at most {MAX_COUNT:,}. For more, use several seeds."
        )
    state, rng = state_of(model, prompt), np.random.default_rng(seed)
    (start,) = model.sentences(prompt.split("\n")[-1:], "The prompt")
    for _ in range(count):
        ending = sample_ending(model, state, rng, temperature, top, max_words)
        yield model.tokenizer.join(start + ending)


def sample_text(model: LanguageModel, size: int) -> Tokens:
    """Returns so many sampled tokens, as one text."""
    state, rng, ids = State((), bos=True), np.random.default_rng(0), []
    for _ in range(size):
        log_p = model.next_log_probs(state.before_next(model))
        ids.append(int(np.argmax(log_p + rng.gumbel(size=len(log_p)))))
        state = state.after(model, ids[-1:])
    return Tokens.of(np.array(ids, np.int32), np.array([size]), len(model.vocabulary))


def sample_ending(
    model: LanguageModel,
    state: State,
    rng: np.random.Generator,
    temperature: float,
    top: int | None,
    max_words: int,
) -> list[str]:
    """Returns sampled words from `state` to the end of its sentence."""
    if not 0 <= temperature < math.inf:
        raise InputError(f"The temperature cannot be {temperature}. Give 0 or more.")
    words: list[str] = []
    while len(words) < max_words:
        log_p = model.next_log_probs(state.before_next(model))
        allowed = np.argsort(-log_p, kind="stable")[:top] if top else np.arange(len(log_p))
        # The largest of ln p + T × Gumbel noise is a draw from p ** (1 / T), even at T = 0.
        noise = temperature * rng.gumbel(size=len(allowed))
        chosen = int(allowed[np.argmax(log_p[allowed] + noise)])
        if chosen == EOS_ID:
            break
        words.append(model.vocabulary.words[chosen])
        state = state.after(model, [chosen])
    return words
