"""One compiled optax update, from the sums of a batch's gradient on each device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core.penalty import Penalty, Strengths
from loglin_jax.optim import blockwise
from loglin_jax.runtime import devices
from loglin_jax.runtime.devices import PER_DEVICE, REPLICATED


class Update(NamedTuple):
    init: Callable[[jax.Array], Any]
    # (weights, state, totals, an extra penalty's slope or None, the step's number, the batch's
    # size, its loss) → new weights and state, and the totals cleared, all in place
    apply: Callable[..., tuple[Any, Any, Any]]
    empty_totals: Callable[[Any], Any] = devices.zeros_per_device


def proximal_update(
    solver: optax.GradientTransformationExtraArgs,
    strengths: Strengths,
    rates: np.ndarray,
    num_examples: float,
) -> Update:
    """For the optimisers of `proximal.py`, which treat each weight on its own."""
    blocks = devices.replicated(blockwise.blocks_of(strengths))

    def apply(
        weights: Any, state: Any, totals: Any, slope: Any, step: int, size: int, _: Any
    ) -> Any:
        share, rate = size / num_examples, float(rates[step])
        return _by_blocks(solver)(weights, state, totals, slope, blocks, share, rate)

    return Update(solver.init, apply)


@functools.cache
def _by_blocks(solver: optax.GradientTransformationExtraArgs) -> Callable[..., Any]:
    def apply(
        weights: jax.Array, state: Any, total: Any, slope: Any, blocks: Any, share: Any, rate: Any
    ) -> Any:
        gradient = devices.add_up(total) if slope is None else devices.add_up(total) + share * slope
        blocks = blocks._replace(penalty=Penalty(*(share * x for x in blocks.penalty)))
        return blockwise.update(solver, gradient, state, weights, blocks, rate=rate)

    return _on_each(apply)


def whole_update(
    transformation: optax.GradientTransformation, strengths: Strengths, num_examples: float
) -> Update:
    """For any transformation. It gets the batch's estimate of J's gradient, for all the params."""
    solver = optax.with_extra_args_support(transformation)

    def init(weights: jax.Array) -> Any:
        # Copies, since each array of the state is overwritten in place.
        return jax.tree.map(jnp.copy, solver.init({"sparse": weights}))

    def apply(
        weights: jax.Array, state: Any, total: Any, slope: Any, strengths: Any, size: Any, loss: Any
    ) -> Any:
        penalties = jax.grad(strengths.cost)(weights) + (0 if slope is None else slope)
        gradient, params = (
            devices.add_up(total) / size + penalties / num_examples,
            {"sparse": weights},
        )
        updates, state = solver.update({"sparse": gradient}, state, params, value=loss / size)
        new: Any = optax.apply_updates(params, updates)
        return new["sparse"], state, jnp.zeros_like(total)

    compiled = _on_each(apply)
    return Update(init, lambda *a: compiled(*a[:4], strengths, *map(float, a[5:])))


def dense_update(transformation: optax.GradientTransformation) -> Update:
    """For a dense term. It has no penalty, and its batch's gradient is found in one piece."""
    solver = optax.with_extra_args_support(transformation)

    @functools.partial(jax.jit, donate_argnums=(0, 1), compiler_options=devices.DENSE_OPTIONS)
    def apply(dense: Any, state: Any, gradient: Any, size: Any, loss: Any) -> Any:
        mean, params = jax.tree.map(lambda x: x / size, {"dense": gradient}), {"dense": dense}
        updates, state = solver.update(mean, state, params, value=loss / size)
        new: Any = optax.apply_updates(params, updates)
        return new["dense"], state, None

    def init(dense: Any) -> Any:
        return jax.tree.map(jnp.copy, jax.jit(solver.init)({"dense": dense}))

    return Update(init, lambda *a: apply(*a[:3], *map(float, a[5:])), lambda _: None)


def _on_each(apply: Callable[..., Any]) -> Callable[..., Any]:
    takes = REPLICATED, REPLICATED, PER_DEVICE, REPLICATED, REPLICATED, REPLICATED, REPLICATED
    return devices.on_each(
        apply, takes, (REPLICATED, REPLICATED, PER_DEVICE), donate_argnums=(0, 1, 2)
    )
