"""Defines the commands: each one's flags, and what it does with them."""

# Importing a module lists its commands. The help shows them in this order.
from . import running, sweeping, evaluating, comparing, score, predicting  # noqa: F401, I001
from . import explaining, rescoring, mixing, exporting, benchmarking  # noqa: F401
from .base import COMMANDS, Changes, check_outputs
from .flags import define_flags

__all__ = ["COMMANDS", "Changes", "check_outputs", "define_flags"]
