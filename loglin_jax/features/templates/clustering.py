"""Finds word classes by exchange clustering (Kneser and Ney 1993).

Each word in turn moves to the class that most raises the likelihood of the training text under
p(class | previous class) · p(word | class). With f(n) = n ln n, that likelihood is, but for a
constant, Σ f(count of a pair of classes) − 2 Σ f(count of a class).

The likelihood alone puts thousands of nouns in one class. A factored softmax scores all the words
of a token's class, so for its classes each of those *rivals* can be given a price, in nats.
"""

import numpy as np

from loglin_jax.features import keys
from loglin_jax.runtime.compiled import compiled

MAX_ROUNDS = 12


def exchange_clusters(
    stream: np.ndarray, num_words: int, num_classes: int, rival_price: float = 0.0
) -> np.ndarray:
    """Returns each word's class, numbered without gaps. There is no randomness."""
    counts = np.bincount(stream, minlength=num_words)
    by_count = np.argsort(-counts, kind="stable")
    num_classes = min(num_classes, num_words)
    classes = np.empty(num_words, np.int32)
    classes[by_count] = np.arange(num_words) % num_classes
    following = np.roll(stream, -1)
    after = _neighbours(stream, following, num_words)
    before = _neighbours(following, stream, num_words)
    tallied = np.bincount(
        classes[stream] * num_classes + classes[following], minlength=num_classes**2
    )
    pairs = tallied.reshape(num_classes, num_classes).astype(np.uint32)
    n = np.arange(2 * len(stream) + 1)
    f = n * np.log(np.maximum(n, 1))
    # Words that the text lacks have nothing to go by, and stay where they were dealt.
    movable = by_count[counts[by_count] > 0]
    for _ in range(MAX_ROUNDS):
        moved = _exchange(movable, counts, classes, pairs, after, before, f, rival_price)
        if moved <= num_words // 200:
            break
    return np.unique(classes, return_inverse=True)[1].astype(np.int32)


def _neighbours(words: np.ndarray, others: np.ndarray, num_words: int) -> tuple[np.ndarray, ...]:
    """Returns where each word's run starts, and in the runs its neighbours and their counts."""
    found, counts = keys.tally(keys.pair(words, others, num_words))
    return np.searchsorted(found, np.arange(num_words + 1) * num_words), found % num_words, counts


@compiled
def _exchange(
    words: np.ndarray,
    counts: np.ndarray,
    classes: np.ndarray,
    pairs: np.ndarray,
    after: tuple[np.ndarray, ...],
    before: tuple[np.ndarray, ...],
    f: np.ndarray,
    rival_price: float,
) -> int:
    """Makes one round of moves, in place, and returns how many words moved."""
    size = len(pairs)
    flipped = pairs.T.copy()  # so that columns can be read in order too
    totals, members = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for word in range(len(counts)):
        totals[classes[word]] += counts[word]
        members[classes[word]] += 1
    right, left, gain = np.zeros(size, np.uint32), np.zeros(size, np.uint32), np.zeros(size)
    moved = 0
    for word in words:
        repeats = _count_by_class(word, after, classes, right)
        _count_by_class(word, before, classes, left)
        old = best = classes[word]
        _shift(pairs, flipped, old, right, left, repeats, -1)
        totals[old] -= counts[word]
        members[old] -= 1
        for c in range(size):
            within = pairs[c, c]
            # The loops below count the class's pair with itself twice over; this mends that.
            gain[c] = f[within + right[c] + left[c] + repeats] + f[within]
            gain[c] -= f[within + right[c]] + f[within + left[c]]
            gain[c] -= 2 * (f[totals[c] + counts[word]] - f[totals[c]])
            gain[c] -= rival_price * (totals[c] + counts[word] * members[c])
        for d in range(size):
            if right[d]:
                _add_gains(gain, flipped[d], right[d], f)
            if left[d]:
                _add_gains(gain, pairs[d], left[d], f)
        for c in range(size):
            if gain[c] > gain[best] + 1e-7:
                best = c
        _shift(pairs, flipped, best, right, left, repeats, 1)
        totals[best] += counts[word]
        members[best] += 1
        classes[word] = best
        moved += best != old
    return moved


@compiled
def _add_gains(gain: np.ndarray, counts: np.ndarray, extra: int, f: np.ndarray) -> None:
    for c in range(len(gain)):
        gain[c] += f[counts[c] + extra] - f[counts[c]]


@compiled
def _count_by_class(
    word: int, neighbours: tuple[np.ndarray, ...], classes: np.ndarray, out: np.ndarray
) -> int:
    """Counts the word's other neighbours in `out`, and returns how often it is beside itself."""
    starts, others, counts = neighbours
    out[:] = 0
    repeats = 0
    for k in range(starts[word], starts[word + 1]):
        if others[k] == word:
            repeats = counts[k]
        else:
            out[classes[others[k]]] += counts[k]
    return repeats


@compiled
def _shift(
    pairs: np.ndarray,
    flipped: np.ndarray,
    c: int,
    right: np.ndarray,
    left: np.ndarray,
    repeats: int,
    sign: int,
) -> None:
    """Adds a word's pairs to class c, or takes them away."""
    for d in range(len(pairs)):
        if right[d] or left[d]:
            pairs[c, d] += sign * right[d]
            pairs[d, c] += sign * left[d]
            flipped[d, c], flipped[c, d] = pairs[c, d], pairs[d, c]
    pairs[c, c] += sign * repeats
    flipped[c, c] = pairs[c, c]
