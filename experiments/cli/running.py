"""Defines the commands that train models into folders."""

import dataclasses
import shlex
from pathlib import Path

import loglin_jax
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings import kinds

from .. import studies, tables
from ..config_files import load_config
from ..reports import summaries
from ..reports.coefficients import coefficients_text
from ..runs import locating, run_files, run_store, runner, tuning_folder
from ..sweeps import reproduction
from . import joining
from .base import LAYOUT, Changes, Given, command, layout_options, listed, show


@command(
    "train",
    "workdir",
    f"config tensorboard functions json {joining.FLAGS}",
    "--config=ngram --config.data.train=my.txt --config.reg.l2=0.3 --workdir=runs/mine",
)
def train(given: Given, changes: Changes) -> int:
    """Train one model, and show it beside Kneser-Ney."""
    return _train(given, load_config(given.config[0], changes))


@command(
    "adapt",
    "model text workdir",
    f"{LAYOUT} allow_unknown tensorboard functions json",
    "--model=runs/news/model.npz --text=mine.txt --workdir=runs/adapted",
    takes_changes=True,
)
def adapt(given: Given, changes: Changes) -> int:
    """Train on a small text, departing from a trained model only where that text says so."""
    from loglin_jax.training.adaptation import adapting_config

    text = {"data.train": given.text} | {f"data.{k}": x for k, x in layout_options(given).items()}
    text["data.allow_unknown"] = given.allow_unknown
    return _train(given, adapting_config(given.model, text | changes))


@command(
    "shrink",
    "model max_nonzero workdir",
    "data functions json",
    "--model=runs/mine/model.npz --max_nonzero=100000 --workdir=runs/small",
    takes_changes=True,
)
def shrink(given: Given, changes: Changes) -> int:
    """Train a model again, with the weakest L1 that leaves at most so many weights."""
    from loglin_jax.models.backoff_model import BackoffModel

    old, result = loglin_jax.load(given.model), run_store.trusted_result(Path(given.model).parent)
    has_text = old.config.data.train or old.config.data.name or "data.train" in changes
    if old.config.mixture:
        raise InputError(
            "Each part has its own weights. Train again with --config.reg.max_nonzero."
        )
    if old.parts or isinstance(old.lm, BackoffModel) or not has_text:
        raise InputError(
            f"{given.model} was not trained from files here, so it cannot be trained again. For a "
            "smaller ARPA file, give export --approximate a --max_ngrams."
        )
    if old.config.baseline.name:
        raise InputError("A baseline has no L1 to shrink it by. Train with --config=ngram first.")
    config = old.config.replace({"reg.max_nonzero": given.max_nonzero, **changes})
    if config.data == old.config.data:
        folder = Path(given.model).parent
        moves = locating.find_moves(old.config, result, folder, given.data or ())
        config = locating.refuse_missing(locating.moved(config, moves), folder)
        reader = runner.Runner()
        edited = result and result.checksums["train"] != reader.corpus(config).checksums["train"]
        if edited or reader.seen_by_model(config).vocabulary != old.vocabulary:
            raise InputError(
                f"The training text has changed since {given.model} was trained. "
                "Restore it, or train afresh with --config.reg.max_nonzero."
            )
    del old
    fresh = run_files.for_new_run(config, Path(given.model).parent)
    return _train(given, fresh.replace(changes))


@command(
    "tune",
    "workdir",
    "config trials penalties functions json",
    "--config=ptb_ngram5 --workdir=runs/tuned",
)
def tune(given: Given, changes: Changes) -> int:
    """Find all the strengths of the penalty at once, on validation text."""
    from loglin_jax.training import strengths

    start = load_config(given.config[0], changes)
    best, result, method, tried = tuning_folder.tune(
        start,
        given.workdir,
        trials=given.trials,
        penalties=listed(given.penalties) or (),
        progress=True,
    )
    penalties = [
        {"template": name, "l1": f"{l1:g}", "l2": f"{l2:g}"}
        for name, (l1, l2) in best.strengths().items()
    ]
    before, after = map(strengths.of_config, (start, best))
    others = [k for k in after if after[k] != before[k] and not k.startswith(strengths.TEMPLATES)]
    found = "\n".join([tables.as_text(penalties), *(f"{key}={after[key]:g}" for key in others)])
    closing = (
        f"{len(tried)} trials by {method} took validation perplexity from {tried[0]:.2f} to "
        f"{min(tried):.2f}.\nConfig: {Path(given.workdir, run_files.CONFIG)}"
    )
    text = "\n\n".join([found, summaries.run_summary(result), closing])
    show(given, result.to_dict() | {"method": method, "config": best.to_dict()}, text)
    return 0


@command(
    "reproduce",
    "what workdir",
    "data workers miniature functions json",
    "runs/mine --workdir=runs/again",
)
def reproduce(given: Given, changes: Changes) -> int:
    """Do a stored run or sweep again and check it, or do a study."""
    if given.what in studies.STUDIES:
        outcome = studies.run_study(
            given.what, given.workdir, miniature=given.miniature, progress=True
        )
        plot = f"Plot: {Path(given.workdir, given.what)}.svg"
        text = "\n".join([tables.as_text(outcome.table()), "", outcome.conclusion, plot])
        show(given, outcome._asdict(), text)
        return 0
    if not Path(given.what).is_dir():
        advice = suggest(given.what, studies.STUDIES)
        raise InputError(f"{given.what} is neither a run's folder nor a study. {advice}")
    found = reproduction.reproduce(
        given.what,
        given.workdir,
        data=given.data or (),
        workers=given.workers,
        functions=given.functions or (),
        progress=True,
    )
    rows = [
        row
        | {
            "stored": f"{row['stored']:.6f}",
            "now": f"{row['now']:.6f}",
            "matches": "yes" if row["matches"] else "no",
        }
        for row in found.figures
    ]
    verdict = "The run matches." if found.matches else "The run does not match."
    if (Path(given.what) / run_files.SWEEP).exists():
        verdict = "Every run matches." if found.matches else "The sweep does not match."
    verdict += f" It ended as: {found.stop_reason}."
    differences = found.differences or ["The data, config, code and libraries are the same."]
    show(
        given,
        dataclasses.asdict(found),
        "\n".join([tables.as_text(rows, ["figure"]) if rows else "", "", verdict, *differences]),
    )
    return int(not found.matches)


def _train(given: Given, config: loglin_jax.Config) -> int:
    with joining.joined(given) as number:
        result = runner.train(
            config,
            given.workdir,
            tensorboard="tensorboard" in given and given.tensorboard,
            progress=not number,
            distributed=number is not None,
        )
    if number:
        return 0
    saved = f"Model: {Path(given.workdir, run_files.MODEL)}"
    if not given.json and run_files.COEFFICIENTS in kinds.KINDS[config.kind].sheets:
        table = coefficients_text(loglin_jax.load(Path(given.workdir, run_files.MODEL)))
        saved = f"\n{table}\n\n{saved}\nCoefficients: {Path(given.workdir, run_files.COEFFICIENTS)}"
        saved += f"\nTo plot them: {shlex.join(['loglin', 'report', f'--workdir={given.workdir}'])}"
    show(given, result.to_dict(), f"{summaries.run_summary(result)}\n{saved}")
    return 0
