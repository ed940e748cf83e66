"""The one table of the kinds of model. Each class is named by its path, and imported on use."""

import pkgutil
from typing import Any, NamedTuple


class Kind(NamedTuple):
    trainer: str | None  # under `training.trainers`. None if no config is of this kind
    model: str | None  # under `models`. None if it is stored as another kind


KINDS = {
    "ngrams": Kind("ngrams:NgramTrainer", "ngram_model:NgramModel"),
    "templates": Kind("templates:TemplateTrainer", "template_model:TemplateModel"),
    "mixture": Kind("mixtures:MixtureTrainer", "mixture:Mixture"),
    "baseline": Kind("baselines:BaselineTrainer", None),
}


def trainer_class(kind: str) -> Any:
    return pkgutil.resolve_name(f"loglin_jax.training.trainers.{KINDS[kind].trainer}")
