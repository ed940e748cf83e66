"""Defines a batch: what a task's pure functions take besides the params."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from loglin_jax.core.definition import Array
from loglin_jax.text.vocabulary import Tokens

# By the softmax's name. `docs/tasks.md` gives their shapes.
Offsets = Mapping[str, Array] | None


class Batch(NamedTuple):
    """Holds some tokens of a text, padded to a fixed number."""

    words: Array  # [tokens] each one's place in the vocabulary
    history: Array  # [tokens, history] the words before it, latest first; <s> fills the rest
    positions: Array  # [tokens] each one's place in its text
    mask: Array  # [tokens] False for padding
    counts: Array  # [tokens] how much each counts in the loss: its file's weight, or 0 for padding
    features: Any  # which features fire. Not public
    dense: Any = None  # what a dense term needs. Not public

    @classmethod
    def of(
        cls, tokens: Tokens, positions: np.ndarray, size: int, history: int, features: Any
    ) -> "Batch":
        """Returns the batch of the tokens at these positions, padded to the size."""
        padded = np.pad(positions, (0, size - len(positions))).astype(np.int32)
        back = np.arange(1, history + 1)
        before = tokens.ids.take(padded[:, None] - back, mode="clip")
        before[back > tokens.place[padded, None]] = tokens.bos_id
        mask = np.arange(size) < len(positions)
        counts = (mask * (1 if tokens.weights is None else tokens.weights[padded])).astype(
            np.float32
        )
        return cls(tokens.ids[padded], before, padded, mask, counts, features)
