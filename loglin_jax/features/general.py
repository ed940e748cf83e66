"""The index of a model with any templates: its tables end to end, and chunks of a text."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from loglin_jax.config import Config
from loglin_jax.core import general
from loglin_jax.features import chunks
from loglin_jax.features.attributes import Attribute, build_attributes
from loglin_jax.features.caches import CacheTable
from loglin_jax.features.chunks import Draft, Fired, Outputs, Packer
from loglin_jax.features.contexts import Contexts
from loglin_jax.features.cutoffs import within_cap
from loglin_jax.features.functions import Coded
from loglin_jax.features.pair_functions import FunctionTable
from loglin_jax.features.pairs import PairTable
from loglin_jax.features.tables import Known, Table
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.vocabulary import Tokens


@dataclasses.dataclass
class GeneralIndex:
    contexts: Contexts
    outputs: Outputs
    tables: list[Table]
    word_counts: np.ndarray

    @classmethod
    def learn(cls, config: Config, corpus: Corpus, known: Known) -> "GeneralIndex":
        """Finds the features of the training text. `known` is left holding its contexts."""
        names = [name for t in config.features.templates.values() for name in t.attributes()]
        contexts = Contexts(build_attributes(names, corpus, config.softmax.classes))
        word_counts = np.bincount(corpus.train.ids, minlength=len(corpus.vocabulary))
        index = cls._empty(config, contexts, word_counts)
        counts = [table.learn(corpus.train, known) for table in index.tables]
        marks = within_cap(counts, config.features.max_weights)
        for table, kept in zip(index.tables, marks, strict=True):
            if not kept.all():
                table.keep(kept)
        return index

    @classmethod
    def _empty(cls, config: Config, contexts: Contexts, word_counts: np.ndarray) -> "GeneralIndex":
        outputs = Outputs.of(np.ascontiguousarray(contexts.attributes["class"].of.ids[:-1, 0]))
        tables: list[Table] = []
        for name, template in config.features.templates.items():
            kind = (
                CacheTable if template.cache else FunctionTable if template.function else PairTable
            )
            for level in template.levels(factored=config.softmax.classes > 1):
                tables.append(kind(name, template, level, contexts, outputs))
        return cls(contexts, outputs, tables, word_counts)

    @property
    def spans(self) -> list[tuple[str, int]]:
        return [(table.name, len(table)) for table in self.tables]

    @functools.cached_property
    def firsts(self) -> list[int]:
        """The number of each table's first weight."""
        return np.cumsum([0, *map(len, self.tables[:-1])]).tolist()

    @functools.cached_property
    def packer(self) -> Packer:
        """Shared by all the texts that are scored, so that they share compiled shapes too."""
        return Packer.suited_to(self.outputs, self.word_counts)

    def describe(self, feature: int, words: Sequence[str]) -> tuple[str, str]:
        place = int(np.searchsorted(self.firsts, feature, side="right")) - 1
        return self.tables[place].name, self.tables[place].describe(feature - self.firsts[place])

    def log_probs(self, weights: jax.Array, tokens: Tokens) -> np.ndarray:
        return IndexedText(self, tokens).log_probs(weights)

    def fired(self, tokens: Tokens, position: int) -> Fired:
        return chunks.fired(next(IndexedText(self, tokens).chunks(np.array([position]))))

    def stored(self) -> dict[str, Any]:
        """Arrays and lists of text, by name."""
        stored: dict[str, Any] = {"word_counts": self.word_counts}
        for name, (labels, (ids, values)) in self.contexts.attributes.items():
            stored |= {f"attribute/{name}/labels": list(labels), f"attribute/{name}/ids": ids}
            if values is not None:
                stored[f"attribute/{name}/values"] = values
        stored |= {f"context/{name}": table for name, table in self.contexts.tables.items()}
        stored |= {f"history/{name}": labels for name, labels in self.contexts.labels.items()}
        for table in self.tables:
            stored |= {f"table/{table.name}/{table.level}/{k}": x for k, x in table.stored.items()}
        return stored

    @classmethod
    def restore(cls, config: Config, stored: Mapping[str, Any]) -> "GeneralIndex":
        def under(start: str) -> dict[str, Any]:
            return {k.removeprefix(start): x for k, x in stored.items() if k.startswith(start)}

        attributes = {}
        for name in dict.fromkeys(key.split("/")[0] for key in under("attribute/")):
            parts = under(f"attribute/{name}/")
            attributes[name] = Attribute(parts["labels"], Coded(parts["ids"], parts.get("values")))
        contexts = Contexts(attributes, under("context/"), under("history/"))
        index = cls._empty(config, contexts, stored["word_counts"])
        for table in index.tables:
            table.stored = under(f"table/{table.name}/{table.level}/")
        return index


class IndexedText:
    """A text whose contexts have been looked up, ready to give a chunk for any of its tokens."""

    def __init__(self, index: GeneralIndex, tokens: Tokens, known: Known | None = None) -> None:
        self.index, self.tokens = index, tokens
        known = known or {}
        self._emitters = [table.emitter(tokens, known) for table in index.tables]

    def chunks(
        self, positions: np.ndarray | None = None, packer: Packer | None = None
    ) -> Iterator[general.Chunk]:
        """JAX works in the background, so each is built while the last is being computed."""
        positions = np.arange(len(self.tokens)) if positions is None else positions
        packer = packer or self.index.packer
        for start in range(0, len(positions), packer.room):
            some = positions[start : start + packer.room]
            draft = Draft(self.tokens, some, self.index.outputs, packer.room)
            for emit, first in zip(self._emitters, self.index.firsts, strict=True):
                emit(draft, first)
            yield packer.pack(draft)

    def log_probs(self, weights: jax.Array) -> np.ndarray:
        with jax.enable_x64(weights.dtype == np.float64):
            parts = [general.log_probs(weights, chunk) for chunk in self.chunks()]
        return np.concatenate(parts, dtype=np.float64)[: len(self.tokens)]
