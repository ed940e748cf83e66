"""Tables with a weight for each (context, target) that training saw: n-grams, skips, triggers."""

from collections.abc import Callable, Sequence

import numpy as np

from loglin_jax.compiled import compiled, inlined
from loglin_jax.core.general import Entries, Rows
from loglin_jax.features import keys
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.cutoffs import ALWAYS
from loglin_jax.features.templates.attributes import names_words
from loglin_jax.features.templates.labelling import LabelIds
from loglin_jax.features.templates.table import Emitter, Table, TablePart, TokenContexts
from loglin_jax.text.vocabulary import ABSENT, Tokens

# A context seen with this share of the classes gets a weight for all. Its row is then quicker to
# use whole, and can also say which classes do not follow.
WELL_FILLED = 1 / 8
PAIRS_AT_ONCE = 1 << 23

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


class PairTable(Table):
    """Context c owns the features from starts[c] up to starts[c + 1], sorted by `targets`."""

    def __len__(self) -> int:
        return len(self.stored["targets"])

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

    def gather(self, parts: Sequence[TablePart]) -> list[np.ndarray]:
        size = len(self.target.labels)
        wanted = [
            keys.pair(np.asarray(contexts), table.stored["targets"][features], size)
            for table, features, contexts in parts
        ]
        found, numbers = keys.unite(wanted)
        self._store(found, size)
        return numbers

    def _store(self, found: np.ndarray, size: int) -> None:
        contexts, targets = np.divmod(found, max(size, 1))
        lengths = np.bincount(contexts, minlength=self.contexts.size(self.chain))
        self.stored["starts"] = np.append(0, np.cumsum(lengths)).astype(np.int32)
        self.stored["targets"] = targets.astype(np.int32)

    def contexts_of(self, features: np.ndarray) -> np.ndarray:
        starts = self.stored["starts"]
        return np.searchsorted(starts, features.astype(starts.dtype), side="right") - 1

    def predicting(self, word: int) -> np.ndarray:
        if not names_words(self.target_name):
            return super().predicting(word)
        label = self.outputs.slot_of[word] if self.target_name == "word" else word
        return np.flatnonzero(self.stored["targets"] == label)

    def emitter(self, tokens: Tokens, known: TokenContexts) -> Emitter:
        find = self.contexts.finder(self.chain, tokens, known)
        table = self.stored["starts"], self.stored["targets"]
        if self.target_name not in ("word", "class"):
            by_slot = self.target.of.take(self.outputs.word_in)
            labels, size = (by_slot.ids, by_slot.full_values()), len(self.target.labels)

        def emit(unpadded: UnpaddedChunk, first: int) -> None:
            here = find(unpadded.positions)
            active = here.ids, here.full_values()
            rivals = unpadded.low, unpadded.high, unpadded.base
            if self.level == "class":
                entries, rows = _class_features(*active, *table, first, unpadded.classes)
                unpadded.rows.append(Rows(*rows))
            elif self.target_name == "word":
                entries = _word_features(*active, *table, first, *rivals)
            else:
                entries = _label_features(*active, *table, first, *rivals, *labels, size)
            unpadded.entries.append(Entries(*entries))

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
    """The keys of (context, label) that occur so often. Many are counted a few labels at a time."""
    pairs = len(words) * find(np.zeros(1, int)).ids.size * labels.shape[1]
    parts, tallies = min(pairs // PAIRS_AT_ONCE + 1, size), []
    for part in range(max(parts, 1)):
        own = labels if parts < 2 else np.where(labels % parts == part, labels, ABSENT)
        positions = np.flatnonzero((own != ABSENT).any(axis=1)[words])
        of_tokens = find(positions).ids[:, :, None], own[words[positions], None]
        found, counts = keys.tally(keys.pair(*of_tokens, size))
        tallies.append(
            (found, counts) if least == 1 else (found[counts >= least], counts[counts >= least])
        )
    found, counts = map(np.concatenate, zip(*tallies, strict=True))
    order = slice(None) if parts < 2 else np.argsort(found, kind="stable")
    return keys.Tally(found[order], counts[order])


def _complete_rows(found: np.ndarray, counts: np.ndarray, size: int) -> keys.Tally:
    filled = np.flatnonzero(np.bincount(found // size) >= max(size * WELL_FILLED, 2))
    every = keys.tally(np.append(found, filled[:, None] * size + np.arange(size))).keys
    every_count = np.zeros(len(every), np.int32)
    every_count[np.searchsorted(every, found)] = counts
    return keys.Tally(every, every_count)


# Each loop takes `contexts` and `values`, [tokens, alternatives], and the table. It first finds the
# runs of features that fire, and then spells them out as (weight, cell, value).


@compiled
def _class_features(
    contexts: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    first: int,
    classes: int,
) -> tuple[Arrays, Arrays]:
    runs = np.zeros((*contexts.shape, 2), np.int32)
    (weight, token, value), size = _columns(contexts.size), 0
    for i in range(len(contexts)):
        for k in range(contexts.shape[1]):
            if contexts[i, k] >= 0:
                start, stop = starts[contexts[i, k]], starts[contexts[i, k] + 1]
                if stop - start < classes:
                    runs[i, k, 0], runs[i, k, 1] = start, stop
                else:
                    weight[size], token[size], value[size] = first + start, i, values[i, k]
                    size += 1
    base = (np.arange(len(contexts)) * classes).astype(np.int32)
    rows = weight[:size], token[:size], value[:size]
    return _spell_out(runs, values, targets, first, base), rows


@compiled
def _word_features(
    contexts: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    first: int,
    low: np.ndarray,
    high: np.ndarray,
    base: np.ndarray,
) -> Arrays:
    runs = np.zeros((*contexts.shape, 2), np.int32)
    # A loop of its own lets these reads from memory overlap.
    for i in range(len(contexts)):
        for k in range(contexts.shape[1]):
            if contexts[i, k] >= 0:
                runs[i, k, 0], runs[i, k, 1] = starts[contexts[i, k]], starts[contexts[i, k] + 1]
    for i in range(len(contexts)):
        for k in range(contexts.shape[1]):
            start = stop = first_at_least(targets, runs[i, k, 0], runs[i, k, 1], low[i])
            while stop < runs[i, k, 1] and targets[stop] < high[i]:
                stop += 1
            runs[i, k, 0], runs[i, k, 1] = start, stop
    return _spell_out(runs, values, targets, first, base)


@compiled
def _label_features(
    contexts: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    first: int,
    low: np.ndarray,
    high: np.ndarray,
    base: np.ndarray,
    labels: np.ndarray,
    label_values: np.ndarray,
    num_labels: int,
) -> Arrays:
    """Many words may share a label, so each rival looks its own up."""
    most = ((high - low) * (contexts >= 0).sum(axis=1)).sum() * labels.shape[1]
    (weight, cell, value), size = _columns(most + 1), np.uint64(0)
    # Where a label was last found. It holds for this context only if it lies in the context's run.
    place = np.full(num_labels + 1, -1, np.int32)
    for i in range(len(contexts)):
        for k in range(contexts.shape[1]):
            if contexts[i, k] < 0:
                continue
            start, stop = starts[contexts[i, k]], starts[contexts[i, k] + 1]
            if stop - start < 32 * (high[i] - low[i]):
                for feature in range(np.uint64(start), np.uint64(stop)):
                    place[np.uint32(targets[feature] + 1)] = feature
            else:
                for label in labels[low[i] : high[i]].ravel():
                    at = first_at_least(targets, start, stop, label)
                    if at < stop:
                        place[targets[at] + 1] = at
            for m in range(labels.shape[1]):
                # Each is written and only then kept, since a branch could not be foreseen.
                for slot in range(np.uint64(low[i]), np.uint64(high[i])):
                    at = place[np.uint32(labels[slot, m] + 1)]
                    weight[size], cell[size] = first + at, base[i] + np.int64(slot)
                    value[size] = values[i, k] * label_values[slot, m]
                    size += np.uint64((start <= at) & (at < stop))
    return weight[:size], cell[:size], value[:size]


@compiled
def _spell_out(
    runs: np.ndarray, values: np.ndarray, targets: np.ndarray, first: int, base: np.ndarray
) -> Arrays:
    (weight, cell, value), size = _columns((runs[:, :, 1] - runs[:, :, 0]).sum()), np.uint64(0)
    for i in range(len(runs)):
        for k in range(runs.shape[1]):
            # Unsigned indices spare the check for negative ones.
            for feature in range(np.uint64(runs[i, k, 0]), np.uint64(runs[i, k, 1])):
                weight[size], cell[size] = first + np.int64(feature), base[i] + targets[feature]
                value[size] = values[i, k]
                size += np.uint64(1)
    return weight, cell, value


@compiled
def _columns(size: int) -> Arrays:
    return np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.float32)


@inlined
def first_at_least(ordered: np.ndarray, start: int, stop: int, wanted: int) -> int:
    while start < stop:
        middle = (start + stop) >> 1
        if ordered[middle] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start
