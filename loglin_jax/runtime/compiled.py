"""Compiles the host's loops with numba."""

import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

NUMBERS_IN_LINE = 16  # of 4 bytes, which one `prefetch` brings

# Its function writes machine code, and is called without its first argument.
_intrinsic: Callable[[Any], Any] = intrinsic


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles a function with numba, releasing the GIL and caching the machine code if it can."""
    # numba names a function's cache after this.
    function.__qualname__ = f"{function.__name__}_{_checksum_of_callees(function):08x}"
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # as in a container whose install and home are both read-only
        return numba.njit(function, nogil=True, **options)


def _checksum_of_callees(function: Callable[..., Any]) -> int:
    """Returns a checksum of this file, and of the others whose loops the function's file imports.

    numba compiles those into the function, but watches only the function's own file for changes.
    So a loop of another file must be imported by its name.
    """
    loops = [x.py_func for x in function.__globals__.values() if numba.extending.is_jitted(x)]
    foreign = [x for x in loops if x.__module__ != function.__module__]
    files = sorted({__file__, *(x.__code__.co_filename for x in foreign)})
    names = repr([x.__qualname__ for x in foreign]).encode()  # which cover what those call in turn
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in files) + names)


def inlined(function: Callable[..., Any]) -> Any:
    return compiled(function, inline="always")


def without_allocation(function: Callable[..., Any]) -> Any:
    """Compiles a function that makes no arrays, without numba's slow reference counting."""
    return compiled(function, _nrt=False)


class ArrayList:
    """Passes any number of contiguous arrays, of any types, as one argument that costs nothing.

    A loop is given `places`, and reads an array with `array_at`. This object must outlive the call.
    """

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = list(arrays)
        self.places = np.array([(x.ctypes.data, x.size) for x in arrays], np.int64).reshape(-1, 2)


@_intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), generate


@functools.partial(compiled, _nrt=True)  # or else it would follow its caller, and give no array
def array_at(places: np.ndarray, number: int, kind: Any) -> np.ndarray:
    """Returns one array of an `ArrayList`, flattened. `kind` must be its type."""
    return numba.carray(_pointer(places[number, 0]), places[number, 1], kind)


@_intrinsic
def prefetch(typing_context: Any, array: Any, row: Any) -> Any:
    """Starts to bring that row of a contiguous array into the processor's cache, and goes on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held, pointer = context.make_array(array)(context, builder, arguments[0]), cgutils.voidptr_t
        offset = builder.mul(arguments[1], builder.extract_value(held.strides, 0))
        address = builder.gep(builder.bitcast(held.data, pointer), [offset])
        kind = ir.FunctionType(ir.VoidType(), [pointer, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data
        return context.get_dummy_value()

    return numba.types.none(array, numba.types.uintp), generate
