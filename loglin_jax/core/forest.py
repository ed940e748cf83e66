"""Makes passes over a forest whose nodes are numbered level by level, each after its parent.

A pass is a loop over short blocks of nodes. So it compiles once however deep the forest is, and
works within the processor's cache.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from loglin_jax.core.definition import Array
from loglin_jax.runtime.devices import block_size

BLOCK = 1 << 13


def block_width() -> int:
    return block_size(BLOCK)


class Forest(NamedTuple):
    parent: Array  # [nodes] a root's is out of range
    blocks: Array  # [blocks, 2] start and stop of a block of nodes of one level; no roots

    def at_parent(self, values: jax.Array) -> jax.Array:
        """Returns the value of each node's parent, or 0 for a root."""
        return values.at[self.parent].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    def path_sums(self, values: jax.Array) -> jax.Array:
        """Returns each node's value plus those of its ancestors."""
        return self.from_roots(jnp.add, values)

    def subtree_sums(self, values: jax.Array) -> jax.Array:
        """Returns each node's value plus those of its descendants."""
        return self.to_roots(lambda total: total, values)

    def from_roots(self, rule: Callable[..., jax.Array], values: jax.Array, *more: Any) -> Any:
        """Replaces each node's value by rule(its parent's new value, its own, *its `more`)."""

        def visit(values: jax.Array, block: jax.Array) -> tuple[jax.Array, None]:
            start, inside, (parent, value, *rest) = self._cut(block, (self.parent, values, *more))
            above = values.at[parent].get(mode="clip", wrap_negative_indices=False)
            new = jnp.where(inside, rule(above, value, *rest), value)
            return jax.lax.dynamic_update_slice_in_dim(values, new, start, axis=0), None

        return jax.lax.scan(visit, values, jnp.asarray(self.blocks))[0]

    def to_roots(self, message: Callable[..., Any], totals: Any, *more: Any) -> Any:
        """Adds message(a node's finished totals, *its `more`) to its parent's totals."""

        def visit(totals: Any, block: jax.Array) -> tuple[Any, None]:
            _, inside, (parent, *of_nodes) = self._cut(block, (self.parent, totals, *more))
            parent = jnp.where(inside, parent, len(self.parent))

            def add(total: jax.Array, amount: jax.Array) -> jax.Array:
                return total.at[parent].add(amount, mode="drop", wrap_negative_indices=False)

            return jax.tree.map(add, totals, message(*of_nodes)), None

        return jax.lax.scan(visit, totals, jnp.asarray(self.blocks), reverse=True)[0]

    def _cut(self, block: jax.Array, arrays: Any) -> tuple[jax.Array, jax.Array, Any]:
        """Returns the start, the block's mask and the arrays of a fixed-width window around it."""
        width = min(block_width(), len(self.parent))
        start = jnp.minimum(block[0], len(self.parent) - width)
        nodes = start + jnp.arange(width, dtype=block.dtype)
        window = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, width), arrays)
        return start, (block[0] <= nodes) & (nodes < block[1]), window
