"""Shares a batch among all the devices that JAX sees.

Each device holds a whole copy of the weights, takes its own chunks, and adds their gradient to its
own total. The totals meet once for each batch. One device is just the smallest case.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
# Each device has its own shard of an array, end to end; or all have the same whole.
PER_DEVICE, REPLICATED = PartitionSpec(AXIS), PartitionSpec()
# XLA refuses an option that it does not know, so these go only to the version that was measured.
# The command asks for XLA's older code generator, which is quicker to compile. Long loops over
# chunks need the newer one back: without it, `ptb_best` takes half as long again. They must also
# leave the other cores to the threads that list features, or its epochs take a third longer.
DENSE_OPTIONS: Any = {}
CHUNK_OPTIONS: Any = {}
if jax.__version_info__[:2] == (0, 10):
    DENSE_OPTIONS = {"xla_cpu_use_fusion_emitters": True}
    CHUNK_OPTIONS = DENSE_OPTIONS | {
        "xla_cpu_prefer_vector_width": 512,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    }


@functools.cache
def mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (AXIS,))


def block_size(on_cpu: int, growth: int = 16) -> int:
    """Returns the size of a loop's blocks: what fits a CPU's cache, or more on an accelerator."""
    return on_cpu if jax.default_backend() == "cpu" else on_cpu * growth


def memory() -> float:
    """Returns the bytes that the smallest accelerator may use, or infinity on a CPU."""
    each = (device.memory_stats() or {} for device in jax.local_devices())
    return min(stats.get("bytes_limit", np.inf) for stats in each)


def has_float64() -> bool:
    return jax.default_backend() != "tpu"


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Computes in float64, and on the CPU if the accelerator lacks that type."""
    on_cpu = jax.default_device("cpu") if not has_float64() else contextlib.nullcontext()
    with jax.enable_x64(True), on_cpu:
        yield


def jit_on_devices(function: Callable[..., Any], takes: Any, gives: Any, **options: Any) -> Any:
    """Compiles the function to run on every device. `takes` and `gives` are the shardings."""
    return jax.jit(
        jax.shard_map(function, mesh=mesh(), in_specs=takes, out_specs=gives, check_vma=False),
        compiler_options=CHUNK_OPTIONS,
        **options,
    )


def add_up(total: jax.Array) -> jax.Array:
    """Sums the devices' totals, within `jit_on_devices`. XLA would copy even a lone one."""
    return total if mesh().size == 1 else jax.lax.psum(total, AXIS)


def summed(totals: jax.Array) -> jax.Array:
    """Returns the sum of the devices' totals, on the first of them."""
    return _add_up_on_each()(totals).addressable_data(0)


@functools.cache
def _add_up_on_each() -> Any:
    return jit_on_devices(add_up, PER_DEVICE, REPLICATED)


def replicated(tree: Any) -> Any:
    """Returns the tree with a copy of it on every device."""
    return jax.device_put(tree, NamedSharding(mesh(), REPLICATED))


def per_device(trees: Sequence[Any]) -> Any:
    """Puts each tree on its device, and returns them as one. They must have the same shapes."""
    if len(trees) == 1:  # the compiled call places it, far faster than Python does leaf by leaf
        return trees[0]

    def join(*shards: np.ndarray) -> jax.Array:
        shape = (len(shards) * len(shards[0]), *shards[0].shape[1:])
        placed = jax.device_put(shards, tuple(mesh().devices))
        return jax.make_array_from_single_device_arrays(
            shape, NamedSharding(mesh(), PER_DEVICE), placed
        )

    return jax.tree.map(join, *trees)


def zeros_per_device(weights: jax.Array) -> jax.Array:
    """Returns an empty total for each device."""
    size = mesh().size * len(weights)
    return jax.numpy.zeros(size, weights.dtype, device=NamedSharding(mesh(), PER_DEVICE))
