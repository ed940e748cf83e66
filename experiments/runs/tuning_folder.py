"""Tunes in a folder, and records each trial so that the same command can carry on."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.runtime.store import Store
from loglin_jax.settings import kinds, registry
from loglin_jax.settings.config import Config, refuse_unused_keys
from loglin_jax.training.result import Result

from . import ownership, run_files, run_store, watching
from .runner import Job, Runner

if TYPE_CHECKING:
    from loglin_jax.training.trainers.trainer import Stage

DEFAULT_TRIALS = {"implicit differentiation": 25, "a trust region": 25, "rescaling": 5}


class Tuning(NamedTuple):
    config: Config
    result: Result
    method: str
    perplexities: list[float]  # on validation text, trial by trial


def tune(
    config: Config,
    workdir: PathLike,
    *,
    trials: int | None = None,
    penalties: Sequence[str] = (),
    progress: bool = False,
) -> Tuning:
    """Finds the penalty's strengths, or just those `penalties`. `workdir` gets the best run."""
    from loglin_jax.training import strengths, tuning

    if reason := kinds.trainer_class(config.kind).without_task:
        raise InputError(reason)
    if config.optim.name == "steepest":
        raise InputError("Steepest ascent is not tuned. Use sweep for its keys.")
    if config.reg.max_nonzero:
        raise InputError("reg.max_nonzero sets L1 itself. Tune without it, then shrink that model.")
    kinds.check(config)
    config, folder = run_files.with_absolute_paths(config), Path(workdir)
    if (folder / run_files.TUNING).is_file():
        with run_store.reading(folder / run_files.TUNING, "Choose another --workdir."):
            start = run_store.read_json(folder / run_files.TUNING)["start"]
            config = config.continuing(Config.from_stored(start))
    refuse_unused_keys(config)
    ownership.refuse_foreign(folder, run_files.CHECKPOINT)
    if config.reg.l2 is None:
        config = config.replace({"reg.l2": 1})
    runner, search = Runner(progress), tuning.Search.of(config, penalties)
    checksums, method = runner.corpus(config).checksums | registry.checksums(config), search.method
    record = _record(folder, config, checksums, search.keys, search.moving)
    held, is_old = run_store.result_unless_lost(folder), record.pop("is_format_1", False)
    if held and is_old:  # its search moved zeros too, so it cannot be retraced
        if (trials or 0) > record["most_trials"]:
            raise InputError(
                f"{folder} holds a tuning of format 1, which takes no more trials. "
                f"Tune from its {run_files.CONFIG}, in another --workdir."
            )
        return Tuning(run_store.read_config(folder), held, method, _perplexities(record))
    record["most_trials"] = max(
        trials or record["most_trials"] or DEFAULT_TRIALS[method], len(record["trials"])
    )
    numbers = itertools.count()

    def trial(candidate: Config, measure: tuning.Measure) -> tuple[float, np.ndarray]:
        number, done = next(numbers), record["trials"]
        values = list(map(strengths.of_config(candidate).get, search.keys))
        if number >= len(done) or done[number]["strengths"] != values:
            loss, hint = measure(stage().task.with_config(candidate))
            done[number:] = [{"strengths": values, "loss": loss, "hint": hint.tolist()}]
            run_store.write_record(folder / run_files.TUNING, {"method": method, **record})
        runner.say(
            f"Trial {number + 1}: validation perplexity {math.exp(done[number]['loss']):.2f}"
        )
        return done[number]["loss"], np.array(done[number]["hint"])

    with ownership.locked(folder), ownership.writing(folder, run_files.TUNING):
        stage = functools.cache(functools.partial(_last_stage, runner, config, folder))
        if config.has_dense() and not config.reg.center:  # the best run keeps the trials' scale
            if record.get("dense_scale") is None:
                record["dense_scale"] = stage().figures["dense_scale"]
            config = config.replace({"dense.scale": round(record["dense_scale"], 6)})
        best = tuning.tune(config, search, record["most_trials"], trial)
        stage.cache_clear()
        _clear_if_beaten(folder, best)
    result = runner.run(Job(best, folder, "Best run"))
    Store(folder).clear_stages()
    return Tuning(best, result, method, _perplexities(record))


def _last_stage(runner: Runner, config: Config, folder: Path) -> "Stage":
    """Returns what the trials share: the indexed data, with any dense term trained."""
    from loglin_jax.training.run_log import RunLog

    trainer = runner.pipeline.trainer(config)
    with watching.bar("Dense term", runner.progress) as show:
        return trainer.last_stage(config, RunLog(show, Store(folder)), {})


def _flat(numbers: Any) -> list[float]:
    return np.ravel(numbers).astype(float).tolist()


def _perplexities(record: dict[str, Any]) -> list[float]:
    return [math.exp(trial["loss"]) for trial in record["trials"]]


def _clear_if_beaten(folder: Path, best: Config) -> None:
    """Deletes the folder's run if more trials have found a better config."""
    held = (folder / run_files.CONFIG).exists() and run_store.read_config(folder)
    if held and (held.strengths(), held.reg.args, held.reg.rule) != (
        best.strengths(),
        best.reg.args,
        best.reg.rule,
    ):
        ownership.delete(folder, *run_files.RUN)  # the result first, since it marks a finished run


def _record(
    folder: Path, config: Config, checksums: dict[str, str], keys: list[str], moving: list[str]
) -> dict[str, Any]:
    """Returns the folder's record of this tuning, or a new one. Anything else there is refused."""
    fresh: dict[str, Any] = {"start": config.to_dict(), "checksums": checksums}
    fresh |= {"keys": keys, "moving": moving}
    if not (folder / run_files.TUNING).exists():
        run_files.refuse_taken(
            folder, run_files.SWEEP, run_files.STUDY, *run_files.RUN, lacking=run_files.TUNING
        )
        return fresh | {"most_trials": None, "trials": []}
    file, remedy = folder / run_files.TUNING, "Choose another --workdir."
    with run_store.reading(file, remedy):
        stored = run_store.read_record(file, remedy)
        there, here = (
            run_files.without_paths(Config.from_stored(r["start"])) for r in (stored, fresh)
        )
        fields: Any = {"strengths": _flat, "loss": float, "hint": _flat}
        trials = [{k: kind(trial[k]) for k, kind in fields.items()} for trial in stored["trials"]]
        kept = {"most_trials": int(stored["most_trials"]), "trials": trials}
        kept["dense_scale"] = stored.get("dense_scale")
        before, moved = dict(stored["checksums"]), stored.get("moving", moving)
        if "moving" in stored and "keys" not in stored:  # format 2 marks the templates' strengths
            moved = list(itertools.compress(keys, _flat(moved)))
    run_files.refuse_differences(folder, there.flat(), here.flat())
    run_files.refuse_changed(folder, before, checksums)
    if moved != moving:
        raise InputError(f"{folder} holds a tuning of other --penalties. Choose another --workdir.")
    return fresh | kept | {"is_format_1": "moving" not in stored}
