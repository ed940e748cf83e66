"""Turns the answers of users' feature functions into labels and numbers."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_jax.runtime.errors import InputError
from loglin_jax.settings import registry

Labels = dict[str, float]
MAX_VALUE = 1e6


class Labeller(NamedTuple):
    """Calls a feature function, and gives its answer as the value of each label that fires."""

    name: str
    function: Callable[..., Any]

    @classmethod
    def named(cls, name: str) -> "Labeller":
        return cls(name, registry.find("function", name).function)

    def __call__(self, *arguments: Any) -> Labels:
        try:
            return as_labels(self.function(*arguments))
        except Exception as error:  # the user's own code
            shown = ", ".join(repr(argument)[-60:] for argument in arguments)
            message = f"The feature function {self.name} failed on {shown}: {error!r}."
            raise InputError(f"{message} Mend it there.") from error


def as_labels(answer: Any) -> Labels:
    if answer is None:
        return {}
    if isinstance(answer, numbers.Real | np.bool_):
        answer = {"": answer}
    elif isinstance(answer, str | tuple):
        answer = {answer: 1}
    elif not isinstance(answer, Mapping):
        answer = dict.fromkeys(answer, 1)
    labels = {str(label): float(value) for label, value in answer.items() if value}
    if not all(abs(value) <= MAX_VALUE for value in labels.values()):
        raise ValueError(f"values must be within ±{MAX_VALUE:g}, and are best near 1")
    return labels


class LabelIds(NamedTuple):
    """Holds the labels of many things, as numbers."""

    ids: np.ndarray  # [things, most labels], padded with −1
    values: np.ndarray | None = None  # broadcasts to the same shape; None means 1

    def take(self, things: np.ndarray) -> "LabelIds":
        ids = self.ids.take(things, axis=0)
        if self.values is None or self.values.ndim == 1:
            return LabelIds(ids, self.values)
        return LabelIds(ids, self.values.take(things, axis=0))

    def full_values(self) -> np.ndarray:
        return np.full(self.ids.shape, 1 if self.values is None else self.values, np.float32)


def distinct_labels(answers: Iterable[Labels]) -> list[str]:
    return sorted({label for answer in answers for label in answer})


def code(answers: Sequence[Labels], labels: Sequence[str]) -> LabelIds:
    """Numbers each label by its place in `labels`. Any other label does not fire."""
    number = {label: place for place, label in enumerate(labels)}
    sizes = np.array([len(answer) for answer in answers], np.int64)
    used = np.arange(sizes.max(initial=1)) < sizes[:, None]
    ids, values = np.full(used.shape, -1, np.int32), np.ones(used.shape, np.float32)
    ids[used] = [number.get(label, -1) for answer in answers for label in answer]
    values[used] = [value for answer in answers for value in answer.values()]
    return LabelIds(ids, None if (values == 1).all() else values)
