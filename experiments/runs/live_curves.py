"""A run's curves for TensorBoard, written as it trains."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loglin_jax.runtime.errors import import_extra

if TYPE_CHECKING:
    from loglin_jax.optim.records import OnStep, Step

CURVES = "objective", "gap", "valid_perplexity"


def library() -> Any:
    return import_extra("tensorboard.summary", "--tensorboard")


@contextlib.contextmanager
def writing(folder: Path) -> "Iterator[OnStep]":
    with contextlib.closing(library().Writer(str(folder))) as writer:

        def write(step: "Step") -> None:
            for name in CURVES:
                if (value := getattr(step, name)) is not None:
                    writer.add_scalar(name, value, step.iteration)
            writer.flush()

        yield write
