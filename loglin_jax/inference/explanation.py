"""Explains why a word is likely here, or why it is likelier than another."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from loglin_jax.formats.markers import ABSENT
from loglin_jax.inference import inspection
from loglin_jax.inference.inspection import Feature
from loglin_jax.inference.language_model import Factor
from loglin_jax.inference.log_linear import DENSE, LogLinearModel
from loglin_jax.runtime.tabular import Tabular, fields_of
from loglin_jax.text.vocabulary import UNK_ID


@dataclasses.dataclass(frozen=True)
class Explanation(Tabular):
    """Splits a word's probability as ln_prob = Σ weight × value − Σ ln_normalisers.

    With `instead_of`, each figure is the word's less its rival's, so `ln_prob` is their log odds.
    """

    word: str
    instead_of: str | None
    unknown: list[str]  # those of the two that were scored as <unk>
    ln_prob: float
    features: list[Feature]  # strongest first
    ln_normalisers: dict[str, float]  # ln Z of each softmax
    parts: list["PartExplanation"] = dataclasses.field(default_factory=list)  # of a mixture

    def _rows(self) -> Iterator[dict[str, Any]]:
        """Yields rows whose contributions add up to `ln_prob`, or to that of each part."""
        for feature in self.features:
            yield fields_of(feature) | {"contribution": feature.contribution}
        for softmax, log_z in self.ln_normalisers.items():
            yield {"name": "− ln Z", "softmax": softmax, "contribution": -log_z}
        for part in self.parts:
            whole = [{"name": "ln p", "contribution": part.ln_prob}]
            for row in part.explanation._rows() if part.explanation else whole:
                yield {"part": part.name, "share": part.share} | row


@dataclasses.dataclass(frozen=True)
class PartExplanation:
    """Explains one part of a mixture, whose probability is Σ weight × its parts' probabilities."""

    name: str
    weight: float
    ln_prob: float  # of the word, even with `instead_of`
    share: float  # how much of the mixture's probability of the word comes from this part
    explanation: Explanation | None  # its own, unless it has no features to show


def of_mixture(
    word: str,
    rival: str | None,
    unknown: list[str],
    parts: Sequence[tuple[str, float, Explanation | None]],
    log_probs: np.ndarray,
) -> Explanation:
    """Returns a mixture's explanation, from each part's name, weight and explanation.

    `log_probs` has each part's ln p of the word and of any rival.
    """
    weighted = np.array([[weight] for _, weight, _ in parts]) * np.exp(log_probs)
    totals = weighted.sum(axis=0)
    figures = zip(parts, log_probs[:, 0].tolist(), (weighted / totals)[:, 0].tolist(), strict=True)
    each = [PartExplanation(name, w, x, share, found) for (name, w, found), x, share in figures]
    return Explanation(
        word, rival, unknown, float(np.log(totals) @ [1, -1][: len(totals)]), [], {}, each
    )


def explain(
    model: LogLinearModel, factors: dict[str, Factor], word: str, rival: str | None
) -> Explanation:
    """Returns the explanation of a word, from the model's `factors` in its place."""
    words = [word] if rival is None else [word, rival]
    ids = [model.vocabulary.ids.get(each, UNK_ID) for each in words]
    signs = np.array([1.0, -1.0])[: len(words)]
    indices, values = [], []
    for options, output, *_ in factors.values():
        indices.append(options.indices[output[ids]].ravel())
        values.append((options.values[output[ids]] * signs[:, None]).ravel())
    numbers, places = np.unique(np.concatenate(indices), return_inverse=True)
    sums = np.bincount(places, np.concatenate(values))
    fires = (numbers != ABSENT) & (sums != 0)  # what the two have in common cancels
    features = inspection.features(model, numbers[fires], sums[fires])
    if model.dense:
        product = sum(x.dense_values[ids] @ signs for x in factors.values())  # type: ignore[index]
        softmax = "both" if len(factors) > 1 else "word"
        features.append(Feature(DENSE, "g(h)·e", model.dense.scale, float(product), softmax))
    return Explanation(
        word,
        rival,
        [each for each in words if each not in model],
        sum(float(factor.log_probs[ids] @ signs) for factor in factors.values()),
        sorted(features, key=lambda feature: -abs(feature.contribution)),
        {name: float(factor.log_normalisers[ids] @ signs) for name, factor in factors.items()},
    )
