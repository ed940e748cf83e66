"""Arrays in an `.npz` file, laid out so that they can be used where they lie.

A large file is mapped into memory. It then opens at once, only the pages in use are read, and all
the processes that open it share them.
"""

import contextlib
import hashlib
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs

from loglin_jax.runtime.mapped_file import MappedFile

MAPPED_FROM = 1 << 24  # bytes
ALIGNMENT = 64  # which JAX needs in order not to copy an array
# Of the zip format: the fixed part of a member's header, its field for large sizes, and padding's.
_HEADER, _ZIP64, _PADDING = struct.Struct("<26xHH"), 20, struct.Struct("<HH")
_PADDING_ID = 0xD935


def write(file: BinaryIO, arrays: Mapping[str, np.ndarray]) -> None:
    """As `numpy.savez` does, but each array starts at a multiple of `ALIGNMENT`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            header = _HEADER.size + len(member.filename.encode()) + _PADDING.size + _ZIP64
            padding = -(archive.start_dir + header) % ALIGNMENT
            member.extra = _PADDING.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read(
    file: BinaryIO, archive: Any, check: Callable[[dict[str, np.ndarray]], None]
) -> tuple[dict[str, np.ndarray], MappedFile | None]:
    """All that `numpy.load` found in the file, and the file if those arrays lie in it.

    `check` may raise, and may read every number. A large file is checked, by that and by its
    checksums, only until it has passed once.
    """
    status = os.fstat(file.fileno())
    is_mapped = status.st_size >= MAPPED_FROM and os.name != "nt"  # Windows could not replace it
    if not (is_mapped and (arrays := _in_place(file, archive))):
        check(arrays := dict(archive))
        return arrays, None
    mapped = MappedFile(file)
    state = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with contextlib.suppress(OSError):
        if _record_of(file).read_bytes() == state.encode():
            return arrays, mapped
    if archive.zip.testzip():
        raise zipfile.BadZipFile
    check(arrays)
    with contextlib.suppress(OSError):  # without a cache, it is checked each time
        _record_of(file).parent.mkdir(parents=True, exist_ok=True)
        _record_of(file).write_bytes(state.encode())
    return arrays, mapped


def checksum(array: np.ndarray) -> int:
    """The one that an archive keeps of it."""

    class Summing:
        crc = 0

        def write(self, data: bytes) -> None:
            self.crc = zlib.crc32(data, self.crc)

    np.lib.format.write_array(summing := Summing(), array)
    return summing.crc


def _in_place(file: BinaryIO, archive: Any) -> dict[str, np.ndarray]:
    """None of them, if some other writer has packed them or not aligned them."""
    whole, arrays = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), {}
    for name in archive:
        member = archive.zip.getinfo(f"{name}.npy")
        start = member.header_offset + _HEADER.size
        start += sum(_HEADER.unpack(whole[member.header_offset : start]))
        whole.seek(start)
        if member.compress_type or start % ALIGNMENT or np.lib.format.read_magic(whole) != (1, 0):
            return {}
        shape, by_columns, kind = np.lib.format.read_array_header_1_0(whole)
        flat = np.frombuffer(memoryview(whole)[whole.tell() : start + member.file_size], kind)
        arrays[name] = flat.reshape(shape, order="F" if by_columns else "C")
    return arrays


def _record_of(file: BinaryIO) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(file.name))).hexdigest()[:32]
    return platformdirs.user_cache_path("loglin-jax") / "checked" / name
