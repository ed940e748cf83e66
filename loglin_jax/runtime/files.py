"""Writes files so that a crash never leaves half of one under its final name."""

import contextlib
import errno
import glob
import json
import os
import sys
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from xopen import xopen

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.folders import matches

PathLike = str | os.PathLike[str]
COMPRESSIONS = "gz", "bz2", "xz", "zst"
SPREADSHEETS = "xlsx", "xlsm", "xlsb", "xls", "ods"
_OTHER_COMPRESSIONS = (
    "7z", "br", "bz", "gzip", "lz4", "lzma", "rar", "tar", "tgz", "z", "zip", "zstd"
)  # fmt: skip


@contextlib.contextmanager
def atomic_writer(path: PathLike) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` only once it is whole and on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device must stay one
        with open(path, "wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: PathLike, wait: bool = True) -> Iterator[None]:
    """Holds a lock that ends with its process. With no `wait`, it may raise TimeoutError."""
    import filelock  # it is slow to import

    # A soft lock is a file, which would outlive a kill and keep out the command that carries on.
    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
        remedy = "Choose a folder on another, or have it mounted with the option flock"
        raise OSError(f"{Path(path).parent} is on a file system without locks. {remedy}.") from None
    try:
        yield
    finally:
        lock.release()


def partial_files(path: Path) -> list[Path]:
    """Returns what `atomic_writer` has left of this file when it was killed."""
    return list(path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"))


@contextlib.contextmanager
def text_writer(path: PathLike) -> Iterator[TextIO]:
    """Yields a file for UTF-8 with LF: standard output for `-`, and compressed if named so."""
    if path == "-":
        yield sys.stdout
        return
    check_text_path(path)
    suffix = Path(path).suffix[1:].lower()
    packing: Any = suffix if suffix in COMPRESSIONS else None
    with atomic_writer(path) as file:
        # A handle of its own, since xopen closes the one that it is given.
        handle = open(os.dup(file.fileno()), "wb")  # noqa: SIM115
        with handle, xopen(handle, "wt", format=packing, threads=0, newline="\n") as text:
            yield text


def refuse_overwriting(output: PathLike | None, inputs: Iterable[PathLike | None]) -> None:
    """Refuses an output that would replace one of the inputs, a file in one of them, or code."""
    if not (output and os.path.isfile(output)):
        return
    target = Path(output).resolve()
    # Configs and functions are Python files, as is all that they import, and no output is one.
    is_input = target.suffix == ".py"
    for path in (Path("/dev/stdin" if x == "-" else x).expanduser() for x in inputs if x):
        if found := matches(str(path)):
            is_input |= any(x.samefile(each) for x in [target, *target.parents] for each in found)
        else:  # a project that has moved keeps the names of its files
            is_input |= path.name == target.name
    if is_input:
        raise InputError(f"{output} is an input, and would be lost. Write to another file.")


def check_text_path(path: PathLike) -> None:
    if os.path.isdir(path) or not Path(path).parent.is_dir():
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if Path(path).suffix[1:].lower() in SPREADSHEETS:
        raise InputError(
            f"{path} cannot be written. End its name in .csv, which spreadsheets open."
        )
    if Path(path).suffix[1:].lower() in _OTHER_COMPRESSIONS:
        raise InputError(
            f"{path} cannot be packed so. End its name in .{', .'.join(COMPRESSIONS)}."
        )


def write_text(path: PathLike, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode())


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")
