"""Defines what a penalty may know about each weight."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.group_norms import Groups
from loglin_jax.features.spans import Span


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class WeightInfo:
    """Describes the weights. Each array has a number for each weight, and is made when needed."""

    spans: list[Span]
    find_contexts: Callable[[], np.ndarray]
    find_counts: Callable[[], np.ndarray]
    find_suffixes: Callable[[], np.ndarray]
    find_words: Callable[[], np.ndarray]
    # Places among the weights that are no features of the model, and stay at zero.
    gaps: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))

    def __len__(self) -> int:
        return self.spans[-1].stop

    @functools.cached_property
    def templates(self) -> tuple[str, ...]:
        """Returns the templates' names."""
        return tuple(dict.fromkeys(span.template for span in self.spans))

    @functools.cached_property
    def template(self) -> np.ndarray:
        """Returns the place of each weight's template in `templates`."""
        places = np.array([self.templates.index(span.template) for span in self.spans], np.int32)
        return _fixed(np.repeat(places, [span.size for span in self.spans]))

    @functools.cached_property
    def context(self) -> np.ndarray:
        """Returns each weight's context number. Contexts differ between templates and softmaxes."""
        return _fixed(self.find_contexts())

    @functools.cached_property
    def count(self) -> np.ndarray:
        """Returns for how many training tokens each weight's feature fired."""
        return _fixed(self.find_counts())

    @functools.cached_property
    def suffix(self) -> np.ndarray:
        """Returns the number of each n-gram's longest listed suffix, or else its own number."""
        return _fixed(self.find_suffixes())

    @functools.cached_property
    def word(self) -> np.ndarray:
        """Returns the number of the word that each weight predicts, or −1 if it has no one word."""
        return _fixed(self.find_words())

    @functools.cached_property
    def exists(self) -> np.ndarray:
        """Returns 1 for each weight, but 0 for an n-gram that was cut off and so stays at zero."""
        return _fixed(np.bincount(self.gaps, minlength=len(self)) == 0)

    # The rest is not public.

    def without_gaps(self, weights: jax.Array) -> jax.Array:
        return weights.at[self.gaps].set(0) if len(self.gaps) else weights

    @functools.cached_property
    def context_groups(self) -> Groups:
        """Returns a group for each context, scaled by √size, as the norm of random weights is."""
        return _on_device(self.context[None], np.sqrt(np.bincount(self.context, self.exists)))

    @functools.cached_property
    def suffix_groups(self) -> Groups:
        """Returns a group for each n-gram: itself, and all the longer ones that end in it."""
        ngrams = [span for span in self.spans if span.ngram_order]
        orders = np.repeat([span.ngram_order for span in ngrams], [span.size for span in ngrams])
        reached, levels = np.arange(len(orders)), []
        for order in range(orders.max(), 0, -1):
            here = orders[reached] == order
            levels.append(np.where(here, reached, len(orders)))
            reached = np.where(here, self.suffix[reached], reached)
        return _on_device(np.array(levels), np.ones(len(orders)))


def _fixed(numbers: np.ndarray) -> np.ndarray:
    """Returns a read-only copy, since runs share these arrays."""
    numbers = np.array(numbers, np.int32)
    numbers.flags.writeable = False
    return numbers


def _on_device(members: np.ndarray, scales: np.ndarray) -> Groups:
    with jax.ensure_compile_time_eval():  # they may first be asked for under `jit`
        return Groups(jnp.asarray(members, np.int32), jnp.asarray(scales, np.float32))
