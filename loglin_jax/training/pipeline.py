"""A whole run: from a config to a trained model and its figures, beside Kneser-Ney's."""

import dataclasses
import json
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from loglin_jax import registry
from loglin_jax.config import Baseline, Config, Paths
from loglin_jax.core.processes import ALONE, Processes
from loglin_jax.errors import InputError
from loglin_jax.files import PathLike
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.lockstep import Stream
from loglin_jax.models.baselines import Counts
from loglin_jax.models.cache_model import CacheModel
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.loading import read_outline
from loglin_jax.models.model import Model
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.records import OnStep
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.vocabulary import Tokens
from loglin_jax.training import adaptation, fitting, mixtures, preparing, stages
from loglin_jax.training.common_counts import CommonCounts
from loglin_jax.training.indexed_corpus import IndexedCorpus
from loglin_jax.training.preparing import Sentences
from loglin_jax.training.result import HeldOut, Result, Run
from loglin_jax.training.stage_records import Curve, Folders
from loglin_jax.training.task import Task


def train(
    config: Config,
    on_step: OnStep | None = None,
    *,
    train: Sentences = None,
    valid: Sentences = None,
    test: Sentences = None,
    distributed: bool = False,
) -> Run:
    """Trains a model and evaluates it, beside Kneser-Ney. Nothing is written or printed.

    `on_step` is called with each step's figures. Sentences replace the config's for that split.
    With `distributed`, all the processes that `jax.distributed` has joined train it together.
    """
    if not (on_step is None or callable(on_step)):
        raise InputError("on_step must be a function. Give sentences by keyword, as train=[...].")
    config, corpus = preparing.read_corpus(config, {"train": train, "valid": valid, "test": test})
    processes = processes_for(config, corpus) if distributed else ALONE
    return run(set_up(config, corpus).among(processes), config, on_step)[0]


def processes_for(config: Config, corpus: Corpus) -> Processes:
    """Those that `jax.distributed` has joined, which must all have been given this run."""
    if not jax.distributed.is_initialized():
        raise InputError("No processes are joined. First call jax.distributed.initialize in each.")
    old = config.reg.center and read_outline(config.reg.center)
    is_general = old[0] == "templates" if old else not config.is_nested()
    if config.baseline.name or config.mixture or config.has_dense() or not is_general:
        raise InputError(
            "Several processes can share a model like rich, but not flat n-grams, a baseline, a "
            "dense term or a mixture. Train this one in one process."
        )
    processes = Processes.joined_by_jax()
    remedy = "Give each the same command, and the same files."
    processes.require_same("their config or their text", _identity(config, corpus), remedy)
    return processes


def _identity(config: Config, corpus: Corpus) -> str:
    anywhere = config.with_paths(os.path.basename)  # the checksums say which files they are
    return json.dumps([anywhere.to_dict(), corpus.checksums | registry.checksums(config)])


def adapt(
    path: PathLike, text: Paths = (), changes: Mapping[str, Any] | None = None, **options: Any
) -> Run:
    """Trains on `text`, with the model at `path` as the centre. It takes the options of `train`."""
    return train(
        adaptation.adapting_config(path, {"data.train": text, **(changes or {})}), **options
    )


class Setup(NamedTuple):
    """What runs with the same `feature_identity` can share. No run changes it."""

    source: IndexedCorpus | Counts  # the counts, for a baseline or a mixture
    kneser_ney: HeldOut
    kneser_ney_cache: HeldOut | None
    notes: tuple[str, ...]
    before_adapting: float | None = None  # the old model's validation perplexity
    processes: Processes = ALONE
    stream: Stream | None = None

    def in_step(self, stream: Stream) -> "Setup":
        """For one of several runs that share their chunks."""
        return self._replace(source=self.source.in_step(stream), stream=stream)  # type: ignore[union-attr]

    def among(self, processes: Processes) -> "Setup":
        """For a run that they share."""
        if processes.count == 1:
            return self
        return self._replace(source=self.source.among(processes), processes=processes)  # type: ignore[union-attr]

    def task(self, config: Config) -> Task:
        assert isinstance(self.source, IndexedCorpus)
        return Task.of(config, self.source)


def set_up(config: Config, corpus: Corpus) -> Setup:
    counts = preparing.count_ngrams(config, corpus)
    if isinstance(counts, CommonCounts):
        indexed = preparing.index_corpus(config, corpus, counts, None)
        return Setup(
            indexed, _figures(corpus, *counts.held_out_log_probs), None, counts.kneser_ney.notes
        )
    with preparing.clustering_meanwhile(config, corpus) as finish_attributes:
        ngrams, notes = counts.ngram_model(Baseline("kneser_ney"))
        plain, cached = _held_out(ngrams, corpus)[0], None
        if config.across_lines() or config.baseline.name or config.mixture:
            cached = _held_out(CacheModel.tuned(ngrams, corpus.valid), corpus)[0]
        del ngrams  # so that clustering can take its memory
        attributes = finish_attributes()
    if config.baseline.name or config.mixture:
        return Setup(counts, plain, cached, notes)
    old = adaptation.load_center(config, corpus) if config.reg.center else None
    before = _held_out(old.lm, corpus)[0].valid.perplexity if old else None
    needed = counts if preparing.is_nested(config, old) else None
    del counts  # so that the index can take their memory
    indexed = preparing.index_corpus(config, corpus, needed, old, attributes)
    return Setup(indexed, plain, cached, notes, before)


@np.errstate(over="ignore")  # a run that blows up is reported once, below
def run(
    setup: Setup,
    config: Config,
    on_step: OnStep | None = None,
    checkpoint: Path | None = None,
    folders: Folders = Folders(),  # noqa: B008
) -> tuple[Run, np.ndarray]:
    """Also gives the log probability of each validation token."""
    began, corpus = time.perf_counter(), setup.source.corpus
    checksums, curve = corpus.checksums | registry.checksums(config), Curve(on_step)
    identity = _identity(config, corpus)
    if config.mixture:
        with tempfile.TemporaryDirectory() as scratch:  # so that parts always share a first stage
            kept = folders if folders.own else Folders(shared=Path(scratch))

            def train_part(part: Config) -> Run:
                done = run(set_up(part, corpus), part, curve.watch, checkpoint, kept)[0]
                own = tuple(x for x in done.result.notes if x not in corpus.notes + setup.notes)
                return done._replace(result=dataclasses.replace(done.result, notes=own))

            model, figures = mixtures.train(config, corpus, train_part, identity, kept, curve)
        figures["nats"] = _training_loss(model.lm, corpus)
    elif isinstance(setup.source, Counts):
        lm, notes = setup.source.model(config.baseline)
        model = Model(config, lm, FunctionRecord.of(config, lm.vocabulary.words))
        figures = {"nats": _training_loss(lm, corpus), "notes": notes}
    else:
        task, notes = stages.last_stage(setup.task(config), identity, folders, curve)
        saved = Checkpoints(checkpoint, identity, processes=setup.processes, stream=setup.stream)
        model, figures = _fitted(task, curve, saved)
        figures["notes"] += notes
        del task

    train_perplexity = float(np.exp(figures.pop("nats") / corpus.total_weight))
    _require_finite(train_perplexity, figures.get("objective", 0))
    if "objective" in figures:
        _refuse_divergence(config, train_perplexity, len(corpus.vocabulary))
    held_out, valid_log_probs = _held_out(model.lm, corpus)
    _require_finite(*(split.perplexity for split in (held_out.valid, held_out.test) if split))
    if before := setup.before_adapting:
        figures["notes"] += (f"Before adapting, validation perplexity was {before:.2f}.",)
        if before < held_out.valid.perplexity:
            figures["notes"] += (
                "Adapting made it worse. Raise reg.l2, or give this config to tune.",
            )
    result = Result(
        across_lines=config.across_lines(),
        vocabulary_size=len(corpus.vocabulary),
        seconds=time.perf_counter() - began,
        train_perplexity=train_perplexity,
        train_tokens=corpus.size,
        valid=held_out.valid,
        test=held_out.test,
        kneser_ney=setup.kneser_ney,
        kneser_ney_cache=setup.kneser_ney_cache if config.across_lines() else None,
        checksums=checksums,
        notes=tuple(dict.fromkeys(corpus.notes + setup.notes + figures.pop("notes"))),
        **figures,
    )
    return Run(model, result, curve.steps), valid_log_probs


def _fitted(task: Task, curve: Curve, checkpoints: Checkpoints) -> tuple[Model, dict[str, Any]]:
    """The model, and the fields of its result that come from fitting."""
    limit, notes = task.config.reg.max_nonzero, _idle_templates(task)
    if limit:
        from loglin_jax.training.shrinking import shrink

        task, fit = shrink(task, limit, curve.watch)
        notes += (f"The weakest L1 that meets reg.max_nonzero is {task.config.reg.l1:g}.",)
    else:
        fit = fitting.fit(task, curve.watch, checkpoints)
    ending = {"converged": fit.converged, "stop_reason": fit.stop_reason, "gap": fit.curve[-1].gap}
    curve.add(fit.curve)
    dense = {"dense": task.indexed.dense.params} if task.indexed.dense else {}
    try:
        model = task.model({"sparse": fitting.uncentred(task, fit.weights)} | dense)
    except InputError as error:  # the fit is at fault, and not what was given
        raise FloatingPointError(str(error)) from None
    del fit
    weights = model.log_linear.weights
    measured = task.indexed.measure(model.log_linear.device_weights, task.token_loss)
    with jax.enable_x64(weights.dtype == np.float64):
        cost = float(task.penalty({"sparse": model.log_linear.device_weights}))
    if measured.loss + cost < 0:
        notes += ("J is below zero. Check the sign of the loss and the penalty.",)
    figures = ending | {
        "nats": measured.nats,
        "notes": notes,
        "objective": (float(measured.loss) + cost) / task.num_tokens(),
        "iterations": curve.steps[-1].iteration,
        "num_features": len(weights) - len(task.indexed.gaps),
        "num_nonzero": int(np.count_nonzero(weights)),
        "found_l1": task.config.reg.l1 if limit else None,
        "dense_scale": round(task.indexed.dense.scale, 6) if task.indexed.dense else None,
        "mean_active": float(measured.mean_active),
        "indistinct_share": measured.indistinct_share,
    }
    if limit:
        model = model.with_lm(model.log_linear.without_zeros())
    return model, figures


def _training_loss(lm: Any, corpus: Corpus) -> float:
    counted = corpus.counted
    if isinstance(counted, Tokens):
        return -np.sum(
            lm.text_log_probs(counted) * (1 if counted.weights is None else counted.weights)
        )
    return -lm.log_probs(counted, np.arange(len(counted))) @ counted.weights


def _require_finite(*figures: float) -> None:
    if not np.isfinite(figures).all():
        raise FloatingPointError("The model's perplexity is not finite. Lower optim.rate.")


def _refuse_divergence(config: Config, perplexity: float, words: int) -> None:
    """Full-batch steps lower −ln p, unless a loss or penalty of the user's leads them astray."""
    remedy = "Lower optim.rate." * config.optim.uses_batches()
    remedy += " Check the sign of the loss and the penalty." * bool(
        config.loss.name or config.reg.name
    )
    if remedy and perplexity > (words**2 if config.reg.center else 2 * words):
        raise FloatingPointError(
            f"Training diverged: its perplexity is {perplexity:.3g}, where guessing among the "
            f"words would give {words:,}. {remedy.strip()}"
        )


def _held_out(lm: LanguageModel, corpus: Corpus) -> tuple[HeldOut, np.ndarray]:
    each = [lm.text_log_probs(text) for text in (corpus.valid, corpus.test) if text is not None]
    return _figures(corpus, *each), each[0]


def _figures(corpus: Corpus, valid: np.ndarray, test: np.ndarray | None = None) -> HeldOut:
    """From the log probability of each token."""
    return HeldOut(
        Evaluation.of(valid, corpus.valid, corpus.tokenizer),
        None
        if test is None or corpus.test is None
        else Evaluation.of(test, corpus.test, corpus.tokenizer),
    )


def _idle_templates(task: Task) -> tuple[str, ...]:
    busy = {span.template for span in task.indexed.spans if span.size}
    idle = [name for name in task.features.templates if name not in busy]
    return (f"These templates have no features in this text: {', '.join(idle)}.",) * bool(idle)
