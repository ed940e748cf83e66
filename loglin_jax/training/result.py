"""Defines the figures of one run, which `result.json` holds."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.runtime.tabular import Tabular, fields_of

if TYPE_CHECKING:  # a report reads results, and should not wait for these
    from loglin_jax.models.model import Model
    from loglin_jax.optim.records import Step

BASELINES = "kneser_ney", "kneser_ney_cache", "frequencies"


@dataclasses.dataclass(frozen=True)
class HeldOut:
    valid: Evaluation
    test: Evaluation | None = None

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "HeldOut":
        return cls(
            Evaluation.from_dict(values["valid"]),
            values["test"] and Evaluation.from_dict(values["test"]),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Final:
    """Holds the figures of a second fit, on all the text, whose model is the one that is saved."""

    train_tokens: int
    log_likelihood: float  # of that text, in nats
    vocabulary_size: int
    num_features: int | None = None
    num_nonzero: int | None = None
    stop_reason: str = "baseline"
    seconds: float
    test: Evaluation | None = None
    kneser_ney_test: Evaluation | None = None
    frequencies_test: Evaluation | None = None
    train_accuracy: float | None = None
    aic: float | None = None
    notes: tuple[str, ...] = ()  # those that the first fit did not have

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Final":
        tests = {k: Evaluation(**x) for k, x in values.items() if k.endswith("test") and x}
        return cls(**{**values, **tests, "notes": tuple(values.get("notes", ()))})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result(Tabular):
    """Holds a run's figures. All but `final` are of a fit that never saw the validation text."""

    # None for a baseline or a mixture, which has no J.
    objective: float | None = None  # J, in nats per token
    converged: bool | None = None
    stop_reason: str = "baseline"
    gap: float | None = None  # J is proven to be at most this far above its minimum
    iterations: int | None = None
    num_features: int | None = None
    num_nonzero: int | None = None
    found_l1: float | None = None  # the L1 that reg.max_nonzero led to
    dense_scale: float | None = None
    mean_active: float | None = None  # features that fire for a training pair
    indistinct_share: float | None = None  # of training n-grams, those with another's features

    across_lines: bool  # whether the model looks at earlier lines
    vocabulary_size: int
    seconds: float
    train_perplexity: float
    train_tokens: int
    # Of a table's training cases. AIC needs a minimum with no penalty.
    log_likelihood: float | None = None
    train_accuracy: float | None = None
    aic: float | None = None
    valid: Evaluation
    test: Evaluation | None
    kneser_ney: HeldOut | None = None  # the baseline of a text
    frequencies: HeldOut | None = None  # and that of a table
    kneser_ney_cache: HeldOut | None = None  # beside a model that looks at earlier lines
    checksums: dict[str, str]
    notes: tuple[str, ...]
    chosen: dict[str, Any] = dataclasses.field(default_factory=dict)  # by validation text
    final: Final | None = None

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def _rows(self) -> Iterator[dict[str, Any]]:
        """Yields a row for each held-out split, with its baselines and the figures of the fit."""
        held = {name: getattr(self, name) for name in BASELINES if getattr(self, name)}
        for split in filter(lambda split: getattr(self, split), ("valid", "test")):
            figures = fields_of(getattr(self, split))
            beside = {f"{k}_perplexity": getattr(x, split).perplexity for k, x in held.items()}
            row = {"data": split, "perplexity": None} | beside | figures
            yield row | {k: x for k, x in fields_of(self).items() if x is not None}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Result":
        nested = {
            **vars(HeldOut.from_dict(values)),
            **{name: HeldOut.from_dict(values[name]) for name in BASELINES if values.get(name)},
            "final": values.get("final") and Final.from_dict(values["final"]),
            "notes": tuple(values["notes"]),
        }
        return cls(**{**values, **nested})


class Run(NamedTuple):
    model: "Model"
    result: Result
    curve: "list[Step]"

    def _repr_html_(self) -> Any:
        return self.result._repr_html_()
