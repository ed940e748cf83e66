"""Defines what the library raises and warns about when its input is at fault."""

import difflib
import importlib
import warnings
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A file or setting cannot be used. The message names the cause and the remedy."""


class InputWarning(UserWarning):
    """The input was used, but perhaps not in the way that was meant."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


def suggest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns a sentence that offers the nearest valid name, or else lists them."""
    names = list(valid)
    if nearest := difflib.get_close_matches(name, names, n=1, cutoff=cutoff):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from {', '.join(names)}."


def import_extra(module: str, user: str) -> Any:
    """Imports a module that the base install leaves out. `user` says what needs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"{user} needs {package}. Install it: pip install {package}") from None
