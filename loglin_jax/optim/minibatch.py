"""Drives optimisers that see a batch of tokens or cases at each step."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty
from loglin_jax.optim.checkpoints import Scratch
from loglin_jax.optim.loop import Progress
from loglin_jax.optim.splitting import Split
from loglin_jax.optim.updates import Gradient, Update
from loglin_jax.runtime import devices

# This is ADMM's ρ for one batch. It is small enough to be stable at any learning rate.
BATCH_RHO = 0.3


class StepInput(NamedTuple):
    """Holds the examples of one step."""

    size: float  # how much they count in the loss
    pieces: Iterable[Any]  # each is small enough to compute at once


class MinibatchState(NamedTuple):
    params: Params
    optimizer: Any
    split: Split | None
    totals: Scratch  # each device's gradient, which is zero between steps
    steps: int
    epoch_loss: float
    best_params: Params
    best_perplexity: float


@dataclasses.dataclass(frozen=True)
class Minibatch:
    """Steps on each batch with its share of the penalty, so the batch size does not change J."""

    # (the epoch's number, how many batches to skip) → the input of each step
    epoch: Callable[[int, int], Iterator[StepInput]]
    empty_totals: Callable[[Params], Params]
    # (totals, params, a batch's pieces) → the totals plus its gradient, and its loss
    add_gradient: Callable[[Params, Params, Iterable[Any]], tuple[Params, float]]
    valid_perplexity: Callable[[Params], float] | None  # None if there is no validation text
    penalty: Penalty  # of the sparse weights
    update: Update
    num_examples: float
    steps_in_epoch: int
    last_step: int  # after which nothing overwrites the params
    keep_best: bool  # or else the last
    rate_key: str  # the setting to lower if the fit diverges

    def init(self, params: Params) -> MinibatchState:
        start = devices.replicated(jax.tree.map(lambda x: jnp.array(x, jnp.float32), params))
        split, term = None, self.penalty.term
        if term and term.prox:
            split = Split.at(start["sparse"], BATCH_RHO * self.steps_in_epoch)
        optimizer = devices.replicated(self.update.init(start))
        totals = Scratch(self.empty_totals(start))
        # Zeros that nothing writes to take no memory.
        best = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), start)
        return MinibatchState(start, optimizer, split, totals, 0, 0.0, best, math.inf)

    def batches(self, state: MinibatchState) -> Iterator[StepInput]:
        first, skipped = divmod(state.steps, self.steps_in_epoch)
        epochs = (self.epoch(k, skipped if k == first else 0) for k in itertools.count(first))
        return itertools.chain.from_iterable(epochs)

    def step(self, state: MinibatchState, batch: StepInput) -> tuple[MinibatchState, Progress]:
        params, split, slope = state.params, state.split, None
        totals, loss = self.add_gradient(state.totals.arrays, params, batch.pieces)
        if not math.isfinite(loss):
            raise FloatingPointError(f"The loss is no longer finite. Lower {self.rate_key}.")
        if term := self.penalty.term:
            weights = params["sparse"]
            split = split and split.following(weights, term)
            slope = split.slope(weights) if split else jax.grad(term.cost)(weights)
        gradient = Gradient(totals, slope, loss, float(batch.size))
        params, optimizer, totals = self.update.apply(
            params, state.optimizer, gradient, state.steps
        )
        if self.penalty.sign is not None:
            params = {"sparse": self.penalty.within_sign(params["sparse"])}
        moved = params, optimizer, split, Scratch(totals), state.steps + 1, state.epoch_loss + loss
        state = MinibatchState(*moved, state.best_params, state.best_perplexity)
        if not (done := state.steps % self.steps_in_epoch):
            return self._end_epoch(state)
        perplexity = None
        if self.valid_perplexity and state.steps == self.steps_in_epoch * 3 // 5:
            perplexity = self.valid_perplexity(self._kept(state))  # an early sign of how it goes
        mean_loss = state.epoch_loss / self.num_examples * self.steps_in_epoch / done
        return state, Progress(state.steps, mean_loss, None, perplexity, on_curve=False)

    def weights(self, state: MinibatchState) -> Params:
        return state.best_params

    def _end_epoch(self, state: MinibatchState) -> tuple[MinibatchState, Progress]:
        kept = self._kept(state)
        cost = float(self.penalty.cost(kept["sparse"])) if "sparse" in kept else 0
        objective = (state.epoch_loss + cost) / self.num_examples
        perplexity = self.valid_perplexity(kept) if self.valid_perplexity else None
        if math.isnan(perplexity or objective):
            raise FloatingPointError(f"The weights are no longer finite. Lower {self.rate_key}.")
        if not (self.keep_best and perplexity) or perplexity <= state.best_perplexity:
            best = kept if state.steps == self.last_step else jax.tree.map(jnp.copy, kept)
            state = state._replace(best_params=best, best_perplexity=perplexity or math.inf)
        return state._replace(epoch_loss=0.0), Progress(state.steps, objective, None, perplexity)

    def _kept(self, state: MinibatchState) -> Params:
        """Returns the params that the model would get, with the zeros of any proximal step."""
        if not (state.split and self.penalty.term):
            return state.params
        weights = state.params["sparse"]
        return {"sparse": state.split.following(weights, self.penalty.term).kept(weights)}
