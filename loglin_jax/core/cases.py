"""The loss and gradient of cases, each of which has a few outputs that may be seen several times.

    loss = −Σ_x Σ_y count(x, y) ln p(y | x)

The scores are those of `definition.py`. A classifier pairs each of a case's words with every
output, so it may list the word once, as a *row*: a run of weights, one for each output.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core import definition
from loglin_jax.core.definition import Array
from loglin_jax.core.general import add_rows, take_rows
from loglin_jax.core.losses import TokenLoss, summed_loss


class Cases(NamedTuple):
    """A block of cases, padded with features of the value 0 and outputs of the offset −inf."""

    indices: Array  # [cases, outputs, slots] as in `Examples`
    values: Array  # [cases, outputs, slots]
    row_starts: Array  # [cases, rows] the weight that each row has for the first output
    row_values: Array  # [cases, rows]
    offsets: Array  # [cases, outputs]
    counts: Array  # [cases, outputs] how often each output was seen


def scores(weights: jax.Array, cases: Cases) -> jax.Array:
    """Returns θ·f plus the offset, for each output of each case."""
    size, outputs = cases.counts.shape
    rows = take_rows(weights, cases.row_starts.ravel(), outputs).reshape(size, -1, outputs)
    offsets = cases.offsets + jnp.sum(rows * cases.row_values[:, :, None], axis=1)
    each = jax.vmap(definition.scores, (None, 0, 0, 0))
    return each(weights, cases.indices, cases.values, offsets)


@jax.jit
def log_probs(weights: jax.Array, cases: Cases) -> jax.Array:
    """Returns ln p(y | x) for each output of each case."""
    return jax.nn.log_softmax(scores(weights, cases))


@functools.partial(jax.jit, donate_argnums=(0, 1), static_argnums=4)
def add_gradient(
    total: jax.Array, loss: jax.Array, weights: jax.Array, cases: Cases, token_loss: TokenLoss
) -> tuple[jax.Array, jax.Array]:
    """Returns `total` plus the block's gradient, and `loss` plus its loss.

    This is `jax.grad` through `log_probs`, but it fills no new vector for each block.
    """

    def loss_of(scores: jax.Array) -> jax.Array:
        return summed_loss(jax.nn.log_softmax(scores), cases.counts, token_loss)

    value, error = jax.value_and_grad(loss_of)(scores(weights, cases))
    total = total.at[cases.indices].add(cases.values * error[:, :, None])
    slopes = cases.row_values[:, :, None] * error[:, None, :]
    total = add_rows(total, cases.row_starts.ravel(), slopes.reshape(-1, error.shape[1]))
    return total, loss + value
