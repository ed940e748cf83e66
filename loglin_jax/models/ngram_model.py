"""Defines a flat n-gram model, whose normalisers are all known beforehand."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from loglin_jax.features.interface import OutputFeatures
from loglin_jax.features.ngrams import hashed
from loglin_jax.features.ngrams.counting import index_listed
from loglin_jax.features.ngrams.index import NgramIndex
from loglin_jax.formats.markers import ABSENT
from loglin_jax.inference.language_model import Factor
from loglin_jax.inference.log_linear import LogLinearModel
from loglin_jax.models import archives
from loglin_jax.models.model_file import require
from loglin_jax.runtime import file_cache
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import UNK_ID, NgramList, Tokens, Vocabulary

if TYPE_CHECKING:  # scoring should not wait for JAX
    from loglin_jax.core.nested import Tree

# The hash table repays its making after so many tokens, and one more for every so many weights.
# One that is in the cache repays its opening ten times as soon.
HASHED_FROM, WEIGHTS_PER_TOKEN = 400_000, 5
COST_OF_CALL = 500  # in tokens, without that table
# Z(h) is a correction to the Z below it. If it is this much smaller, in nats, rounding shows.
MOST_CANCELLED = 25
_HASHING = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NgramModel(LogLinearModel):
    """Scores by n-grams alone. Make one with `of`, which finds the weights' normalisers."""

    index: NgramIndex
    log_normalisers: np.ndarray  # ln Z of every history, order by order
    shares_table: bool = False  # whether to keep its hash table in the cache, for other processes

    kind = "ngrams"

    @classmethod
    def of(
        cls,
        vocabulary: Vocabulary,
        tokenizer: Tokenizer,
        index: NgramIndex,
        weights: np.ndarray,
        tree: "Tree | None" = None,
    ) -> Self:
        from loglin_jax.core import nested
        from loglin_jax.runtime import devices

        tree, weights = tree or index.tree(), np.asarray(weights, np.float64)
        with devices.in_float64():
            log_normalisers, cancelled = nested.log_normalisers(weights, tree)
        if not float(np.asarray(cancelled)) < MOST_CANCELLED:
            raise InputError(
                f"With weights as large as {np.abs(weights).max():.3g}, the probabilities cannot "
                "be normalised exactly. Scale the weights down, or give them a stronger penalty."
            )
        return cls(vocabulary, tokenizer, index, weights, np.asarray(log_normalisers))

    def with_weights(self, weights: np.ndarray) -> Self:
        return self.of(self.vocabulary, self.tokenizer, self.index, weights)

    @property
    def flat_ngrams(self) -> "NgramModel":
        return self

    def grown(self, corpus: Corpus, cost: float) -> "NgramModel":
        """Returns the model with the corpus's new words, `cost` nats less likely than `<unk>`.

        A cost below zero says that `<unk>` was impossible. It then becomes as likely as they are.
        """
        before, size = len(self.vocabulary), len(corpus.vocabulary)
        weights = np.insert(self.weights, before, [self.weights[UNK_ID] - cost] * (size - before))
        weights[UNK_ID] -= min(cost, 0)
        return NgramModel.of(corpus.vocabulary, corpus.tokenizer, self.index.grown(size), weights)

    def without_zeros(self) -> "NgramModel":
        kept = np.flatnonzero(self.weights)
        return listing(self.vocabulary, self.tokenizer, self.index.spell(kept), self.weights[kept])

    def with_prefixes(self) -> "NgramModel":
        """Returns the same model with the prefix of every n-gram listed too, if need be at 0."""
        if not len(lacking := np.flatnonzero(self.index.prefixes() == ABSENT)):
            return self
        ngrams = self.index.spell(np.arange(len(self.weights))).words
        more = np.pad(ngrams[lacking, 1:], [(0, 0), (0, 1)], constant_values=ABSENT)
        both = NgramList(np.concatenate([ngrams, more]))
        weights = np.pad(self.weights, (0, len(more)))
        return listing(self.vocabulary, self.tokenizer, both, weights).with_prefixes()

    def weighted_ngrams(self) -> list[NgramList]:
        return [self.index.spell(np.flatnonzero(self.weights))]

    def log_probs(self, tokens: Tokens | NgramList, positions: np.ndarray) -> np.ndarray:
        if isinstance(tokens, Tokens) and self._repays_hashing(len(tokens)):
            return self._hashed.log_probs(tokens)[positions]
        vars(self)["scored"] = vars(self).get("scored", 0) + len(tokens) + COST_OF_CALL
        histories = self.index.history_numbers(tokens)[positions]
        scores = np.zeros(len(positions))  # added up as in the hash table, to the last bit
        for numbers in self.index.features(histories, tokens.ids[positions]).T:
            scores += np.where(numbers == ABSENT, 0, self.weights[numbers])
        return scores - self.log_normalisers[histories.max(axis=1)]

    @functools.cached_property
    def log_prob_after(self) -> Callable[[tuple[int, ...], bool, int], float]:  # type: ignore[override]
        return self._hashed.log_prob_after

    def _repays_hashing(self, tokens: int) -> bool:
        """Returns whether these tokens, with all that it has scored before, are enough."""
        enough = HASHED_FROM + len(self.weights) // WEIGHTS_PER_TOKEN
        scored = vars(self).get("scored", 0) + tokens
        if "_hashed" in vars(self) or scored >= enough:
            return True
        return 10 * scored >= enough and bool(self._table_name and file_cache.has(self._table_name))

    @functools.cached_property
    def _table_name(self) -> str | None:
        """Returns a name that follows from all that its table holds, if that is worth keeping."""
        arrays = {"weights": self.weights, "log_z": self.log_normalisers, **self.index.stored()}
        if not self.shares_table or sum(x.nbytes for x in arrays.values()) < archives.MAPPED_FROM:
            return None
        return archives.name_of(hashed.VERSION, archives.checksums(arrays))

    @functools.cached_property
    def _hashed(self) -> hashed.HashedNgrams:
        def arrays() -> dict[str, np.ndarray]:
            return hashed.HashedNgrams.of(self.index, self.weights, self.log_normalisers).arrays

        with _HASHING:  # another thread may have been making it
            if "_hashed" not in vars(self):
                made = archives.cached(self._table_name, arrays) if self._table_name else arrays()
                vars(self)["_hashed"] = hashed.HashedNgrams(made)
            return vars(self)["_hashed"]

    def next_log_probs(self, tokens: Tokens) -> np.ndarray:
        return self._after(self.index.history_numbers(tokens)[-1:], np.float64)[0]

    def distributions(self, tokens: Tokens, groups: list[np.ndarray]) -> Iterator[np.ndarray]:
        every = self.index.history_numbers(tokens)
        return (self._after(every[positions], np.float32) for positions in groups)

    def _after(self, histories: np.ndarray, kind: type) -> np.ndarray:
        """Returns ln p of every word after each token's histories, as [tokens, words].

        By the definition, in `factors`, generating takes 2.4 times as long.
        """
        unigrams: np.ndarray = self.weights[: len(self.vocabulary)].astype(kind)
        found = unigrams - self.log_normalisers[histories.max(axis=1), None].astype(kind)
        for rows, words, numbers in self.index.after(histories):
            amounts = self.weights[numbers].astype(kind)
            np.add.at(found.ravel(), rows * len(unigrams) + words, amounts)
        return found

    def matched_orders(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        indices = self.index.features(self.index.history_numbers(tokens), tokens.ids)[positions]
        is_listed = (indices != ABSENT) & (self.weights[indices] != 0)
        return (is_listed * np.arange(1, indices.shape[1] + 1)).max(axis=1, initial=1)

    def factors(self, tokens: Tokens) -> dict[str, Factor]:
        factor = super().factors(tokens)["word"]
        history = self.index.history_numbers(tokens)[-1].max()
        known = np.full(len(factor.scores), self.log_normalisers[history])
        return {"word": factor._replace(log_normalisers=known)}

    def options(self, tokens: Tokens) -> dict[str, OutputFeatures]:
        indices = self.index.following(self.index.history_numbers(tokens)[-1])
        return {"word": OutputFeatures(indices, np.ones(indices.shape))}

    def mixed_gradient(
        self, tokens: Tokens, scales: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        import jax

        from loglin_jax.core import nested
        from loglin_jax.runtime import devices

        total = np.zeros(len(self.weights))
        with devices.in_float64():
            tree = jax.device_put(self.index.counted(self.index.tree(), tokens))
            for scale, share in zip(scales, shares, strict=True):
                total += share * np.asarray(nested.loss_and_gradient(scale * self.weights, tree)[1])
        return total, 0.0

    def stored(self) -> dict[str, Any]:
        stored = {"kind": self.kind, "weights": self.weights, **self.index.stored()}
        stored["log_normalisers"] = self.log_normalisers
        return stored | {"weights_crc": archives.checksum(self.weights)}

    @classmethod
    def restore(
        cls, config: Config, vocabulary: Vocabulary, tokenizer: Tokenizer, stored: Mapping[str, Any]
    ) -> Self:
        """Returns the stored model, with new normalisers unless they go with its weights."""
        index, weights = NgramIndex.restore(stored), stored["weights"]
        require(weights.shape == (sum(index.sizes),), index.sizes[0] == len(vocabulary))
        require(stored["log_normalisers"].shape == (sum(map(len, index.histories)),))
        fields = vocabulary, tokenizer, index, weights
        if stored.get("weights_crc") == stored["weights.crc"]:
            return cls(*fields, stored["log_normalisers"], stored["uses_cache"])
        return dataclasses.replace(cls.of(*fields), shares_table=stored["uses_cache"])


def listing(
    vocabulary: Vocabulary, tokenizer: Tokenizer, ngrams: NgramList, weights: np.ndarray
) -> NgramModel:
    """Returns the model in which these n-grams have these weights, and their suffixes have 0."""
    index, counted, (numbers,) = index_listed([ngrams], len(vocabulary))
    placed = np.bincount(numbers, weights, sum(index.sizes))
    return NgramModel.of(vocabulary, tokenizer, index, placed, counted.tree())
