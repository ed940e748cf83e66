"""Keeps large files in the user's cache folder, where they are safe to map into memory.

A file there is written once and never changed. It may be unlinked to make room, which does not
disturb a process that has mapped it.
"""

import contextlib
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import platformdirs

from loglin_jax.runtime.files import atomic_writer

MAX_BYTES = 4_000_000_000


def cached_file(name: str, write: Callable[[BinaryIO], None]) -> Path:
    """Returns the path of the cached file of this name, after calling `write` if there is none.

    The name must determine the contents. Raises OSError if the file cannot be kept.
    """
    # Each host has a folder, since a network file system does not protect other hosts' mappings.
    folder = platformdirs.user_cache_path("loglin-jax") / "mapped" / platform.node()
    path = folder / name
    if not path.exists():
        _build(path, write)
    with contextlib.suppress(OSError):  # a cache that is read-only can still be used
        os.utime(path)
    return path


def _build(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Writes the file under a lock, so that processes which start together share one copy."""
    if sys.platform == "win32":
        raise OSError("Windows cannot unlink a file that is mapped.")
    import filelock  # it is slow to import, and a file is seldom built

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with filelock.FileLock(f"{path.parent}.lock"):
        for leftover in path.parent.glob(".*.partial"):  # of a process that was killed
            leftover.unlink()
        if not path.exists():
            with atomic_writer(path) as file:
                write(file)
            _make_room(path)


def _make_room(newest: Path) -> None:
    """Unlinks the least recently used of the other files until the folder fits in `MAX_BYTES`."""
    others = [path for path in newest.parent.iterdir() if path != newest]
    total = newest.stat().st_size
    for path in sorted(others, key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > MAX_BYTES:
            path.unlink()
