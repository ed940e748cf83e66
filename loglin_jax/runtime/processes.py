"""Shares one run among the processes that `jax.distributed` has joined.

Each process holds all the weights and takes its share of every batch, as each device does. Every
method but `share` waits for all of them, so they must call these in the same order.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from loglin_jax.runtime import devices
from loglin_jax.runtime.errors import InputError

AXIS = "processes"
LOST = "Another process has ended, or cannot be reached. Start them all again, and they carry on."


@dataclasses.dataclass(frozen=True)
class Processes:
    """Communicates among the processes of one run. With one process, every method is immediate."""

    count: int
    number: int

    @classmethod
    def joined_by_jax(cls) -> "Processes":
        joined = cls(jax.process_count(), jax.process_index())
        joined.require_same(
            "their number of devices", jax.local_device_count(), "Give each as many."
        )
        return joined

    def share(self, positions: np.ndarray) -> np.ndarray:
        return np.array_split(positions, self.count)[self.number]

    def gather_shares(self, local: np.ndarray, size: int) -> np.ndarray:
        """Returns the values for all `size` positions, given this process's for its `share`."""
        shares = self._all_gather(np.pad(local, (0, -(-size // self.count) - len(local))))
        sizes = (size // self.count + (k < size % self.count) for k in range(self.count))
        return np.concatenate([each[:used] for each, used in zip(shares, sizes, strict=True)])

    def add_up(self, totals: jax.Array, loss: float) -> tuple[jax.Array, float]:
        """Sums the totals and the loss over processes. It overwrites the `PER_DEVICE` totals."""
        if self.count == 1:
            return totals, loss
        everywhere = NamedSharding(_mesh(), PartitionSpec((AXIS, devices.AXIS)))
        whole = _from_shards(totals, self.count * len(totals), everywhere)
        here = NamedSharding(devices.mesh(), devices.PER_DEVICE)
        summed = _from_shards(_run_collective(_sum(), whole), len(totals), here)
        return summed, float(self._all_gather(np.array([loss])).sum())

    def require_same(self, what: str, value: object, remedy: str) -> None:
        digest = hashlib.sha256(repr(value).encode()).digest()
        if len(np.unique(self._all_gather(np.frombuffer(digest, np.uint8)), axis=0)) > 1:
            raise InputError(f"The processes differ in {what}. {remedy}")

    def _all_gather(self, array: np.ndarray) -> np.ndarray:
        """Returns every process's array as [processes, length], exactly in any JAX precision."""
        if self.count == 1:
            return array[None]
        from jax.experimental.multihost_utils import process_allgather

        return np.array(_run_collective(process_allgather, array.view(np.uint8))).view(array.dtype)


ALONE = Processes(1, 0)


def _from_shards(array: jax.Array, size: int, sharding: NamedSharding) -> jax.Array:
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays((size,), sharding, shards)


@functools.cache
def _mesh() -> Mesh:
    by_process = [jax.local_devices(number) for number in range(jax.process_count())]
    return Mesh(np.array(by_process), (AXIS, devices.AXIS))


@functools.cache
def _sum() -> Callable[[jax.Array], jax.Array]:
    layout = PartitionSpec((AXIS, devices.AXIS))
    summed = functools.partial(jax.lax.psum, axis_name=AXIS)
    each = jax.shard_map(summed, mesh=_mesh(), in_specs=layout, out_specs=layout, check_vma=False)
    return jax.jit(each, donate_argnums=0)


def _run_collective(collective: Callable[[Any], Any], array: Any) -> Any:
    try:
        return jax.block_until_ready(collective(array))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if any(sign in str(error) for sign in ("Gloo", "NCCL", "UNAVAILABLE", "DEADLINE")):
            raise ConnectionError(LOST) from error
        raise
