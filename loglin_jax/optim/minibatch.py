"""The fitting loop for optimisers that see a batch of tokens at each step."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.config import Optim
from loglin_jax.core import devices
from loglin_jax.core.devices import OWN, SAME
from loglin_jax.core.penalty import Penalty
from loglin_jax.optim import blockwise
from loglin_jax.optim.blockwise import Blocks, Strengths
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.fits import Fit, Step
from loglin_jax.optim.proximal import proximal

DEFAULT_RATES = {"adagrad": 0.3, "adam": 0.03, "sgd": 1.0}
SCHEDULES: dict[str, Callable[[int], optax.Schedule]] = {
    "constant": lambda steps: optax.constant_schedule(1.0),
    "linear": lambda steps: optax.linear_schedule(1.0, 0.0, steps),
    "cosine": lambda steps: optax.cosine_decay_schedule(1.0, steps),
}
# Tokens are shuffled in short runs, along which a cache's window can slide.
LONGEST_RUN = 16


class BatchLoss(NamedTuple):
    # The positions of each batch → each one's chunks, which are built ahead of their use.
    prepare: Callable[[Sequence[np.ndarray]], Iterator[Any]]
    # (totals, weights, chunks) → each device's total plus its gradient, and the parts of the loss
    add_gradient: Callable[[jax.Array, jax.Array, Any], tuple[jax.Array, list[jax.Array]]]
    valid_perplexity: Callable[[jax.Array], float]
    num_examples: int


class _State(NamedTuple):
    weights: jax.Array
    optimizer: Any
    best_weights: jax.Array
    steps: Any
    epoch_loss: Any


def count_batches(settings: Optim, num_examples: int) -> int:
    """Every step touches every weight, so by default an epoch has about a hundred."""
    size = settings.batch_size or int(np.clip(num_examples // 100, 32, 65536))
    return max(round(num_examples / size), 1)


def descend(
    loss: BatchLoss,
    start: np.ndarray,
    penalty: Strengths,
    settings: Optim,
    seed: int,
    on_step: Callable[[Step], None],
    checkpoints: Checkpoints,
) -> Fit:
    """The fit's curve has a point for each epoch."""
    size = loss.num_examples
    batches = count_batches(settings, size)
    first_look = batches * 3 // 5  # an early sign of how it is going
    rates = np.ones(settings.epochs * batches) * (settings.rate or DEFAULT_RATES[settings.name])
    rates *= np.asarray(SCHEDULES[settings.schedule](len(rates))(np.arange(len(rates))))
    if settings.name == "sgd":
        rates /= size / batches  # its rate is for the mean gradient

    solver = proximal(settings.name)
    weights = devices.same(jnp.array(start, jnp.float32))
    state, curve = checkpoints.restore(_State(weights, solver.init(weights), weights + 0, 0, 0.0))
    blocks = devices.same(penalty.per_block())
    weights, optimizer, best = devices.same(state[:3])
    done, epoch_loss = int(state.steps), float(state.epoch_loss)
    del state
    gradient = devices.own_zeros(weights)
    began = time.perf_counter() - (curve[-1].seconds if curve else 0)
    while len(curve) < settings.epochs and _epochs_since_best(curve) < (
        settings.patience or math.inf
    ):
        epoch = np.array_split(_shuffled(size, size // batches, [seed, len(curve)]), batches)
        epoch = epoch[done - len(curve) * batches :]
        for positions, chunks in zip(epoch, loss.prepare(epoch), strict=True):
            gradient, losses = loss.add_gradient(gradient, weights, chunks)
            share, rate = len(positions) / size, float(rates[done])
            weights, optimizer, gradient = _step(solver)(
                weights, optimizer, gradient, blocks, share, rate
            )
            epoch_loss += float(np.sum(losses, dtype=np.float64))
            if not math.isfinite(epoch_loss):
                raise FloatingPointError("The loss is no longer finite. Lower optim.rate.")
            done += 1
            mean_loss = epoch_loss / size * batches / (done - len(curve) * batches)
            perplexity = loss.valid_perplexity(weights) if done == first_look else None
            on_step(Step(done, time.perf_counter() - began, mean_loss, None, perplexity))
            checkpoints.offer(_State(weights, optimizer, best, done, epoch_loss), curve)
        objective = (epoch_loss + penalty.cost(weights)) / size
        perplexity, epoch_loss = loss.valid_perplexity(weights), 0.0
        curve.append(Step(done, time.perf_counter() - began, objective, None, perplexity))
        on_step(curve[-1])
        if not settings.patience or _epochs_since_best(curve) == 0:
            best = weights + 0  # a copy, since each step overwrites its input
    stopped_early = settings.patience and _epochs_since_best(curve) > 0
    reason = "early_stopping" if stopped_early else "epochs"
    del weights, optimizer, gradient
    return Fit(np.asarray(best), curve[-1].objective, reason, curve)


def _epochs_since_best(curve: list[Step]) -> int:
    return int(np.argmin([step.valid_perplexity or 0 for step in reversed(curve)])) if curve else 0


def _shuffled(size: int, batch: int, seed: list[int]) -> np.ndarray:
    run = int(np.clip(batch // 256, 1, LONGEST_RUN))
    starts = np.random.default_rng(seed).permutation(math.ceil(size / run)) * run
    positions = np.add.outer(starts, np.arange(run)).ravel()
    return positions[positions < size]


@functools.cache
def _step(solver: optax.GradientTransformationExtraArgs) -> Callable[..., Any]:
    def step(
        weights: jax.Array, state: Any, total: jax.Array, blocks: Blocks, share: float, rate: float
    ) -> Any:
        """Also clears the totals, in place, for the next batch."""
        gradient = devices.add_up(total)
        blocks = blocks._replace(penalty=Penalty(*(share * x for x in blocks.penalty)))
        return blockwise.update(solver, gradient, state, weights, blocks, rate=rate)

    takes = SAME, SAME, OWN, SAME, SAME, SAME
    return devices.on_each(step, takes, (SAME, SAME, OWN), donate_argnums=(0, 1, 2))
