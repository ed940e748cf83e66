"""Shows a run's steps as they come: in a progress bar, and as curves for TensorBoard."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loglin_jax.runtime.errors import import_extra

if TYPE_CHECKING:
    from loglin_jax.optim.records import OnStep, Step

# Each figure of a step, with its label and its format in the bar.
FIGURES = {"objective": ("J", ".6f"), "gap": ("gap", ".1e"), "valid_perplexity": ("valid", ".2f")}


@contextlib.contextmanager
def bar(label: str, shown: bool) -> "Iterator[OnStep]":
    """Yields a function that shows a step. The bar appears with the first one."""
    from tqdm import tqdm

    latest, bars = dict[str, str](), list[Any]()
    pause = 0.1 if sys.stderr.isatty() else 30  # a log file keeps every redraw

    def show(step: "Step") -> None:
        if not bars:
            bars.append(tqdm(desc=label, unit=" steps", disable=not shown, mininterval=pause))
        for field, (name, form) in FIGURES.items():
            if (value := getattr(step, field)) is not None:
                latest[name] = format(value, form)
        bars[0].set_postfix(latest, refresh=False)
        bars[0].update(step.iteration - bars[0].n)

    try:
        yield show
    finally:
        for each in bars:
            each.close()


def tensorboard_library() -> Any:
    return import_extra("tensorboard.summary", "--tensorboard")


@contextlib.contextmanager
def tensorboard(folder: Path) -> "Iterator[OnStep]":
    """Yields a function that writes a step's figures into the folder."""
    with contextlib.closing(tensorboard_library().Writer(str(folder))) as writer:

        def write(step: "Step") -> None:
            for field in FIGURES:
                if (value := getattr(step, field)) is not None:
                    writer.add_scalar(field, value, step.iteration)
            writer.flush()

        yield write
