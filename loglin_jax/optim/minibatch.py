"""The algorithm for optimisers that see a batch of tokens at each step."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.penalty import ExtraPenalty
from loglin_jax.optim.checkpoints import Scratch
from loglin_jax.optim.loop import Progress
from loglin_jax.optim.splitting import Split
from loglin_jax.optim.updates import Update
from loglin_jax.runtime import devices

# Of the spring that stands in for a proximal step, within one batch. Any rate can bear this.
BATCH_STIFFNESS = 0.3


class MinibatchState(NamedTuple):
    weights: Any  # a pytree: the sparse weights, or the parameters of a dense term
    optimizer: Any
    split: Split | None
    totals: Scratch  # each device's gradient, which is zero between steps
    steps: int
    epoch_loss: float
    best_weights: Any
    best_perplexity: float


@dataclasses.dataclass(frozen=True)
class Minibatch:
    """Each batch bears its share of the penalties, so J does not depend on the batch size."""

    # (the epoch's number, how many batches to skip) → for each batch, its size and its contents
    epoch: Callable[[int, int], Iterator[tuple[float, Any]]]
    # (totals, weights, a batch's contents) → the totals plus its gradient, and its loss
    add_gradient: Callable[[Any, Any, Any], tuple[Any, float]]
    valid_perplexity: Callable[[Any], float] | None  # None if there is no validation text
    cost: Callable[[Any], Any]  # of all the penalties
    update: Update
    extra: ExtraPenalty | None
    num_examples: float
    steps_in_epoch: int
    keep_best: bool  # or else the last
    rate_key: str = "optim.rate"
    last_step: int | None = None  # after which nothing overwrites the weights

    def init(self, weights: Any) -> MinibatchState:
        start = devices.replicated(jax.tree.map(lambda x: jnp.array(x, jnp.float32), weights))
        stiffness = BATCH_STIFFNESS * self.steps_in_epoch
        split = Split.at(start, stiffness) if self.extra and self.extra.prox else None
        optimizer = devices.replicated(self.update.init(start))
        totals = Scratch(self.update.empty_totals(start))
        # Zeros that nothing writes to take no memory.
        best = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), start)
        return MinibatchState(start, optimizer, split, totals, 0, 0.0, best, math.inf)

    def batches(self, state: MinibatchState) -> Iterator[tuple[float, Any]]:
        first, skipped = divmod(state.steps, self.steps_in_epoch)
        epochs = (self.epoch(k, skipped * (k == first)) for k in itertools.count(first))
        return itertools.chain.from_iterable(epochs)

    def step(
        self, state: MinibatchState, batch: tuple[float, Any]
    ) -> tuple[MinibatchState, Progress]:
        (size, contents), weights, split = batch, state.weights, state.split
        totals, loss = self.add_gradient(state.totals.array, weights, contents)
        if not math.isfinite(loss):
            raise FloatingPointError(f"The loss is no longer finite. Lower {self.rate_key}.")
        slope = None
        if self.extra:
            split = split and split.following(weights, self.extra)
            slope = split.slope(weights) if split else jax.grad(self.extra.cost)(weights)
        weights, optimizer, totals = self.update.apply(
            weights, state.optimizer, totals, slope, state.steps, size, loss
        )
        moved = weights, optimizer, split, Scratch(totals), state.steps + 1, state.epoch_loss + loss
        state = MinibatchState(*moved, state.best_weights, state.best_perplexity)
        if not (done := state.steps % self.steps_in_epoch):
            return self._end_epoch(state)
        first_look = state.steps == self.steps_in_epoch * 3 // 5  # an early sign of how it is going
        perplexity = (
            self.valid_perplexity(self._kept(state))
            if first_look and self.valid_perplexity
            else None
        )
        mean_loss = state.epoch_loss / self.num_examples * self.steps_in_epoch / done
        return state, Progress(state.steps, mean_loss, None, perplexity, on_curve=False)

    def weights(self, state: MinibatchState) -> Any:
        return state.best_weights

    def _end_epoch(self, state: MinibatchState) -> tuple[MinibatchState, Progress]:
        kept = self._kept(state)
        objective = (state.epoch_loss + float(self.cost(kept))) / self.num_examples
        perplexity = self.valid_perplexity(kept) if self.valid_perplexity else None
        if math.isnan(perplexity or objective):
            raise FloatingPointError(f"The weights are no longer finite. Lower {self.rate_key}.")
        if not (self.keep_best and perplexity) or perplexity <= state.best_perplexity:
            best = kept if state.steps == self.last_step else _copy(kept)
            state = state._replace(best_weights=best, best_perplexity=perplexity or math.inf)
        return state._replace(epoch_loss=0.0), Progress(state.steps, objective, None, perplexity)

    def _kept(self, state: MinibatchState) -> Any:
        if not (state.split and self.extra):
            return state.weights
        return state.split.following(state.weights, self.extra).kept(state.weights)


def _copy(weights: Any) -> Any:
    """Each step overwrites its input."""
    return jax.tree.map(jnp.copy, weights)
