"""Finds how much memory there is, so that a job that cannot fit is refused before it starts."""

import contextlib
from pathlib import Path

import psutil

from loglin_jax.runtime.errors import InputError

LONG_TEXT = 4_000_000  # tokens, past which memory matters more than time


def installed_memory(root: Path = Path("/")) -> float:
    """Returns this machine's memory in bytes, or any lower limit of a container or a SLURM job."""
    limits, groups = [psutil.virtual_memory().total], {"/"}
    with contextlib.suppress(OSError):
        lines = (
            line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()
        )
        groups |= {path for _, kinds, path in lines if not kinds or "memory" in kinds.split(",")}
    # A limit on any group above this process's own holds for it too.
    for group in {x for path in map(Path, groups) for x in (path, *path.parents)}:
        for top, name in ("", "memory.max"), ("memory", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                file = root / "sys/fs/cgroup" / top / group.relative_to("/") / name
                limits.append(int(file.read_text()))
    return min(limits)


def check_memory(needed: float, task: str, remedy: str, room: float | None = None) -> None:
    """Refuses a task that needs more bytes than the `room`, which is by default the machine's."""
    if needed > (room := room or installed_memory()):
        raise InputError(
            f"{task} needs about {needed / 1e9:.1f} GB of memory, and there is "
            f"{room / 1e9:.1f} GB. {remedy}."
        )
