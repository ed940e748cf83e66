"""Applies an optax update to a long vector, block by block.

XLA would make several passes over memory, and copy arrays to do it. A block stays in the
processor's cache from the first operation to the last. Each block has one l1 and one l2, if the
penalty has stretches, so that the strengths need no array as long as the weights.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core.penalty import Penalty
from loglin_jax.runtime.devices import block_size

BLOCK = 1 << 12
_NOT_NEGATIVE: Any = {"allow_negative_indices": False}


def _width(size: int) -> int:
    return min(block_size(BLOCK, growth=128), size)


class Blocks(NamedTuple):
    start: Any
    stop: Any
    penalty: Penalty  # a strength for each block, or for each weight of each


def blocks_of(penalty: Penalty) -> Blocks:
    """Cuts each of the penalty's stretches into blocks."""
    sizes = penalty.stretches or [len(penalty.l2)]
    stops, width = np.cumsum(sizes), _width(sum(sizes))
    pairs = [
        (stretch, start)
        for stretch, (size, stop) in enumerate(zip(sizes, stops, strict=True))
        for start in range(stop - size, stop, width)
    ]
    stretches, starts = np.array(pairs, np.int32).T
    ends = np.minimum(starts + width, stops[stretches]).astype(np.int32)
    if penalty.stretches:
        return Blocks(starts, ends, Penalty(penalty.l1[stretches], penalty.l2[stretches]))
    places = np.minimum(starts, stops[0] - width)[:, None] + np.arange(width, dtype=np.int32)
    return Blocks(starts, ends, Penalty(penalty.l1[places], penalty.l2[places]))


def update(
    solver: optax.GradientTransformationExtraArgs,
    gradient: jax.Array,
    state: Any,
    weights: jax.Array,
    blocks: Blocks,
    share: jax.Array,
    **extra: Any,
) -> tuple[jax.Array, Any, jax.Array]:
    """Returns the new weights and state, and the gradient cleared for the next batch.

    The batch bears that `share` of the penalty. The solver must treat each weight on its own.
    Nothing is copied, provided that each array of its state follows only from itself and the
    gradient.
    """
    width = _width(len(weights))
    arrays, layout = jax.tree.flatten((weights, state, gradient))

    def stepped(windows: list[jax.Array], penalty: Penalty) -> list[jax.Array]:
        weights, state, gradient = jax.tree.unflatten(layout, windows)
        updates, state = solver.update(gradient, state, weights, penalty=penalty, **extra)
        new = optax.apply_updates(weights, updates), state, jnp.zeros_like(gradient)
        return jax.tree.leaves(new)

    def visit(old: list[jax.Array], block: Blocks) -> tuple[list[jax.Array], None]:
        new, first = [], jnp.minimum(block.start, len(weights) - width)
        # Each array gets a step of its own, of which XLA keeps only the part that it needs.
        for k, whole in enumerate(old):
            # Counters, such as Adam's, advance once for all the blocks.
            windows = [
                _window(x, first, width) if x.ndim else start
                for x, start in zip(old, arrays, strict=True)
            ]
            window = stepped(windows, jax.tree.map(lambda x: share * x, block.penalty))[k]
            if not whole.ndim:
                new.append(window)
                continue
            places = first + jnp.arange(width, dtype=first.dtype)
            window = jnp.where((block.start <= places) & (places < block.stop), window, windows[k])
            new.append(jax.lax.dynamic_update_slice(whole, window, [first], **_NOT_NEGATIVE))
            first = _after(new[-1], first)
        return new, None

    return jax.tree.unflatten(layout, jax.lax.scan(visit, arrays, blocks)[0])


def _window(array: jax.Array, first: jax.Array, width: int) -> jax.Array:
    return jax.lax.dynamic_slice(array, [first], [width], **_NOT_NEGATIVE)


def _after(written: jax.Array, first: jax.Array) -> jax.Array:
    """Returns the same place, but known only once that array is written.

    XLA writes an array in place only if it can tell that all who read it have finished. The
    comparison is never true, and is there only to make it wait.
    """
    return jnp.where(_window(written, first, 1)[0] > jnp.inf, 0, first)
