"""Takes a weighted mean of several models' probabilities, over all the words that any knows.

A part that lacks some of those words shares its `<unk>` among them and `<unk>` itself, in
proportion to their frequencies. So each part adds up to 1 over the same words, as their mean does.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from loglin_jax.formats.markers import ABSENT, EOS, UNK
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.state import State
from loglin_jax.inference.unknown_words import IMPOSSIBLE, without_history
from loglin_jax.models.model_file import require
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import UNK_ID, NgramList, Tokens, Vocabulary, refuse_too_many


class Member(NamedTuple):
    """Translates between the mixture's words and those of one of its parts."""

    model: LanguageModel
    ids: np.ndarray  # [words] the model's own number for each
    log_shares: np.ndarray  # [words] ln of its share of that number's probability

    def tokens(self, tokens: Tokens) -> Tokens:
        size = len(self.model.vocabulary)
        return dataclasses.replace(tokens, ids=self.ids[tokens.ids], bos_id=size)

    def state(self, state: State) -> State:
        return State(tuple(self.ids[list(state.ids)].tolist()), state.bos)

    def text_log_probs(self, tokens: Tokens) -> np.ndarray:
        return self.model.text_log_probs(self.tokens(tokens)) + self.log_shares[tokens.ids]

    def next_log_probs(self, tokens: Tokens) -> np.ndarray:
        return self.model.next_log_probs(self.tokens(tokens))[self.ids] + self.log_shares


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mixture(LanguageModel):
    models: tuple[LanguageModel, ...]
    weights: np.ndarray  # [models]
    log_frequencies: np.ndarray  # [words]

    @classmethod
    def of(cls, models: Sequence[LanguageModel], tokenizer: Tokenizer) -> Self:
        """Returns a mixture with equal weights. A word's frequency is the most a part gives it."""
        found: dict[str, float] = {}
        each = list(map(without_history, models))
        for model, log_probs in zip(models, each, strict=True):
            for word, log_prob in zip(model.vocabulary.words, log_probs.tolist(), strict=True):
                found[word] = max(found.get(word, log_prob), log_prob)
        # The words that no part knows are no commoner than those that any one lacks.
        found[UNK] = min((x[UNK_ID] for x in each if x[UNK_ID] > IMPOSSIBLE), default=found[UNK])
        words = EOS, UNK, *sorted(found.keys() - {EOS, UNK}, key=lambda word: (-found[word], word))
        refuse_too_many(len(words) - 2)
        symbols = (model.vocabulary.unknown_symbol for model in models)
        left_out = min(model.vocabulary.left_out for model in models)
        spellings = {k: x for model in models[::-1] for k, x in model.vocabulary.spellings.items()}
        vocabulary = Vocabulary(words, next(filter(None, symbols), None), left_out, spellings)
        weights = np.full(len(models), 1 / len(models))
        return cls(
            vocabulary, tokenizer, tuple(models), weights, np.array([found[w] for w in words])
        )

    @classmethod
    def over(cls, vocabulary: Vocabulary, models: Sequence[LanguageModel]) -> Self:
        """Returns a mixture of models that all have this vocabulary, whose order it keeps."""
        mixture = cls.of(models, models[0].tokenizer)
        frequencies = mixture.log_frequencies[mixture.vocabulary.number(vocabulary.words)]
        return dataclasses.replace(mixture, vocabulary=vocabulary, log_frequencies=frequencies)

    @functools.cached_property
    def members(self) -> list[Member]:
        members = []
        for model in self.models:
            ids = model.vocabulary.number(self.vocabulary.words)
            ids[ids == ABSENT] = UNK_ID
            shared = self.log_frequencies - np.logaddexp.reduce(self.log_frequencies[ids == UNK_ID])
            members.append(Member(model, ids, np.where(ids == UNK_ID, shared, 0)))
        return members

    @property
    def lookback(self) -> int:
        return max(model.lookback for model in self.models)

    @property
    def across_lines(self) -> bool:
        return any(model.across_lines for model in self.models)

    @property
    def log_linear(self) -> NoReturn:
        raise InputError("Each part of a mixture has its own features. Ask one of model.parts.")

    def log_probs(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        ids = tokens.ids[positions]
        return self.mean(
            [
                x.model.log_probs(x.tokens(tokens), positions) + x.log_shares[ids]
                for x in self.members
            ]
        )

    def next_log_probs(self, tokens: Tokens) -> np.ndarray:
        return self.mean([member.next_log_probs(tokens) for member in self.members])

    def distributions(self, tokens: Tokens, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
        each = (x.model.distributions(x.tokens(tokens), groups) for x in self.members)
        for found in zip(*each, strict=True):
            pairs = zip(self.members, found, strict=True)
            yield self.mean([x[:, m.ids] + m.log_shares.astype(np.float32) for m, x in pairs])

    def for_fragments(self) -> Self:
        return dataclasses.replace(self, models=tuple(x.for_fragments() for x in self.models))

    def weighted_ngrams(self) -> list[NgramList]:
        lists = []
        for model in self.models:
            ids = np.append(
                self.vocabulary.number(model.vocabulary.words), [len(self.vocabulary), ABSENT]
            )
            lists += [NgramList(ids[ngrams.words]) for ngrams in model.weighted_ngrams()]
        return lists

    def mean(self, log_probs: Sequence[np.ndarray]) -> np.ndarray:
        """Returns ln of the weighted mean of the probabilities whose logarithms the parts give."""
        terms = (math.log(w) + x for w, x in zip(self.weights, log_probs, strict=True) if w)
        return functools.reduce(np.logaddexp, terms)

    def fitted(self, tokens: Tokens) -> Self:
        """Returns the mixture with the weights under which this text is likeliest."""
        import scipy.optimize

        log_probs = np.column_stack([member.text_log_probs(tokens) for member in self.members])
        top = log_probs.max(axis=1, keepdims=True)
        p = np.exp(log_probs - top)[top[:, 0] > IMPOSSIBLE]

        def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
            """Returns a cost and its slope. The weights add up to 1 at its minimum."""
            mixed = p @ weights
            return weights.sum() - np.log(mixed).mean(), 1 - (1 / mixed) @ p / len(p)

        bounds, options = scipy.optimize.Bounds(1e-9), {"ftol": 1e-15, "gtol": 1e-9}
        found = scipy.optimize.minimize(
            cost, self.weights, jac=True, bounds=bounds, options=options
        )
        return dataclasses.replace(self, weights=found.x / found.x.sum())

    def stored(self) -> dict[str, Any]:
        return {"kind": "mixture", "weights": self.weights, "log_frequencies": self.log_frequencies}

    @classmethod
    def restore(
        cls, config: Config, vocabulary: Vocabulary, tokenizer: Tokenizer, stored: Mapping[str, Any]
    ) -> Self:
        models, weights = tuple(stored["part_models"]), stored["weights"]
        require(weights.shape == (len(models),), abs(weights.sum() - 1) < 1e-9, weights.min() >= 0)
        require(len(stored["log_frequencies"]) == len(vocabulary))
        return cls(vocabulary, tokenizer, models, weights, stored["log_frequencies"])
