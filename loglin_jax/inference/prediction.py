"""Fills a blank with the likeliest words, or with the best of some candidates."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from loglin_jax.formats.markers import EOS
from loglin_jax.inference import scoring
from loglin_jax.inference.language_model import Factor, LanguageModel
from loglin_jax.inference.state import State, words_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.vocabulary import UNK_ID


@dataclasses.dataclass(frozen=True)
class Prediction:
    word: str
    probability: float  # p(word | context)
    share: float  # of all that were compared, given the text after the blank too
    unknown: bool
    score: float | None = None  # θ·f; None for several words, or if the model is not log-linear
    # For a factored model, whose `score` and `probability` are the sum and the product of these.
    word_class: str | None = None
    class_score: float | None = None
    class_probability: float | None = None
    word_score: float | None = None
    word_probability: float | None = None
    log10_prob_with_after: float | None = None  # of the word and all that follows it


def predict(
    model: LanguageModel,
    state: State,
    candidates: Sequence[str] | None,
    after: str | None,
    eos: bool,
    top: int | None,
) -> list[Prediction]:
    tokens = state.before_next(model)
    if factors := model.factors(tokens):
        alone = np.sum([factor.log_probs for factor in factors.values()], axis=0)
    else:
        alone = model.next_log_probs(tokens)
    if candidates is None:
        fillers = [[word] for word in model.vocabulary.words]
    elif isinstance(candidates, str) or len(candidates) == 0:
        raise InputError("Give the candidates as a list of one word or more.")
    else:
        cut = ((c,) if c in model else tuple(words_of(model, c)) for c in candidates)
        fillers = [list(words) for words in dict.fromkeys(cut)]
        ids = [model.vocabulary.ids.get(words[0], UNK_ID) for words in fillers]
        alone = alone[ids]
        phrases = [k for k, words in enumerate(fillers) if len(words) > 1]
        alone[phrases] = _log_probs(model, state, [fillers[k] for k in phrases], [])
    whole = alone if after is None else _with_after(model, state, fillers, after, eos)
    if not np.isfinite(whole).any():
        raise InputError(f"{EOS} ends the sentence, so no text can follow it. Give a word.")
    shares = np.exp(whole - np.logaddexp.reduce(whole))
    ranked = np.argsort(-whole, kind="stable")[: np.isfinite(whole).sum()][:top]
    return [
        Prediction(
            " ".join(fillers[k]),
            float(np.exp(alone[k])),
            float(shares[k]),
            unknown=not all(word in model for word in fillers[k]),
            log10_prob_with_after=None if after is None else float(whole[k] / scoring.LN_10),
            **_score_fields(model, factors, fillers[k]),
        )
        for k in ranked
    ]


def _with_after(
    model: LanguageModel, state: State, fillers: list[list[str]], after: str, eos: bool
) -> np.ndarray:
    (rest,) = model.sentences([after], "The text after the blank")
    whole = _log_probs(model, state, fillers, [*rest, EOS] if eos else rest)
    return np.where([EOS in words for words in fillers], -np.inf, whole)


def _log_probs(
    model: LanguageModel, state: State, fillers: list[list[str]], rest: list[str]
) -> np.ndarray:
    endings = (words + rest for words in fillers)
    return scoring.totals(scoring.continuations(model, state, endings)) * scoring.LN_10


def _score_fields(model: LanguageModel, factors: dict[str, Factor], words: list[str]) -> dict:
    """Returns the fields of a prediction that only one word of a log-linear model has."""
    if not factors or len(words) > 1:
        return {}
    number = model.vocabulary.ids.get(words[0], UNK_ID)
    fields: dict = {"score": sum(float(factor.scores[number]) for factor in factors.values())}
    if of_class := factors.get("class"):
        fields["word_class"] = of_class.class_names[of_class.output[number]]
        for name, factor in factors.items():
            score = float(factor.scores[number])
            fields[f"{name}_score"] = score
            fields[f"{name}_probability"] = float(np.exp(score - factor.log_normalisers[number]))
    return fields
