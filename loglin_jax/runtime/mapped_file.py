"""Noticing that someone has written into a file whose arrays are used where they lie."""

import os
import time
import weakref
from typing import Any, BinaryIO

from loglin_jax.runtime.errors import InputError

SECONDS_BETWEEN_CHECKS = 0.001  # a check costs more than a decoder's step
END_BYTES = 1 << 16  # an archive lists its checksums there, and a copy may keep the size and time


class MappedFile:
    """It follows the file itself and not its name, so renaming or deleting it changes nothing."""

    def __init__(self, file: BinaryIO) -> None:
        self._name, self._descriptor = file.name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._when_opened, self._next_check = self._state(), 0.0

    def require_unchanged(self) -> None:
        if (now := time.monotonic()) < self._next_check:
            return
        if self._state() != self._when_opened:
            raise InputError(
                f"{self._name} has changed while this model had it open. Load it again. "
                "Replace an open model with mv, not with cp."
            )
        self._next_check = now + SECONDS_BETWEEN_CHECKS

    def _state(self) -> tuple[int, int, bytes]:
        status = os.fstat(self._descriptor)
        end = os.pread(self._descriptor, END_BYTES, max(status.st_size - END_BYTES, 0))
        return status.st_size, status.st_mtime_ns, end

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the arrays needs no file."""
        self.require_unchanged()
        return type(None), ()
