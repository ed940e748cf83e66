"""Trains each part of a mixture in turn, and weighs the parts on validation text."""

import contextlib
import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.loading import load
from loglin_jax.models.mixture import Mixture
from loglin_jax.models.model import Model, Part
from loglin_jax.optim.records import Step
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.store import Store
from loglin_jax.settings import kinds
from loglin_jax.settings.config import Config
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.trainers.text import TextTrainer, count_ngrams
from loglin_jax.training.trainers.trainer import Chosen, Trained


class MixtureTrainer(TextTrainer):
    without_task = (
        "Each part of a mixture has its own task, and is tuned apart. Give one of config.parts."
    )

    @classmethod
    def check(cls, config: Config) -> None:
        for part in config.parts.values():
            kinds.check(part)

    def _index(self, config: Config, compare: bool) -> None:
        self._compare_with(count_ngrams(config, self.corpus), config)

    def train(self, config: Config, log: RunLog, chosen: Chosen) -> Trained:
        corpus, earlier = self.corpus, chosen.get("parts", {})
        with tempfile.TemporaryDirectory() as scratch:  # so that parts always share a first stage
            shared = log.shared or (log.store if log.store.folder else Store(Path(scratch)))
            trained = {
                name: self._train_part(part, log, shared, earlier.get(name, {}))
                for name, part in config.parts.items()
            }
        models = [part.model for part in trained.values()]
        lm = Mixture.over(corpus.vocabulary, [model.lm for model in models])
        notes = [f"{name}: {note}" for name, part in trained.items() for note in part.notes]
        if chosen:
            lm = dataclasses.replace(lm, weights=np.array(chosen["weights"]))
        else:
            lm = lm.fitted(corpus.valid)
            each = "; ".join(
                f"{name}, {weight:.3f} and {np.exp(-part.text_log_probs(corpus.valid).mean()):.2f}"
                for name, weight, part in zip(trained, lm.weights, lm.models, strict=True)
            )
            notes.append(
                f"Each part's weight, fitted on validation text, and its perplexity there: {each}."
            )
        figures: dict[str, Any] = {"stop_reason": "mixture"}
        for size in "num_features", "num_nonzero":
            figures[size] = sum(part.figures.get(size, 0) for part in trained.values()) or None
        weights, choices = lm.weights.tolist(), {name: x.chosen for name, x in trained.items()}
        parts = tuple(map(Part, trained, weights, models))
        model = Model(config, lm, FunctionRecord.of(config, corpus.vocabulary.words), parts)
        settled = {"weights": weights, "parts": choices}
        return Trained(model, self._training_nats(lm), tuple(notes), settled, figures)

    def _train_part(self, part: Config, log: RunLog, shared: Store, chosen: Chosen) -> Trained:
        """Returns the part as it was stored, or else trains and stores it."""
        identity = self.identity(part)
        path = log.store.path("model", identity)
        with contextlib.suppress(InputError):  # a model that is lost is trained again
            if path and (entry := log.store.load("part", identity)):
                model = dataclasses.replace(load(path, cache=False), source=None)
                log.add([Step(*step) for step in entry["curve"]])
                return Trained(model, *entry["found"])
        inner = RunLog(log.watch, log.store, shared)
        trainer = kinds.trainer_class(part.kind)(part, self.corpus, compare=False)
        trained = trainer.train(part, inner, chosen)
        log.store.save("part", identity, found=trained[1:], curve=inner.curve)
        if path:
            trained.model.save(path)
        log.add(inner.curve)
        return trained
