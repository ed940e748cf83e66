"""Saving a fit's state now and then, so that it can carry on after a kill."""

import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from loglin_jax.files import atomic_writer
from loglin_jax.optim.fits import Step

SECONDS_APART = 60.0
# A large model is saved less often, so that saving takes at most this share of the time.
MOST_SHARE = 0.02


class Checkpoints:
    """`identity` names the run. Another run's file is ignored. Without a path, nothing is saved."""

    def __init__(self, path: Path | None = None, identity: str = "") -> None:
        self._path, self._identity, self._due = path, identity, time.monotonic() + SECONDS_APART

    def restore(self, state: Any) -> tuple[Any, list[Step]]:
        """The saved state, shaped like this one, and the curve so far; or else this one."""
        if self._path is None or not self._path.exists():
            return state, []
        fresh, structure = jax.tree.flatten(state)
        with np.load(self._path, allow_pickle=False) as file:
            leaves = [file[name] for name in file if name.startswith("arr_")]
            same_shapes = list(map(np.shape, leaves)) == list(map(np.shape, fresh))
            if str(file["identity"]) != self._identity or not same_shapes:
                return state, []
            curve = [Step(*step) for step in json.loads(str(file["curve"]))]
        return jax.tree.unflatten(structure, map(jax.numpy.array, leaves)), curve

    def offer(self, state: Any, curve: list[Step]) -> None:
        """Saves them if it is time to."""
        if self._path and (began := time.monotonic()) >= self._due:
            with atomic_writer(self._path) as file:
                leaves = map(np.asarray, jax.tree.leaves(state))
                np.savez(file, *leaves, identity=self._identity, curve=json.dumps(curve))
            now = time.monotonic()
            self._due = now + max(SECONDS_APART, (now - began) / MOST_SHARE)
