"""Changes the settings of the whole process, which the command may do and the library must not."""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib.metadata
import io
import os
import platform
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from loglin_jax.runtime.machine import LONG_TEXT

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8
CACHE_BYTES = 50_000_000


@functools.cache
def prepare_process() -> None:
    """Sets up memory, compilation and warnings. JAX takes notice only if it is imported later."""
    _keep_freed_memory()
    _keep_compilations()
    choose_xla_flags()
    # By default, each of a sweep's workers would claim three quarters of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    warnings.showwarning = show_warning
    # Importing and tracing make a great many objects that live on, and few cycles to collect.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # spares a last collection on the way out


def use_utf8() -> None:
    """Makes the output UTF-8 whatever the locale, since words may be in any script."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    broken = re.match(r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message))
    if not (broken and _drop_compilations(broken[1])):
        print(f"warning: {message}", file=sys.stderr)


def _drop_compilations(name: str) -> bool:
    """Deletes broken entries from the compilation cache, and returns whether there were any.

    JAX never replaces a half-written entry, and adds none while one lacks its time of use.
    """
    folder, dropped = os.environ.get("JAX_COMPILATION_CACHE_DIR"), False
    is_bounded = "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ
    with contextlib.suppress(OSError):
        for entry in Path(folder).glob("*-cache") if folder else ():
            used = entry.with_name(entry.name.removesuffix("cache") + "atime")
            if entry.name.startswith(f"{name}-") or (is_bounded and not used.exists()):
                entry.unlink()
                used.unlink(missing_ok=True)
                dropped = True
    return dropped


def _keep_compilations() -> None:
    """Turns on JAX's compilation cache in the user's cache folder, unless they have chosen one.

    Each host gets a folder, since machines of two kinds may share a home.
    """
    folder = platformdirs.user_cache_path("loglin-jax") / "compiled" / platform.node()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a home that cannot be written to just has no cache
            folder.mkdir(parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def choose_xla_flags() -> None:
    """Asks XLA for its older code generator, and to run operations in order.

    The first compiles in half the time, and the second needs less memory. Without these flags,
    `ptb_ngram5` was measured to take an eighth longer and a third more memory.

    XLA ends the process on a flag that it does not know, so they go only to the version tried.
    """
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        ours = "use_fusion_emitters", "enable_concurrency_optimized_scheduler"
        flags = [f"--xla_cpu_{name}=false" for name in ours]
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def _keep_freed_memory() -> None:
    """Makes glibc reuse large blocks.

    XLA allocates its scratch arrays anew for every call. By default each comes from the kernel,
    page by page, which takes a third of a training step's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_ARENA_MAX, 1)


def suit_allocation_to(tokens: int) -> None:
    """Makes glibc free large blocks for a long text, where keeping them doubles the memory."""
    if prepare_process.cache_info().currsize and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(M_MMAP_MAX, 65536 if tokens > LONG_TEXT else 0)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 25)
        libc.malloc_trim(0)
