"""Trains any templates, by the general path, after the stages of any dense term."""

import contextlib
import hashlib
import json

import jax
import numpy as np

from loglin_jax.features.templates.attributes import pending_attributes
from loglin_jax.models.dense_term import DenseTerm
from loglin_jax.models.named_encoders import check_encoder
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.stopping import kept_epoch
from loglin_jax.settings import registry
from loglin_jax.settings.config import Config
from loglin_jax.training import choosing, fitting, memory
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.tasks import named_functions
from loglin_jax.training.tasks.dense import DenseTask, FactoredTask, FlatTask
from loglin_jax.training.tasks.general import GeneralTask
from loglin_jax.training.trainers.text import TextTrainer, count_ngrams
from loglin_jax.training.trainers.trainer import Chosen, Stage, identifying_values


class TemplateTrainer(TextTrainer):
    indexed: GeneralTask

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        if config.has_dense():
            check_encoder(config.dense)
            named_functions.transformation(config.dense.optim, steps=1000)

    @classmethod
    def can_distribute(cls, config: Config) -> bool:
        return not config.has_dense()

    def _index(self, config: Config, compare: bool) -> None:
        memory.check_templates(config, self.corpus.size)
        counts = count_ngrams(config, self.corpus) if compare else None
        old = self._old_model(config, compare)
        # Words are clustered on other threads meanwhile. An old model brings its classes.
        pending = contextlib.nullcontext(dict) if old else pending_attributes(config, self.corpus)
        with pending as finish:
            if counts:
                self._compare_with(counts, config)
            del counts  # so that the index can take their memory
            attributes = finish()
        self.indexed = GeneralTask(config, self.corpus, old, attributes, self.processes)

    def last_stage(self, config: Config, log: RunLog, chosen: Chosen) -> Stage:
        """Returns the last fit's task, after training any dense term and choosing its scale."""
        if term := self.indexed.dense:  # of the model that is adapted
            stage = super().last_stage(config, log, chosen)
            return stage._replace(figures={"dense_scale": round(term.scale, 6)})
        if not config.has_dense():
            return super().last_stage(config, log, chosen)
        task = self.indexed.with_config(config)
        term, epochs, alone = _first_stage(task, log, chosen.get("dense_epochs"))
        task = task.on_top_of(term)
        with log.waiting():
            task.text("train")
        # A second fit, on all the text, has nothing to validate on.
        said = [f"The dense term alone has validation perplexity {alone:.2f}."] if alone else []

        def task_at(scale: float) -> GeneralTask:
            return task.on_top_of(term.scaled(scale), rescaled=True)

        def briefly_at(scale: float) -> GeneralTask:
            return task_at(scale).with_changes({"optim.epochs": 1})

        if (scale := chosen.get("dense_scale", config.dense.scale)) is None:
            scale = choosing.best_scale(choosing.trials(briefly_at, log, self.identity(config)))
            said.append(f"Validation text chose the scale {scale:g}.")
        settled = {"dense_epochs": epochs, "dense_scale": scale}
        notes = (" ".join(said),) if said else ()
        return Stage(task_at(scale), notes, settled, {"dense_scale": round(scale, 6)})


def _first_stage(
    task: GeneralTask, log: RunLog, epochs: int | None
) -> tuple[DenseTerm, int, float | None]:
    """Returns the trained dense term, the epoch that it is from, and any validation perplexity."""
    settings, store = task.config.dense, log.shared or log.store
    stage = FlatTask(task) if settings.flat_softmax else FactoredTask(task)
    identity = _first_stage_identity(stage) + str(epochs or "")
    # Another run may be training the same term. This one then waits, and reads it.
    with store.locked("dense", identity):
        checkpoints = Checkpoints(store, identity, name="dense")
        found = fitting.fit(stage, log.watch, checkpoints, epochs=epochs)
    log.add(found.curve)
    epochs = kept_epoch(found.curve, settings.optim.patience)
    alone = found.curve[epochs - 1].valid_perplexity
    if alone and alone > 2 * len(task.vocabulary):  # a scale of 0 would hide it
        raise FloatingPointError(
            f"The dense term diverged: its perplexity is {alone:.3g}. Lower dense.optim.rate."
        )
    params = stage.term_params(found.weights)
    return DenseTerm.of(settings, task.index.outputs, params), epochs, alone


def _first_stage_identity(task: DenseTask) -> str:
    """Returns all that the first stage depends on, which the features and penalties are not."""
    config, corpus = task.config, task.corpus
    unused = set(config.dense.to_dict()) - set(identifying_values(config)["dense"])
    keys = {k: x for k, x in config.flat().items() if k.startswith(("dense.", "loss.", "seed"))}
    keys = {k: x for k, x in keys.items() if k.removeprefix("dense.") not in unused}
    used = f"encoder {config.dense.encoder}", f"optimizer {config.dense.optim.name}"
    code = [registry.checksums(config).get(name) for name in (*used, f"loss {config.loss.name}")]
    digest = hashlib.sha256(b"" if config.dense.flat_softmax else task.word_classes.tobytes())
    for array in jax.tree.leaves(task.labels):
        digest.update(array.tobytes())
    for tokens in filter(None, [corpus.train, corpus.validation]):
        for array in tokens.ids, tokens.depth, tokens.weights:
            digest.update(np.ascontiguousarray([] if array is None else array).data)
    return json.dumps([keys | {"dense.scale": None}, code, digest.hexdigest()])
