"""Holds a trained dense term: what it adds to a text's scores, and its word vectors."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from loglin_jax.core import dense
from loglin_jax.core.dense import DenseParams, TextSegments
from loglin_jax.features.batching import dense_cells, dense_inputs
from loglin_jax.features.batching.unpadded_chunks import Outputs, UnpaddedChunk
from loglin_jax.models.named_encoders import encoder_of
from loglin_jax.runtime import devices, threads
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Dense
from loglin_jax.text.vocabulary import UNK_ID, Tokens

# The encoder takes so many new rows at once, so that few shapes are compiled.
SLAB_SIZES = 32, 256, 2048
TOKENS_AT_ONCE = 1 << 16
# So many tokens are scored against every word at once. More would overflow the processor's cache.
BLOCK_SIZES = 1, 128
# The log frequency of a word that a flat term has not met, so that it changes no class's value.
NEVER = -50

_encode = jax.jit(dense.encode, static_argnums=1, compiler_options=devices.DENSE_OPTIONS)
_class_values = jax.jit(dense.class_values, compiler_options=devices.DENSE_OPTIONS)


def initial_params(settings: Dense, outputs: Outputs, seed: int) -> DenseParams:
    classes = 0 if settings.flat_softmax else outputs.classes
    sizes = len(outputs.word_in), classes, settings.size
    return _initial(np.uint32(seed), encoder_of(settings), *sizes)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _initial(seed: Any, *shape: Any) -> DenseParams:
    return dense.init(jax.random.key(seed), *shape)


@dataclasses.dataclass(frozen=True, eq=False)
class DenseTerm:
    settings: Dense
    outputs: Outputs
    params: DenseParams  # float32 arrays that nothing else holds
    encoder: dense.Encoder  # as it was when the term was made, whatever is registered later

    @classmethod
    def of(cls, settings: Dense, outputs: Outputs, params: Any) -> Self:
        wanted = jax.eval_shape(lambda: initial_params(settings, outputs, 0))
        if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, wanted):
            raise InputError('Give the params under "dense" in the shapes that task.init() does.')
        copied = jax.tree.map(lambda x: np.array(x, np.float32), params)
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(copied)):
            raise InputError("The dense term is not finite. If training diverged, lower its rate.")
        return cls(settings, outputs, copied, encoder_of(settings))

    @property
    def scale(self) -> float:
        return float(self.params["scale"])

    @property
    def vectors(self) -> np.ndarray:
        """Returns the words' vectors, as [words, size]."""
        return self.params["words"]

    def scaled(self, scale: float) -> Self:
        return dataclasses.replace(self, params=self.params | {"scale": np.float32(scale)})

    def grown(self, outputs: Outputs) -> Self:
        """Returns the term for more words. Each gets the vector of `<unk>`, which it was so far."""
        added = np.repeat(self.vectors[[UNK_ID]], len(outputs.word_in) - len(self.vectors), axis=0)
        params = self.params | {"words": np.concatenate([self.vectors, added])}
        if self.settings.flat_softmax:
            params["prior"] = np.pad(params["prior"], (0, len(added)), constant_values=NEVER)
        return dataclasses.replace(self, outputs=outputs, params=params)

    def encode(self, tokens: Tokens, positions: np.ndarray) -> np.ndarray:
        """Returns g(h) at each position. In a flat term, the costly values of classes follow it."""
        window, width = self.settings.window, self.settings.size
        classes = self.outputs.classes if self.settings.flat_softmax else 0
        encoded = np.empty((len(positions), width + classes), "f4")
        for first in range(0, len(positions), TOKENS_AT_ONCE):
            some = positions[first : first + TOKENS_AT_ONCE]
            read = dense_inputs.segments(tokens, some, window, self.settings.across_lines)
            size = next((x for x in SLAB_SIZES if len(read.words) <= x), SLAB_SIZES[-1])
            words, depth = (np.pad(x, (window - 1, size)) for x in read[:2])
            new_rows = np.arange(window - 1, window - 1 + size)
            for start in range(0, len(read.words), size):
                rows = slice(start, start + window - 1 + size)
                slab = TextSegments(words[rows], depth[rows], new_rows)
                found = np.asarray(_encode(self._on_device, self.encoder, slab))
                low, high = np.searchsorted(read.row, [start, start + size])
                encoded[first + low : first + high, :width] = found[read.row[low:high] - start]
        if classes:
            size = BLOCK_SIZES[len(positions) > 1]

            def fill(block: np.ndarray) -> None:
                block[:, width:] = self._of_classes(block[:, :width], size)

            list(threads.imap(fill, np.split(encoded, range(size, len(encoded), size))))
        return encoded

    def _of_classes(self, encoded: np.ndarray, size: int) -> np.ndarray:
        about = dense_inputs.filled(encoded, size), dense_inputs.members(self.outputs)
        return np.asarray(_class_values(self._on_device, *about))[: len(encoded)]

    def offsets(
        self, tokens: Tokens, encoded: np.ndarray | None = None
    ) -> Callable[[UnpaddedChunk], np.ndarray]:
        """Returns a function from a chunk of this text to what the term adds to its cells."""

        def of_chunk(chunk: UnpaddedChunk) -> np.ndarray:
            at = chunk.positions
            scaled = (self.encode(tokens, at) if encoded is None else encoded[at]) * self.scale
            return dense_cells.scores(chunk, scaled, self.params.get("classes"), self._by_slot)

        return of_chunk

    def next_values(self, tokens: Tokens) -> dict[str, np.ndarray]:
        """Returns the value of every class and of every word, in the place of the last token."""
        (found,) = self.encode(tokens, np.array([len(tokens) - 1]))
        encoded, of_classes = np.split(found, [self.settings.size])
        if not self.settings.flat_softmax:
            of_classes = self.params["classes"] @ encoded
        return {"class": of_classes.astype(float), "word": (self.vectors @ encoded).astype(float)}

    def stored(self) -> dict[str, np.ndarray]:
        return {_name(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(self.params)}

    @classmethod
    def restore(cls, settings: Dense, outputs: Outputs, stored: Mapping[str, Any]) -> Self:
        wanted = jax.eval_shape(lambda: initial_params(settings, outputs, 0))
        params = jax.tree.map_with_path(lambda path, _: stored[_name(path)], wanted)
        try:
            return cls.of(settings, outputs, params)
        except InputError as error:  # the file is at fault
            raise ValueError(str(error)) from None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _on_device(self) -> DenseParams:
        return jax.device_put(self.params)

    @functools.cached_property
    def _by_slot(self) -> np.ndarray:
        return self.vectors[self.outputs.word_in]


def _name(path: Any) -> str:
    return f"dense/{jax.tree_util.keystr(path, simple=True, separator='/')}"
