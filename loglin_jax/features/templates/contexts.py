"""Numbers contexts, which are what features ask of the history.

A context is a chain of questions. Its number after each question is the place, in a sorted table,
of the key (its number so far, the answer). Templates that begin alike share their tables.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.templates import labelling
from loglin_jax.features.templates.attributes import Attribute, names_words, spell
from loglin_jax.features.templates.labelling import LabelIds, Labeller
from loglin_jax.formats.markers import ABSENT, BOS
from loglin_jax.runtime.compiled import compiled
from loglin_jax.settings.templates import Template
from loglin_jax.text.vocabulary import Tokens

TOKENS_IN_PIECE = 1 << 16


class Question(NamedTuple):
    kind: str  # "at" one offset, in a "bag" of recent words, or to a "history" function
    name: str  # of the attribute or the function
    distance: int
    across_lines: bool = False
    half_life: float | None = None


Chain = tuple[Question, ...]


def chain_of(template: Template) -> Chain:
    chain = [Question("at", name, offset) for name, offset in template.context]
    reach = template.window, template.across_lines
    if template.bag:
        chain.append(Question("bag", template.bag, *reach, template.half_life))
    if template.history:
        chain.append(Question("history", template.history, *reach))
    return tuple(chain)


def chain_name(chain: Chain) -> str:
    """Returns the chain's name in a model file."""
    return ",".join(":".join(map(str, question)) for question in chain)


def fading(window: int, half_life: float | None) -> np.ndarray:
    """Returns what a word counts for at each distance from 1 to `window`."""
    return 0.5 ** (np.arange(window) / (half_life or np.inf))


def histories(
    tokens: Tokens, positions: np.ndarray, words: Sequence[str], window: int, across_lines: bool
) -> Iterator[tuple[str, ...]]:
    """Yields what a user's function sees: the latest words, after `<s>` if there are no more."""
    reach = tokens.reach(across_lines)
    for position in positions.tolist():
        recent = tokens.ids[
            tokens.history_index.history(position, min(reach[position], window))
        ].tolist()
        history = tuple(map(words.__getitem__, recent))
        yield (BOS, *history) if len(history) < window else history


@dataclasses.dataclass
class Contexts:
    attributes: Mapping[str, Attribute]
    functions: Mapping[str, Labeller]  # those of the history, as they were when it was made
    tables: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # sorted keys
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # of history functions

    def size(self, chain: Chain) -> int:
        return len(self.tables[chain_name(chain)]) if chain else 1

    def number(self, chain: Chain, tokens: Tokens, known: dict[Any, Any]) -> LabelIds:
        """Returns [tokens, alternatives] each token's contexts. The first text fills the table.

        `known` keeps the answers for this text.
        """
        if chain in known:
            return known[chain]
        if not chain:
            return known.setdefault(chain, LabelIds(np.zeros((len(tokens), 1), np.int32)))
        name, so_far = chain_name(chain), self.number(chain[:-1], tokens, known)
        wanted, values = cross(so_far, self._ask(chain, tokens), self.radix(chain))
        if name in self.tables:
            ids = keys.find(self.tables[name], wanted.ravel())
        else:
            (self.tables[name], _), ids = keys.number(wanted.ravel())
        return known.setdefault(chain, LabelIds(ids.reshape(wanted.shape), values))

    def finder(
        self, chain: Chain, tokens: Tokens, known: dict[Any, Any]
    ) -> Callable[[np.ndarray], LabelIds]:
        """Returns a function from positions to their contexts, as `number` gives them.

        A bag's contexts are found on demand, since they are too many to keep for a whole text.
        """
        if not (chain and chain[-1].kind == "bag"):
            return self.number(chain, tokens, known).take
        name = chain_name(chain)
        size = self.radix(chain)
        so_far = self.number(chain[:-1], tokens, known)
        labels = self.attributes[chain[-1].name].of

        def wanted(positions: np.ndarray) -> LabelIds:
            return cross(
                so_far.take(positions), _bag(labels, size, tokens, positions, chain[-1]), size
            )

        if name not in self.tables:
            pieces = np.array_split(np.arange(len(tokens)), len(tokens) // TOKENS_IN_PIECE + 1)
            found = [keys.distinct(wanted(positions).ids.ravel()) for positions in pieces]
            self.tables[name] = keys.distinct(np.concatenate(found))
        if len(chain) == 1:  # then each label is a context, and needs no search
            numbers = keys.find(self.tables[name], labels.ids.ravel()).reshape(labels.ids.shape)
            numbered = LabelIds(numbers, labels.values)
            return lambda positions: _bag(numbered, size, tokens, positions, chain[-1])

        def find(positions: np.ndarray) -> LabelIds:
            ids, values = wanted(positions)
            return LabelIds(keys.find(self.tables[name], ids.ravel()).reshape(ids.shape), values)

        return find

    def grown(self, attributes: Mapping[str, Attribute], chains: Iterable[Chain]) -> "Contexts":
        """Returns the contexts of these chains, for the attributes of a larger vocabulary.

        `<s>` is numbered after the words, so it moves. The keys stay in order.
        """
        old_bos, new_bos = (len(x["word"].labels) - 1 for x in (self.attributes, attributes))
        tables = dict(self.tables)
        for chain in {whole[: k + 1] for whole in chains for k in range(len(whole))}:
            name, last = chain_name(chain), chain[-1]
            if name in tables and last.kind != "history" and names_words(last.name):
                shorter, word = np.divmod(tables[name], old_bos + 1)
                tables[name] = shorter * (new_bos + 1) + np.where(word == old_bos, new_bos, word)
        return Contexts(attributes, self.functions, tables, self.labels)

    def answers(self, chain: Chain, numbers: np.ndarray) -> Iterator[tuple[Chain, np.ndarray]]:
        """Yields, from the last question back, the chain up to it and these contexts' answers."""
        for length in range(len(chain), 0, -1):
            start = chain[:length]
            numbers, labels = np.divmod(self.tables[chain_name(start)][numbers], self.radix(start))
            yield start, labels

    def asking_for(self, chain: Chain, word: int) -> np.ndarray:
        """Marks the chain's contexts that name this very word."""
        marks = np.zeros(self.size(chain), bool)
        for start, labels in self.answers(chain, np.arange(len(marks))):
            if start[-1].kind != "history" and names_words(start[-1].name):
                marks |= labels == word
        return marks

    def describe(self, chain: Chain, numbers: np.ndarray) -> np.ndarray:
        """Returns contexts as they stand in text, with `_` for a skipped word, and a last space."""
        places: dict[int, np.ndarray] = {}
        spelt = np.full(len(numbers), "", object)
        for start, labels in self.answers(chain, numbers):
            kind, name, distance, *_ = start[-1]
            if kind == "history":
                spelt += spell(self.labels[chain_name(start)], labels, f"({name} {{}}) ")
            elif kind == "bag":
                spelt += (
                    "(" + self.attributes[name].describe(name, labels) + f" within {distance}) "
                )
            else:
                label = self.attributes[name].describe(name, labels)
                places[distance] = label + places.get(distance, "")
        for offset in range(max(places, default=0), 0, -1):
            spelt += places.get(offset, "_") + " "
        return spelt

    def radix(self, chain: Chain) -> int:
        """Returns how many answers the chain's last question has."""
        kind, name, *_ = chain[-1]
        labels = (
            self.labels[chain_name(chain)] if kind == "history" else self.attributes[name].labels
        )
        return len(labels)

    def _ask(self, chain: Chain, tokens: Tokens) -> LabelIds:
        kind, name, distance, across_lines, _ = chain[-1]
        if kind == "history":
            words, everywhere = self.attributes["word"].labels, np.arange(len(tokens))
            seen = histories(tokens, everywhere, words, distance, across_lines)
            answers = [self.functions[name](history) for history in seen]
            labels = self.labels.setdefault(chain_name(chain), labelling.distinct_labels(answers))
            return labelling.code(answers, labels)
        if kind == "bag":
            everywhere = np.arange(len(tokens))
            return _bag(self.attributes[name].of, self.radix(chain), tokens, everywhere, chain[-1])
        before = tokens.back(distance)
        answer = self.attributes[name].of.take(before)
        answer.ids[before == ABSENT] = ABSENT
        return answer


def cross(first: LabelIds, second: LabelIds, second_size: int) -> LabelIds:
    """Returns the keys of all pairs of each token's alternatives, with their values' products."""
    shape = len(first.ids), first.ids.shape[1] * second.ids.shape[1]
    paired = keys.pair(first.ids[:, :, None], second.ids[:, None, :], second_size).reshape(shape)
    if first.values is None and (second.values is None or first.ids.shape[1] == 1):
        return LabelIds(paired, second.values)
    products = first.full_values()[:, :, None] * second.full_values()[:, None, :]
    return LabelIds(paired, products.reshape(shape))


def _bag(
    labels: LabelIds, num_labels: int, tokens: Tokens, positions: np.ndarray, question: Question
) -> LabelIds:
    """Returns the labels of the last few tokens. Each counts once, where it last stood."""
    shape = len(positions), question.distance, labels.ids.shape[1]
    ids, no_values = np.empty(shape, np.int32), np.zeros((0, 0), np.float32)
    values = np.ones(shape if labels.values is not None else (0, 0, 0), np.float32)
    text = tokens.ids, tokens.reach(question.across_lines), *tokens.history_index
    label_values = no_values if labels.values is None else labels.full_values()
    _fill_bags(
        np.ascontiguousarray(labels.ids), label_values, num_labels, *text, positions, ids, values
    )
    by_token = ids.reshape(len(positions), shape[1] * shape[2])
    fade = np.repeat(fading(question.distance, question.half_life), shape[2])
    if labels.values is not None:
        return LabelIds(by_token, (values.reshape(by_token.shape) * fade).astype(np.float32))
    return LabelIds(by_token, fade.astype(np.float32) if question.half_life else None)


@compiled
def _fill_bags(
    labels: np.ndarray,
    label_values: np.ndarray,
    num_labels: int,
    words: np.ndarray,
    reach: np.ndarray,
    place: np.ndarray,
    time: np.ndarray,
    at_time: np.ndarray,
    positions: np.ndarray,
    ids: np.ndarray,
    values: np.ndarray,
) -> None:
    last_taken_by = np.full(num_labels + 1, ABSENT, np.int32)  # the first place is ABSENT's
    for i, position in enumerate(positions):
        seen = min(reach[position], ids.shape[1])
        for back in range(seen):
            on_line = back < place[position]
            earlier = (
                position - 1 - back if on_line else at_time[np.uint32(time[position] - 1 - back)]
            )
            word = np.uint32(words[np.uint32(earlier)])
            for k in range(labels.shape[1]):
                label = labels[word, k]
                ids[i, back, k] = ABSENT if last_taken_by[np.uint32(label + 1)] == i else label
                last_taken_by[np.uint32(label + 1)] = i
                if len(values):
                    values[i, back, k] = label_values[word, k]
        ids[i, seen:] = ABSENT
