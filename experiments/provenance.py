"""What, besides its config and its text, a run depended on."""

import hashlib
import platform
from importlib import metadata
from pathlib import Path

import loglin_jax

LIBRARIES = ("loglin-jax", "jax", "jaxlib", "optax", "numpy", "numba", "regex")


def describe() -> dict[str, str]:
    sources = sorted(Path(loglin_jax.__file__).parent.rglob("*.py"))
    code = b"".join(path.read_bytes() for path in sources if "configs" not in path.parts[-2:])
    return {
        **{name: metadata.version(name) for name in LIBRARIES},
        "python": platform.python_version(),
        "machine": platform.machine(),
        "code": hashlib.sha256(code).hexdigest()[:16],
    }
