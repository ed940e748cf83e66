"""Saves a fit's state now and then, so that it can carry on after a kill."""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from loglin_jax.optim.records import Step
from loglin_jax.runtime.processes import ALONE, Processes
from loglin_jax.runtime.store import CHECKPOINT, Store

SECONDS_APART = 60.0
# A large model is saved less often, so that saving takes at most this share of the time.
MOST_SHARE = 0.02


class Scratch(NamedTuple):
    """Marks arrays of a state that are not saved, because they are the same after every step."""

    arrays: Any


@dataclasses.dataclass
class Checkpoints:
    """Saves and restores one fit's state. All the processes that share the fit read one entry."""

    store: Store = dataclasses.field(default_factory=Store)
    identity: str = ""
    processes: Processes = ALONE
    name: str = CHECKPOINT  # under any other, the last state is saved too, as a finished stage

    def __post_init__(self) -> None:
        self._due = time.monotonic() + SECONDS_APART

    def restore(self, state: Any) -> tuple[Any, list[Step]]:
        """Returns the saved state and the curve so far, or else this state and no curve."""
        entry, (fresh, structure) = self.store.load(self.name, self.identity), _flatten(state)
        curve: list[Step] = []
        if entry and [x.shape for x in entry["arrays"]] == [_as_array(x).shape for x in fresh]:
            state = jax.tree.unflatten(structure, map(_like, fresh, entry["arrays"]))
            curve = [Step(*step) for step in entry["curve"]]
        reached = [x for x in _flatten(state)[0] if isinstance(x, int)], len(curve)
        remedy = "Give them a --workdir that they all can see."
        self.processes.require_same("the checkpoint that they find", reached, remedy)
        return state, curve

    def offer(self, state: Any, curve: list[Step], is_last: bool = False) -> None:
        """Saves the state and the curve, if it is time to."""
        began = time.monotonic()
        if (self.name != CHECKPOINT) if is_last else (began >= self._due):
            arrays = map(_as_array, _flatten(state)[0])
            self.store.save(self.name, self.identity, arrays, curve=curve)
            now = time.monotonic()
            self._due = now + max(SECONDS_APART, (now - began) / MOST_SHARE)


def _flatten(state: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(state, is_leaf=lambda node: isinstance(node, Scratch))


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_array(leaf: Any) -> np.ndarray:
    if isinstance(leaf, Scratch):
        return np.zeros(0)
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def _like(fresh: Any, saved: np.ndarray) -> Any:
    if isinstance(fresh, np.ndarray):
        return saved
    if not isinstance(fresh, jax.Array):
        return fresh if isinstance(fresh, Scratch) else saved.item()
    if _is_key(fresh):
        restored = jax.random.wrap_key_data(jax.numpy.array(saved), impl=jax.random.key_impl(fresh))
    else:  # NumPy saves a type that it lacks, such as bfloat16, as bytes
        restored = jax.numpy.array(saved.view(fresh.dtype) if saved.dtype.kind == "V" else saved)
    return jax.device_put(restored, fresh.sharding)
