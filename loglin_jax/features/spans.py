"""Where each template's weights lie among all of a model's."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Span(NamedTuple):
    template: str
    softmax: str  # "class" or "word"
    start: int
    stop: int

    @classmethod
    def end_to_end(cls, sized: Iterable[tuple[str, str, int]]) -> list["Span"]:
        spans, start = [], 0
        for template, softmax, size in sized:
            spans.append(cls(template, softmax, start, start + size))
            start += size
        return spans

    @property
    def size(self) -> int:
        return self.stop - self.start

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        return (self.start <= numbers) & (numbers < self.stop)
