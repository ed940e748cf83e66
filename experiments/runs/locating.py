"""Finds a stored run's files after its project has moved, and confirms them by their checksums."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.runtime.folders import is_pattern, matches
from loglin_jax.settings.config import Config
from loglin_jax.training.result import Result

from . import run_files, run_store
from .runner import Runner

MOST_TRIES = 30

# Each stored path, and where that file is now.
Moves = dict[str, str]


def located(config: Config, folder: Path, places: Sequence[PathLike] = ()) -> Config:
    """Returns the run's config with paths that exist. `places` says where else to look."""
    moves = find_moves(config, run_store.trusted_result(folder), folder, places)
    return refuse_missing(moved(config, moves), folder)


def moved(config: Config, moves: Moves) -> Config:
    return config.with_paths(lambda path: moves.get(path, path))


def refuse_missing(config: Config, folder: Path) -> Config:
    for path in config.files():
        if path != "-" and not matches(path):
            raise InputError(
                f"{path} is no longer there, and no file near {folder} has the same name and "
                "content. Say where it is now with --data=FOLDER or --data=FILE."
            )
    return config


def find_moves(
    config: Config,
    result: Result | None,
    folder: Path,
    places: Sequence[PathLike] = (),
    others: Sequence[Config] = (),
) -> Moves:
    """Returns where each of the config's files is now, or nothing unless all are found.

    The paths of `others` are tried first. Without the checksums of a result, names alone must do.
    """
    for place in places:
        if not os.path.exists(place):
            raise InputError(f"{place} does not exist. Check the path after --data.")
    stored, checksums = config.files(), result.checksums if result else {}
    if "-" in stored:
        return {}
    renamed = [os.path.abspath(x) for x in places if os.path.isfile(x)] if checksums else []
    each = [
        list(dict.fromkeys([*_files_with_same_name(path, folder, places), *renamed]))
        for path in stored
    ]
    tries = [x.files() for x in others if _is_alike(x, config, bool(checksums))]
    tries += map(list, itertools.islice(itertools.product(*each), MOST_TRIES))
    for paths in tries:
        moves = dict(zip(stored, paths, strict=True))
        is_only = len(tries) == 1 and paths == stored
        if is_only or not checksums or _has_checksums(moved(config, moves), checksums):
            return moves
    return {}


def _is_alike(other: Config, config: Config, can_check: bool) -> bool:
    if not can_check and all(map(matches, config.files())):
        return False
    hidden = run_files.without_paths if can_check else run_files.without_folders
    return hidden(other).paths() == hidden(config).paths()


def _files_with_same_name(path: str, folder: Path, places: Sequence[PathLike]) -> Iterator[str]:
    """Yields files whose paths end like this one: in `places`, where it was, and above `folder`."""
    components = Path(path.replace("\\", "/")).parts  # it may have been stored on Windows
    endings = [
        Path(*components[k:])
        for k in range(len(components))
        if not Path(components[k]).is_absolute()
    ]
    given, near = [Path(x).absolute() for x in places], Path(os.path.abspath(folder))
    options = [file for file in given if file.name == components[-1]]
    options += [root / ending for ending in endings for root in given]
    options.append(Path(path))
    if is_pattern(components[-1]):  # which on its own would match files in any folder
        endings.pop()
    options += [root / ending for ending in endings for root in (near, *near.parents)]
    return (os.path.abspath(option) for option in options if matches(str(option)))


def _has_checksums(config: Config, checksums: dict[str, str]) -> bool:
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        now = Runner().corpus(config).checksums
        return all(checksums.get(name) == checksum for name, checksum in now.items())
    return False
