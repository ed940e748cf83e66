"""Log-linear (maximum-entropy) language models in JAX. `docs/python.md` lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from loglin_jax.config import Baseline, Config, Data, Features, Optim, Reg, Softmax, Template
from loglin_jax.errors import InputError, InputWarning
from loglin_jax.features.functions import feature
from loglin_jax.text.nbest import read_references

if TYPE_CHECKING:
    from loglin_jax.inference.state import State
    from loglin_jax.model import Model, load
    from loglin_jax.training import adapt, train

__all__ = [
    "Baseline",
    "Config",
    "Data",
    "Features",
    "InputError",
    "InputWarning",
    "Model",
    "Optim",
    "Reg",
    "Softmax",
    "State",
    "Template",
    "adapt",
    "feature",
    "load",
    "read_references",
    "train",
]

# These import JAX, which help texts, reports and refusals should not wait for.
_LAZY = {
    "State": "inference.state",
    "Model": "model",
    "load": "model",
    "adapt": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
