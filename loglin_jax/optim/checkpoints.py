"""Saving a fit's state now and then, so that it can carry on after a kill."""

import json
import time
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from loglin_jax.optim.records import Step
from loglin_jax.runtime.errors import warn
from loglin_jax.runtime.files import atomic_writer
from loglin_jax.runtime.lockstep import Stream
from loglin_jax.runtime.processes import ALONE, Processes

SECONDS_APART = 60.0
# A large model is saved less often, so that saving takes at most this share of the time.
MOST_SHARE = 0.02


class Scratch(NamedTuple):
    """A part of a state that is not saved, because it is the same after every step."""

    array: jax.Array


class Checkpoints:
    """`identity` names the run. Another run's file is ignored. Without a path, nothing is saved."""

    def __init__(
        self,
        path: Path | None = None,
        identity: str = "",
        to_end: bool = False,
        processes: Processes = ALONE,
        stream: Stream | None = None,
    ) -> None:
        """With `to_end`, the last state is saved too, so that the fit is never done twice.

        Of the `processes` that share the fit, all read the file and the first writes it. Fits
        that share a `stream` save at the same steps, so that they can carry on in step.
        """
        self._path, self._identity, self._due = path, identity, time.monotonic() + SECONDS_APART
        self._to_end, self._processes, self._stream = to_end, processes, stream

    def restore(self, state: Any) -> tuple[Any, list[Step]]:
        """The saved state, shaped like this one, and the curve so far; or else this one."""
        found, remedy = self._read(state), "Give them a --workdir that they all can see."
        counters = [x for x in _flatten(found[0])[0] if isinstance(x, int)]
        self._processes.require_same(
            "the checkpoint that they find", (counters, len(found[1])), remedy
        )
        return found

    def _read(self, state: Any) -> tuple[Any, list[Step]]:
        if self._path is None or not self._path.exists():
            return state, []
        fresh, structure = _flatten(state)
        try:
            with open(self._path, "rb") as handle, np.load(handle, allow_pickle=False) as file:
                if str(file["identity"]) != self._identity:
                    return state, []
                saved = [file[name] for name in file if name.startswith("arr_")]
                curve = [Step(*step) for step in json.loads(str(file["curve"]))]
        except (zipfile.BadZipFile, EOFError, ValueError, KeyError, TypeError):
            warn(f"{self._path} is damaged, so the run starts again.")
            return state, []
        if [x.shape for x in saved] != [_as_array(x).shape for x in fresh]:
            return state, []
        return jax.tree.unflatten(structure, map(_like, fresh, saved)), curve

    def offer(self, state: Any, curve: list[Step], is_last: bool = False) -> None:
        """Saves them if it is time to."""
        began = time.monotonic()
        is_due = self._to_end if is_last else began >= self._due
        if self._stream and not is_last:
            is_due = next(self._stream("whether to save", lambda _: iter([is_due])))
        if self._path and is_due and self._processes.number == 0:
            with atomic_writer(self._path) as file:
                leaves = map(_as_array, _flatten(state)[0])
                np.savez(file, *leaves, identity=self._identity, curve=json.dumps(curve))
            now = time.monotonic()
            self._due = now + max(SECONDS_APART, (now - began) / MOST_SHARE)


def _flatten(state: Any) -> tuple[list[Any], Any]:
    return jax.tree.flatten(state, is_leaf=lambda part: isinstance(part, Scratch))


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
