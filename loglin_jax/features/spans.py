"""Says where each template's weights lie among all of a model's."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from loglin_jax.settings.templates import MAX_ORDER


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

    @property
    def ngram_order(self) -> int:
        """Returns n for the template `ngramN` that `features.order` supplies, and else 0."""
        found = re.fullmatch(r"ngram([1-9]\d?)", self.template)
        return int(found[1]) if found and int(found[1]) <= MAX_ORDER else 0

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        return (self.start <= numbers) & (numbers < self.stop)
