"""A trained model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from loglin_jax import model_file
from loglin_jax.baselines.cache import CachedScorer
from loglin_jax.config import Config, Paths
from loglin_jax.errors import InputError, warn
from loglin_jax.evaluation import Evaluation
from loglin_jax.features import functions
from loglin_jax.features.chunks import Fired
from loglin_jax.features.ngram_scorer import NgramScorer
from loglin_jax.files import PathLike
from loglin_jax.text.reading import as_paths, clean, read_lines
from loglin_jax.text.tokenizers import EOS, Tokenizer
from loglin_jax.text.vocabulary import Tokens, Vocabulary
from loglin_jax.text.words import number_words


class Scorer(Protocol):
    """Everything but the weights that a model needs to give probabilities."""

    def log_probs(self, weights: jax.Array, tokens: Tokens) -> np.ndarray: ...
    def fired(self, tokens: Tokens, position: int) -> Fired: ...
    def describe(self, feature: int, words: Sequence[str]) -> tuple[str, str]: ...
    def stored(self) -> dict[str, Any]: ...


class Feature(NamedTuple):
    template: str
    name: str
    weight: float
    value: float = 1.0


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Get one from `train` or `load`."""

    config: Config
    vocabulary: Vocabulary
    scorer: Scorer
    weights: np.ndarray
    function_checksums: dict[str, str] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Model of {len(self.vocabulary):,} words and {len(self.weights):,} weights>"

    def evaluate(self, text: Paths, *, encoding: str = "utf-8-sig") -> Evaluation:
        """The perplexity of one file or several, cut into words as the training text was."""
        sources = [(path, read_lines(path, encoding, "--encoding")) for path in as_paths(text)]
        if not sources:
            raise InputError("No text to evaluate. Give at least one file.")
        tokens = self.vocabulary.encode(number_words(sources, self._tokenizer))
        return Evaluation.of(self.token_log_probs(tokens), tokens.unknown)

    def token_log_probs(self, tokens: Tokens) -> np.ndarray:
        """ln p(w | h) of each token."""
        return self.scorer.log_probs(self._device_weights, tokens)

    def feature(self, number: int) -> Feature:
        """The weight with this place in `weights`, named in words."""
        number = range(len(self.weights))[number]
        template, name = self.scorer.describe(number, self.vocabulary.words)
        return Feature(template, name, float(self.weights[number]))

    def features(self, context: str, word: str) -> list[Feature]:
        """The features that fire for `word` after `context`, which starts a sentence."""
        if len(self._tokenizer(clean(word))) != 1:
            raise InputError(f"{word!r} is not one word to this model. Give a single word.")
        lines = clean(f"{context} {word}").split("\n")
        tokens = self.vocabulary.encode(number_words([("The context", lines)], self._tokenizer))
        _, numbers, values = self.scorer.fired(tokens, len(tokens) - (1 if word == EOS else 2))
        fired = sorted(zip(numbers.tolist(), values.tolist(), strict=True))
        return [self.feature(number)._replace(value=value) for number, value in fired]

    def save(self, path: PathLike) -> None:
        """Writes one self-contained file, atomically."""
        stored = {"config": self.config.to_dict(), "words": self.vocabulary.words}
        stored["functions"] = self.function_checksums
        model_file.write(path, stored | {"weights": self.weights} | self.scorer.stored())

    @property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.config.data.tokenizer, self.config.data.lowercase)

    @functools.cached_property
    def _device_weights(self) -> jax.Array:
        with jax.enable_x64(True):
            return jax.device_put(self.weights)


def load(path: PathLike) -> Model:
    """Reads a model file. No code from the file is run."""
    stored = model_file.read(path)
    config = Config.from_dict(stored["config"])
    trained_with = stored.get("functions", {})
    for template in config.features.templates.values():
        for name in filter(None, (template.history, template.function)):
            functions.labeller(name)
            key = f"function {name}"
            if trained_with.get(key) != functions.checksums(config).get(key):
                warn(f"{name} has been edited since {path} was trained. Its scores may be wrong.")
    scorer: Scorer
    if "log_normalisers" in stored:
        scorer = NgramScorer.restore(config.features.order, stored)
        if "cache" in stored:
            scorer = CachedScorer(scorer.index, scorer.log_normalisers, **stored["cache"])
    else:
        from loglin_jax.features.general import GeneralIndex

        scorer = GeneralIndex.restore(config, stored)
    return Model(
        config, Vocabulary(tuple(stored["words"])), scorer, stored["weights"], trained_with
    )
