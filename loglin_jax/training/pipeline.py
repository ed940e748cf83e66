"""A whole run: from a config to a trained model and its figures, beside Kneser-Ney's."""

import dataclasses
import json
import math
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.models.baselines import Counts
from loglin_jax.models.cache_model import CacheModel
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.loading import read_outline
from loglin_jax.models.model import Model
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.records import OnStep
from loglin_jax.optim.stopping import kept_epoch
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.runtime.lockstep import Stream
from loglin_jax.runtime.processes import ALONE, Processes
from loglin_jax.settings import registry
from loglin_jax.settings.config import FORMAT_2, Baseline, Config, Paths
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.vocabulary import Tokens
from loglin_jax.training import adaptation, fitting, mixtures, preparing, stages
from loglin_jax.training.common_counts import CommonCounts
from loglin_jax.training.indexed_corpus import IndexedCorpus
from loglin_jax.training.preparing import Sentences
from loglin_jax.training.result import Final, HeldOut, Result, Run
from loglin_jax.training.stage_records import Curve, Folders
from loglin_jax.training.task import Task

ROUNDING = 1e-5  # of a perplexity in float32
NOT_REFITTED = "The model of this run has not seen the text that was held out."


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

    If text was held out for that, the model is fitted again on all of it, and returned.
    `on_step` is called with each step's figures. Sentences replace the config's for that split.
    With `distributed`, all the processes that `jax.distributed` has joined train it together.
    """
    if not (on_step is None or callable(on_step)):
        raise InputError("on_step must be a function. Give sentences by keyword, as train=[...].")
    config, corpus = preparing.read_corpus(config, {"train": train, "valid": valid, "test": test})
    processes = processes_for(config, corpus) if distributed else ALONE
    model, result, curve = run(set_up(config, corpus).among(processes), config, on_step)[0]
    if config.data.refit and corpus.whole:
        del model  # so that the second fit can take its memory
        whole = set_up(config, corpus.whole()).among(processes)
        model, result = refit(whole, config, result, Curve(on_step, after=curve))
    return Run(model, result, curve)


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
    processes.require_same("their config or their text", identity_of(config, corpus), remedy)
    return processes


def identity_of(config: Config, corpus: Corpus) -> str:
    """Returns all that one fit depends on, which names its checkpoints and its stages."""
    values = config.with_paths(os.path.basename).to_dict()
    for key in FORMAT_2:  # the checksums say which files they are, and how they were read
        del values["data"][key.removeprefix("data.")]
    return json.dumps([values, corpus.checksums | registry.checksums(config)])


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
    kneser_ney: dict[str, Evaluation]  # on each text that the corpus has, but the training text
    kneser_ney_cache: dict[str, Evaluation]
    notes: tuple[str, ...]
    before_adapting: float | None = None  # the old model's validation perplexity
    made_from: tuple[str, ...] = ()  # the files behind that model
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
        figures = _figures(corpus, counts.held_out_log_probs)
        return Setup(indexed, figures, {}, counts.kneser_ney.notes)
    with preparing.clustering_meanwhile(config, corpus) as finish_attributes:
        ngrams, notes = counts.model(Baseline("kneser_ney"))
        plain, cached = _held_out(ngrams, corpus)[0], {}
        if corpus.validation and (config.across_lines() or config.baseline.name or config.mixture):
            cached = _held_out(CacheModel.tuned(ngrams, corpus.valid), corpus)[0]
        del ngrams  # so that clustering can take its memory
        attributes = finish_attributes()
    if config.baseline.name or config.mixture:
        return Setup(counts, plain, cached, notes)
    old = adaptation.load_center(config, corpus) if config.reg.center else None
    before = _held_out(old.lm, corpus)[0]["valid"].perplexity if old and corpus.validation else None
    needed = counts if preparing.is_nested(config, old) else None
    del counts  # so that the index can take their memory
    indexed = preparing.index_corpus(config, corpus, needed, old, attributes)
    return Setup(indexed, plain, cached, notes, before, tuple(old.inputs() if old else ()))


def run(
    setup: Setup,
    config: Config,
    on_step: OnStep | None = None,
    checkpoint: Path | None = None,
    folders: Folders = Folders(),  # noqa: B008
) -> tuple[Run, np.ndarray]:
    """Does a fit that has validation text. Also returns ln p of each token of that text."""
    began, corpus, curve = time.perf_counter(), setup.source.corpus, Curve(on_step)
    model, figures = _trained(setup, config, curve, checkpoint, folders, {})
    held_out, (valid_log_probs, *_) = _held_out(model.lm, corpus)
    if before := setup.before_adapting:
        figures["notes"] += (f"Before adapting, validation perplexity was {before:.2f}.",)
        if before * (1 + ROUNDING) < held_out["valid"].perplexity:
            if config.reg.l2 is None:
                raise InputError(
                    f"No strength keeps validation perplexity at the old model's {before:.2f}. "
                    "Keep that model, or set reg.l2 yourself."
                )
            figures["notes"] += ("This reg.l2 made it worse. Leave it out, to have one chosen.",)
    if corpus.whole and not config.data.refit:
        figures["notes"] += (NOT_REFITTED,)
    cached = setup.kneser_ney_cache if config.across_lines() else {}
    result = Result(
        across_lines=config.across_lines(),
        vocabulary_size=len(corpus.vocabulary),
        seconds=time.perf_counter() - began,
        train_perplexity=math.exp(figures.pop("nats") / corpus.total_weight),
        train_tokens=corpus.size,
        valid=held_out["valid"],
        test=held_out.get("test"),
        kneser_ney=HeldOut(**setup.kneser_ney),
        kneser_ney_cache=HeldOut(**cached) if cached else None,
        checksums=corpus.checksums | registry.checksums(config),
        notes=tuple(dict.fromkeys(corpus.notes + setup.notes + figures.pop("notes"))),
        **figures,
    )
    return Run(model, result, curve.steps), valid_log_probs


def refit(
    setup: Setup,
    config: Config,
    first: Result,
    curve: Curve,
    checkpoint: Path | None = None,
    folders: Folders = Folders(),  # noqa: B008
) -> tuple[Model, Result]:
    """Fits on all the text, with what the first fit chose, and adds `final` to its result."""
    began, corpus = time.perf_counter(), setup.source.corpus
    model, figures = _trained(setup, config, curve, checkpoint, folders, first.chosen)
    final = Final(
        train_tokens=corpus.size,
        log_likelihood=-figures["nats"],
        vocabulary_size=len(corpus.vocabulary),
        test=_held_out(model.lm, corpus)[0].get("test"),
        kneser_ney_test=setup.kneser_ney.get("test"),
        seconds=time.perf_counter() - began,
        **{k: figures[k] for k in ("num_features", "num_nonzero", "stop_reason") if k in figures},
    )
    notes = tuple(note for note in first.notes if note != NOT_REFITTED)
    return model, dataclasses.replace(first, final=final, notes=notes)


@np.errstate(over="ignore")  # a run that blows up is reported once, below
def _trained(
    setup: Setup,
    config: Config,
    curve: Curve,
    checkpoint: Path | None,
    folders: Folders,
    chosen: Mapping[str, Any],
) -> tuple[Model, dict[str, Any]]:
    """Returns the model, and the fields of its result that come from the training text.

    What an earlier fit has `chosen` is not chosen again.
    """
    corpus = setup.source.corpus
    identity = identity_of(config, corpus)
    if config.mixture:
        with tempfile.TemporaryDirectory() as scratch:  # so that parts always share a first stage
            kept = folders if folders.own else Folders(shared=Path(scratch))

            def train_part(part: Config, chosen: Mapping[str, Any]) -> mixtures.Trained:
                own = Curve(curve.watch)
                model, figures = _trained(set_up(part, corpus), part, own, checkpoint, kept, chosen)
                return model, figures, own.steps

            model, figures = mixtures.train(
                config, corpus, train_part, identity, kept, curve, chosen
            )
        figures["nats"] = _training_loss(model.lm, corpus)
    elif isinstance(setup.source, Counts):
        chosen = chosen or setup.source.choose(config.baseline)
        ngrams, notes = setup.source.model(config.baseline, chosen.get("shares", ()))
        lm = CacheModel.around(ngrams, **chosen["cache"]) if "cache" in chosen else ngrams
        model = Model(config, lm, FunctionRecord.of(config, lm.vocabulary.words))
        notes += tuple(f"Validation text chose the baseline's {name}." for name in chosen)
        figures = {"nats": _training_loss(lm, corpus), "notes": notes, "chosen": chosen}
    else:
        stage = stages.last_stage(setup.task(config), identity, folders, curve, chosen)
        saved = Checkpoints(checkpoint, identity, processes=setup.processes, stream=setup.stream)
        model, figures = _fitted(stage.task, curve, saved, chosen.get("epochs"))
        model = dataclasses.replace(model, made_from=setup.made_from)
        figures["notes"] += stage.notes
        figures["chosen"] |= stage.chosen
    perplexity = float(np.exp(figures["nats"] / corpus.total_weight))
    _require_finite(perplexity, figures.get("objective", 0))
    if "objective" in figures:
        _refuse_divergence(config, perplexity, len(corpus.vocabulary))
    return model, figures


def _fitted(
    task: Task, curve: Curve, checkpoints: Checkpoints, epochs: int | None
) -> tuple[Model, dict[str, Any]]:
    """The model, and the fields of its result that come from fitting."""
    limit, notes, optim = task.config.reg.max_nonzero, _idle_templates(task), task.config.optim
    if limit:
        from loglin_jax.training.shrinking import shrink

        task, fit = shrink(task, limit, curve.watch, epochs)
        notes += (f"The weakest L1 that meets reg.max_nonzero is {task.config.reg.l1:g}.",)
    else:
        fit = fitting.fit(task, curve.watch, checkpoints, epochs=epochs)
    chosen = {"epochs": kept_epoch(fit.curve, optim.patience)} if optim.uses_batches() else {}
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
        "nats": float(measured.nats),
        "chosen": chosen,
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
        weights = 1 if counted.weights is None else counted.weights
        return -float(np.sum(lm.text_log_probs(counted) * weights))
    return -float(lm.log_probs(counted, np.arange(len(counted))) @ counted.weights)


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


def _held_out(lm: LanguageModel, corpus: Corpus) -> tuple[dict[str, Evaluation], list[np.ndarray]]:
    """Returns the figures on each held-out text, and the log probability of each of its tokens."""
    each = list(map(lm.text_log_probs, corpus.held_out.values()))
    return _figures(corpus, each), each


@np.errstate(over="ignore")
def _figures(corpus: Corpus, log_probs: list[np.ndarray]) -> dict[str, Evaluation]:
    pairs = zip(corpus.held_out.items(), log_probs, strict=True)
    figures = {split: Evaluation.of(x, tokens, corpus.tokenizer) for (split, tokens), x in pairs}
    _require_finite(*(each.perplexity for each in figures.values()))
    return figures


def _idle_templates(task: Task) -> tuple[str, ...]:
    busy = {span.template for span in task.indexed.spans if span.size}
    idle = [name for name in task.features.templates if name not in busy]
    return (f"These templates have no features in this text: {', '.join(idle)}.",) * bool(idle)
