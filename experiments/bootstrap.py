"""Whether one model is better than another by more than noise: a paired bootstrap."""

from typing import NamedTuple

import numpy as np

# Neighbouring sentences share a topic, so they are resampled together.
MOST_BLOCKS = 100
FEWEST_BLOCKS = 10
RESAMPLES = 2000


class Comparison(NamedTuple):
    """How much lower the first's perplexity is, as a share of the second's, with a 95% interval."""

    gain: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def block_losses(log_probs: np.ndarray, place: np.ndarray) -> list[dict[str, float]]:
    """The tokens and the loss, in nats, of each block of whole sentences."""
    sentences = np.flatnonzero(place == 0)
    starts = [block[0] for block in np.array_split(sentences, min(MOST_BLOCKS, len(sentences)))]
    blocks = np.split(log_probs, starts[1:])
    return [{"tokens": len(block), "loss_nats": -float(block.sum())} for block in blocks]


def compare(tokens: np.ndarray, first: np.ndarray, second: np.ndarray) -> Comparison:
    """From each block's size and its loss under the two models. Both get the same resamples."""
    drawn = np.random.default_rng(0).integers(len(tokens), size=(RESAMPLES, len(tokens)))
    difference = first - second
    gains = -np.expm1(difference[drawn].sum(axis=1) / tokens[drawn].sum(axis=1))
    low, high = np.percentile(gains, [2.5, 97.5])
    return Comparison(-float(np.expm1(difference.sum() / tokens.sum())), float(low), float(high))
