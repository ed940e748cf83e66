"""Defines `Table`, of which each kind of template is one subclass, listed in `kinds.py`."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import Outputs, UnpaddedChunk
from loglin_jax.features.templates.attributes import Attribute
from loglin_jax.features.templates.contexts import Chain, Contexts
from loglin_jax.formats.markers import ABSENT
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.templates import Template
from loglin_jax.text.vocabulary import Tokens

# Adds a table's features to an unpadded chunk, given the number of the table's first weight.
Emitter = Callable[[UnpaddedChunk, int], None]
# What the tables have found out about one text, and share: chains' contexts, and caches' links.
TokenContexts = dict[Any, Any]
TokenLoop = Literal["pairs", "cache"]


@dataclasses.dataclass
class Table(abc.ABC):
    """A table holds the features of one template in one softmax.

    A subclass must write the four abstract methods. The other methods suit a table whose features
    are fixed, lie in the softmax of words, and do not depend on the size of the vocabulary.
    """

    name: str  # the template's
    template: Template
    level: str  # "class" or "word": the softmax that it is in
    contexts: Contexts
    outputs: Outputs
    stored: dict[str, Any] = dataclasses.field(default_factory=dict)  # arrays, and lists of text

    has_fixed_features: ClassVar[bool] = False  # whatever it stores

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of weights."""

    @abc.abstractmethod
    def learn(self, tokens: Tokens, known: TokenContexts) -> np.ndarray:
        """Finds the features in the training text, and returns their counts, or ALWAYS if fixed."""

    @abc.abstractmethod
    def emitter(self, tokens: Tokens, known: TokenContexts) -> Emitter:
        """Returns the function that lists the features which fire in any chunk of this text."""

    @abc.abstractmethod
    def describe(self, features: np.ndarray) -> np.ndarray:
        """Returns the names of these features, as an array of strings."""

    @classmethod
    def levels(cls, template: Template, factored: bool) -> list[str]:
        """Returns the softmaxes in which the template has a table, `class` before `word`."""
        return ["word"]

    @classmethod  # noqa: B027
    def check_template(cls, template: Template) -> None:
        """Raises InputError if a template that names this `kind` has fields that do not suit it."""

    def is_consistent(self) -> bool:
        """Returns whether the `stored` arrays, as read from a file, fit together."""
        return True

    def gather(self, selections: Sequence["Selection"]) -> list[np.ndarray]:
        """Fills this table with features of others like it, and returns their new numbers."""
        if selections[0].table.stored and not self.has_fixed_features:
            raise InputError(
                f"The template {self.name} cannot be cut or adapted. Give its class a `gather`."
            )
        self.stored = selections[0].table.stored
        return [selection.features for selection in selections]

    def grow(self, old: Self, weights: np.ndarray, cost: float) -> np.ndarray:
        """Fills this table from that of a smaller vocabulary, and returns the new weights.

        Each new word is in the class of `<unk>`, and should be `cost` nats less likely than it.
        """
        self.stored = dict(old.stored)
        return weights

    @property
    def token_loop(self) -> TokenLoop | None:
        """Returns the loop of `token_scores.py` that can score this table, if there is one."""
        return None

    @property
    def chain(self) -> Chain:
        """Returns the questions whose answers `contexts` must number for this table."""
        return ()

    def contexts_of(self, features: np.ndarray) -> np.ndarray | None:
        """Returns the number of each feature's context, or None if they are not numbered."""
        return None

    def words(self) -> np.ndarray:
        """Returns the word that each feature predicts, or ABSENT if its target is no one word."""
        return np.full(len(self), ABSENT, np.int32)

    @property
    def target_name(self) -> str:
        return "class" if self.level == "class" else self.template.target

    @property
    def target(self) -> Attribute:
        return self.contexts.attributes[self.target_name]


class Selection(NamedTuple):
    """A selection is some features of a table, on their way into another."""

    table: Table
    features: np.ndarray
    contexts: np.ndarray | None  # their contexts' numbers in the new index
