"""A text as chunks for the general path, built on other threads while JAX computes."""

import copy
import hashlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from loglin_jax import threads
from loglin_jax.core import devices, general
from loglin_jax.features.batching.observed import Fired, fired
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.table import TokenContexts
from loglin_jax.lockstep import Stream
from loglin_jax.text.vocabulary import Tokens

# Rounds that may wait, ready: enough to keep the threads busy while the weights are updated.
LEAD = 2

Item = TypeVar("Item")
Summary = TypeVar("Summary")

chunk_log_probs = jax.jit(general.quick_log_probs, compiler_options=devices.COMPILER_OPTIONS)


class IndexedText:
    """A text whose contexts have been looked up, ready to give a chunk for any of its tokens."""

    def __init__(
        self, index: TemplateIndex, tokens: Tokens, known: TokenContexts | None = None
    ) -> None:
        self.index, self.tokens = index, tokens
        self._offsets: Callable[[UnpaddedChunk], np.ndarray] | None = None
        self._stream: Stream | None = None
        found = known or {}
        index.number_contexts(tokens, found)
        self._emitters = index.each(
            lambda table: table.emitter(tokens, found), index.tables, tokens
        )

    def with_offsets(self, offsets: Callable[[UnpaddedChunk], np.ndarray]) -> "IndexedText":
        """The same text, whose chunks have these added to their cells' scores."""
        other = copy.copy(self)
        other._offsets = offsets
        return other

    def shared(self, stream: Stream) -> "IndexedText":
        """The same text, for a run that goes in step with others and shares their chunks."""
        other = copy.copy(self)
        other._stream = stream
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
        """For each batch of positions, its rounds: a chunk for each device, all of one shape."""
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
        # The gradient is the longer half of the work, so it gets a core to itself.
        built = self._built(build, jobs, ("rounds", packer.chunk_size, _digest(batches)), spare=1)
        for _, rounds in itertools.groupby(built, operator.itemgetter(0)):
            yield map(operator.itemgetter(1), rounds)

    def chunks_and(
        self, name: str, positions: np.ndarray, summary: Callable[[Fired, int], Summary]
    ) -> Iterator[tuple[general.Chunk, Summary]]:
        """Each with the named summary of the features that fire for its own words, and its size."""
        packer = self.index.packer

        def build(some: np.ndarray) -> tuple[general.Chunk, Summary]:
            unpadded = self._unpadded(some, packer)
            return packer.pack([unpadded])[0], summary(fired(unpadded), len(some))

        return self._built(build, _cut(positions, packer.chunk_size), (name, _digest([positions])))

    def feature_sums(self, power: int) -> np.ndarray:
        """For each weight, Σ value ** power over the tokens for whose own word it fires."""
        sums, everywhere = np.zeros(self.index.spans[-1].stop), np.arange(len(self.tokens))
        for chunk, (token, weight, value) in self.chunks_and("fired", everywhere, lambda x, _: x):
            terms = np.where(value != 0, value.astype(float) ** power, 0)
            np.add.at(sums, weight, np.asarray(chunk.counts)[token] * terms)
        return sums

    def chunks(self, batches: Sequence[np.ndarray], packer: Packer) -> Iterator[general.Chunk]:
        """One for each array of positions."""
        name = "chunks", packer.chunk_size, _digest(batches)
        return self._built(lambda x: packer.pack([self._unpadded(x, packer)])[0], batches, name)

    def log_probs(
        self, weights: jax.Array, positions: np.ndarray | None = None, packer: Packer | None = None
    ) -> np.ndarray:
        positions = np.arange(len(self.tokens)) if positions is None else positions
        packer = packer or self.index.packer
        built = self.chunks(_cut(positions, packer.chunk_size), packer)
        with jax.enable_x64(weights.dtype == np.float64):
            # Waiting for each keeps chunks from piling up in JAX's queue.
            parts = [np.asarray(chunk_log_probs(weights, chunk)) for chunk in built]
        return np.concatenate(parts, dtype=np.float64)[: len(positions)]

    def _built(
        self, build: Callable[[Any], Item], jobs: Sequence[Any], name: Hashable, spare: int = 0
    ) -> Iterator[Item]:
        """Within this text, the `name` must settle what is built."""

        def from_job(first: int) -> Iterator[Item]:
            return threads.ahead(build, jobs[first:], LEAD, spare)

        if not self._stream:
            return from_job(0)
        return self._stream((id(self.tokens), self._offsets, name), from_job)

    def _unpadded(self, positions: np.ndarray, packer: Packer) -> UnpaddedChunk:
        outputs, size, capacities = self.index.outputs, packer.chunk_size, packer.capacities
        return self.fill(
            UnpaddedChunk(self.tokens, positions, outputs, size, capacities=capacities)
        )


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    """Even no positions make a chunk, as for a process whose share of a batch is empty."""
    return [positions[start : start + size] for start in range(0, max(len(positions), 1), size)]


def _digest(batches: Sequence[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for positions in batches:
        digest.update(np.append(len(positions), positions).data)
    return digest.digest()
