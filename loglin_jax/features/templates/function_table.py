"""Implements templates that call a user's function of both the history and the word."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.templates.attributes import spell
from loglin_jax.features.templates.contexts import histories
from loglin_jax.features.templates.table import Emitter, Selection, Table, TokenContexts
from loglin_jax.text.vocabulary import Tokens


class FunctionTable(Table):
    """Has a weight for each label that the function gave to a pair in the training text."""

    def __len__(self) -> int:
        return len(self.stored["labels"])

    def learn(self, tokens: Tokens, known: TokenContexts) -> np.ndarray:
        ask, words = self.contexts.functions[str(self.template.function)], self.target.labels
        pairs = zip(self._histories(tokens, np.arange(len(tokens))), tokens.ids, strict=True)
        counts = collections.Counter(label for h, word in pairs for label in ask(h, words[word]))
        labels = sorted(label for label in counts if counts[label] >= self.template.min_count)
        self.stored["labels"] = labels
        return np.array([counts[label] for label in labels], np.int32)

    def gather(self, selections: Sequence[Selection]) -> list[np.ndarray]:
        wanted = [
            [table.stored["labels"][k] for k in features] for table, features, _ in selections
        ]
        self.stored["labels"] = sorted(set().union(*wanted))
        number = {label: k for k, label in enumerate(self.stored["labels"])}
        return [np.array([number[label] for label in labels], int) for labels in wanted]

    def emitter(self, tokens: Tokens, known: TokenContexts) -> Emitter:
        ask = self.contexts.functions[str(self.template.function)]
        number = {label: k for k, label in enumerate(self.stored["labels"])}
        words = [self.target.labels[word] for word in self.outputs.word_in]

        def emit(unpadded: UnpaddedChunk, first: int) -> None:
            found = [
                (first + number[label], unpadded.base[i] + slot, value)
                for i, history in enumerate(self._histories(tokens, unpadded.positions))
                for slot in range(unpadded.low[i], unpadded.high[i])
                for label, value in ask(history, words[slot]).items()
                if label in number
            ]
            weight, cell, value = unpadded.entries.add(len(found))
            weight[:], cell[:], value[:] = np.array(found).reshape(-1, 3).T

        return emit

    def describe(self, features: np.ndarray) -> np.ndarray:
        return spell(self.stored["labels"], features, f"[{self.template.function} {{}}]")

    def _histories(self, tokens: Tokens, positions: np.ndarray) -> Iterator[tuple[str, ...]]:
        window, across_lines = self.template.window, self.template.across_lines
        return histories(tokens, positions, self.target.labels, window, across_lines)
