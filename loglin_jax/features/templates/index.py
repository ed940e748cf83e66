"""Indexes a model with any templates, by laying its tables end to end."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.batching.unpadded_chunks import Outputs
from loglin_jax.features.cutoffs import within_cap
from loglin_jax.features.interface import Classes, Mentions
from loglin_jax.features.spans import Span
from loglin_jax.features.templates.attributes import (
    Attribute,
    Attributes,
    grown_attribute,
    names_words,
)
from loglin_jax.features.templates.combining import combine
from loglin_jax.features.templates.contexts import Chain, Contexts, chain_name
from loglin_jax.features.templates.kinds import table_class
from loglin_jax.features.templates.labelling import LabelIds, Labeller
from loglin_jax.features.templates.table import Selection, Table, TokenContexts
from loglin_jax.formats.markers import ABSENT
from loglin_jax.runtime import threads
from loglin_jax.settings.config import Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.vocabulary import NgramList, Tokens

if TYPE_CHECKING:  # it imports JAX, which scoring a few lines should not wait for
    from loglin_jax.features.batching.packing import Packer


@dataclasses.dataclass
class TemplateIndex:
    config: Config
    contexts: Contexts
    outputs: Outputs
    tables: list[Table]
    word_counts: np.ndarray

    @classmethod
    def learn(
        cls, config: Config, corpus: Corpus, known: TokenContexts, attributes: Attributes
    ) -> "TemplateIndex":
        """Finds the features of the training text. `known` may be left holding its contexts."""
        contexts = Contexts(attributes, _history_functions(config))
        word_counts = np.bincount(corpus.train.ids, minlength=len(corpus.vocabulary))
        index = cls.empty(config, contexts, word_counts)
        train = corpus.train
        index.number_contexts(train, known)
        counts = index.each(lambda table: table.learn(train, known), index.tables, train)
        kept = within_cap(np.concatenate(counts), config.features.max_weights)
        if kept.all():
            return index
        known.clear()
        return cls.combined([(index, np.flatnonzero(kept))])[0]

    @classmethod
    def combined(
        cls, sources: Sequence[tuple["TemplateIndex", np.ndarray]]
    ) -> tuple["TemplateIndex", list[np.ndarray]]:
        """Returns an index of these sorted features of each source, and their numbers in it."""
        first = sources[0][0]
        contexts = Contexts(first.contexts.attributes, first.contexts.functions)
        index = cls.empty(first.config, contexts, first.word_counts)
        numbers = combine(
            index.tables, [list(source._selections(chosen)) for source, chosen in sources]
        )
        return index, [
            np.concatenate(
                [within + span.start for within, span in zip(by_table, index.spans, strict=True)]
            )
            for by_table in numbers
        ]

    def grown(
        self, weights: np.ndarray, corpus: Corpus, cost: float
    ) -> tuple["TemplateIndex", np.ndarray]:
        """Returns the index and the weights for a vocabulary that has more words after these.

        A new word joins the class and the clusters of `<unk>`, and is `cost` nats less likely.
        """
        words = corpus.vocabulary.words
        attributes = {
            name: grown_attribute(name, attribute, words, corpus.lexicon)
            for name, attribute in self.contexts.attributes.items()
        }
        contexts = self.contexts.grown(attributes, (table.chain for table in self.tables))
        added = len(words) - len(self.word_counts)
        counts = np.pad(self.word_counts, (0, added), constant_values=1)
        index = self.empty(self.config, contexts, counts)
        by_table = [
            table.grow(old, weights[span.start : span.stop], cost)
            for table, old, span in zip(index.tables, self.tables, self.spans, strict=True)
        ]
        return index, np.concatenate(by_table)

    def each(self, work: Callable[[Any], Any], items: Sequence[Any], tokens: Tokens) -> list[Any]:
        """Maps `work` over the items, on threads if the text is long and no user's code runs.

        A user's Python could not be interrupted on another thread.
        """
        if self.calls_user or len(tokens) < 10_000:
            return list(map(work, items))
        return list(threads.imap(work, items, lead=len(items)))

    def number_contexts(self, tokens: Tokens, known: TokenContexts) -> None:
        """Fills `known` on several threads, shorter chains before those that build on them."""
        chains = [table.chain for table in self.tables]
        for length in range(max(map(len, chains)) + 1):
            level = list(dict.fromkeys(chain[:length] for chain in chains if len(chain) >= length))
            self.each(lambda chain: self.contexts.finder(chain, tokens, known), level, tokens)

    def _selections(self, chosen: np.ndarray) -> Iterator[Selection]:
        for table, span in zip(self.tables, self.spans, strict=True):
            features = chosen[slice(*np.searchsorted(chosen, [span.start, span.stop]))] - span.start
            yield Selection(table, features, table.contexts_of(features))

    @classmethod
    def empty(cls, config: Config, contexts: Contexts, word_counts: np.ndarray) -> "TemplateIndex":
        outputs = Outputs.of(np.ascontiguousarray(contexts.attributes["class"].of.ids[:-1, 0]))
        tables: list[Table] = []
        for name, template in config.features.templates.items():
            kind = table_class(template.table_kind())
            for level in kind.levels(template, config.softmax.is_factored()):
                tables.append(kind(name, template, level, contexts, outputs))
        return cls(config, contexts, outputs, tables, word_counts)

    @functools.cached_property
    def spans(self) -> list[Span]:
        return Span.end_to_end((table.name, table.level, len(table)) for table in self.tables)

    @functools.cached_property
    def lookback(self) -> int:
        return max(table.template.lookback() for table in self.tables)

    @functools.cached_property
    def calls_user(self) -> bool:
        """Returns whether scoring calls a function of the user's."""
        return any(table.template.history or table.template.function for table in self.tables)

    @property
    def classes(self) -> Classes | None:
        names = self.contexts.attributes["class"].labels
        return Classes(names, self.outputs.class_of) if self.config.softmax.is_factored() else None

    @functools.cached_property
    def packer(self) -> "Packer":
        """Returns the packer that all texts share, so that they share compiled shapes too."""
        from loglin_jax.features.batching.packing import Packer

        return Packer.suited_to(self.outputs, self.word_counts)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves the packer out of a copy, since it holds a lock."""
        return {name: value for name, value in vars(self).items() if name != "packer"}

    def describe(self, span: Span, numbers: np.ndarray, words: Sequence[str]) -> np.ndarray:
        return self.tables[self.spans.index(span)].describe(numbers - span.start)

    def mentions(self, word: int) -> Mentions:
        attributes = {
            name: [labels[label] or "yes" for label in ids[word] if label != ABSENT]
            for name, (labels, (ids, _)) in self.contexts.attributes.items()
            if not names_words(name) and (name != "class" or self.classes)
        }
        predicting, conditioning = [], [np.zeros(0, int)]
        for table, span in zip(self.tables, self.spans, strict=True):
            predicting.append(np.flatnonzero(table.words() == word) + span.start)
            if (contexts := table.contexts_of(np.arange(span.size))) is not None:
                asks = self.contexts.asking_for(table.chain, word)
                conditioning.append(np.flatnonzero(asks[contexts]) + span.start)
        return Mentions(attributes, np.concatenate(predicting), np.concatenate(conditioning))

    def context_numbers(self) -> np.ndarray:
        """Returns each weight's context, numbered across tables. A cache or a function has one."""
        by_table, first = [], 0
        for table in self.tables:
            numbers = table.contexts_of(np.arange(len(table)))
            by_table.append(first + (np.zeros(len(table), int) if numbers is None else numbers))
            first += 1 if numbers is None else self.contexts.size(table.chain)
        return np.concatenate(by_table, dtype=np.int32)

    def words(self) -> np.ndarray:
        """Returns the word that each weight predicts, or ABSENT if its target is no one word."""
        return np.concatenate([table.words() for table in self.tables])

    def suffixes(self) -> np.ndarray:
        """Returns each n-gram's longest listed suffix. Any other weight is given itself."""
        suffix = np.arange(self.spans[-1].stop, dtype=np.int32)
        shorter: dict[tuple[Chain, str], tuple[np.ndarray, int]] = {}
        for table, span in zip(self.tables, self.spans, strict=True):
            if not span.ngram_order:
                continue
            chain, targets, size = table.chain, table.stored["targets"], len(table.target.labels)
            waiting = np.arange(span.size)
            contexts = np.asarray(table.contexts_of(waiting))
            shorter[chain, table.level] = keys.pair(contexts, targets, size), span.start
            while chain:
                contexts = self.contexts.tables[chain_name(chain)][contexts] // self.contexts.radix(
                    chain
                )
                chain = chain[:-1]
                listed, first = shorter.get((chain, table.level), (waiting[:0], 0))
                found = keys.find(listed, keys.pair(contexts, targets[waiting], size))
                suffix[span.start + waiting[found != ABSENT]] = first + found[found != ABSENT]
                waiting, contexts = waiting[found == ABSENT], contexts[found == ABSENT]
        return suffix

    def ngrams(self, chosen: np.ndarray) -> tuple[NgramList, np.ndarray]:
        """Returns those of these sorted features that are n-grams of words, and their numbers."""
        rows, numbers = [], []
        for (table, features, contexts), span in zip(
            self._selections(chosen), self.spans, strict=True
        ):
            if span.ngram_order and span.softmax == "word":
                words = np.full((len(features), self.config.features.order), ABSENT, np.int32)
                words[:, 0] = self.outputs.word_in[table.stored["targets"][features]]
                for chain, labels in self.contexts.answers(table.chain, np.asarray(contexts)):
                    words[:, len(chain)] = labels
                rows.append(words)
                numbers.append(features + span.start)
        return NgramList(np.concatenate(rows)), np.concatenate(numbers)

    def stored(self) -> dict[str, Any]:
        """Returns its arrays and lists of text, by name."""
        stored: dict[str, Any] = {"word_counts": self.word_counts}
        for name, (labels, (ids, values)) in self.contexts.attributes.items():
            stored |= {f"attribute/{name}/labels": list(labels), f"attribute/{name}/ids": ids}
            if values is not None:
                stored[f"attribute/{name}/values"] = values
        stored |= {f"context/{name}": x for name, x in sorted(self.contexts.tables.items())}
        stored |= {
            f"history/{name}": labels for name, labels in sorted(self.contexts.labels.items())
        }
        for table in self.tables:
            stored |= {f"table/{table.name}/{table.level}/{k}": x for k, x in table.stored.items()}
        return stored

    @classmethod
    def restore(cls, config: Config, stored: Mapping[str, Any]) -> "TemplateIndex":
        def under(start: str) -> dict[str, Any]:
            return {k.removeprefix(start): x for k, x in stored.items() if k.startswith(start)}

        attributes = {}
        for name in dict.fromkeys(key.split("/")[0] for key in under("attribute/")):
            arrays = under(f"attribute/{name}/")
            attributes[name] = Attribute(
                arrays["labels"], LabelIds(arrays["ids"], arrays.get("values"))
            )
        contexts = Contexts(
            attributes, _history_functions(config), under("context/"), under("history/")
        )
        index = cls.empty(config, contexts, stored["word_counts"])
        for table in index.tables:
            table.stored = under(f"table/{table.name}/{table.level}/")
        return index

    def is_consistent(self, num_words: int) -> bool:
        """Returns whether the arrays that were read from a file fit together."""
        return (
            len(self.word_counts) == num_words
            and all(len(x.of.ids) == num_words + 1 for x in self.contexts.attributes.values())
            and all(table.is_consistent() for table in self.tables)
        )


def _history_functions(config: Config) -> dict[str, Labeller]:
    names = (name for t in config.features.templates.values() for name in (t.history, t.function))
    return {name: Labeller.named(name) for name in names if name}
