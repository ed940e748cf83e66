"""Implements caches, whose values say how much a word, or a class, has been used of late.

    value = ln(1 + scale · recent / expected ** rarity)

`recent` counts it in the window, after the template's context if there is one. `expected` is what
its frequency in training would give such a window.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from loglin_jax.features import keys
from loglin_jax.features.batching.columns import Arrays
from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.cutoffs import ALWAYS
from loglin_jax.features.templates.attributes import names_words
from loglin_jax.features.templates.contexts import fading
from loglin_jax.features.templates.table import Emitter, Table, TokenContexts, TokenLoop
from loglin_jax.formats.markers import ABSENT
from loglin_jax.runtime.compiled import NUMBERS_IN_LINE, compiled, prefetch
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.templates import Template
from loglin_jax.text.vocabulary import HistoryIndex, Tokens

LONGEST_FETCHED_WINDOW = 2048
# With a window of so many tokens for each class, a row of all classes is quicker than a list.
WINDOW_FOR_ROW = 1 / 8


class CacheTable(Table):
    """Has a weight for each label of the target, shared by the words that have that label."""

    has_fixed_features = True

    def __len__(self) -> int:
        return self.outputs.classes if self.level == "class" else len(self.target.labels)

    @classmethod
    def levels(cls, template: Template, factored: bool) -> list[str]:
        if template.target == "class":
            return ["class"]
        return ["class", "word"] if factored and template.with_class else ["word"]

    @property
    def token_loop(self) -> TokenLoop:
        return "cache"

    def is_consistent(self) -> bool:
        return self.stored["boost"].shape == (self._num_items,)

    def learn(self, tokens: Tokens, known: TokenContexts) -> np.ndarray:
        for name in self.template.attributes():
            ids, values = self.contexts.attributes[name].of
            if ids.shape[1] > 1 or values is not None:
                raise InputError(
                    f"Template {self.name}: {name} gives a word several labels or a real value, "
                    "which a cache cannot use. Use an attribute with one label, such as tagset."
                )
        counts = np.bincount(self._items(tokens), minlength=self._num_items)
        window = fading(self.template.window, self.template.half_life).sum()
        expected = window * np.maximum(counts, 1) / len(tokens)
        boost = self.template.scale / expected**self.template.rarity
        self.stored["boost"] = boost.astype(np.float32)
        return np.full(len(self), ALWAYS, np.int32)

    def grow(self, old: Self, weights: np.ndarray, cost: float) -> np.ndarray:
        """Gives each new word the boost of the rarest old one."""
        boost = old.stored["boost"]
        if self.level == "word":
            new_slots = self.outputs.slot_of[len(boost) :]
            boost = np.insert(boost, new_slots[0], np.full(len(new_slots), boost.max()))
        self.stored = {"boost": boost}
        return np.pad(weights, (0, len(self) - len(weights)))  # if each word has a weight

    def words(self) -> np.ndarray:
        return np.arange(len(self)) if names_words(self.target_name) else super().words()

    def emitter(self, tokens: Tokens, known: TokenContexts) -> Emitter:
        items = _kept(known, ("items", self.level), lambda: self._items(tokens))
        boost = self.stored["boost"]
        reach, history_index = tokens.reach(self.template.across_lines), tokens.history_index
        fade = fading(self.template.window, self.template.half_life)

        by_time = items if tokens.excluded is None else items[history_index.at_time]

        def emit_every_class(unpadded: UnpaddedChunk, first: int) -> None:
            firsts, (values,) = unpadded.caches.add(1)
            firsts[0], values[len(unpadded.positions) :] = first, 1
            _count_classes(
                unpadded.positions, items, reach, history_index, by_time, fade, boost, values
            )
            np.log(values, out=values)

        fills_row = not self.template.context and len(fade) >= len(boost) * WINDOW_FOR_ROW
        if self.level == "class" and fills_row:
            return emit_every_class

        weight_of = self.weight_of_item()
        time = history_index.time[:0] if tokens.excluded is None else history_index.time

        def links(within_class: bool) -> np.ndarray:
            name = "links", tuple(self.template.context), within_class
            return _kept(known, name, lambda: self._links(tokens, within_class))

        links(self.level == "word")  # now, while other threads get other tables ready

        def emit(unpadded: UnpaddedChunk, first: int) -> None:
            previous = links(self.level == "word" and not unpadded.every_word)
            found = _recent(unpadded.positions, previous, items, reach, time, fade, len(boost))
            base = unpadded.base if self.level == "word" else unpadded.class_base
            _, _, value = entries = unpadded.entries.add(len(found[0]))
            _as_entries(found, base, first, weight_of, boost, entries)
            np.log(value, out=value)

        return emit

    def weight_of_item(self) -> np.ndarray:
        """Returns the weight of each class, or of each slot; ABSENT if it has none."""
        if self.level == "word":
            return self.target.of.ids[self.outputs.word_in, 0]
        return np.arange(self._num_items, dtype=np.int32)

    def describe(self, features: np.ndarray) -> np.ndarray:
        context = " and ".join(f"{name} {offset} back" for name, offset in self.template.context)
        after = f" after the same {context}" if context else ""
        predicted = self.target.describe(self.target_name, features)
        return predicted + f" seen{after} within {self.template.window}"

    def _links(self, tokens: Tokens, within_class: bool) -> np.ndarray:
        """Returns for each token the last one with the same context, and perhaps the same class."""
        # A context that training never saw can still repeat, so these are numbered afresh.
        group = np.zeros(len(tokens), np.int32)
        for name, offset in self.template.context:
            attribute, before = self.contexts.attributes[name], tokens.back(offset)
            labels = np.where(before == ABSENT, ABSENT, attribute.of.ids[before, 0])
            group = keys.number(keys.pair(group, labels, len(attribute.labels)))[1]
        if within_class:
            group = keys.pair(group, self.outputs.class_of[tokens.ids], self.outputs.classes)
        return tokens.visible(keys.previous_equal(group))

    @property
    def _num_items(self) -> int:
        return self.outputs.classes if self.level == "class" else len(self.outputs.slot_of)

    def _items(self, tokens: Tokens) -> np.ndarray:
        """Returns what is counted: each token's class, or its word's slot."""
        return (self.outputs.class_of if self.level == "class" else self.outputs.slot_of)[
            tokens.ids
        ]


def _kept(known: TokenContexts, name: object, make: Callable[[], np.ndarray]) -> np.ndarray:
    return known[name] if name in known else known.setdefault(name, make())


@compiled
def _recent(
    positions: np.ndarray,
    previous: np.ndarray,
    items: np.ndarray,
    reach: np.ndarray,
    time: np.ndarray,
    fade: np.ndarray,
    num_items: int,
) -> Arrays:
    """Returns (token, item, faded count) over the earlier tokens of each token's group.

    `time` is empty if it is the same as position. Unsigned indices spare a check.
    """
    most = len(positions) * min(len(fade), num_items) + 1
    token, item = np.empty(most, np.int32), np.empty(most, np.int32)
    amount = np.empty(most, np.float32)
    place, size, fetched = np.full(num_items, -1, np.int32), 0, 0
    for i, position in enumerate(positions):
        # Each link would wait on memory, so the window is fetched first, once for a run of tokens.
        if not 0 <= position - fetched < NUMBERS_IN_LINE:
            fetched, back = position, min(len(fade), LONGEST_FETCHED_WINDOW, position)
            for at in range(position, position - back, -NUMBERS_IN_LINE):
                prefetch(previous, at), prefetch(items, at)
        token_start, now = size, time[position] if len(time) else position
        earlier, furthest = previous[position], min(reach[position], len(fade))
        while earlier != ABSENT:
            distance = now - (time[np.uint32(earlier)] if len(time) else earlier)
            if distance > furthest:
                break
            # Each is written and only then kept, since a branch could not be foreseen.
            seen, end = np.uint32(items[np.uint32(earlier)]), np.uint64(size)
            token[end], item[end], amount[end] = i, seen, 0
            is_new = place[seen] < token_start
            entry = place[seen] + is_new * (size - place[seen])
            amount[np.uint64(entry)] += fade[np.uint64(distance - 1)]
            place[seen], size, earlier = entry, size + is_new, previous[np.uint32(earlier)]
    return token[:size], item[:size], amount[:size]


@compiled
def _as_entries(
    found: Arrays,
    base: np.ndarray,
    first: int,
    weight_of: np.ndarray,
    boost: np.ndarray,
    out: Arrays,
) -> None:
    """Writes what `_recent` found as entries, whose values still lack their logarithm."""
    (token, items, recent), (weight, cell, value) = found, out
    for k, item in enumerate(items):
        weight[k], cell[k] = first + max(weight_of[item], 0), base[token[k]] + item
        value[k] = np.float32(1) + boost[item] * recent[k] if weight_of[item] != ABSENT else 1


@compiled
def _count_classes(
    positions: np.ndarray,
    classes: np.ndarray,
    reach: np.ndarray,
    history_index: HistoryIndex,
    by_time: np.ndarray,
    fade: np.ndarray,
    boost: np.ndarray,
    out: np.ndarray,
) -> None:
    """Writes 1 + boost × faded count for every class, sliding the window where it can."""
    recent, window = np.zeros(len(boost)), len(fade)
    decay = fade[1] if window > 1 else 1.0
    place, time, _ = history_index
    for i, position in enumerate(positions):
        now, on_line = time[position], place[position]
        # An excluded line does not advance `time`, so the window cannot slide past it.
        if (
            i > 0
            and position == positions[i - 1] + 1
            and now == time[position - 1] + 1
            and reach[position] > 0
        ):
            if reach[position] > window:
                oldest = (
                    classes[position - 1 - window]
                    if on_line > window
                    else by_time[now - 1 - window]
                )
                recent[oldest] -= fade[-1]
            recent *= decay
            recent[classes[position - 1]] += 1
        else:
            recent[:] = 0
            seen = min(reach[position], window)
            on_line = min(seen, on_line)
            for back in range(on_line):
                recent[classes[position - 1 - back]] += fade[back]
            # Unsigned indices spare the check for negative ones.
            for back in range(on_line, seen):
                recent[np.uint32(by_time[np.uint32(now - 1 - back)])] += fade[np.uint32(back)]
        for c in range(len(boost)):
            out[i, c] = 1 + boost[c] * recent[c]
