"""The figures of one run: what `result.json` holds."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from loglin_jax.evaluation import Evaluation


@dataclasses.dataclass(frozen=True)
class HeldOut:
    valid: Evaluation
    test: Evaluation | None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "HeldOut":
        return cls(Evaluation(**values["valid"]), values["test"] and Evaluation(**values["test"]))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    objective: float  # J, in nats per token
    converged: bool
    stop_reason: str
    gap: float | None  # J is proven to be at most this far above its minimum
    iterations: int
    num_features: int
    num_nonzero: int
    mean_active: float  # features that fire for a training pair
    indistinct_share: float  # of distinct training n-grams, those whose features equal another's
    across_lines: bool  # whether the model looks at earlier lines
    vocabulary_size: int
    seconds: float
    train_perplexity: float
    train_tokens: int
    valid: Evaluation
    test: Evaluation | None
    kneser_ney: HeldOut
    checksums: dict[str, str]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Result":
        nested = {
            **vars(HeldOut.from_dict(values)),
            "kneser_ney": HeldOut.from_dict(values["kneser_ney"]),
            "notes": tuple(values["notes"]),
        }
        return cls(**{**values, **nested})
