"""Lists the kinds of model. Each class is named by its path, and imported on use."""

import pkgutil
from collections.abc import Mapping
from typing import Any, NamedTuple

from loglin_jax.settings.config import Config


class Kind(NamedTuple):
    trainer: str | None  # under `training.trainers`. None if no config is of this kind
    model: str | None  # under `models`. None if it is stored as another kind
    # The further files of its runs, each with the method of the model that yields its rows.
    sheets: Mapping[str, str] = {}


KINDS = {
    "ngrams": Kind("ngrams:NgramTrainer", "ngram_model:NgramModel"),
    "templates": Kind("templates:TemplateTrainer", "template_model:TemplateModel"),
    "mixture": Kind("mixtures:MixtureTrainer", "mixture:Mixture"),
    "table": Kind(
        "tables:TableTrainer", "table_model:TableModel", {"coefficients.csv": "coefficient_rows"}
    ),
    "baseline": Kind("baselines:BaselineTrainer", None),
    "ngrams with a cache": Kind(None, "cache_model:CacheModel"),
    "back-off": Kind(None, "backoff_model:BackoffModel"),
}


def trainer_class(kind: str) -> Any:
    """Returns the class that trains a config of this kind."""
    return pkgutil.resolve_name(f"loglin_jax.training.trainers.{KINDS[kind].trainer}")


def check(config: Config) -> None:
    """Refuses a name or an argument that cannot be used. It reads no data."""
    trainer_class(config.kind).check(config)


def model_class(kind: str) -> Any:
    """Returns the class that restores a stored model of this kind."""
    return pkgutil.resolve_name(f"loglin_jax.models.{KINDS[kind].model}")
