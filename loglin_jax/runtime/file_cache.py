"""Keeps large files in the user's cache folder, where they are safe to map into memory.

A file there is written once and never changed. It may be unlinked to make room, which does not
disturb a process that has mapped it. Its time of change is set to zero, so that any write shows.
"""

import contextlib
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import platformdirs

from loglin_jax.runtime.files import atomic_writer, locked

MAX_BYTES = 4_000_000_000


def cached_file(name: str, write: Callable[[BinaryIO], None]) -> Path:
    """Returns the path of the cached file of this name, after calling `write` if there is none.

    The name must determine the contents. Raises OSError if the file cannot be kept.
    """
    path = _folder() / name
    if not has(name):
        _build(path, write)
    with contextlib.suppress(OSError):  # a cache that is read-only can still be used
        os.utime(path, (time.time(), 0))
    return path


def has(name: str) -> bool:
    """Returns whether the cache has this file, as it was written."""
    with contextlib.suppress(OSError):
        return os.path.getmtime(_folder() / name) == 0
    return False


def _folder() -> Path:
    # Each host has a folder, since a network file system does not protect other hosts' mappings.
    return platformdirs.user_cache_path("loglin-jax") / "mapped" / platform.node()


def _build(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Writes the file under a lock, so that processes which start together share one copy."""
    if sys.platform == "win32":
        raise OSError("Windows cannot unlink a file that is mapped.")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(f"{path.parent}.lock"):
        for leftover in path.parent.glob(".*.partial"):  # of a process that was killed
            leftover.unlink()
        if not has(path.name):
            with atomic_writer(path) as file:
                write(file)
            os.utime(path, (time.time(), 0))
            path.chmod(0o444)  # a write would reach every process that has it mapped
            _make_room(path)


def _make_room(newest: Path) -> None:
    """Unlinks the least recently used files until the folder fits in `MAX_BYTES`.

    The last two always stay, or a very large model's copy and its table would evict each other.
    """
    others = [path for path in newest.parent.iterdir() if path != newest]
    total = newest.stat().st_size
    for number, path in enumerate(sorted(others, key=os.path.getatime, reverse=True)):
        total += path.stat().st_size
        if number and total > MAX_BYTES:
            path.unlink()
