"""Compiles one optax update, which starts from the sums of a batch's gradient on each device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty
from loglin_jax.optim import blockwise
from loglin_jax.runtime import devices
from loglin_jax.runtime.devices import PER_DEVICE, REPLICATED


class Gradient(NamedTuple):
    """Holds one batch's gradient, loss and size."""

    totals: Params  # the gradient of its summed loss, with a total for each device
    term_slope: jax.Array | None  # of the penalty's further term, along the sparse weights
    loss: float
    size: float  # how many tokens or cases it has


class Update(NamedTuple):
    init: Callable[[Params], Any]
    # (params, state, gradient, the step's number) → new params and state, and the totals cleared.
    # All three are overwritten in place.
    apply: Callable[[Params, Any, Gradient, int], tuple[Params, Any, Params]]


def proximal_update(
    solver: optax.GradientTransformationExtraArgs,
    penalty: Penalty,
    rates: np.ndarray,
    num_examples: float,
) -> Update:
    """Returns the update of an optimiser of `proximal.py`, which moves only sparse weights."""
    blocks = devices.replicated(blockwise.blocks_of(penalty))

    def apply(params: Params, state: Any, gradient: Gradient, step: int) -> Any:
        weights, total, slope = params["sparse"], gradient.totals["sparse"], gradient.term_slope
        about = blocks, gradient.size / num_examples, float(rates[step])
        weights, state, total = _by_blocks(solver)(weights, state, total, slope, *about)
        return {"sparse": weights}, state, {"sparse": total}

    return Update(lambda params: solver.init(params["sparse"]), apply)


@functools.cache
def _by_blocks(solver: optax.GradientTransformationExtraArgs) -> Callable[..., Any]:
    def apply(
        weights: jax.Array, state: Any, total: Any, slope: Any, blocks: Any, share: Any, rate: Any
    ) -> Any:
        gradient = devices.add_up(total) if slope is None else devices.add_up(total) + share * slope
        return blockwise.update(solver, gradient, state, weights, blocks, share, rate=rate)

    takes = REPLICATED, REPLICATED, PER_DEVICE, REPLICATED, REPLICATED, REPLICATED, REPLICATED
    gives = REPLICATED, REPLICATED, PER_DEVICE
    return devices.jit_on_devices(apply, takes, gives, donate_argnums=(0, 1, 2))


def optax_update(
    transformation: optax.GradientTransformation, penalty: Penalty, num_examples: float
) -> Update:
    """Returns the update of any transformation, which gets the batch's estimate of J's gradient."""
    solver = optax.with_extra_args_support(transformation)

    def init(params: Params) -> Any:
        # Copies, since each array of the state is overwritten in place.
        return jax.tree.map(jnp.copy, jax.jit(solver.init)(params))

    @functools.partial(jax.jit, donate_argnums=(0, 1, 2), compiler_options=devices.DENSE_OPTIONS)
    def compiled(
        params: Any, state: Any, totals: Any, slope: Any, loss: Any, size: Any, strengths: Penalty
    ) -> Any:
        mean = jax.tree.map(
            lambda x, like: x.reshape(-1, *like.shape).sum(0) / size, totals, params
        )
        if "sparse" in params:
            slope = jax.grad(strengths.cost)(params["sparse"]) + (0 if slope is None else slope)
            mean["sparse"] += slope / num_examples
        updates, state = solver.update(mean, state, params, value=loss / size)
        return optax.apply_updates(params, updates), state, jax.tree.map(jnp.zeros_like, totals)

    def apply(params: Params, state: Any, gradient: Gradient, step: int) -> Any:
        return compiled(params, state, *gradient, penalty._replace(term=None))

    return Update(init, apply)
