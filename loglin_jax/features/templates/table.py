"""What every table of weights has and does. A template has one table for each softmax it is in."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import Outputs, UnpaddedChunk
from loglin_jax.features.templates.attributes import Attribute
from loglin_jax.features.templates.contexts import Chain, Contexts, chain_of
from loglin_jax.settings.templates import Template
from loglin_jax.text.vocabulary import Tokens

# Adds a table's features to an unpadded chunk, given the number of the table's first weight.
Emitter = Callable[[UnpaddedChunk, int], None]
# What the tables have found out about one text, and share: chains' contexts, and caches' links.
TokenContexts = dict[Any, Any]


@dataclasses.dataclass
class Table(abc.ABC):
    name: str  # the template's
    template: Template
    level: str  # "class" or "word": the softmax that it is in
    contexts: Contexts
    outputs: Outputs
    stored: dict[str, Any] = dataclasses.field(default_factory=dict)  # arrays, and lists of text

    @property
    def chain(self) -> Chain:
        return chain_of(self.template)

    @property
    def target_name(self) -> str:
        return "class" if self.level == "class" else self.template.target

    @property
    def target(self) -> Attribute:
        return self.contexts.attributes[self.target_name]

    @abc.abstractmethod
    def learn(self, tokens: Tokens, known: TokenContexts) -> np.ndarray:
        """Finds the features in the training text. Returns their counts; ALWAYS if fixed."""

    @abc.abstractmethod
    def gather(self, parts: Sequence["TablePart"]) -> list[np.ndarray]:
        """Fills this table with features of others like it. Returns their new numbers."""

    def contexts_of(self, features: np.ndarray) -> np.ndarray | None:
        """Their numbers, if the table has numbered contexts."""
        return None

    def predicting(self, word: int) -> np.ndarray:
        """The features whose target is that very word."""
        return np.zeros(0, int)

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def emitter(self, tokens: Tokens, known: TokenContexts) -> Emitter:
        """Gets ready for a text."""

    @abc.abstractmethod
    def describe(self, features: np.ndarray) -> np.ndarray: ...


class TablePart(NamedTuple):
    """Some features of a table, on their way into another."""

    table: Table
    features: np.ndarray
    contexts: np.ndarray | None  # their contexts' numbers in the new index
