"""Training in stages: the dense term first, then its scale, and then the sparse weights on top."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from loglin_jax.config import Dense
from loglin_jax.files import write_json
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.records import Step
from loglin_jax.training import fitting
from loglin_jax.training.stage_records import Curve, Folders
from loglin_jax.training.task import Task

SCALES, FIRST_PLACE = [round(0.15 * k, 2) for k in range(11)], 4


def last_stage(
    task: Task, identity: str, folders: Folders, curve: Curve
) -> tuple[Task, tuple[str, ...]]:
    """The task of the sparse weights, with any dense term trained and fixed; and notes on that."""
    if not task.encoder:
        idle = task.config.dense != Dense()
        return task, ("dense.size is 0, so the other dense keys do nothing.",) * idle
    if task.indexed.dense:
        return task, ()
    import filelock

    from loglin_jax.models.dense_term import DenseTerm  # these import numba
    from loglin_jax.training import dense_stage

    first = _first_stage_identity(task)
    path = folders.file("dense-{}.npz", first, shared=True)
    # Another run may be training the same term. This one then waits, and reads it.
    with filelock.FileLock(f"{path}.lock") if path else contextlib.nullcontext():
        for leftover in path.parent.glob(f".{path.name}.*.partial") if path else ():
            leftover.unlink()
        fit = dense_stage.fit(task, curve.watch, Checkpoints(path, first, to_end=True))
    curve.add(fit.curve)
    perplexities = [step.valid_perplexity or 0 for step in fit.curve]
    alone = min(perplexities) if task.config.dense.optim.patience else perplexities[-1]
    if alone > 2 * len(task.vocabulary):  # a scale of 0 would hide it
        raise FloatingPointError(
            f"The dense term diverged: its perplexity is {alone:.3g}. Lower dense.optim.rate."
        )
    term = DenseTerm.of(task.config.dense, task.general.index.outputs, fit.weights | {"scale": 1})
    on_top = task.general.on_top_of(term)
    with curve.waiting():
        on_top.text("train")
    note = f"The dense term alone has validation perplexity {alone:.2f}."

    def at(scale: float) -> Task:
        return dataclasses.replace(task, indexed=on_top.rescaled(scale))

    if (scale := task.config.dense.scale) is not None:
        return at(scale), (note,)
    scale = best_scale(_trials(at, curve, folders.file("scales-{}.json", identity)))
    return at(scale), (f"{note} Validation text chose the scale {scale:g}.",)


def _first_stage_identity(task: Task) -> str:
    """All that the first stage depends on. The features and their penalties are no part of it."""
    config = task.config
    keys = {k: x for k, x in config.flat().items() if k.startswith(("dense.", "loss.", "seed"))}
    used = f"encoder {config.dense.encoder}", f"optimizer {config.dense.optim.name}"
    code = [task.functions.checksums.get(name) for name in (*used, f"loss {config.loss.name}")]
    corpus, digest = task.indexed.corpus, hashlib.sha256(task.word_classes.tobytes())
    for tokens in corpus.train, corpus.valid:
        for array in tokens.ids, tokens.depth, tokens.weights:
            digest.update(np.ascontiguousarray([] if array is None else array).data)
    return json.dumps([keys | {"dense.scale": None}, code, digest.hexdigest()])


def _trials(
    at: Callable[[float], Task], curve: Curve, path: Path | None
) -> Callable[[float], float]:
    """A scale → the validation loss after a short fit there. The file remembers each."""
    done: dict[str, tuple[float, Step]] = {}
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads(path.read_text("utf-8")) if path else {}
        done = {scale: (float(loss), Step(*last)) for scale, (loss, last) in stored.items()}

    def loss(scale: float) -> float:
        if str(scale) not in done:
            task = at(scale)
            task = dataclasses.replace(task, config=task.config.replace({"optim.epochs": 1}))
            fit = fitting.fit(task, curve.watch)
            perplexity = fit.curve[-1].valid_perplexity
            perplexity = perplexity or task.general.perplexity(
                jnp.asarray(fit.weights, "f4"), "valid"
            )
            done[str(scale)] = math.log(perplexity), fit.curve[-1]
            if path:
                write_json(path, done)
        curve.add([done[str(scale)][1]], kept=False)
        return done[str(scale)][0]

    return loss


def best_scale(loss: Callable[[float], float]) -> float:
    """It walks downhill along `SCALES`, and then takes the lowest point of a parabola."""
    at, place = functools.cache(lambda k: loss(SCALES[k])), FIRST_PLACE
    for step in 1, -1:
        while 0 <= place + step < len(SCALES) and at(place) > at(place + step):
            place += step
    if place in (0, len(SCALES) - 1):
        return SCALES[place]
    below, here, above = (at(place + k) for k in (-1, 0, 1))
    shift = (below - above) / (2 * max(below - 2 * here + above, 1e-12))
    return round(SCALES[place] + shift * SCALES[1], 2)
