"""A mixture from a config: each part is trained in turn, and validation text weighs them."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.loading import load
from loglin_jax.models.mixture import Mixture
from loglin_jax.models.model import Model, Part
from loglin_jax.optim.records import Step
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import write_json
from loglin_jax.settings.config import Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.training.stage_records import Curve, Folders

# A model, the fields of its result that come from fitting it, and its curve.
Trained = tuple[Model, dict[str, Any], list[Step]]


def train(
    config: Config,
    corpus: Corpus,
    train_part: Callable[[Config, Mapping[str, Any]], Trained],
    identity: str,
    folders: Folders,
    curve: Curve,
    chosen: Mapping[str, Any],
) -> tuple[Model, dict[str, Any]]:
    """Returns the model, and the fields of its result that come from its parts.

    What an earlier fit has `chosen`, for the mixture and for each part, is not chosen again.
    """
    models, figures = [], {}
    for name, part in config.parts.items():
        path, earlier = folders.file("part-{}.npz", identity + name), chosen.get("parts", {})
        trained = _stored(path) or _store(path, train_part(part, earlier.get(name, {})))
        model, figures[name], steps = trained
        models.append(model)
        curve.add(steps)
    lm = Mixture.over(corpus.vocabulary, [model.lm for model in models])
    notes = [f"{name}: {note}" for name, part in figures.items() for note in part["notes"]]
    if chosen:
        lm = dataclasses.replace(lm, weights=np.array(chosen["weights"]))
    else:
        lm = lm.fitted(corpus.valid)
        each = "; ".join(
            f"{name}, {weight:.3f} and {np.exp(-part.text_log_probs(corpus.valid).mean()):.2f}"
            for name, weight, part in zip(figures, lm.weights, lm.models, strict=True)
        )
        notes.append(
            f"Each part's weight, fitted on validation text, and its perplexity there: {each}."
        )
    choices = {name: part["chosen"] for name, part in figures.items()}
    whole: dict[str, Any] = {"stop_reason": "mixture", "notes": tuple(notes)}
    whole["chosen"] = {"weights": lm.weights.tolist(), "parts": choices}
    for size in "num_features", "num_nonzero":
        whole[size] = sum(part.get(size) or 0 for part in figures.values()) or None
    parts = tuple(map(Part, figures, lm.weights.tolist(), models))
    return Model(config, lm, FunctionRecord.of(config, corpus.vocabulary.words), parts), whole


def _store(path: Path | None, trained: Trained) -> Trained:
    if path:
        trained[0].save(path)
        write_json(path.with_suffix(".json"), trained[1:])
    return trained


def _stored(path: Path | None) -> Trained | None:
    """A part that is missing or damaged is trained again."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, InputError):
        if path:
            figures, steps = json.loads(path.with_suffix(".json").read_text("utf-8"))
            model = dataclasses.replace(load(path), source=None)
            # Format 2 stored no choices, and never fitted twice.
            return model, {"chosen": {}} | figures, [Step(*step) for step in steps]
    return None
