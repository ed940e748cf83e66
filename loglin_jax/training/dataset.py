"""Defines what training needs to know of its data, whether that is a corpus or anything else."""

from collections.abc import Callable, Mapping, Sized
from typing import Any, Protocol


class Dataset(Protocol):
    """Holds examples in splits. Each has a length, and `weights` unless each example counts 1."""

    @property
    def train(self) -> Any: ...

    @property
    def held_out(self) -> Mapping[str, Any]:
        """Returns the splits `valid` and `test`, as far as it has them."""

    @property
    def whole(self) -> "Callable[[], Dataset] | None":
        """Makes the dataset in which nothing is held out. None if this one is that already."""

    @property
    def vocabulary(self) -> Sized:
        """Returns the outputs that can be predicted."""

    @property
    def size(self) -> int:
        """Returns how many examples were seen in training."""

    @property
    def total_weight(self) -> float:
        """Returns N, which is how much the training examples count in the loss."""

    @property
    def checksums(self) -> dict[str, str]: ...

    @property
    def notes(self) -> tuple[str, ...]: ...
