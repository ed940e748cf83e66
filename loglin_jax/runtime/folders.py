"""Finds the files that a folder or a pattern stands for."""

import collections
import glob
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from loglin_jax.runtime.errors import InputError

MANIFEST = ".loglin.json"  # which marks a folder of runs
# The starts of the names of files that systems and editors leave behind.
_LITTER = ".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini"
FILES_CHECKED, BYTES_CHECKED = 10, 1 << 14


class Found(str):
    """The path of a file that the user named only through a folder or a pattern.

    It may be empty. Only the large ones, and the first few of each ending, are checked for signs of
    a wrong setting, since among thousands of short texts some would show such signs by chance.
    """

    is_checked = True


def files_of(path: str) -> list[str]:
    """Returns the path alone, or else the files of its folder or pattern, in sorted order."""
    if not (os.path.isdir(path) or is_pattern(path)):
        return [path]
    seen: set[str] = set()
    files = [Found(file) for each in matches(path) for file in _files_under(each, seen)]
    if not any(map(os.path.getsize, files)):
        raise InputError(f"{path} has no files, or only empty ones. Check the path.")
    of_ending = collections.Counter[str]()
    for file in files:
        of_ending[ending := os.path.splitext(file)[1]] += 1
        is_early = of_ending[ending] <= FILES_CHECKED
        file.is_checked = is_early or os.path.getsize(file) > BYTES_CHECKED
    return [*files]


def is_pattern(path: str) -> bool:
    return glob.has_magic(path) and not os.path.exists(path)


def matches(path: str) -> list[str]:
    """Returns the path if it exists, or else all that it matches as a pattern."""
    if not is_pattern(path):
        return [path] if os.path.exists(path) else []
    root = next(parent for parent in Path(path).parents if parent.exists())  # its [ is no pattern
    found = glob.glob(str(Path(path).relative_to(root)), root_dir=root, recursive=True)
    steps = {name: [Path(name), *Path(name).parents[:-1]] for name in sorted(found)}
    return [
        str(root / k) for k, each in steps.items() if not any(_is_litter(root / x) for x in each)
    ]


def _files_under(path: str, seen: set[str]) -> Iterator[str]:
    """Yields each file once, even if links or a pattern lead to it again."""
    try:
        status = os.stat(path)
        names = sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Mend or remove it.") from None
    if (identity := f"{status.st_dev} {status.st_ino or path}") in seen:
        return
    seen.add(identity)
    if names is None:
        yield path
    elif MANIFEST in names:
        raise InputError(f"{path} holds a run. Name only the texts, as in '{Path(path, '*.txt')}'.")
    for name in names or ():
        if not _is_litter(inner := os.path.join(path, name)):
            yield from _files_under(inner, seen)


def _is_litter(path: str | Path) -> bool:
    is_of_runs = os.path.exists(os.path.join(path, MANIFEST))
    return (
        is_of_runs
        or os.path.basename(path).startswith(_LITTER)
        or str(path).endswith(("~", ".bak"))
    )
