"""What, besides its config and its text, a run depended on."""

import hashlib
import platform
from importlib import metadata
from pathlib import Path

import loglin_jax

LIBRARIES = ("loglin-jax", "jax", "jaxlib", "optax", "numpy", "numba", "regex")


def describe(processes: int = 1) -> dict[str, str]:
    """Of a run that so many processes shared."""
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
    """Of the library alone. A wheel puts two more folders inside it, and Windows may add CRs."""
    sources = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    names = sorted(name for name in sources if not name.startswith(("experiments/", "configs/")))
    code = "".join(sources[name].read_text("utf-8") for name in names)
    return hashlib.sha256(code.encode()).hexdigest()[:16]
