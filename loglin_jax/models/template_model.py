"""Defines a model with any templates, flat or factored, which sums over each token's rivals."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from loglin_jax.features.batching import cell_scores, unpadded_chunks
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.interface import OutputFeatures
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.token_scores import TokenScorer
from loglin_jax.inference.log_linear import LogLinearModel
from loglin_jax.models.model_file import require
from loglin_jax.models.ngram_model import NgramModel, listing
from loglin_jax.runtime import threads
from loglin_jax.settings.config import Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import NgramList, Tokens, Vocabulary

if TYPE_CHECKING:  # these import JAX, which scoring a few lines should not wait for
    from loglin_jax.features.templates.indexed_text import IndexedText
    from loglin_jax.models.dense_term import DenseTerm

# Up to so many, going token by token is quicker than making chunks. Without chunks, the benchmark's
# `score_batch` of a rich model takes 1.7 times as long.
FEW_TOKENS = 1024
LEAST_FOR_THREAD = 64


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TemplateModel(LogLinearModel):
    index: TemplateIndex
    dense: "DenseTerm | None" = dataclasses.field(default=None, kw_only=True)

    @functools.cached_property
    def lookback(self) -> int:
        return max(self.index.lookback, self.dense.settings.window if self.dense else 0)

    @functools.cached_property
    def across_lines(self) -> bool:  # type: ignore[override]
        by_dense = bool(self.dense and self.dense.settings.across_lines)
        return by_dense or any(table.template.across_lines for table in self.index.tables)

    @functools.cached_property
    def flat_ngrams(self) -> NgramModel | None:
        """Returns the same model as an `NgramModel`, or None if it has no such form."""
        if self.dense or self.index.classes or not self.index.config.features.only_ngrams():
            return None
        ngrams, numbers = self.index.ngrams(np.flatnonzero(self.weights))
        return listing(self.vocabulary, self.tokenizer, ngrams, self.weights[numbers])

    def weighted_ngrams(self) -> list[NgramList]:
        return [self.index.ngrams(np.flatnonzero(self.weights))[0]]

    def matched_orders(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray | None:
        return self.flat_ngrams.matched_orders(tokens, positions) if self.flat_ngrams else None

    def with_weights(self, weights: np.ndarray) -> Self:
        return dataclasses.replace(self, weights=weights)

    def grown(self, corpus: Corpus, cost: float) -> "TemplateModel":
        """Returns the model with the corpus's new words, `cost` nats less likely than `<unk>`."""
        index, weights = self.index.grown(self.weights, corpus, cost)
        dense = self.dense and self.dense.grown(index.outputs)
        return TemplateModel(corpus.vocabulary, corpus.tokenizer, index, weights, dense=dense)

    def without_zeros(self) -> Self:
        kept = np.flatnonzero(self.weights)
        index, (numbers,) = TemplateIndex.combined([(self.index, kept)])
        placed = np.zeros(index.spans[-1].stop, self.weights.dtype)
        placed[numbers] = self.weights[kept]
        return dataclasses.replace(self, index=index, weights=placed)

    def log_probs(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        if len(positions) <= FEW_TOKENS and self._goes_by_token(tokens):
            return self._by_token(tokens, positions)
        return self._text_with_dense(tokens).log_probs(self.weights, positions)

    def next_log_probs(self, tokens: Tokens) -> np.ndarray:
        chunk = self._chunk(tokens, np.array([len(tokens) - 1]), every_word=True)
        if self._goes_by_token(tokens):
            cells = self._scorer.scores(tokens, chunk)
        else:
            cells = cell_scores.scores(self._text(tokens).fill(chunk), self.weights).astype(float)
        return cell_scores.distributions(cells, 1, self.index.outputs)[0]

    def _by_token(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        def score(some: np.ndarray) -> np.ndarray:
            chunk = self._chunk(tokens, some)
            return cell_scores.log_probs(scorer.scores(tokens, chunk), chunk)

        scorer = self._scorer
        count = min(len(positions) // LEAST_FOR_THREAD, threads.MOST_THREADS)
        if count < 2:
            return score(positions)
        shares = np.array_split(positions, min(count, threads.cores()))
        return np.concatenate(threads.parallel_map(score, shares))

    def _goes_by_token(self, tokens: Tokens) -> bool:
        return tokens.excluded is None and self._has_token_loops

    @functools.cached_property
    def _has_token_loops(self) -> bool:
        return all(table.token_loop for table in self.index.tables)

    @functools.cached_property
    def _scorer(self) -> TokenScorer:
        return TokenScorer(self.index, self.weights)

    def _chunk(
        self, tokens: Tokens, positions: np.ndarray, every_word: bool = False
    ) -> UnpaddedChunk:
        """Returns a chunk that has any dense term's scores, and no features yet."""
        chunk = UnpaddedChunk(tokens, positions, self.index.outputs, len(positions), every_word)
        if self.dense:
            chunk.offsets = self.dense.offsets(tokens)(chunk)
        return chunk

    def _text(self, tokens: Tokens) -> "IndexedText":
        from loglin_jax.features.templates.indexed_text import IndexedText

        return IndexedText(self.index, tokens)

    def _text_with_dense(self, tokens: Tokens) -> "IndexedText":
        text = self._text(tokens)
        return text.with_offsets(self.dense.offsets(tokens)) if self.dense else text

    def distributions(self, tokens: Tokens, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
        text = self._text(tokens)
        for positions in groups:
            chunk = text.fill(self._chunk(tokens, positions, every_word=True))
            cells = cell_scores.scores(chunk, self.weights).astype(np.float32, copy=False)
            yield cell_scores.distributions(cells, len(positions), self.index.outputs)

    def options(self, tokens: Tokens) -> dict[str, OutputFeatures]:
        outputs = self.index.outputs
        unpadded = UnpaddedChunk(tokens, np.array([len(tokens) - 1]), outputs, 1, every_word=True)
        both = unpadded_chunks.options(self._text(tokens).fill(unpadded), outputs)
        return both if self.index.classes else {"word": both["word"]}

    def mixed_gradient(
        self, tokens: Tokens, scales: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        return self._text_with_dense(tokens).mixed_gradient(self.device_weights, scales, shares)

    def stored(self) -> dict[str, Any]:
        stored = {"kind": "templates", "weights": self.weights, **self.index.stored()}
        return stored | (self.dense.stored() if self.dense else {})

    @classmethod
    def restore(
        cls, config: Config, vocabulary: Vocabulary, tokenizer: Tokenizer, stored: Mapping[str, Any]
    ) -> Self:
        index = TemplateIndex.restore(config, stored)
        require(index.is_consistent(len(vocabulary)))
        require(stored["weights"].shape == (index.spans[-1].stop,))
        dense = None
        if config.dense.size:
            from loglin_jax.models.dense_term import DenseTerm

            dense = DenseTerm.restore(config.dense, index.outputs, stored)
        return cls(vocabulary, tokenizer, index, stored["weights"], dense=dense)
