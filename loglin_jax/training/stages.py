"""What comes before the sparse weights' own fit: a dense term, its scale, and an open strength."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from loglin_jax.optim import stopping
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.records import Fit, Step
from loglin_jax.runtime.files import partial_files, write_json
from loglin_jax.training import fitting
from loglin_jax.training.stage_records import Curve, Folders
from loglin_jax.training.task import Task

SCALES, FIRST_SCALE = [round(0.15 * k, 2) for k in range(11)], 0.6
# The last is so strong that the old model's weights stay as they are.
STRENGTHS, FIRST_STRENGTH = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e12], 1


class Stage(NamedTuple):
    """The task of the sparse weights, and what validation text chose on the way to it."""

    task: Task
    chosen: dict[str, Any]
    notes: tuple[str, ...] = ()


def last_stage(
    task: Task, identity: str, folders: Folders, curve: Curve, chosen: Mapping[str, Any]
) -> Stage:
    """Trains and fixes any dense term, and settles any strength that the config leaves open.

    What an earlier fit has `chosen` is not chosen again.
    """
    stage = Stage(task, {})
    if task.encoder and not task.indexed.dense:
        stage = _with_dense_term(task, identity, folders, curve, chosen)
    if task.config.reg.l2 is not None:
        return stage

    def at(l2: float) -> Task:
        return dataclasses.replace(task, config=task.config.replace({"reg.l2": l2}))

    if not (l2 := chosen.get("l2")):
        loss = _trials(at, curve, folders.file("strengths-{}.json", identity))
        l2 = _downhill(STRENGTHS, FIRST_STRENGTH, loss)
    note = f"Validation text chose reg.l2={l2:g}."
    if l2 == STRENGTHS[-1]:
        note = "No strength helps on the validation text, so the old model's weights are kept."
    return Stage(at(l2), {"l2": l2}, (note,))


def _with_dense_term(
    task: Task, identity: str, folders: Folders, curve: Curve, chosen: Mapping[str, Any]
) -> Stage:
    import filelock

    from loglin_jax.models.dense_term import DenseTerm  # these import numba
    from loglin_jax.training import dense_stage

    settings, epochs = task.config.dense, chosen.get("dense_epochs")
    first = _first_stage_identity(task) + str(epochs or "")
    path = folders.file("dense-{}.npz", first, shared=True)
    # Another run may be training the same term. This one then waits, and reads it.
    with filelock.FileLock(f"{path}.lock") if path else contextlib.nullcontext():
        for leftover in partial_files(path) if path else ():
            leftover.unlink()
        fit = dense_stage.fit(task, curve.watch, Checkpoints(path, first, to_end=True), epochs)
    curve.add(fit.curve)
    epochs = stopping.kept_epoch(fit.curve, settings.optim.patience)
    alone = fit.curve[epochs - 1].valid_perplexity or 0
    if alone > 2 * len(task.vocabulary):  # a scale of 0 would hide it
        raise FloatingPointError(
            f"The dense term diverged: its perplexity is {alone:.3g}. Lower dense.optim.rate."
        )
    term = DenseTerm.of(settings, task.general.index.outputs, fit.weights | {"scale": 1})
    on_top = task.general.on_top_of(term)
    with curve.waiting():
        on_top.text("train")
    note = f"The dense term alone has validation perplexity {alone:.2f}."

    def at(scale: float) -> Task:
        return dataclasses.replace(task, indexed=on_top.rescaled(scale))

    def briefly_at(scale: float) -> Task:
        return dataclasses.replace(at(scale), config=task.config.replace({"optim.epochs": 1}))

    if (scale := chosen.get("dense_scale", settings.scale)) is None:
        scale = best_scale(_trials(briefly_at, curve, folders.file("scales-{}.json", identity)))
        note += f" Validation text chose the scale {scale:g}."
    return Stage(at(scale), {"dense_epochs": epochs, "dense_scale": scale}, (note,))


def _first_stage_identity(task: Task) -> str:
    """All that the first stage depends on. The features and their penalties are no part of it."""
    config = task.config
    keys = {k: x for k, x in config.flat().items() if k.startswith(("dense.", "loss.", "seed"))}
    used = f"encoder {config.dense.encoder}", f"optimizer {config.dense.optim.name}"
    code = [task.functions.checksums.get(name) for name in (*used, f"loss {config.loss.name}")]
    corpus, digest = task.indexed.corpus, hashlib.sha256(task.word_classes.tobytes())
    for tokens in filter(None, [corpus.train, corpus.validation]):
        for array in tokens.ids, tokens.depth, tokens.weights:
            digest.update(np.ascontiguousarray([] if array is None else array).data)
    return json.dumps([keys | {"dense.scale": None}, code, digest.hexdigest()])


def _trials(
    at: Callable[[float], Task], curve: Curve, path: Path | None
) -> Callable[[float], float]:
    """Returns a function from a value to the validation loss of a fit there, kept in the file."""
    done: dict[str, tuple[float, Step]] = {}
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads(path.read_text("utf-8")) if path else {}
        done = {value: (float(loss), Step(*last)) for value, (loss, last) in stored.items()}

    @functools.cache
    def loss(value: float) -> float:
        if str(value) not in done:
            task = at(value)
            fit = fitting.fit(task, curve.watch)
            done[str(value)] = _validation_loss(task, fit), fit.curve[-1]
            if path:
                write_json(path, done)
        curve.add([done[str(value)][1]], kept=False)
        return done[str(value)][0]

    return loss


def _validation_loss(task: Task, fit: Fit) -> float:
    if task.config.optim.uses_batches():
        kept = fit.curve[stopping.kept_epoch(fit.curve, task.config.optim.patience) - 1]
        return math.log(kept.valid_perplexity or 0)
    with jax.enable_x64(True):
        tangent = fitting.loss_of_change(task, "valid")(jax.device_put(fit.weights))
    return float(tangent.value) / task.num_tokens("valid")


def _downhill(values: Sequence[float], first: float, loss: Callable[[float], float]) -> float:
    """Returns the value at which a walk along them, from the first, can get no lower."""
    place = values.index(first)
    for step in 1, -1:
        while 0 <= place + step < len(values) and loss(values[place]) > loss(values[place + step]):
            place += step
    return values[place]


def best_scale(loss: Callable[[float], float]) -> float:
    """Walks downhill along `SCALES`, and then returns the lowest point of a parabola."""
    loss = functools.cache(loss)
    place = SCALES.index(_downhill(SCALES, FIRST_SCALE, loss))
    if place in (0, len(SCALES) - 1):
        return SCALES[place]
    below, here, above = map(loss, SCALES[place - 1 : place + 2])
    shift = (below - above) / (2 * max(below - 2 * here + above, 1e-12))
    return round(SCALES[place] + shift * SCALES[1], 2)
