"""Reads and writes the model file: named arrays and a JSON header in one `.npz`, with no pickle."""

import contextlib
import json
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Container, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np

from loglin_jax.models import archives
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike, atomic_writer
from loglin_jax.settings.config import Config

FORMAT = "loglin-jax model"
VERSION = 3
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    tokenize.TokenError,
    EOFError,
    NotImplementedError,
    ValueError,
    LookupError,
    TypeError,
    RecursionError,
)


class DamagedError(InputError):
    pass


def write(path: PathLike, stored: Mapping[str, Any]) -> None:
    with atomic_writer(path) as file:
        archives.write(file, as_arrays(stored).items())


def as_arrays(stored: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns the arrays of a model file. Whatever is not an array goes into the header."""
    arrays = {name: value for name, value in stored.items() if isinstance(value, np.ndarray)}
    header = {name: value for name, value in stored.items() if name not in arrays}
    header["shapes"] = {name: array.shape for name, array in arrays.items()}
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, ensure_ascii=False)
    return {"header": np.frombuffer(text.encode(), np.uint8), **arrays}


@contextlib.contextmanager
def making_sense_of(path: PathLike) -> Iterator[None]:
    """Reports as damage whatever goes wrong in reading the file or in making a model of it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(
            f"{path} does not exist. Give a run's model.npz, or an ARPA file."
        ) from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give the model.npz of a run.") from None
    except _DAMAGE:
        raise DamagedError(f"{path} is truncated or damaged. Copy or train it again.") from None


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[tuple[dict[str, Any], Any, BinaryIO]]:
    foreign = DamagedError(f"{path} is not a loglin-jax model. Give the model.npz of a run.")
    with making_sense_of(path), open(path, "rb") as file:
        if (start := file.read(2)) != b"PK":
            raise foreign if len(start) == 2 else EOFError
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes()) if "header" in archive else None
            if not isinstance(header, dict) or header.get("format") != FORMAT:
                raise foreign
            if header["version"] > VERSION:
                raise InputError(
                    f"{path} has the newer format {header['version']}, and this release "
                    f"reads up to {VERSION}. Upgrade loglin-jax."
                )
            yield header, archive, file


def read(path: PathLike, uses_cache: bool = True) -> dict[str, Any]:
    """Returns all that the file stores, with each array's checksum under `NAME.crc`."""
    with _opened(path) as (header, archive, file):
        stored = header | archives.read(file, archive, _require_finite_weights, uses_cache)
        stored |= {x.filename.removesuffix("npy") + "crc": x.CRC for x in archive.zip.infolist()}
        del stored["header"]
        if any(list(stored[name].shape) != x for name, x in header.get("shapes", {}).items()):
            raise ValueError
        return {"kind": _kind_in_format_1(stored)} | stored


def read_config(path: PathLike) -> Config:
    with _opened(path) as (header, *_):
        return Config.from_stored(header["config"])


def read_kind(path: PathLike) -> str:
    with _opened(path) as (header, archive, _):
        return header.get("kind") or _kind_in_format_1({*header, *archive})


def checksums(path: PathLike) -> dict[str, int]:
    """Returns the checksums that the archive lists for its arrays, without reading those."""
    with making_sense_of(path), zipfile.ZipFile(path) as archive:
        return {member.filename: member.CRC for member in archive.infolist()}


def is_whole(path: PathLike) -> bool:
    """Returns whether the arrays have their checksums, which takes reading them all."""
    with contextlib.suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        return archive.testzip() is None
    return False


def require(*conditions: object) -> None:
    """Raises, for `making_sense_of` to report as damage, unless all the conditions hold."""
    if not all(conditions):
        raise ValueError("The stored arrays do not fit together.")


def _require_finite_weights(name: str, array: np.ndarray) -> None:
    if name.endswith("weights"):
        require(np.isfinite(array).all())


def _kind_in_format_1(stored: Container[str]) -> str:
    if "log_normalisers" not in stored:
        return "templates"
    return "ngrams with a cache" if "cache" in stored else "ngrams"
