"""Turns the tokens' log probabilities into the loss that training lowers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array

# [tokens] ln p(w | h) → [tokens] each one's loss. None stands for −ln p.
TokenLoss = Callable[[jax.Array], jax.Array] | None


def summed_loss(log_probs: jax.Array, counts: Array, token_loss: TokenLoss = None) -> jax.Array:
    """Returns Σ count × loss(ln p). A token's count is its file's weight, and padding's is 0."""
    # Padding gets a harmless value, since a loss may have no slope at p = 1.
    losses = (token_loss or jnp.negative)(jnp.where(counts > 0, log_probs, -1))
    return jnp.where(counts > 0, counts * losses, 0).sum()
