"""Makes back-off models that stand in for models which have no exact one.

A listed n-gram gets the probability that the model gives its word after just that much history, and
each history's back-off weight makes the rest add up to 1. What is left to choose is the list. It
starts as the n-grams that the model has weights for. Then, order by order, the likeliest histories
gain the words that backing off would get most wrong. Last, the n-grams that matter least are pruned
(Stolcke 1998).
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tqdm

from loglin_jax.features.ngrams.counting import index_listed
from loglin_jax.formats.markers import ABSENT
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.models import smoothers
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime import threads
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.templates import MAX_ORDER
from loglin_jax.text.vocabulary import EOS_ID, NgramList, Tokens

HIGHEST_DEFAULT_ORDER = 5
DEFAULT_GROWTH, LEAST_DEFAULT_SIZE = 3, 10_000  # times the model's weighted n-grams
# Trigrams get one whole distribution for so many n-grams, but no more probabilities than this. Each
# higher order gets half as many.
NGRAMS_FOR_HISTORY, MOST_CELLS = 50, 5e9
# Long n-grams from training recur more often than the model expects: this much more, in all.
RECURRING = 0.07
# Over the size, this is the least that an n-gram must save, in nats for each token of a text.
LEAST_GAIN = 0.03
NGRAMS_AT_ONCE, HISTORIES_AT_ONCE, CELLS_AT_ONCE = 1 << 14, 1 << 11, 1 << 19


class Listed(NamedTuple):
    words: np.ndarray  # [n-grams, order] as in `NgramList`
    log_probs: np.ndarray

    @classmethod
    def joined(cls, pieces: list["Listed"]) -> "Listed":
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))


def as_ngrams(model: LanguageModel) -> NgramModel:
    """Returns the model as flat n-grams: exactly if it can, or else with those that it lists."""
    if model.flat_ngrams:
        return model.flat_ngrams
    return _backing_off(model, _weighted(model, model.lookback + 1, progress=False))


def approximate(
    model: LanguageModel, order: int | None, size: int | None, progress: bool
) -> NgramModel:
    if (order or 1) > MAX_ORDER:
        raise InputError(f"The order cannot be {order}. Give {MAX_ORDER} or less.")
    model = model.normalised().for_fragments()
    order, words = min(order or HIGHEST_DEFAULT_ORDER, model.lookback + 1), len(model.vocabulary)
    if size and size <= words:
        raise InputError(f"The unigrams alone are {words + 1:,}. Allow at least so many n-grams.")
    listed = weighted = _weighted(model, order, progress)
    size = size or max(DEFAULT_GROWTH * len(listed.words), LEAST_DEFAULT_SIZE)
    if not model.flat_ngrams:  # which backs off exactly
        for n in range(2, order + 1):
            listed = Listed.joined([listed, *_grown(model, listed, n, size, progress)])
    size -= 1  # a file also lists <s>
    return _pruned(_backing_off(model, listed), NgramList(weighted.words), size)


def _weighted(model: LanguageModel, order: int, progress: bool) -> Listed:
    """Returns the unigrams, and the n-grams that the model has weights for, with their ln p."""
    words = len(model.vocabulary)
    unigrams = NgramList(np.arange(words)[:, None])
    lists = [x.up_to(order) for x in (unigrams, *model.weighted_ngrams())]
    index = index_listed(lists, words)[0]
    ngrams = index.spell(np.arange(sum(index.sizes))).words

    def scored(start: int) -> np.ndarray:
        rows = ngrams[start : start + NGRAMS_AT_ONCE]
        log_probs = np.zeros(len(rows))
        for which, tokens, ends in _as_texts(rows, words):
            log_probs[which] = model.log_probs(tokens, ends)
        return log_probs

    starts = range(0, len(ngrams), NGRAMS_AT_ONCE)
    return Listed(ngrams, np.concatenate(_each(scored, starts, "Its own n-grams", progress)))


def _grown(model: LanguageModel, listed: Listed, n: int, size: int, progress: bool) -> list[Listed]:
    """Returns more n-grams of order `n` that are worth listing."""
    is_shorter, words = listed.words[:, n - 1] == ABSENT, len(model.vocabulary)
    shorter = _backing_off(model, Listed(*(column[is_shorter] for column in listed)))
    span, log_joints = shorter.index.spans[n - 2], _figures(shorter).log_joints
    count = int(min(max(size / NGRAMS_FOR_HISTORY / 2 ** (n - 3), words), MOST_CELLS / words))
    numbers = span.start + np.argsort(-log_joints[span.start : span.stop], kind="stable")[:count]
    histories = np.roll(shorter.index.spell(numbers).words, 1, axis=1)
    # What follows the end of one sentence is the start of the next.
    histories[histories[:, 1] == EOS_ID, 1] = words if n == 2 else ABSENT
    numbers, histories = (x[histories[:, 1] != ABSENT] for x in (numbers, histories))
    histories[:, 0] = EOS_ID
    least = LEAST_GAIN / size / np.exp(np.maximum(log_joints[numbers], -100))

    def found(start: int) -> Listed:
        pieces = []
        for which, tokens, ends in _as_texts(histories[start : start + HISTORIES_AT_ONCE], words):
            count = min(-(-len(ends) * words // CELLS_AT_ONCE), len(ends))
            both = (x.distributions(tokens, np.array_split(ends, count)) for x in (model, shorter))
            for some, *log_probs in zip(np.array_split(start + which, count), *both, strict=True):
                row, word, log_prob = _worth_listing(least[some], *log_probs)
                pieces.append(Listed(histories[some[row]], log_prob))
                pieces[-1].words[:, 0] = word
        return Listed.joined(pieces)

    return _each(found, range(0, len(histories), HISTORIES_AT_ONCE), f"More {n}-grams", progress)


def _worth_listing(
    least: np.ndarray, true: np.ndarray, shorter: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the row, the word and ln p, wherever listing it would gain its row's `least`."""
    # A gain is rarely more than four times the larger of the two probabilities.
    large = np.flatnonzero(np.maximum(true, shorter) > np.log(least / 4, dtype=np.float32)[:, None])
    (row, word) = np.divmod(large, true.shape[1])
    true = true.flat[large]
    shorter = shorter.flat[large]
    # The back-off weight is about what it would be if the words that rise most were listed.
    rises = true > shorter + 1
    left = (1 - np.bincount(row, np.exp(x) * rises, len(least)) for x in (true, shorter))
    log_backoffs = np.subtract(*(np.log(np.maximum(x, 1e-4)) for x in left))
    worth = _gains(true, shorter + log_backoffs[row]) > least[row]
    return row[worth], word[worth], true[worth]


def _gains(true: np.ndarray, backed_off: np.ndarray) -> np.ndarray:
    """Returns how far the divergence after a history falls if a word gets its true probability."""
    return np.exp(true) * (true - backed_off - 1) + np.exp(backed_off)


class _Figures(NamedTuple):
    log_probs: np.ndarray  # [n-grams] ln p(w | h)
    log_joints: np.ndarray  # ln p(h, w)
    prefixes: np.ndarray
    suffixes: np.ndarray


def _figures(model: NgramModel) -> _Figures:
    tree, prefixes = model.index.tree(), model.index.prefixes()
    suffixes, scores = np.asarray(tree.ngrams.parent), model.weights.copy()
    higher = [slice(span.start, span.stop) for span in model.index.spans[1:]]
    for order in higher:
        scores[order] += scores[suffixes[order]]
    log_probs = scores - model.log_normalisers[tree.history]
    log_joints = log_probs.copy()
    for order in higher:
        log_joints[order] += log_joints[prefixes[order]]
    return _Figures(log_probs, log_joints, prefixes, suffixes)


def _pruned(model: NgramModel, weighted: NgramList, size: int) -> NgramModel:
    if len(model.weights) <= size:
        return model
    log_probs, log_joints, *needs = _figures(model)
    gains = np.exp(log_joints - log_probs) * _gains(log_probs, log_probs - model.weights)
    seen = model.index.features(model.index.history_numbers(weighted), weighted.ids).max(axis=1)
    gains[seen] += RECURRING / len(weighted) * np.maximum(model.weights[seen], 0)
    gains[: len(model.vocabulary)] = np.inf
    for span in model.index.spans[:0:-1]:
        for needed in needs:  # a file must list both of these too
            np.maximum.at(
                gains, needed[span.start : span.stop], gains[span.start : span.stop].copy()
            )
    kept = np.argsort(-gains, kind="stable")[:size]
    return _backing_off(model, Listed(model.index.spell(kept).words, log_probs[kept]))


def _backing_off(like: LanguageModel, listed: Listed) -> NgramModel:
    index, counted, (numbers,) = index_listed([NgramList(listed.words)], len(like.vocabulary))
    tree = counted.tree()
    probabilities = np.zeros(sum(index.sizes))
    probabilities[numbers] = np.exp(listed.log_probs, dtype=float)
    weights = smoothers.backing_off(tree, index.sizes, probabilities)
    return NgramModel.of(like.vocabulary, like.tokenizer, index, weights, tree).with_prefixes()


def _as_texts(ngrams: np.ndarray, bos_id: int) -> Iterator[tuple[np.ndarray, Tokens, np.ndarray]]:
    """Yields (rows, tokens, where each ends) for n-grams that start with `<s>`, and the rest."""
    starts = (ngrams == bos_id).any(axis=1)
    for bos in True, False:
        if len(which := np.flatnonzero(starts == bos)):
            ids = ngrams[which, ::-1]
            is_token = (ids != ABSENT) & (ids != bos_id)
            sizes = is_token.sum(axis=1)
            yield which, Tokens.of(ids[is_token], sizes, bos_id, bos), np.cumsum(sizes) - 1


def _each(work: Callable[[int], Any], starts: range, name: str, progress: bool) -> list[Any]:
    done = threads.imap(work, starts)
    return list(tqdm.tqdm(done, name, len(starts), disable=None if progress else True, leave=False))
