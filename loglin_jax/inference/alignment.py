"""Aligns a hypothesis with its reference as `sclite -D` does, and counts the errors."""

import itertools
from collections.abc import Sequence

import numpy as np

from loglin_jax.formats import trn
from loglin_jax.runtime.compiled import compiled

# These are sclite's costs, so its alignment does not always have the fewest errors. They are in
# float32 as there, since rounding decides some ties.
SUBSTITUTION, GAP, OPTIONAL_GAP, NOTHING = np.array([4, 3, 2, 0.001], np.float32)
# An alignment is a row of these numbers.
COST, WORDS, SUBSTITUTIONS, DELETIONS, INSERTIONS = range(5)


def counts(reference: str, hypotheses: Sequence[list[str]], where: str) -> np.ndarray:
    """Returns [hypotheses, 4]: the reference's words, substitutions, deletions and insertions.

    The words are those of the reading that the hypothesis is aligned with.
    """
    (words, before), numbers = trn.readings(reference, where), dict[str, int]()

    def coded(text: list[str]) -> np.ndarray:
        """Returns [words, 2]: each word's number, and what it costs to leave it unmatched."""
        rows = []
        for word in text:
            bare = trn.without_brackets(word)
            gap = NOTHING if word == trn.NOTHING else GAP if bare == word else OPTIONAL_GAP
            rows.append((numbers.setdefault(bare, len(numbers)), gap))
        return np.array(rows, np.float32).reshape(-1, 2)

    starts = np.cumsum([0, *map(len, before)])
    network = coded(words), starts, np.array(list(itertools.chain.from_iterable(before)))
    return np.array([_align(*network, coded(heard))[1:] for heard in hypotheses], int)


@compiled
def _align(
    truth: np.ndarray, starts: np.ndarray, before: np.ndarray, heard: np.ndarray
) -> np.ndarray:
    """Returns the cheapest alignment. Word i follows one of `before[starts[i] : starts[i + 1]]`."""
    # For each word of the reference, the best alignment up to it: with j words heard, and one less.
    now = np.zeros((len(truth) + 1, 5), np.float32)
    earlier = now.copy()
    for j in range(len(heard) + 1):
        now, earlier = earlier, now
        for i in range(len(truth) + 1):
            options = before[starts[max(i - 1, 0)] : starts[i]]
            left, diagonal = _cheapest(now, options), _cheapest(earlier, options)
            deleting = inserting = pairing = np.float32(np.inf)
            if i:
                deleting = now[left, COST] + truth[i - 1, 1]
            if j:
                inserting = earlier[i, COST] + heard[j - 1, 1]
            if i and j and truth[i - 1, 1] != NOTHING:
                differs = np.float32(truth[i - 1, 0] != heard[j - 1, 0])
                pairing = earlier[diagonal, COST] + SUBSTITUTION * differs
            if pairing <= min(deleting, inserting) and i and j:
                now[i] = earlier[diagonal]
                now[i, WORDS] += 1
                now[i, SUBSTITUTIONS] += pairing > earlier[diagonal, COST]
            elif deleting < inserting:
                now[i] = now[left]
                now[i, WORDS] += truth[i - 1, 1] != NOTHING  # an optional word counts as right
                now[i, DELETIONS] += truth[i - 1, 1] == GAP
            elif j:
                now[i] = earlier[i]
                now[i, WORDS] += heard[j - 1, 1] == OPTIONAL_GAP
                now[i, INSERTIONS] += heard[j - 1, 1] == GAP
            now[i, COST] = min(pairing, deleting, inserting) if i or j else 0
    return now[_cheapest(now, before[starts[-2] :])]


@compiled
def _cheapest(alignments: np.ndarray, options: np.ndarray) -> int:
    best = options[0] if len(options) else 0
    for option in options:
        if alignments[option, COST] < alignments[best, COST]:
            best = option
    return best
