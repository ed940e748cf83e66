"""Defines preconditioners: cheap approximations H to the loss's Hessian that can be inverted.

`curvature.solver()` gives the function (v, damping) → (H + diag(damping))⁻¹ v. An infinite
damping holds its weight still.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.definition import Array
from loglin_jax.core.forest import Forest
from loglin_jax.core.nested import Tree

Solver = Callable[[jax.Array, jax.Array], jax.Array]


class Curvature(Protocol):
    def solver(self) -> Solver: ...


class DiagonalCurvature(NamedTuple):
    """Treats the weights as independent, each with about the curvature that its count gives it."""

    diagonal: Array

    def solver(self) -> Solver:
        return lambda vector, damping: vector / (self.diagonal + damping).astype(vector.dtype)


class DenseCurvature(NamedTuple):
    """A whole matrix, for a model with few weights. It copes with features that go together."""

    matrix: Array

    def solver(self) -> Solver:
        def solve(vector: jax.Array, damping: jax.Array) -> jax.Array:
            free = jnp.broadcast_to(jnp.isfinite(damping), vector.shape)
            damped = jnp.where(free[:, None] & free, self.matrix, 0)
            factor = jax.scipy.linalg.cho_factor(damped + jnp.diag(jnp.where(free, damping, 1)))
            found = jax.scipy.linalg.cho_solve(factor, jnp.where(free, vector, 0))
            return found.astype(vector.dtype)

        return solve


class DampedCurvature(NamedTuple):
    """Adds a fixed diagonal to another curvature."""

    curvature: Curvature
    diagonal: Array

    def solver(self) -> Solver:
        solve = self.curvature.solver()
        return lambda v, damping: solve(v, damping + self.diagonal.astype(damping.dtype))


def typical_diagonal(cost: Callable[[jax.Array], Any], size: int, probes: int = 8) -> jax.Array:
    """Estimates the diagonal of a function's Hessian H at weights of ordinary size, clipped at 0.

    With random signs z, the mean of z ⊙ Hz is the diagonal (Hutchinson 1990).
    """
    rng, total = np.random.default_rng(0), jnp.zeros(size)
    for _ in range(probes):
        weights, signs = jnp.asarray(rng.normal(size=size)), jnp.sign(rng.normal(size=size))
        total += signs * jax.jvp(jax.grad(cost), (weights,), (signs,))[1]
    return jnp.maximum(jnp.nan_to_num(total / probes, posinf=0), 0).astype(jnp.float32)


class NestedCurvature(NamedTuple):
    """Solves the two couplings that make an n-gram model hard to fit, each in O(features).

    1. An n-gram can rise while the longer ones that end in it fall, and change almost nothing.
       With the normalisers held fixed the Hessian is that of a tree, which elimination inverts.
    2. All the n-grams of one history can rise together and change almost nothing, because the
       normaliser rises too. Each history gets its own step in that direction.
    """

    tree: Tree
    gradient: jax.Array  # of −Σ ln p, at the weights where the curvature is wanted

    def solver(self) -> Solver:
        tree, gradient = self
        expected = gradient + tree.ngram_count
        # What an n-gram expects where no longer one fires is the curvature in its own score.
        parents = expected.at[tree.ngrams.parent]
        direct = jnp.maximum(parents.add(-expected, mode="drop", wrap_negative_indices=False), 0)
        direct, expected = direct.astype(jnp.float32), expected.astype(jnp.float32)
        return lambda rhs, damping: (
            _tree_step(tree.ngrams, direct.astype(rhs.dtype), rhs, damping)
            + _history_shift(tree, expected.astype(rhs.dtype), rhs, damping)
        )


def _tree_step(ngrams: Forest, direct: jax.Array, rhs: jax.Array, damping: jax.Array) -> jax.Array:
    """Minimises ½ Σ direct Δs² + ½ Σ damping Δθ² − Σ rhs Δθ, where Δs sums Δθ over suffixes."""

    def eliminate(folded: Any, rhs: jax.Array, damping: jax.Array) -> Any:
        """Returns what a subtree adds to its parent's curvature, and takes from its `rhs`."""
        curvature, eliminated = folded
        ratio = curvature / (curvature + damping)
        return curvature * (1 - ratio), eliminated + ratio * (rhs - eliminated)

    curvature, eliminated = ngrams.to_roots(
        eliminate, (direct, jnp.zeros_like(direct)), rhs, damping
    )
    alone = (rhs - eliminated) / (curvature + damping)
    ratio = curvature / (curvature + damping)
    score_change = ngrams.from_roots(
        lambda above, direct, ratio: above * (1 - ratio) + direct, alone, ratio
    )
    return score_change - ngrams.at_parent(score_change)


def _history_shift(
    tree: Tree, expected: jax.Array, rhs: jax.Array, damping: jax.Array
) -> jax.Array:
    """Returns the normaliser's correction to Newton's step for a history's weights as a whole."""
    free = jnp.isfinite(damping)
    mass, rhs, damping = (
        tree.sum_by_history(jnp.where(free, x, 0)) for x in (expected, rhs, damping)
    )
    variance = mass * jnp.clip(1 - mass / jnp.maximum(tree.history_count, 1), 0, 1)
    gain = 1 / (variance + damping) - 1 / (mass + damping)
    return jnp.where(free, tree.at_history(rhs * gain), 0)
