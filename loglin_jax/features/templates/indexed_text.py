"""A text as chunks for the general path, built on other threads while JAX computes."""

import copy
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np

from loglin_jax.core import general
from loglin_jax.features.batching import cell_scores
from loglin_jax.features.batching.observed import fired
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.unpadded_chunks import Capacities, UnpaddedChunk
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.table import TokenContexts
from loglin_jax.runtime import devices, threads
from loglin_jax.text.vocabulary import Tokens

# Rounds that may wait, ready: enough to keep the threads busy while the weights are updated.
LEAD = 4

Item = TypeVar("Item")

_add_mixed_gradient = jax.jit(general.add_mixed_gradient, donate_argnums=0)


class IndexedText:
    """A text whose contexts have been looked up, ready to give a chunk for any of its tokens."""

    def __init__(
        self, index: TemplateIndex, tokens: Tokens, known: TokenContexts | None = None
    ) -> None:
        self.index, self.tokens = index, tokens
        self._offsets: Callable[[UnpaddedChunk], np.ndarray] | None = None
        found = known or {}
        index.number_contexts(tokens, found)
        self._emitters = index.each(
            lambda table: table.emitter(tokens, found), index.tables, tokens
        )

    def with_offsets(self, offsets: Callable[[UnpaddedChunk], np.ndarray]) -> "IndexedText":
        """Returns the same text, whose chunks have these added to their cells' scores."""
        other = copy.copy(self)
        other._offsets = offsets
        return other

    def fill(self, unpadded: UnpaddedChunk) -> UnpaddedChunk:
        if self._offsets:
            unpadded.offsets = self._offsets(unpadded)
        for emit, span in zip(self._emitters, self.index.spans, strict=True):
            emit(unpadded, span.start)
        return unpadded

    def batches(
        self, batches: Sequence[np.ndarray], packer: Packer
    ) -> Iterator[Iterator[list[general.Chunk]]]:
        """Yields the rounds of each batch. A round has a chunk of one shape for each device."""
        count = devices.mesh().size

        def build(job: tuple[int, np.ndarray]) -> tuple[int, list[general.Chunk]]:
            unpadded_chunks = [
                self._unpadded(positions, packer) for positions in np.array_split(job[1], count)
            ]
            return job[0], packer.pack(unpadded_chunks)

        jobs = [
            (k, some)
            for k, positions in enumerate(batches)
            for some in _cut(positions, packer.chunk_size * count)
        ]
        built = threads.imap(build, jobs, LEAD)
        for _, rounds in itertools.groupby(built, operator.itemgetter(0)):
            yield map(operator.itemgetter(1), rounds)

    def map_chunks(
        self, use: Callable[[UnpaddedChunk], Item], positions: np.ndarray
    ) -> Iterator[Item]:
        """Yields what `use` gives for each unpadded chunk of these positions."""
        packer = self.index.packer
        jobs = _cut(positions, packer.chunk_size)
        return threads.imap(lambda some: use(self._unpadded(some, packer, len(some))), jobs, LEAD)

    def log_probs(self, weights: np.ndarray, positions: np.ndarray) -> np.ndarray:
        each = self.map_chunks(lambda chunk: chunk_log_probs(chunk, weights), positions)
        return np.concatenate(list(each))

    def feature_sums(self, power: int) -> np.ndarray:
        """Returns, for each weight, Σ value ** power over the tokens for whose word it fires."""
        sums, everywhere = np.zeros(self.index.spans[-1].stop), np.arange(len(self.tokens))
        each = self.map_chunks(lambda chunk: (chunk.counts, fired(chunk)), everywhere)
        for counts, (token, weight, value) in each:
            np.add.at(
                sums, weight, counts[token] * np.where(value != 0, value.astype(float) ** power, 0)
            )
        return sums

    def chunks(self, batches: Sequence[np.ndarray], packer: Packer) -> Iterator[general.Chunk]:
        """Yields a padded chunk for each array of positions."""
        return threads.imap(lambda x: packer.pack([self._unpadded(x, packer)])[0], batches, LEAD)

    def mixed_gradient(
        self, weights: jax.Array, scales: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Returns the sums of `general.add_mixed_gradient` over the whole text."""
        packer, size, along_offsets = self.index.packer, len(self.tokens), 0.0
        groups = np.array_split(np.arange(size), -(-size // packer.chunk_size))
        with jax.enable_x64(weights.dtype == np.float64):
            total, rule = jax.numpy.zeros_like(weights), np.array([scales, shares], weights.dtype)
            for chunk in self.chunks(groups, packer):
                total, slope = _add_mixed_gradient(total, weights, chunk, *rule)
                along_offsets += float(slope)
        return np.asarray(total), along_offsets

    def _unpadded(
        self, positions: np.ndarray, packer: Packer, size: int | None = None
    ) -> UnpaddedChunk:
        """Returns a chunk with cells for `size` tokens, or for as many as the packer pads to."""
        outputs, size = self.index.outputs, packer.chunk_size if size is None else size
        made = self.fill(
            UnpaddedChunk(self.tokens, positions, outputs, size, capacities=packer.capacities)
        )
        # With room to spare, since the next chunk may have more, and growing means copying.
        packer.expect(Capacities(len(made.entries) * 5 // 4, len(made.rows) * 2, len(made.caches)))
        return made


def chunk_log_probs(unpadded: UnpaddedChunk, weights: np.ndarray) -> np.ndarray:
    return cell_scores.log_probs(cell_scores.scores(unpadded, weights), unpadded)


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    """Cuts them into chunks. No positions make one, for a process whose share is empty."""
    return [positions[start : start + size] for start in range(0, max(len(positions), 1), size)]
