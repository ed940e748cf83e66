"""A trained model."""

import dataclasses
import functools

import jax
import numpy as np

from loglin_jax import core, model_file
from loglin_jax.config import Config, Paths
from loglin_jax.errors import InputError
from loglin_jax.evaluation import Evaluation
from loglin_jax.features.ngrams import NgramIndex
from loglin_jax.files import PathLike
from loglin_jax.text.reading import as_paths, read_lines
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import ABSENT, Tokens, Vocabulary
from loglin_jax.text.words import number_words

# One shape for every text, so that scoring compiles once.
BATCH = 1 << 14

_scores = jax.jit(core.scores)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Get one from `train` or `load`."""

    config: Config
    vocabulary: Vocabulary
    index: NgramIndex
    weights: np.ndarray
    log_normalisers: np.ndarray  # ln Z of every history, order by order

    def __repr__(self) -> str:
        return f"<Model of {len(self.vocabulary):,} words and {len(self.weights):,} weights>"

    def evaluate(self, text: Paths, *, encoding: str = "utf-8-sig") -> Evaluation:
        """The perplexity of one file or several, cut into words as the training text was."""
        sources = [(path, read_lines(path, encoding, "--encoding")) for path in as_paths(text)]
        if not sources:
            raise InputError("No text to evaluate. Give at least one file.")
        tokenizer = Tokenizer(self.config.data.tokenizer, self.config.data.lowercase)
        tokens = self.vocabulary.encode(number_words(sources, tokenizer))
        return Evaluation.of(self.token_log_probs(tokens), tokens.unknown)

    def token_log_probs(self, tokens: Tokens) -> np.ndarray:
        """ln p(w | h) of each token."""
        histories = self.index.history_numbers(tokens)
        indices = self.index.features(histories, tokens.ids)
        padded = np.pad(indices, [(0, -len(indices) % BATCH), (0, 0)], constant_values=ABSENT)
        with jax.enable_x64(True):
            batches = np.split(padded, len(padded) // BATCH)
            scores = np.concatenate([_scores(self._device_weights, batch) for batch in batches])
        return scores[: len(tokens)] - self.log_normalisers[self.index.longest(histories)]

    @functools.cached_property
    def _device_weights(self) -> jax.Array:
        return jax.device_put(self.weights)

    def save(self, path: PathLike) -> None:
        """Writes one self-contained file, atomically."""
        arrays = {"weights": self.weights, "log_normalisers": self.log_normalisers}
        for n, name in enumerate(self.config.features.resolved()):
            arrays[f"{name}.histories"] = self.index.histories[n]
            arrays[f"{name}.features"] = self.index.ngrams[n]
        header = {"config": self.config.to_dict(), "words": self.vocabulary.words}
        model_file.write(path, header, arrays)


def load(path: PathLike) -> Model:
    """Reads a model file. No code from the file is run."""
    header, arrays = model_file.read(path)
    config = Config.from_dict(header["config"])
    names = config.features.resolved()
    index = NgramIndex(
        [arrays[f"{name}.histories"] for name in names],
        [arrays[f"{name}.features"] for name in names],
    )
    vocabulary = Vocabulary(tuple(header["words"]))
    return Model(config, vocabulary, index, arrays["weights"], arrays["log_normalisers"])
