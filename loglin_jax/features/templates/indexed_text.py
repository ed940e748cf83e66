"""A text as chunks for the general path, built on other threads while JAX computes."""

import copy
import hashlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from loglin_jax.core import general
from loglin_jax.features.batching import cell_scores
from loglin_jax.features.batching.observed import Fired, fired
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.batching.unpadded_chunks import Capacities, UnpaddedChunk
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.table import TokenContexts
from loglin_jax.runtime import devices, threads
from loglin_jax.runtime.lockstep import Stream
from loglin_jax.text.vocabulary import Tokens

# Rounds that may wait, ready: enough to keep the threads busy while the weights are updated.
LEAD = 4

Item = TypeVar("Item")
Summary = TypeVar("Summary")

_add_mixed_gradient = jax.jit(general.add_mixed_gradient, donate_argnums=0)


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

    def log_probs(self, weights: np.ndarray, positions: np.ndarray) -> np.ndarray:
        def score(unpadded: UnpaddedChunk, _: None) -> np.ndarray:
            return _log_probs(unpadded, weights)

        return np.concatenate(list(self._listed("scored", positions, lambda _: None, score)))

    def log_probs_and(
        self,
        name: str,
        weights: np.ndarray,
        positions: np.ndarray,
        summary: Callable[[Fired, int], Summary],
    ) -> Iterator[tuple[np.ndarray, Summary]]:
        """For each chunk: its log probabilities, and `summary`(what fires, how many tokens).

        Runs in step compute the summary once between them, so `name` must say which one it is.
        """
        return self._listed(
            name,
            positions,
            lambda unpadded: summary(fired(unpadded), len(unpadded.positions)),
            lambda unpadded, found: (_log_probs(unpadded, weights), found),
        )

    def feature_sums(self, power: int) -> np.ndarray:
        """For each weight, Σ value ** power over the tokens for whose own word it fires."""
        sums, everywhere = np.zeros(self.index.spans[-1].stop), np.arange(len(self.tokens))
        each = self._listed("fired", everywhere, fired, lambda x, found: (x.counts, found))
        for counts, (token, weight, value) in each:
            np.add.at(
                sums, weight, counts[token] * np.where(value != 0, value.astype(float) ** power, 0)
            )
        return sums

    def chunks(self, batches: Sequence[np.ndarray], packer: Packer) -> Iterator[general.Chunk]:
        """One for each array of positions."""
        name = "chunks", packer.chunk_size, _digest(batches)
        return self._built(lambda x: packer.pack([self._unpadded(x, packer)])[0], batches, name)

    def mixed_gradient(
        self, weights: jax.Array, scales: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """`general.add_mixed_gradient`, over the whole text."""
        packer, size, along_offsets = self.index.packer, len(self.tokens), 0.0
        parts = np.array_split(np.arange(size), -(-size // packer.chunk_size))
        with jax.enable_x64(weights.dtype == np.float64):
            total, rule = jax.numpy.zeros_like(weights), np.array([scales, shares], weights.dtype)
            for chunk in self.chunks(parts, packer):
                total, slope = _add_mixed_gradient(total, weights, chunk, *rule)
                along_offsets += float(slope)
        return np.asarray(total), along_offsets

    def _listed(
        self,
        name: str,
        positions: np.ndarray,
        summary: Callable[[UnpaddedChunk], Summary],
        use: Callable[[UnpaddedChunk, Summary], Item],
    ) -> Iterator[Item]:
        """`use` of each unpadded chunk and its summary, which runs in step share by `name`."""

        def build(some: np.ndarray) -> tuple[UnpaddedChunk, Summary]:
            unpadded = self._unpadded(some, self.index.packer, len(some))
            return unpadded, summary(unpadded)

        jobs = _cut(positions, self.index.packer.chunk_size)
        if self._stream:
            return itertools.starmap(use, self._built(build, jobs, (name, _digest([positions]))))
        return threads.ahead(lambda some: use(*build(some)), jobs, LEAD)

    def _built(
        self, build: Callable[[Any], Item], jobs: Sequence[Any], name: Hashable, spare: int = 0
    ) -> Iterator[Item]:
        """Within this text, the `name` must settle what is built."""

        def from_job(first: int) -> Iterator[Item]:
            return threads.ahead(build, jobs[first:], LEAD, spare)

        if not self._stream:
            return from_job(0)
        return self._stream((id(self.tokens), self._offsets, name), from_job)

    def _unpadded(
        self, positions: np.ndarray, packer: Packer, size: int | None = None
    ) -> UnpaddedChunk:
        """With cells for `size` tokens, or else for as many as the packer pads to."""
        outputs, size = self.index.outputs, packer.chunk_size if size is None else size
        made = self.fill(
            UnpaddedChunk(self.tokens, positions, outputs, size, capacities=packer.capacities)
        )
        # With room to spare, since the next chunk may have more, and growing means copying.
        packer.expect(Capacities(len(made.entries) * 5 // 4, len(made.rows) * 2, len(made.caches)))
        return made


def _log_probs(unpadded: UnpaddedChunk, weights: np.ndarray) -> np.ndarray:
    return cell_scores.log_probs(cell_scores.scores(unpadded, weights), unpadded)


def _cut(positions: np.ndarray, size: int) -> list[np.ndarray]:
    """Even no positions make a chunk, as for a process whose share of a batch is empty."""
    return [positions[start : start + size] for start in range(0, max(len(positions), 1), size)]


def _digest(batches: Sequence[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for positions in batches:
        digest.update(np.append(len(positions), positions).data)
    return digest.digest()
