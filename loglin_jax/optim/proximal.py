"""Defines AdaGrad, Adam and SGD with the penalties applied exactly, as optax transformations.

After the step on the loss, each weight moves to the minimum of its penalty plus its squared
distance, over twice its own step size η:

    θ ← shrink(θ, η l1) / (1 + η l2)

This gives exact zeros under L1, and no strength of penalty makes it unstable.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from loglin_jax.core.penalty import Penalty, shrink

# Gradients are sums over tokens, so these are on the scale of one observation. They keep a feature
# that has barely been expected yet from taking a full-sized step.
ADAGRAD_FLOOR = 0.3
ADAM_FLOOR = 0.1
ADAM_DECAY = 0.999


@functools.cache
def proximal(name: str) -> optax.GradientTransformationExtraArgs:
    """Returns an optimiser that takes a batch's gradient, its share of `penalty`, and a `rate`."""
    scaling = {
        "adagrad": optax.scale_by_rss(ADAGRAD_FLOOR, eps=0),
        "adam": optax.scale_by_adam(b2=ADAM_DECAY, eps=ADAM_FLOOR),
        "sgd": optax.identity(),
    }[name]

    def step_sizes(state: Any) -> jax.Array | float:
        """Returns what the scaling multiplies each weight's gradient by."""
        if name == "adagrad":
            return jax.lax.rsqrt(state.sum_of_squares)
        if name == "adam":
            return 1 / (jnp.sqrt(state.nu / (1 - ADAM_DECAY**state.count)) + ADAM_FLOOR)
        return 1.0

    def update(
        gradient: Any,
        state: Any,
        weights: Any = None,
        *,
        penalty: Penalty,
        rate: Any,
        **unused: Any,
    ) -> tuple[jax.Array, Any]:
        scaled, state = scaling.update(gradient, state)
        eta = rate * step_sizes(state)
        moved = shrink(weights - rate * scaled, eta * penalty.l1) / (1 + eta * penalty.l2)
        return moved - weights, state

    return optax.GradientTransformationExtraArgs(scaling.init, update)  # type: ignore[arg-type]
