"""Estimating memory before it is allocated, so that a run that cannot fit is refused early.

The figures are bytes, rounded from the measured peaks in `docs/speed.md`.
"""

import contextlib
from pathlib import Path

import psutil

from loglin_jax.config import Config
from loglin_jax.errors import InputError

LIBRARIES = 400e6
# For each token of the training text.
COUNTING, CONTEXT, BAG_PLACE = 45, 5, 22
# For each weight: its key and count, its gradient, and what the optimiser keeps for it.
NESTED, GENERAL_FULL_BATCH, MINIBATCH = 250, 230, 45


def available() -> float:
    """This machine's memory, or its container's."""
    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def to_index(config: Config, tokens: int) -> float:
    """Known as soon as the text has been read."""
    counting = COUNTING * config.features.order
    if config.baseline.name or config.is_nested():
        return LIBRARIES + tokens * counting
    templates = config.features.templates.values()
    places = [template.window if template.bag else 1 for template in templates]
    return LIBRARIES + tokens * max(counting, CONTEXT * sum(places) + BAG_PLACE * max(places))


def to_fit(config: Config, tokens: int, weights: int) -> float:
    """Known once the features have been counted, before any weight is allocated."""
    if config.is_nested():
        return LIBRARIES + weights * NESTED
    places = sum(t.window if t.bag else 1 for t in config.features.templates.values())
    each = MINIBATCH if config.optim.uses_batches() else GENERAL_FULL_BATCH
    return LIBRARIES + tokens * places * CONTEXT + weights * each


def check_index(config: Config, tokens: int) -> None:
    templates = config.features.templates
    bags = [] if config.baseline.name else [name for name in templates if templates[name].bag]
    widest = max(bags, key=lambda name: templates[name].window, default=None)
    key = f"features.templates.{widest}.window" if widest else "features.order"
    _check(
        to_index(config, tokens), f"Indexing {tokens:,} tokens", f"Lower {key}, or use less text"
    )


def check_fit(config: Config, tokens: int, weights: int) -> None:
    fixed = to_fit(config, tokens, 0)
    room = (available() - fixed) / (to_fit(config, tokens, 1) - fixed)
    remedy = (
        f"Set features.max_weights to {max(int(0.8 * room), 1)} or less, or lower features.order"
    )
    _check(to_fit(config, tokens, weights), f"Fitting {weights:,} weights", remedy)


def _check(needed: float, task: str, remedy: str) -> None:
    if needed > available():
        raise InputError(
            f"{task} needs about {needed / 1e9:.1f} GB of memory, and there is "
            f"{available() / 1e9:.1f} GB. {remedy}."
        )
