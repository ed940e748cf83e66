"""Scores a few tokens straight from the tables, in one compiled loop.

A chunk costs some calls of NumPy for each table, however few its tokens. So here the tables are
described as data, and a loop goes through them token by token. Tests hold the two equal. Without
this loop, the benchmark's `score_rich` takes 57 times as long for `advance`, 4 times for
`advance_batch` and 15 times for `generate`.
"""

from typing import Any

import numpy as np

from loglin_jax.features.batching.unpadded_chunks import UnpaddedChunk
from loglin_jax.features.templates.contexts import Chain, chain_name, fading
from loglin_jax.features.templates.index import TemplateIndex
from loglin_jax.features.templates.labelling import LabelIds
from loglin_jax.features.templates.pair_listing import first_at_least
from loglin_jax.formats.markers import ABSENT
from loglin_jax.runtime.compiled import (
    NUMBERS_IN_LINE,
    ArrayList,
    array_at,
    inlined,
    prefetch,
    without_allocation,
)
from loglin_jax.text.vocabulary import Tokens

TOKENS_TOGETHER = 32
LONGEST_FETCHED_ROW = 320
# A field that is named after an array holds that array's number in the list. `labels` and `values`
# are those of an attribute, and have `width` for each word.
_LABELS = "labels values width"
_QUESTION, _PAIRS, _CACHE = (
    np.dtype([(name, np.int64) for name in fields.split()])
    for fields in (
        f"{_LABELS} before distance is_bag across_lines fade keys radix",
        f"{_LABELS} question first of_classes starts targets",
        "labels first of_classes across_lines fade boost context",
    )
)


class TokenScorer:
    """Scores by an index whose tables all have a `token_loop`."""

    def __init__(self, index: TemplateIndex, weights: np.ndarray) -> None:
        self._index, self._arrays = index, list[np.ndarray]()
        self._questions: dict[Chain, Any] = {(): np.zeros((), _QUESTION).item()}
        self._widths: dict[Chain, int] = {(): 1}  # the most contexts that a token can have in each
        rows: dict[Any, list[Any]] = {"pairs": [], "cache": []}
        make_row: dict[Any, Any] = {"pairs": self._pairs, "cache": self._cache}
        for table, span in zip(index.tables, index.spans, strict=True):
            rows[table.token_loop].append(make_row[table.token_loop](table, span.start))
        self._listed, outputs = ArrayList(self._arrays), index.outputs
        self._most_labels = max(len(each.labels) for each in index.contexts.attributes.values())
        self._most_contexts = sum(self._widths.values())
        self._model = (
            self._listed.places,
            np.array(list(self._questions.values()), _QUESTION),
            np.array(rows["pairs"], _PAIRS),
            np.array(rows["cache"], _CACHE),
            np.asarray(np.ascontiguousarray(weights).data.toreadonly()),
            np.array([outputs.slot_of, outputs.class_of], np.int32),
        )

    def scores(self, tokens: Tokens, chunk: UnpaddedChunk) -> np.ndarray:
        """Returns θ·f of each of the chunk's cells, plus any offsets."""
        cells = np.zeros(chunk.first_word_cell + chunk.word_cells)
        if chunk.offsets is not None:
            cells += chunk.offsets
        text = tokens.ids, tokens.place, tokens.depth, tokens.bos, tokens.bos_id
        rivals = chunk.positions, chunk.low, chunk.high, chunk.base, chunk.classes
        most = self._most_contexts * min(len(chunk.positions), TOKENS_TOGETHER)
        bounds = np.zeros(len(self._questions) + 1, int)
        (owners, contexts, places) = np.empty((3, most), int)
        listed = bounds, owners, contexts, np.empty(most), places
        _add_scores(*self._model, text, rivals, cells, listed, np.zeros(self._most_labels + 1))
        return cells

    def _add(self, array: Any, kind: type) -> int:
        self._arrays.append(np.ascontiguousarray(array, kind))
        return len(self._arrays) - 1

    def _labels(self, of: LabelIds | None) -> tuple[int, int, int]:
        if of is None:
            return 0, 0, 0
        return self._add(of.ids, np.int32), self._add(of.full_values(), np.float32), of.ids.shape[1]

    def _question(self, chain: Chain) -> int:
        """Returns the number of the chain's last question, adding any questions that are new."""
        if chain not in self._questions:
            before, contexts = self._question(chain[:-1]), self._index.contexts
            kind, name, distance, across_lines, half_life = chain[-1]
            labels, is_bag = self._labels(contexts.attributes[name].of), kind == "bag"
            self._questions[chain] = (
                *labels,
                *(before, distance, is_bag, across_lines),
                self._add(fading(distance, half_life), np.float64),
                self._add(contexts.tables[chain_name(chain)], np.int64),
                contexts.radix(chain),
            )
            self._widths[chain] = self._widths[chain[:-1]] * labels[2] * (distance if is_bag else 1)
        return list(self._questions).index(chain)

    def _pairs(self, table: Any, first: int) -> tuple[int, ...]:
        by_label = table.target_name not in ("word", "class")
        labels = table.target.of.take(self._index.outputs.word_in) if by_label else None
        return (
            *self._labels(labels),
            *(self._question(table.chain), first, table.level == "class"),
            self._add(table.stored["starts"], np.int32),
            self._add(table.stored["targets"], np.int32),
        )

    def _cache(self, table: Any, first: int) -> tuple[int, ...]:
        template, attributes = table.template, self._index.contexts.attributes
        context = [(self._add(attributes[k].of.ids, np.int32), x) for k, x in template.context]
        return (
            self._add(table.weight_of_item(), np.int32),
            *(first, table.level == "class", template.across_lines),
            self._add(fading(template.window, template.half_life), np.float64),
            self._add(table.stored["boost"], np.float32),
            self._add(context, np.int64),
        )


@without_allocation
def _add_scores(
    arrays: np.ndarray,
    questions: np.ndarray,
    pair_tables: np.ndarray,
    caches: np.ndarray,
    weights: np.ndarray,
    items: np.ndarray,
    text: Any,
    chunk: Any,
    cells: np.ndarray,
    listed: Any,
    amounts: np.ndarray,
) -> None:
    """Adds θ·f to the cells. A few tokens go through a table together, so their reads overlap.

    The contexts of question q are `listed` from bounds[q] up to bounds[q + 1]. `amounts` stays 0.
    """
    (positions, low, high, base, classes), (bounds, tokens, contexts, values, _) = chunk, listed
    for first in range(0, len(positions), TOKENS_TOGETHER):
        bounds[1] = min(TOKENS_TOGETHER, len(positions) - first)
        for k in range(bounds[1]):
            tokens[k], contexts[k], values[k] = first + k, 0, 1
        for number in range(1, len(questions)):
            end = _ask(arrays, questions[number], text, positions, listed, bounds[number], amounts)
            keys = array_at(arrays, questions[number].keys, np.int64)
            bounds[number + 1] = _keep_known(keys, listed, bounds[number], end)
        for table in pair_tables:
            starts = array_at(arrays, table.starts, np.int32)
            targets, of_table = array_at(arrays, table.targets, np.int32), weights[table.first :]
            for k in range(bounds[table.question], bounds[table.question + 1]):
                start, stop = starts[contexts[k]], starts[contexts[k] + 1]
                prefetch(targets, (start + stop) >> 1)
                fetched = min(stop, start + (LONGEST_FETCHED_ROW if table.of_classes else 1))
                for ahead in range(start, fetched, NUMBERS_IN_LINE):
                    prefetch(of_table, ahead)
            for k in range(bounds[table.question], bounds[table.question + 1]):
                i, start, stop = tokens[k], starts[contexts[k]], starts[contexts[k] + 1]
                run, of_run, value = targets[start:stop], of_table[start:], values[k]
                of_words = cells[base[i] + low[i] : base[i] + high[i]]
                if table.of_classes and stop - start == classes:
                    _add_row(cells[i * classes : (i + 1) * classes], of_run, value)
                elif table.of_classes:
                    _add_run(cells[i * classes : (i + 1) * classes], 0, run, of_run, value)
                elif not table.width:
                    _add_run(of_words, low[i], run, of_run, value)
                else:
                    _add_by_label(of_words, low[i], run, of_run, value, arrays, table, amounts)
    for i, at in enumerate(positions):
        for cache in caches:
            start = i * classes if cache.of_classes else base[i] + low[i]
            scores = cells[start : start + (classes if cache.of_classes else high[i] - low[i])]
            lowest, item_of = (0, items[1]) if cache.of_classes else (low[i], items[0])
            _add_cache(scores, lowest, item_of, arrays, cache, weights, text, at, amounts)


@without_allocation
def _ask(
    arrays: np.ndarray,
    question: Any,
    text: Any,
    positions: np.ndarray,
    listed: Any,
    end: int,
    is_taken: np.ndarray,
) -> int:
    """Lists from `end` on the key of each context so far with each answer. Returns the end."""
    (ids, place, depth, _, _), (bounds, tokens, keys, values, _) = text, listed
    labels = array_at(arrays, question.labels, np.int32)
    label_values = array_at(arrays, question.values, np.float32)
    fade = array_at(arrays, question.fade, np.float64)
    for before in range(bounds[question.before], bounds[question.before + 1]):
        at, seen = positions[tokens[before]], 1
        if question.is_bag:
            seen = min(depth[at] if question.across_lines else place[at], question.distance)
        for back in range(seen):
            word = ids[at - 1 - back] if question.is_bag else _back(text, at, question.distance)
            for k in range(word * question.width, (word + 1) * question.width):
                if word != ABSENT and labels[k] != ABSENT and not is_taken[labels[k]]:
                    is_taken[labels[k]] = question.is_bag  # a bag has each where it last stood
                    tokens[end] = tokens[before]
                    keys[end] = keys[before] * question.radix + labels[k]
                    values[end] = values[before] * label_values[k] * fade[back]
                    end += 1
        for back in range(seen if question.is_bag else 0):
            for k in range(question.width):
                is_taken[labels[ids[at - 1 - back] * question.width + k]] = 0
    return end


@without_allocation
def _keep_known(table: np.ndarray, listed: Any, start: int, end: int) -> int:
    """Turns those keys into their places in the table, and drops any others. Returns the end."""
    (_, tokens, keys, values, places), left = listed, len(table)
    wanted, found = keys[start:end], places[start:end]
    found[:] = 0
    while left > 1:  # all the binary searches go in step, and without a branch
        half = left >> 1
        for k in range(len(wanted)):
            found[k] += half * (table[np.uint64(found[k] + half)] <= wanted[k])
        left -= half
    kept = start
    for k in range(start, end):
        if left and table[places[k]] == keys[k]:
            tokens[kept], keys[kept], values[kept] = tokens[k], places[k], values[k]
            kept += 1
    return kept


@inlined
def _back(text: Any, at: int, offset: int) -> int:
    """Returns the word so far before a token, as `Tokens.back` does."""
    ids, place, depth, bos, bos_id = text
    if place[at] >= offset:
        return ids[at - offset]
    return bos_id if place[at] == offset - 1 and (bos or depth[at] >= offset) else ABSENT


@without_allocation
def _add_run(
    scores: np.ndarray, low: int, targets: np.ndarray, weights: np.ndarray, value: float
) -> None:
    """Adds a run's weights to the `scores`, which are those of the targets from `low` on."""
    start = first_at_least(targets, 0, len(targets), low) if low else 0
    last = start + len(scores) - 1
    if last < len(targets) and targets[last] == low + len(scores) - 1:  # it has them all
        return _add_row(scores, weights[start:], value)
    for at in range(np.uint64(start), np.uint64(len(targets))):
        if targets[at] >= low + len(scores):
            break
        scores[np.uint32(targets[at] - low)] += weights[at] * value


@without_allocation
def _add_row(scores: np.ndarray, weights: np.ndarray, value: float) -> None:
    for k in range(len(scores)):
        scores[k] += weights[k] * value


@without_allocation
def _add_by_label(
    scores: np.ndarray,
    low: int,
    targets: np.ndarray,
    weights: np.ndarray,
    value: float,
    arrays: np.ndarray,
    table: Any,
    by_label: np.ndarray,
) -> None:
    labels = array_at(arrays, table.labels, np.int32)[low * table.width :]
    label_values = array_at(arrays, table.values, np.float32)[low * table.width :]
    for k in range(len(targets)):
        by_label[np.uint32(targets[k] + 1)] = weights[k] * value  # the first place is for ABSENT
    for m in range(table.width):
        for rival in range(len(scores)):
            at = np.uint64(rival * table.width + m)
            scores[rival] += by_label[np.uint32(labels[at] + 1)] * label_values[at]
    for target in targets:
        by_label[np.uint32(target + 1)] = 0


@without_allocation
def _add_cache(
    scores: np.ndarray,
    low: int,
    item_of: np.ndarray,
    arrays: np.ndarray,
    cache: Any,
    weights: np.ndarray,
    text: Any,
    at: int,
    recent: np.ndarray,
) -> None:
    ids, place, depth, _, _ = text
    fade = array_at(arrays, cache.fade, np.float64)
    context = array_at(arrays, cache.context, np.int64)
    for back in range(min(depth[at] if cache.across_lines else place[at], len(fade))):
        earlier = at - 1 - back
        seen = np.uint32(item_of[np.uint32(ids[np.uint64(earlier)])] - low)
        if seen < len(scores):
            is_alike = True
            for k in range(0, len(context), 2):
                labels = array_at(arrays, context[k], np.int32)
                here, there = _back(text, at, context[k + 1]), _back(text, earlier, context[k + 1])
                is_alike &= (
                    min(here, there, labels[here]) != ABSENT and labels[here] == labels[there]
                )
            if is_alike:
                recent[seen] += fade[back]
    weight_of = array_at(arrays, cache.labels, np.int32)[low:]
    boost = array_at(arrays, cache.boost, np.float32)[low:]
    for item in range(len(scores)):
        if recent[item] and weight_of[item] != ABSENT:
            value = np.log(np.float32(1 + boost[item] * recent[item]))
            scores[item] += weights[cache.first + weight_of[item]] * value
        recent[item] = 0
