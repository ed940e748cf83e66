"""Preconditioners: cheap approximations H to the loss's Hessian that can be inverted.

`curvature.solver(gradient)` gives the function (v, stiffness) → (H + diag(stiffness))⁻¹ v at the
weights that have that gradient. An infinite stiffness holds its weight still.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array
from loglin_jax.core.nested import Tree, by_order, sum_by, take

Solver = Callable[[jax.Array, jax.Array], jax.Array]


class Curvature(Protocol):
    def solver(self, gradient: jax.Array) -> Solver: ...


class DiagonalCurvature(NamedTuple):
    """Each weight on its own, with about the curvature that its feature's count gives it."""

    diagonal: Array

    def solver(self, gradient: jax.Array) -> Solver:
        return lambda vector, stiffness: vector / (self.diagonal + stiffness)


class NestedCurvature(NamedTuple):
    """The two couplings that make an n-gram model hard to fit, each solved in O(features).

    1. An n-gram can rise while the longer ones that end in it fall, and change almost nothing.
       With the normalisers held fixed the Hessian is that of a tree, which elimination inverts.
    2. All the n-grams of one history can rise together and change almost nothing, because the
       normaliser rises too. Each history gets its own step in that direction.
    """

    tree: Tree

    def solver(self, gradient: jax.Array) -> Solver:
        tree = self.tree
        # The gradient is expected minus observed counts.
        expected = [g + order.count for g, order in zip(by_order(gradient, tree), tree)]
        # What an n-gram expects where no longer one fires is the curvature in its own score.
        own = [
            jnp.maximum(mass - sum_by(above, order.suffix, len(mass)), 0)
            for mass, above, order in zip(expected, expected[1:], tree[1:])
        ] + [jnp.maximum(expected[-1], 0)]

        def solve(vector: jax.Array, stiffness: jax.Array) -> jax.Array:
            pulls, springs = by_order(vector, tree), by_order(stiffness, tree)
            steps = _tree_steps(tree, own, pulls, springs)
            shifts = _history_shifts(tree, expected, pulls, springs)
            return jnp.concatenate([step + shift for step, shift in zip(steps, shifts)])

        return solve


def _tree_steps(
    tree: Tree, own: list[jax.Array], pulls: list[jax.Array], springs: list[jax.Array]
) -> list[jax.Array]:
    """Minimises ½ Σ own Δs² + ½ Σ spring Δθ² − Σ pull Δθ, where Δs sums Δθ over suffixes."""
    # Downwards: fold each n-gram, with all that end in it, into its suffix.
    resistance, net_pull = list(own), list(pulls)
    absorbed: jax.Array | float = 0.0
    for n in range(len(tree) - 1, 0, -1):
        give = resistance[n] / (resistance[n] + springs[n])
        size = len(own[n - 1])
        resistance[n - 1] += sum_by(resistance[n] * (1 - give), tree[n].suffix, size)
        absorbed = sum_by(give * net_pull[n] + absorbed, tree[n].suffix, size)
        net_pull[n - 1] -= absorbed

    # Upwards: each weight's step follows from the change in its suffix's score.
    steps, score_change = [], jnp.zeros(1, own[0].dtype)
    for n, order in enumerate(tree):
        below = take(score_change, order.suffix)
        steps.append((net_pull[n] - resistance[n] * below) / (resistance[n] + springs[n]))
        score_change = below + steps[-1]
    return steps


def _history_shifts(
    tree: Tree, expected: list[jax.Array], pulls: list[jax.Array], springs: list[jax.Array]
) -> list[jax.Array]:
    """What Newton's step for a history's weights, moved as one, gains from the normaliser."""
    shifts = []
    for order, expects, pull, spring in zip(tree, expected, pulls, springs):
        free = jnp.isfinite(spring)
        mass, total_pull, total_spring = (
            sum_by(jnp.where(free, x, 0), order.history, len(order.shorter))
            for x in (expects, pull, spring)
        )
        variance = mass * jnp.clip(1 - mass / order.history_count, 0, 1)
        gain = 1 / (variance + total_spring) - 1 / (mass + total_spring)
        shifts.append(jnp.where(free, take(total_pull * gain, order.history), 0))
    return shifts
