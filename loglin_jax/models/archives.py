"""Reads and writes the arrays of an `.npz` file.

A large file is copied once into the cache folder, and that copy is mapped into memory. It then
opens at once, only the pages in use are read, and all the processes that open it share them.
The user's file is never mapped, because writing into it would change or crash an open model.
"""

import contextlib
import functools
import hashlib
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from loglin_jax.runtime import threads
from loglin_jax.runtime.file_cache import cached_file

MAPPED_FROM = 1 << 24  # bytes
ALIGNMENT = 64  # which JAX needs in order not to copy an array
# Of the zip format: the fixed fields of a member's header, that for large sizes, and padding's.
_HEADER, _ZIP64, _PADDING = struct.Struct("<26xHH"), 20, struct.Struct("<HH")
_PADDING_ID = 0xD935


def write(file: BinaryIO, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Writes arrays as `numpy.savez` does, but starts each at a multiple of `ALIGNMENT`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            member = zipfile.ZipInfo(f"{name}.npy")
            header = _HEADER.size + len(member.filename.encode()) + _PADDING.size + _ZIP64
            padding = -(archive.start_dir + header) % ALIGNMENT
            member.extra = _PADDING.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read(
    file: BinaryIO, archive: Any, check: Callable[[str, np.ndarray], None], uses_cache: bool
) -> dict[str, np.ndarray]:
    """Returns the arrays of the archive that `numpy.load` opened in this file.

    Each array that is read must have its checksum and pass `check`. A large file is read only
    when it has no copy in the cache.
    """

    def checked_arrays() -> Iterator[tuple[str, np.ndarray]]:
        for name, array in archive.items():
            check(name, array)
            yield name, array

    status = os.fstat(file.fileno())
    if uses_cache and status.st_size >= MAPPED_FROM:
        name = name_of(version_of(status), [(x.filename, x.CRC) for x in archive.zip.infolist()])
        # If the cache is at fault, reading the whole file succeeds. If the file is, that raises.
        with contextlib.suppress(OSError, zipfile.BadZipFile):
            return _mapped(cached_file(name, lambda copy: write(copy, checked_arrays())))
    return dict(checked_arrays())


def cached(name: str, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Returns what `make` does, mapped from the cache. Arrays that are damaged are made again."""

    make = functools.cache(make)

    def write_sealed(file: BinaryIO) -> None:
        write(file, [*make().items(), ("checksums", np.array(checksums(make())))])

    with contextlib.suppress(OSError):  # the cache cannot be written to
        for _ in range(2):
            path = cached_file(name, write_sealed)
            with contextlib.suppress(Exception):  # a damaged archive has many ways to fail
                arrays = _mapped(path)
                if arrays.pop("checksums").tolist() == checksums(arrays):
                    return arrays
            path.unlink(missing_ok=True)
    return make()


def checksums(arrays: Mapping[str, np.ndarray]) -> list[int]:
    """Returns a CRC of each array's name, type, shape and numbers."""

    def of(name: str) -> int:
        array = np.ascontiguousarray(arrays[name])
        return zlib.crc32(array.data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode()))

    return threads.parallel_map(of, list(arrays))


def name_of(*contents: object) -> str:
    """Returns the name in the cache of an archive that these values determine."""
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:32] + ".npz"


def checksum(array: np.ndarray) -> int:
    """Returns the checksum that an archive would keep of this array."""

    class Summing:
        crc = 0

        def write(self, data: bytes) -> None:
            self.crc = zlib.crc32(data, self.crc)

    np.lib.format.write_array(summing := Summing(), array)
    return summing.crc


def version_of(status: os.stat_result) -> tuple[int, ...]:
    """Returns numbers that change whenever a file is written to, even if that only damages it."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _mapped(path: Path) -> dict[str, np.ndarray]:
    """Returns the arrays of a file that `write` made, without reading them."""
    with open(path, "rb") as file, zipfile.ZipFile(file) as archive:
        whole = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    arrays = {}
    for member in archive.infolist():
        start = member.header_offset + _HEADER.size
        start += sum(_HEADER.unpack(whole[member.header_offset : start]))
        whole.seek(start + np.lib.format.MAGIC_LEN)
        shape, by_columns, dtype = np.lib.format.read_array_header_1_0(whole)
        flat = np.frombuffer(memoryview(whole)[whole.tell() : start + member.file_size], dtype)
        order: Any = "F" if by_columns else "C"
        arrays[member.filename.removesuffix(".npy")] = flat.reshape(shape, order=order)
    return arrays
