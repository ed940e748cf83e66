"""Keeps unfinished work on disk, so that the same command carries on after a kill."""

import contextlib
import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from loglin_jax.runtime.errors import warn
from loglin_jax.runtime.files import atomic_writer, locked, partial_files

Value = TypeVar("Value")

CHECKPOINT, STAGES = "checkpoint.npz", "stages"


@dataclasses.dataclass(frozen=True)
class Store:
    """Keeps named entries in a folder. A store without a folder keeps nothing.

    An entry is a zip archive of arrays and JSON values, each with a checksum. It also holds an
    *identity*: text that says all that the work depended on. It is found only by that identity.
    """

    folder: Path | None = None
    read_only: bool = False  # for all but one of the processes that share a run

    def path(self, name: str, identity: str) -> Path | None:
        """Returns the entry's file. There is one checkpoint, and a stage for each identity."""
        if not self.folder:
            return None
        if name == CHECKPOINT:
            return self.folder / CHECKPOINT
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self.folder / STAGES / f"{name}-{digest}.npz"

    def save(self, name: str, identity: str, arrays: Iterable[Any] = (), **values: Any) -> None:
        if (path := self.path(name, identity)) and not self.read_only:
            path.parent.mkdir(parents=True, exist_ok=True)
            texts: Any = {key: json.dumps(value) for key, value in values.items()}
            arrays = list(arrays)
            texts["members"] = json.dumps(len(arrays) + len(values))
            with atomic_writer(path) as file:
                np.savez(file, *arrays, identity=identity, **texts)

    def load(self, name: str, identity: str) -> dict[str, Any] | None:
        """Returns the entry's values and its `arrays`, or None if it is missing or damaged."""
        if not ((path := self.path(name, identity)) and path.exists()):
            return None
        try:
            with open(path, "rb") as handle, np.load(handle, allow_pickle=False) as file:
                if str(file["identity"]) != identity:
                    return None
                arrays = [key for key in file if key.startswith("arr_")]
                values = {k: json.loads(str(file[k])) for k in {*file} - {"identity", *arrays}}
                if values.pop("members", None) not in (None, len(arrays) + len(values)):
                    raise ValueError
                return values | {"arrays": [file[key] for key in arrays]}
        except MemoryError:
            raise
        except Exception:  # a damaged archive has many ways to fail
            warn(f"{path} is damaged, so the run starts again.")
            return None

    def cached(self, name: str, identity: str, compute: Callable[[], Value]) -> Value:
        """Returns the stored value, or else computes and stores it. It must suit JSON."""
        if entry := self.load(name, identity):
            return entry["value"]
        self.save(name, identity, value=(value := compute()))
        return value

    @contextlib.contextmanager
    def locked(self, name: str, identity: str) -> Iterator[None]:
        """Waits for any other process that is working on this entry, and then keeps it out."""
        if not (path := self.path(name, identity)):
            yield
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(f"{path}.lock"):
            for leftover in partial_files(path):
                leftover.unlink()
            yield

    def clear_stages(self) -> None:
        """Deletes the stages, and nothing else that their folder may hold."""
        if self.folder and (stages := self.folder / STAGES).is_dir():
            for path in stages.iterdir():
                if re.fullmatch(r"\.?[a-z]+-[0-9a-f]{16}\.(npz|json).*", path.name):
                    path.unlink()
            with contextlib.suppress(OSError):
                stages.rmdir()
