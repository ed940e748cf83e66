"""Settings for a whole process, which the command may make and the library must not."""

import atexit
import contextlib
import ctypes
import gc
import importlib.metadata
import os
import platform

import platformdirs

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
CACHE_BYTES = 50_000_000


def prepare_process() -> None:
    """What it asks of JAX takes effect only if JAX has not been imported yet."""
    _keep_freed_memory()
    _keep_compilations()
    choose_xla_flags()
    # Importing and tracing make a great many objects that live on, and few cycles to collect.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # spares a last collection on the way out


def _keep_compilations() -> None:
    """In the user's cache, unless they have one for JAX. Machines of two kinds may share a home."""
    folder = platformdirs.user_cache_path("loglin-jax") / "compiled" / platform.node()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a home that cannot be written to just has no cache
            folder.mkdir(parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def choose_xla_flags() -> None:
    """The older code generator compiles in half the time, and running in order needs less memory.

    XLA ends the process on a flag that it does not know, so they go only to the version tried.
    """
    if importlib.metadata.version("jaxlib").startswith("0.10."):
        ours = "use_fusion_emitters", "enable_concurrency_optimized_scheduler"
        flags = [f"--xla_cpu_{name}=false" for name in ours]
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def _keep_freed_memory() -> None:
    """Has glibc reuse large blocks.

    XLA allocates its scratch arrays anew for every call. By default each comes from the kernel,
    page by page, which takes a third of a training step's time.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(M_ARENA_MAX, 1)
