"""Estimates how likely one unknown word is. A model gives only the probability of them all."""

from typing import Any

import numpy as np

from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.state import State
from loglin_jax.text.vocabulary import UNK_ID

# An unknown word is taken to be so many times rarer than the rarest quarter of the known words.
RARER = 10
# ln p below this says that the word cannot occur, as in an ARPA file that has no <unk>.
IMPOSSIBLE = -200


def without_history(model: LanguageModel) -> np.ndarray:
    """Returns ln p of every word, when nothing is known of what came before."""
    return model.next_log_probs(State((), bos=False).before_next(model))


def unknown_cost(model: LanguageModel) -> float:
    """Returns ln p(<unk>) − ln p(one unknown word), which is ln of how many it stands for.

    Those are at least the words that training left out, and as many that it never saw.
    """
    log_probs = without_history(model)
    known = np.delete(log_probs, UNK_ID)
    cost = log_probs[UNK_ID] - np.quantile(known[known > IMPOSSIBLE], 0.25) + np.log(RARER)
    least = -np.inf if log_probs[UNK_ID] < IMPOSSIBLE else np.log1p(2 * model.vocabulary.left_out)
    return float(max(cost, least))


def spelling_nats(words: Any, size: Any) -> Any:
    """Returns what it costs to spell so many unknown words, which have `size` bytes in all.

    Each byte of a word's UTF-8, and then its end, is one of 257 equally likely symbols. A text's
    own `<unk>` is the word of no bytes. The cost is the same for every model.
    """
    return (words + size) * float(np.log(257))
