"""Records what a run depended on besides its config and its text."""

import hashlib
import platform
from importlib import metadata
from pathlib import Path

import loglin_jax

LIBRARIES = ("loglin-jax", "jax", "jaxlib", "optax", "numpy", "numba", "regex")


def describe(processes: int = 1) -> dict[str, str]:
    """Returns the versions, the machine and the devices of a run that so many processes shared."""
    import jax

    each = f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}"
    return {
        **{name: metadata.version(name) for name in LIBRARIES},
        "python": platform.python_version(),
        "machine": platform.machine(),
        "devices": f"{each} in each of {processes} processes" if processes > 1 else each,
        "code": code_checksum(Path(loglin_jax.__file__).parent),
    }


def code_checksum(package: Path) -> str:
    """Returns a checksum of the library's source that is the same however it was installed.

    A wheel puts `experiments` and `configs` inside the package, and Windows may add CRs.
    """
    sources = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    names = sorted(name for name in sources if not name.startswith(("experiments/", "configs/")))
    code = "".join(sources[name].read_text("utf-8") for name in names)
    return hashlib.sha256(code.encode()).hexdigest()[:16]
