"""Handles a penalty Ω that is known by its proximal step, by ADMM (Boyd et al. 2011).

The weights θ get a copy z, which alone bears Ω. A quadratic term of strength ρ and a multiplier
y draw the two together:

    θ ← a step down  loss + L1 + L2 + y·θ + ½ ρ ‖θ − z‖²
    z ← prox(θ + y / ρ, 1 / ρ)
    y ← y + ρ (θ − z)

So θ keeps its preconditioner or its adaptive rates, while the proximal step has one step size for
all weights, which is when it is exact. The model gets z, which has Ω's exact zeros.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array
from loglin_jax.core.penalty import Term
from loglin_jax.optim import full_batch, stopping
from loglin_jax.optim.full_batch import FullBatch, Tangent
from loglin_jax.optim.loop import Progress, StopRule

# About the curvature that one token gives its features. Most features have few.
FIRST_RHO = 1.0
# ρ changes when one of the two residuals is this many times the other.
IMBALANCE = 5
ROUNDING = 1e-13


class Split(NamedTuple):
    copy: jax.Array  # z
    multiplier: jax.Array  # y, which is always a slope of Ω at z
    rho: float

    @classmethod
    def at(cls, weights: jax.Array, rho: float) -> "Split":
        return cls(weights + 0, jnp.zeros_like(weights), rho)

    def following(self, weights: jax.Array, term: Term) -> "Split":
        """Returns the copy and the multiplier after they have followed these weights."""
        assert term.prox
        point = weights + self.multiplier / self.rho
        copy = term.prox(point, 1 / self.rho)
        return Split(copy, self.rho * (point - copy), self.rho)

    def slope(self, weights: Any) -> jax.Array:
        """Returns the slope of the augmented Lagrangian's terms y·θ + ½ ρ ‖θ − z‖²."""
        return self.multiplier + self.rho * (weights - self.copy)

    def kept(self, weights: jax.Array) -> jax.Array:
        """Returns the copy, with L1's zeros too."""
        return jnp.where(weights == 0, 0, self.copy)


class SplittingState(NamedTuple):
    trial: jax.Array
    solver: Any
    bound: float
    split: Split
    kept: jax.Array


@dataclasses.dataclass(frozen=True)
class Splitting:
    """Runs ADMM around a full-batch algorithm, which sees ρ as more L2 and y as a linear term."""

    inner: FullBatch
    term: Term

    def stop_rule(self, max_steps: int) -> StopRule:
        return stopping.at_optimum(self.inner.tol, max_steps, provable=self.inner.provable)

    def init(self, weights: Array) -> SplittingState:
        trial, solver_state, bound, _ = self.inner.init(weights)
        return SplittingState(trial, solver_state, bound, Split.at(trial, FIRST_RHO), trial + 0)

    def batches(self, state: Any) -> Iterable[None]:
        return itertools.repeat(None)

    def step(self, state: SplittingState, batch: None) -> tuple[SplittingState, Progress | None]:
        trial, solver_state, bound, split, kept = state
        solver, iteration = self.inner.solver, int(solver_state.iterations) + 1
        while True:
            loss = self.inner.evaluate(trial)
            tangent, penalty = self._augmented(loss, trial, split)
            value, before = float(tangent.value + penalty.cost(trial)), float(solver_state.value)
            is_no_worse = value <= before + ROUNDING * abs(before)
            if jnp.isfinite(value + tangent.gradient.sum()) and is_no_worse:
                break
            if iteration == 0:
                raise FloatingPointError(full_batch.NOT_FINITE)
            trial, solver_state = full_batch.update(solver, solver_state, trial, tangent, penalty)
            if float(solver_state.step_size) < full_batch.SMALLEST_STEP:
                return SplittingState(trial, solver_state, bound, split, kept), None

        new = split.following(trial, self.term)
        kept = new.kept(trial)
        # Ω lies above its tangent at z, so the two tangents together bound J.
        below = loss.value + self.term.cost(new.copy) + new.multiplier @ (trial - new.copy)
        _, bound = self.inner.bracket(trial, below, loss.gradient + new.multiplier, bound)
        at_kept = self.inner.evaluate(kept).value + self.term.cost(kept)
        here = float(at_kept + self.inner.penalty.cost(kept)) / self.inner.num_examples

        new = new._replace(rho=_balanced(trial, split, new))
        # Only the linear term has moved, so what the solver remembers of the curvature still holds.
        solver_state = solver_state._replace(
            value=jnp.full_like(solver_state.value, jnp.inf),
            gradient=solver_state.gradient + new.slope(0) - split.slope(0),
        )
        trial, solver_state = full_batch.update(
            solver, solver_state, trial, *self._augmented(loss, trial, new)
        )
        progress = Progress(
            iteration, here, stopping.proven_gap(here, bound) if self.inner.convex else None
        )
        return SplittingState(trial, solver_state, bound, new, kept), progress

    def weights(self, state: SplittingState) -> jax.Array:
        return state.kept

    def _augmented(self, loss: Tangent, weights: jax.Array, split: Split) -> tuple[Tangent, Any]:
        linear, penalty = split.slope(0), self.inner.penalty
        tangent = Tangent(loss.value + linear @ weights, loss.gradient + linear, loss.curvature)
        return tangent, penalty._replace(l2=penalty.l2 + split.rho)


def _balanced(weights: jax.Array, old: Split, new: Split) -> float:
    """Returns a larger ρ if θ and z are far apart, and a smaller one if z moves much more."""
    apart = float(jnp.linalg.norm(weights - new.copy))
    moved = float(jnp.linalg.norm(new.copy - old.copy))
    factor = 2 if apart > IMBALANCE * moved else 0.5 if moved > IMBALANCE * apart else 1
    return min(max(old.rho * factor, 1e-2), 1e6)
