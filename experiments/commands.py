"""The commands: each one's flags, and what it does with them."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

import loglin_jax
from loglin_jax.errors import InputError, suggest

from . import grids, reporting, reproducing, runs, studies, summaries, sweeps, tables, tunings
from .config_files import load_config, shipped_configs
from .findings import findings

Changes = dict[str, str]


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    into: Any = {"flag_values": values}
    shipped = ", ".join(shipped_configs())
    flags.DEFINE_multi_string(
        "config",
        "quickstart",
        f"A Python or JSON config file, or one of: {shipped}. "
        "Change any of its keys with --config.KEY=VALUE. A sweep takes several.",
        **into,
    )
    flags.DEFINE_string("workdir", None, "The folder for the results.", **into)
    flags.DEFINE_multi_string(
        "grid",
        None,
        "KEY=VALUE,VALUE,... or a range: log:0.01:10:7, or 0..4. Repeat it for more keys.",
        **into,
    )
    flags.DEFINE_string("model", None, "The model.npz of a run.", **into)
    flags.DEFINE_multi_string(
        "text", None, "A text file, or - for standard input. Repeatable.", **into
    )
    flags.DEFINE_string("encoding", "utf-8-sig", "The encoding of the text.", **into)
    flags.DEFINE_multi_string(
        "functions",
        None,
        "A Python file or module with your own feature functions. Repeatable.",
        **into,
    )
    flags.DEFINE_integer(
        "workers", 1, "How many local processes do the runs.", lower_bound=1, **into
    )
    flags.DEFINE_string(
        "scheduler", None, "The address of a Dask scheduler to do the runs.", **into
    )
    flags.DEFINE_bool("dry_run", False, "Check and list the runs, and do none.", **into)
    flags.DEFINE_integer(
        "trials",
        None,
        "The most models to train: 25, or 5 with minibatches.",
        lower_bound=1,
        **into,
    )
    flags.DEFINE_string(
        "what",
        None,
        f"A run's folder, or one of: {', '.join(studies.STUDIES)}. It needs no flag.",
        **into,
    )
    flags.DEFINE_bool("miniature", False, "Do a study on a scrap of text, in seconds.", **into)
    flags.DEFINE_bool("json", False, "Print JSON in place of a table.", **into)
    return values


def train(given: flags.FlagValues, changes: Changes) -> int:
    """Train one model, and show it beside Kneser-Ney."""
    result = runs.train(_one_config(given, changes), given.workdir, progress=True)
    saved = f"Model: {Path(given.workdir, runs.MODEL)}"
    _show(given, result.to_dict(), f"{summaries.run_summary(result)}\n{saved}")
    return 0


def evaluate(given: flags.FlagValues, changes: Changes) -> int:
    """Measure a model's perplexity on a text."""
    figures = loglin_jax.load(given.model).evaluate(given.text, encoding=given.encoding)
    row = summaries.evaluation_row(", ".join(given.text), figures)
    _show(given, dataclasses.asdict(figures), tables.as_text([row]))
    return 0


def sweep(given: flags.FlagValues, changes: Changes) -> int:
    """Train at every point of a grid, and rank the runs on validation text."""
    grid = grids.parse_grid(given.grid or ())
    for key in changes.keys() & grid.keys():
        raise InputError(f"{key} is both set and swept. Drop --config.{key}, or its --grid.")
    configs = {name: load_config(name, changes) for name in given.config}
    rows = sweeps.sweep(
        configs if len(configs) > 1 else configs[given.config[0]],
        grid,
        given.workdir,
        workers=given.workers,
        scheduler=given.scheduler,
        functions=given.functions or (),
        dry_run=given.dry_run,
        progress=True,
    )
    if given.dry_run:
        columns = [*summaries.swept_keys(rows), "status", "folder"]
        listed = [{column: tables.as_setting(row[column]) for column in columns} for row in rows]
        _show(given, rows, tables.as_text(listed))
        return 0
    _show_sweep(given, rows)
    return int(any(row["status"] == "failed" for row in rows))


def tune(given: flags.FlagValues, changes: Changes) -> int:
    """Find L1 and L2 for every template at once, on validation text."""
    start = _one_config(given, changes)
    best, result, method, tried = tunings.tune(
        start, given.workdir, trials=given.trials, progress=True
    )
    penalties = [
        {"template": name, "l1": f"{best.reg.l1 * t.l1:g}", "l2": f"{best.reg.l2 * t.l2:g}"}
        for name, t in best.features.templates.items()
    ]
    closing = (
        f"{len(tried)} trials by {method} took validation perplexity from {tried[0]:.2f} to "
        f"{min(tried):.2f}.\nConfig: {Path(given.workdir, runs.CONFIG)}"
    )
    text = "\n\n".join([tables.as_text(penalties), summaries.run_summary(result), closing])
    _show(given, result.to_dict() | {"method": method, "config": best.to_dict()}, text)
    return 0


def reproduce(given: flags.FlagValues, changes: Changes) -> int:
    """Do a stored run again and check it, or do a study."""
    if given.what in studies.STUDIES:
        outcome = studies.run_study(
            given.what, given.workdir, miniature=given.miniature, progress=True
        )
        plot = f"Plot: {Path(given.workdir, given.what)}.svg"
        text = "\n".join([tables.as_text(outcome.table()), "", outcome.conclusion, plot])
        _show(given, outcome._asdict(), text)
        return 0
    if not Path(given.what).is_dir():
        advice = suggest(given.what, studies.STUDIES)
        raise InputError(f"{given.what} is neither a run's folder nor a study. {advice}")
    found = reproducing.reproduce(given.what, given.workdir, progress=True)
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
    verdict += f" It ended as: {found.stop_reason}."
    differences = found.differences or ["The data, config, code and libraries are the same."]
    _show(
        given,
        dataclasses.asdict(found),
        "\n".join([tables.as_text(rows), "", verdict, *differences]),
    )
    return int(not found.matches)


def report(given: flags.FlagValues, changes: Changes) -> int:
    """Write a sweep's table and page again, from the runs that have finished."""
    _show_sweep(given, reporting.report(given.workdir))
    return 0


def _one_config(given: flags.FlagValues, changes: Changes) -> loglin_jax.Config:
    """As with any flag, the last one given wins."""
    return load_config(given.config[-1], changes)


def _show_sweep(given: flags.FlagValues, rows: list[dict[str, Any]]) -> None:
    table = tables.as_text(summaries.sweep_table(rows))
    page = f"Report: {Path(given.workdir, runs.PAGE)}"
    _show(
        given,
        rows,
        "\n".join([table, "", *findings(reporting.open_folder(Path(given.workdir))), page]),
    )


def _show(given: flags.FlagValues, value: Any, text: str) -> None:
    print(json.dumps(value, ensure_ascii=False) if given.json else text)


@dataclasses.dataclass(frozen=True)
class Command:
    run: Callable[[flags.FlagValues, Changes], int]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    example: str


COMMANDS = {
    "train": Command(
        train,
        ("workdir",),
        ("config", "functions", "json"),
        "--config=ngram --config.data.train=my.txt --config.reg.l2=0.3 --workdir=runs/mine",
    ),
    "eval": Command(
        evaluate,
        ("model", "text"),
        ("encoding", "functions", "json"),
        "--model=runs/mine/model.npz --text=other.txt",
    ),
    "sweep": Command(
        sweep,
        ("workdir",),
        ("config", "grid", "workers", "scheduler", "dry_run", "functions", "json"),
        "--config=quickstart --grid=reg.l2=0.03,0.1,0.3,1 --workdir=runs/l2",
    ),
    "tune": Command(
        tune,
        ("workdir",),
        ("config", "trials", "functions", "json"),
        "--config=ptb_ngram5 --workdir=runs/tuned",
    ),
    "reproduce": Command(
        reproduce,
        ("what", "workdir"),
        ("miniature", "functions", "json"),
        "runs/mine --workdir=runs/again",
    ),
    "report": Command(report, ("workdir",), ("json",), "--workdir=runs/l2"),
}
