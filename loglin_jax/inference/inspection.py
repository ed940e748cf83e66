"""Names a model's weights in words."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from loglin_jax.inference.log_linear import LogLinearModel
from loglin_jax.runtime.errors import InputError

NEIGHBOURS = 10


@dataclasses.dataclass(frozen=True)
class Feature:
    template: str
    name: str
    weight: float
    value: float = 1.0
    softmax: str = "word"  # or "class", in a factored model, where the dense term is in "both"

    @property
    def contribution(self) -> float:
        """Returns what the feature adds to the score, in nats."""
        return self.weight * self.value


@dataclasses.dataclass(frozen=True)
class TemplateSummary:
    template: str
    softmax: str
    weights: int
    zeros: int
    raising: list[Feature]  # the largest weights above zero
    lowering: list[Feature]  # and below


@dataclasses.dataclass(frozen=True)
class Neighbour:
    word: str
    cosine: float
    part: str = ""  # of a mixture, as in "2/"


@dataclasses.dataclass(frozen=True)
class WordSummary:
    word: str
    attributes: dict[str, list[str]]
    predicting: list[Feature]  # features for this very word, strongest first
    conditioning: list[Feature]  # features that ask for it in the history
    neighbours: list[Neighbour] = dataclasses.field(default_factory=list)  # by a dense term


def features(
    model: LogLinearModel, numbers: np.ndarray, values: np.ndarray | None = None, prefix: str = ""
) -> list[Feature]:
    """Returns these weights as features, with the `prefix` before each template's name."""
    return named(model.index, model.weights, model.vocabulary.words, numbers, values, prefix)


def named(
    index: Any,
    weights: np.ndarray,
    words: Sequence[str],
    numbers: np.ndarray,
    values: np.ndarray | None = None,
    prefix: str = "",
) -> list[Feature]:
    """Returns what `features` does, for any index that can describe its spans."""
    spans, names = index.spans, np.empty(len(numbers), object)
    owner = np.searchsorted([span.stop for span in spans], numbers, side="right")
    for k in np.unique(owner):
        in_span = owner == k
        names[in_span] = index.describe(spans[k], numbers[in_span], words)
    values = np.ones(len(numbers)) if values is None else values
    rows = zip(owner.tolist(), names, weights[numbers].tolist(), values.tolist(), strict=True)
    return [
        Feature(prefix + spans[k].template, name, w, x, spans[k].softmax) for k, name, w, x in rows
    ]


def summarise_templates(model: LogLinearModel, top: int, prefix: str) -> list[TemplateSummary]:
    summaries = []
    for span in model.index.spans:
        weights = model.weights[span.start : span.stop]
        ends = (
            features(model, span.start + _largest(x, top), None, prefix)
            for x in (weights, -weights)
        )
        zeros = span.size - int(np.count_nonzero(weights))
        summaries.append(
            TemplateSummary(prefix + span.template, span.softmax, span.size, zeros, *ends)
        )
    return summaries


def summarise_word(models: Mapping[str, LogLinearModel], word: str, top: int | None) -> WordSummary:
    """Returns what the models hold about a word. Each model's key is the prefix for its names."""
    if not any(word in model for model in models.values()):
        raise InputError(f"{word} is not in the model's vocabulary. It is scored as <unk>.")
    attributes, both = dict[str, list[str]](), (list[Feature](), list[Feature]())
    neighbours = dict[object, list[Neighbour]]()
    for prefix, model in models.items():
        if word in model:
            near = _neighbours(model, model.vocabulary.ids[word], top or NEIGHBOURS, prefix)
            # Parts may share their vectors.
            neighbours.setdefault(tuple((x.word, x.cosine) for x in near), near)
            labels, *mentions = model.index.mentions(model.vocabulary.ids[word])
            attributes |= {prefix + name: held for name, held in labels.items()}
            for found, numbers in zip(both, mentions, strict=True):
                strongest = numbers[_largest(np.abs(model.weights[numbers]), top)]
                found += features(model, strongest, None, prefix)
    ranked = (sorted(found, key=lambda feature: -abs(feature.weight))[:top] for found in both)
    nearest = [x for near in neighbours.values() for x in near]
    return WordSummary(word, attributes, next(ranked), next(ranked), nearest)


def _neighbours(model: LogLinearModel, word: int, top: int, prefix: str) -> list[Neighbour]:
    if not model.dense:
        return []
    vectors, words = model.dense.vectors, model.vocabulary.words
    lengths = np.maximum(np.linalg.norm(vectors, axis=1), 1e-15)
    cosines = vectors @ vectors[word] / (lengths * lengths[word])
    nearest = np.argsort(-cosines, kind="stable")
    return [Neighbour(words[k], float(cosines[k]), prefix) for k in nearest[nearest != word][:top]]


def _largest(values: np.ndarray, top: int | None) -> np.ndarray:
    """Returns the places of the largest values above zero, in order."""
    least = np.partition(values, -top)[-top] if top and top < len(values) else 0
    places = np.flatnonzero((values > 0) & (values >= least))
    return places[np.argsort(-values[places], kind="stable")][:top]
