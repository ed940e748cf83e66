"""What training needs to know of its data, whether that is a corpus of texts or anything else."""

from collections.abc import Callable, Mapping, Sized
from typing import Any, Protocol


class Dataset(Protocol):
    """Examples in splits. Each split has a length, and `weights` unless each example counts 1."""

    @property
    def train(self) -> Any: ...

    @property
    def held_out(self) -> Mapping[str, Any]:
        """The splits `valid` and `test`, as far as it has them."""

    @property
    def whole(self) -> "Callable[[], Dataset] | None":
        """Makes the dataset in which nothing is held out. None if this one is that already."""

    @property
    def vocabulary(self) -> Sized:
        """The outputs that can be predicted."""

    @property
    def size(self) -> int:
        """How many examples were seen in training."""

    @property
    def total_weight(self) -> float:
        """How much they count in the loss: N."""

    @property
    def checksums(self) -> dict[str, str]: ...

    @property
    def notes(self) -> tuple[str, ...]: ...
