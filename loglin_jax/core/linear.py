"""Defines a linear map with a given transpose, which works under every JAX transformation.

JAX's own transpose of a loop over blocks would fill a vector as long as the weights for each
block, and a loop of varying length has none. `jax.custom_vjp` would give up forward mode.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Map = Callable[..., jax.Array]


def linear_map(forward: Map, transpose: Map, x: jax.Array, fixed: Any) -> jax.Array:
    """Returns forward(x, fixed), which is linear in x. transpose(slopes, fixed) transposes it."""
    leaves, structure = jax.tree.flatten(fixed)

    def on_leaves(function: Map) -> Map:
        return lambda x, *leaves: function(x, jax.tree.unflatten(structure, leaves))

    return _primitive.bind(x, *leaves, forward=on_leaves(forward), transpose=on_leaves(transpose))


def _apply(*arrays: Any, forward: Map, transpose: Map) -> jax.Array:
    return forward(*arrays)


def _shape(*arrays: Any, forward: Map, transpose: Map) -> Any:
    result = jax.eval_shape(forward, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays))
    return jax.core.ShapedArray(result.shape, result.dtype)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], **maps: Map) -> tuple[Any, Any]:
    (x, *fixed), terms = arrays, []
    if type(tangents[0]) is not ad.Zero:
        terms.append(_primitive.bind(tangents[0], *fixed, **maps))
    # In a second derivative, what is fixed may depend on the weights too.
    if moving := [k for k in range(1, len(arrays)) if type(tangents[k]) is not ad.Zero]:

        def moved(values: dict[int, Any]) -> jax.Array:
            return maps["forward"](*(values.get(k, array) for k, array in enumerate(arrays)))

        at, along = ({k: each[k] for k in moving} for each in (arrays, tangents))
        terms.append(jax.jvp(moved, (at,), (along,))[1])
    return _primitive.bind(x, *fixed, **maps), sum(terms[1:], terms[0])


def _transpose(slopes: Any, x: Any, *fixed: Any, forward: Map, transpose: Map) -> list[Any]:
    slopes = ad.instantiate_zeros(slopes)
    back = _primitive.bind(slopes, *fixed, forward=transpose, transpose=forward)
    return [back, *(None for _ in fixed)]


def _batch(arrays: Sequence[Any], axes: Sequence[Any], **maps: Map) -> tuple[Any, int]:
    (x, *fixed), pairs = arrays, zip(arrays, axes, strict=True)
    size = next(array.shape[axis] for array, axis in pairs if axis is not None)
    x = jnp.broadcast_to(x, (size, *x.shape)) if axes[0] is None else jnp.moveaxis(x, axes[0], 0)
    mapped = {name: jax.vmap(function, (0, *axes[1:])) for name, function in maps.items()}
    return _primitive.bind(x, *fixed, **mapped), 0


_primitive = Primitive("linear_map")
_primitive.def_impl(_apply)
_primitive.def_abstract_eval(_shape)
mlir.register_lowering(_primitive, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
