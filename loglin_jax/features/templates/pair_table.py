"""Implements n-grams, skips and triggers: a weight for each (context, target) that training saw."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.cutoffs import ALWAYS
from loglin_jax.features.templates import pair_listing
from loglin_jax.features.templates.attributes import names_words
from loglin_jax.features.templates.contexts import Chain, chain_of
from loglin_jax.features.templates.labelling import LabelIds
from loglin_jax.features.templates.table import Emitter, Selection, Table, TokenContexts, TokenLoop
from loglin_jax.formats.markers import ABSENT
from loglin_jax.settings.templates import Template
from loglin_jax.text.vocabulary import UNK_ID, Tokens

PAIRS_AT_ONCE = 1 << 23
# A context seen with this share of the classes gets a weight for all. Its row is then quicker to
# use whole, and can also say which classes do not follow.
WELL_FILLED = 1 / 8


class PairTable(Table):
    """Gives context c the features from starts[c] up to starts[c + 1], sorted by `targets`."""

    def __len__(self) -> int:
        return len(self.stored["targets"])

    @classmethod
    def levels(cls, template: Template, factored: bool) -> list[str]:
        if template.target == "class":
            return ["class"]
        if factored and template.with_class and template.target == "word":
            return ["class", "word"]
        return ["word"]

    @property
    def chain(self) -> Chain:
        return chain_of(self.template)

    @property
    def token_loop(self) -> TokenLoop | None:
        return None if self.template.history else "pairs"

    def is_consistent(self) -> bool:
        starts = self.stored["starts"]
        return starts[-1] == len(self) and len(starts) == self.contexts.size(self.chain) + 1

    def learn(self, tokens: Tokens, known: TokenContexts) -> np.ndarray:
        if self.level == "class":
            labels, size = self.outputs.class_of[:, None], self.outputs.classes
        elif self.target_name == "word":
            labels, size = self.outputs.slot_of[:, None], len(self.outputs.slot_of)
        else:
            labels, size = self.target.of.ids, len(self.target.labels)
        find = self.contexts.finder(self.chain, tokens, known)
        found, counts = _common_pairs(find, tokens.ids, labels, size, self.template.min_count)
        if not self.chain and self.target_name in ("word", "class"):
            found, counts = np.arange(size), np.full(size, ALWAYS, np.int32)
        elif self.level == "class":
            found, counts = _complete_rows(found, counts, size)
        self._store(found, size)
        return counts

    def gather(self, selections: Sequence[Selection]) -> list[np.ndarray]:
        size = len(self.target.labels)
        wanted = [
            keys.pair(np.asarray(contexts), table.stored["targets"][features], size)
            for table, features, contexts in selections
        ]
        found, numbers = keys.unite(wanted)
        self._store(found, size)
        return numbers

    def grow(self, old: Self, weights: np.ndarray, cost: float) -> np.ndarray:
        """Moves the targets to their words' new slots, and gives each new word a unigram."""
        self.stored = dict(old.stored)
        if self.target_name != "word":
            return weights
        slot_of = self.outputs.slot_of
        targets = self.stored["targets"] = slot_of[old.outputs.word_in][old.stored["targets"]]
        if self.chain:
            return weights
        new_slots = slot_of[len(old.outputs.slot_of) :]
        new_weight = weights[targets == slot_of[UNK_ID]].sum() - cost
        at = np.searchsorted(targets, new_slots[0])
        self.stored["targets"] = np.insert(targets, at, new_slots)
        self.stored["starts"] = np.array([0, len(self)], np.int32)
        return np.insert(weights, at, np.full(len(new_slots), new_weight))

    def _store(self, found: np.ndarray, size: int) -> None:
        contexts, targets = np.divmod(found, max(size, 1))
        lengths = np.bincount(contexts, minlength=self.contexts.size(self.chain))
        self.stored["starts"] = np.append(0, np.cumsum(lengths)).astype(np.int32)
        self.stored["targets"] = targets.astype(np.int32)

    def contexts_of(self, features: np.ndarray) -> np.ndarray:
        starts = self.stored["starts"]
        return np.searchsorted(starts, features.astype(starts.dtype), side="right") - 1

    def words(self) -> np.ndarray:
        if self.target_name == "word":
            return self.outputs.word_in[self.stored["targets"]]
        return self.stored["targets"] if names_words(self.target_name) else super().words()

    def emitter(self, tokens: Tokens, known: TokenContexts) -> Emitter:
        find = self.contexts.finder(self.chain, tokens, known)
        starts, targets = self.stored["starts"], self.stored["targets"]
        if self.target_name not in ("word", "class"):
            by_slot = self.target.of.take(self.outputs.word_in)
            labels, size = (by_slot.ids, by_slot.full_values()), len(self.target.labels)

        def emit(unpadded: UnpaddedChunk, first: int) -> None:
            here = find(unpadded.positions)
            runs = pair_listing.runs_of(here.ids, here.full_values(), starts)
            entries, rows, low, high = unpadded.entries, unpadded.rows, unpadded.low, unpadded.high
            if self.target_name not in ("word", "class"):
                out = entries.reserve((high - low)[runs[0]].sum() * labels[0].shape[1])
                rivals = low, high, unpadded.base
                entries.keep(
                    pair_listing.of_labels(runs, targets, first, *rivals, *labels, size, out)
                )
                return
            if self.level == "class":
                out = rows.reserve(len(runs[0]))
                rows.keep(pair_listing.take_rows(runs, first, unpadded.classes, out))
            else:
                pair_listing.narrow_to_rivals(runs, targets, low, high)
            base = unpadded.class_base if self.level == "class" else unpadded.base
            out = entries.add(pair_listing.total_length(runs))
            pair_listing.spell_out(runs, targets, first, base, out)

        return emit

    def describe(self, features: np.ndarray) -> np.ndarray:
        targets = self.stored["targets"][features]
        if self.target_name == "word":
            targets = self.outputs.word_in[targets]
        contexts = self.contexts.describe(self.chain, self.contexts_of(features))
        return contexts + self.target.describe(self.target_name, targets)


def _common_pairs(
    find: Callable[[np.ndarray], LabelIds],
    words: np.ndarray,
    labels: np.ndarray,
    size: int,
    least: int,
) -> keys.Tally:
    """Counts the keys of (context, label) that occur `least` times, in rounds if they are many."""
    pairs = len(words) * find(np.zeros(1, int)).ids.size * labels.shape[1]
    rounds, tallies = min(pairs // PAIRS_AT_ONCE + 1, size), []
    for turn in range(max(rounds, 1)):
        counted = labels if rounds < 2 else np.where(labels % rounds == turn, labels, ABSENT)
        positions = np.flatnonzero((counted != ABSENT).any(axis=1)[words])
        of_tokens = find(positions).ids[:, :, None], counted[words[positions], None]
        found, counts = keys.tally(keys.pair(*of_tokens, size))
        tallies.append(
            (found, counts) if least == 1 else (found[counts >= least], counts[counts >= least])
        )
    found, counts = map(np.concatenate, zip(*tallies, strict=True))
    order = slice(None) if rounds < 2 else np.argsort(found, kind="stable")
    return keys.Tally(found[order], counts[order])


def _complete_rows(found: np.ndarray, counts: np.ndarray, size: int) -> keys.Tally:
    filled = np.flatnonzero(np.bincount(found // size) >= max(size * WELL_FILLED, 2))
    every = keys.tally(np.append(found, filled[:, None] * size + np.arange(size))).keys
    every_count = np.zeros(len(every), np.int32)
    every_count[np.searchsorted(every, found)] = counts
    return keys.Tally(every, every_count)
