"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013), for penalties with an l2.

Each example holds a guess q at its own p(y | x). The guesses fix the weights, and bound J below:

    pull = Σ ( f(x, observed) − Σ_y q(y) f(x, y) )        θ = shrink(pull, l1) / l2
    N min J ≥ Σ ( entropy(q) + Σ_y q(y) offset(y) − offset(observed) ) − ½ Σ l2 θ²

A step moves a few guesses towards p, as far as raises that bound. It touches only their own
features, so with rare features a few passes do what takes L-BFGS dozens. With common features or a
weak l2 the steps are tiny, and it gives up.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.definition import Array, Examples, log_probs
from loglin_jax.core.penalty import Penalty, shrink
from loglin_jax.optim import loop, stopping
from loglin_jax.optim.loop import Progress
from loglin_jax.optim.quasi_newton import ROUGH
from loglin_jax.optim.records import Fit, Step
from loglin_jax.runtime.devices import block_size

TINY = 1e-30
BATCH, BLOCK = 32, 1000
PATIENCE = 3  # passes in which the gap must halve


class DualState(NamedTuple):
    pull: Any
    guesses: Any  # [examples, outputs]
    best_weights: Any
    lowest: float  # J at those
    bound: float
    passes: int


@dataclasses.dataclass(frozen=True)
class DualAscent:
    """A step is one pass over the examples. It needs float64, and always starts from zero."""

    examples: Examples
    penalty: Penalty
    stiffness: jax.Array
    batches_in_pass: int

    def init(self, weights: Array) -> DualState:
        guesses = np.equal.outer(self.examples.observed, range(self.examples.indices.shape[1]))
        zeros = np.zeros(len(weights))
        return DualState(zeros, guesses * 1.0, zeros, np.inf, 0.0, -1)

    def batches(self, state: DualState) -> Iterator[np.ndarray | None]:
        """The order of each pass. The first step only measures the starting point."""
        rng, size, count = np.random.default_rng(0), len(state.guesses), self.batches_in_pass
        orders = (rng.permutation(size)[: size // count * count] for _ in itertools.count())
        return itertools.chain([None], (order.reshape(count, -1) for order in orders))

    def step(self, state: DualState, order: np.ndarray | None) -> tuple[DualState, Progress]:
        pull, guesses, best, lowest, bound, passes = state
        weights = best
        if order is not None:
            fixed = self.examples, self.stiffness, self.penalty
            pull, guesses, weights, below = _pass(pull, guesses, order, *fixed)
            bound = max(bound, float(below) / len(guesses))
        if (here := float(_objective(weights, self.examples, self.penalty))) < lowest:
            best, lowest = weights, here
        progress = Progress(passes + 1, lowest, stopping.proven_gap(lowest, bound))
        return DualState(pull, guesses, best, lowest, bound, passes + 1), progress

    def weights(self, state: DualState) -> jax.Array:
        return state.best_weights


def ascend(
    examples: Examples, num_features: int, penalty: Penalty, tol: float, max_steps: int
) -> Fit:
    """The best weights that any pass gave. It ends as stalled once the gap stops halving."""
    size, at_optimum = len(examples.observed), stopping.at_optimum(tol, max_steps, provable=True)
    batches = -(-size // BATCH)
    stiffness = _stiffness(examples, num_features, penalty, size // batches)

    def stop(curve: Sequence[Step], stuck: bool) -> str | None:
        gaps = [step.gap or 0 for step in curve]
        halving = len(gaps) <= PATIENCE or gaps[-1] < gaps[-1 - PATIENCE] / 2
        return at_optimum(curve, not halving)

    return loop.Loop(
        DualAscent(examples, penalty, stiffness, batches), np.zeros(num_features), stop
    ).run()


@jax.jit
def _objective(weights: jax.Array, examples: Examples, penalty: Penalty) -> jax.Array:
    """`core.objective`, a few examples at a time, so that they stay in the processor's cache."""

    def loss(example: Examples) -> jax.Array:
        return -log_probs(weights, example.indices, example.values, example.offsets)[
            example.observed
        ]

    losses = jax.lax.map(loss, examples, batch_size=block_size(BLOCK))
    return (losses.sum() + penalty.cost(weights)) / len(losses)


def _at(array: Any, indices: Any, padding: float = 0) -> jax.Array:
    """A strength may be one number for all."""
    if not jnp.ndim(array):
        return array
    return array.at[indices].get(mode="fill", fill_value=padding, wrap_negative_indices=False)


def _add(array: jax.Array, indices: Any, amounts: Any) -> jax.Array:
    return array.at[indices].add(amounts, mode="drop", wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnums=1)
def _stiffness(examples: Examples, num_features: int, penalty: Penalty, batch: int) -> jax.Array:
    """[examples, outputs] Σ f² / l2: how fast a score falls as its guess rises.

    Others in the batch pull on the same features. Counting half of those that are expected to is
    just enough to keep their steps from overshooting further and further.
    """
    values = jnp.asarray(1 if examples.values is None else examples.values, ROUGH)
    counts = _add(jnp.zeros(num_features, ROUGH), examples.indices, (values != 0).astype(ROUGH))
    each = (1 + (batch - 1) / 2 * jnp.minimum(counts / len(examples.observed), 1)) / penalty.l2
    return jnp.sum(_at(each.astype(ROUGH), examples.indices) * values**2, axis=-1)


@functools.partial(jax.jit, donate_argnums=(0, 1))
def _pass(
    pull: jax.Array,
    guesses: jax.Array,
    order: jax.Array,
    examples: Examples,
    stiffness: jax.Array,
    penalty: Penalty,
) -> Any:
    """The new pull and guesses, with their weights and their bound on N J."""

    def improve(
        pull: jax.Array, example: Examples, guess: jax.Array, stiff: jax.Array
    ) -> jax.Array:
        l1, l2 = _at(penalty.l1, example.indices), _at(penalty.l2, example.indices, padding=1)
        fired = shrink(_at(pull, example.indices), l1) / l2
        score = jnp.sum(fired * (1 if example.values is None else example.values), axis=-1)
        score += 0 if example.offsets is None else example.offsets
        return _towards(guess, score, stiff)

    def visit(pull: jax.Array, batch: Any) -> tuple[jax.Array, jax.Array]:
        rows, old = batch
        chosen = jax.tree.map(lambda part: part[rows], examples)
        new = jax.vmap(improve, (None, 0, 0, 0))(pull, chosen, old, stiffness[rows])
        change = (old - new)[..., None] * (1 if chosen.values is None else chosen.values)
        return _add(pull, chosen.indices, change), new

    # The guesses stay out of the loop's state, which XLA would copy at every step.
    pull, new = jax.lax.scan(visit, pull, (order, guesses[order]))
    guesses, weights = guesses.at[order].set(new), shrink(pull, penalty.l1) / penalty.l2
    bound = jax.scipy.special.entr(guesses).sum() - jnp.sum(penalty.l2 * weights**2) / 2
    if examples.offsets is not None:
        observed = jnp.take_along_axis(examples.offsets, examples.observed[:, None], axis=1)
        bound += jnp.where(guesses > 0, guesses * (examples.offsets - observed), 0).sum()
    return pull, guesses, weights, bound


def _towards(guess: jax.Array, score: jax.Array, stiffness: jax.Array) -> jax.Array:
    """Two Newton steps along the line from the guess to p, kept short of both ends.

    Any guess gives a true bound, so float32 will do to choose it.
    """
    log_p, start = jax.nn.log_softmax((score - score.max()).astype(ROUGH)), guess.astype(ROUGH)
    p = jnp.exp(log_p)
    way, share = p - start, 1 / (2 + stiffness.max() / 4)
    resistance = stiffness @ way**2
    for _ in range(2):
        mixed = jnp.maximum(start + share * way, TINY)
        slope = jnp.where(way == 0, 0, way * (log_p - jnp.log(mixed))).sum() - resistance * share
        bend = jnp.sum(way**2 / mixed) + resistance + TINY
        share = jnp.clip(share + slope / bend, share / 4, (1 + share) / 2)
    return guess + share * (p / p.sum(dtype=guess.dtype) - guess)
