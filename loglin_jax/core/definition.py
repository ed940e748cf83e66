"""Defines a log-linear model over a finite set of outputs.

    p(y | x) = exp(θ·f(x, y)) / Σ_y' exp(θ·f(x, y'))

Few features fire for one pair (x, y), so f(x, y) is given as the list of their indices, padded to
a fixed length. Any index outside 0 .. len(θ) − 1 is padding; both −1 and len(θ) will do.

Axes: `examples` inputs x, `outputs` choices y for each, `slots` features for each choice.
"""

from typing import NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.penalty import Penalty

Array: TypeAlias = jax.Array | np.ndarray


class Examples(NamedTuple):
    """Holds inputs, as the features of each possible output, with the observed outputs."""

    indices: Array  # [examples, outputs, slots] which features fire
    observed: Array  # [examples] the output that was seen
    values: Array | None = None  # [examples, outputs, slots] their values; 1 if not given
    offsets: Array | None = None  # [examples, outputs] added to scores; −inf rules an output out


def scores(
    weights: Array, indices: Array, values: Array | None = None, offsets: Array | None = None
) -> jax.Array:
    """Returns θ·f(x, y) for each output y of one input: [outputs, slots] → [outputs]."""
    chex.assert_rank([weights, indices], [1, 2])
    chex.assert_type([weights, indices], [float, int])
    terms = jnp.asarray(weights).at[indices]
    fired = terms.get(mode="fill", fill_value=0, wrap_negative_indices=False)
    if values is not None:
        chex.assert_equal_shape([indices, values])
        fired = fired * values
    if offsets is None:
        return fired.sum(axis=-1)
    chex.assert_shape(offsets, indices.shape[:1])
    return fired.sum(axis=-1) + offsets


def log_probs(
    weights: Array, indices: Array, values: Array | None = None, offsets: Array | None = None
) -> jax.Array:
    """Returns ln p(y | x) = θ·f(x, y) − ln Z(x) for each output y of one input."""
    score = scores(weights, indices, values, offsets)
    return score - jax.nn.logsumexp(score)


@jax.jit
def total_loss(weights: Array, examples: Examples) -> jax.Array:
    """Returns −Σ ln p(y | x) over the examples, in nats."""
    chex.assert_rank([examples.indices, examples.observed], [3, 1])
    chex.assert_equal_shape_prefix([examples.indices, examples.observed], 1)

    def loss(example: Examples) -> jax.Array:
        log_p = log_probs(weights, example.indices, example.values, example.offsets)
        return -log_p.at[example.observed].get(mode="fill", wrap_negative_indices=False)

    return jax.vmap(loss)(examples).sum()


def objective(weights: Array, examples: Examples, penalty: Penalty) -> jax.Array:
    """Returns J(θ) = (1/N) [ −Σ ln p(y | x) + Σ l1 |θ| + ½ Σ l2 θ² ], in nats per example."""
    return (total_loss(weights, examples) + penalty.cost(weights)) / len(examples.observed)
