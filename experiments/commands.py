"""The commands: each one's flags, and what it does with them."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

import loglin_jax

from . import grids, reporting, runs, summaries, sweeps, tables
from .config_files import load_config, shipped_configs

Changes = dict[str, str]


def define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    into: Any = {"flag_values": values}
    shipped = ", ".join(shipped_configs())
    flags.DEFINE_string(
        "config",
        "quickstart",
        f"A Python or JSON config file, or one of: {shipped}. "
        "Change any of its keys with --config.KEY=VALUE.",
        **into,
    )
    flags.DEFINE_string("workdir", None, "The folder for the results.", **into)
    flags.DEFINE_multi_string("grid", None, "KEY=VALUE,VALUE,... Repeat it for more keys.", **into)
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
    flags.DEFINE_bool("json", False, "Print JSON in place of a table.", **into)
    return values


def train(given: flags.FlagValues, changes: Changes) -> int:
    """Train one model, and show it beside Kneser-Ney."""
    result = runs.train(load_config(given.config, changes), given.workdir, progress=True)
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
    config, grid = load_config(given.config, changes), grids.parse_grid(given.grid)
    rows = sweeps.sweep(config, grid, given.workdir, progress=True)
    _show_sweep(given, rows)
    return int(any(row["status"] == "failed" for row in rows))


def report(given: flags.FlagValues, changes: Changes) -> int:
    """Write a sweep's table and page again, from the runs that have finished."""
    _show_sweep(given, reporting.report(given.workdir))
    return 0


def _show_sweep(given: flags.FlagValues, rows: list[dict[str, Any]]) -> None:
    table = tables.as_text(summaries.sweep_table(rows))
    page = f"Report: {Path(given.workdir, runs.PAGE)}"
    _show(given, rows, "\n".join([table, "", *summaries.sweep_findings(rows), page]))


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
        ("grid", "workdir"),
        ("config", "functions", "json"),
        "--config=quickstart --grid=reg.l2=0.03,0.1,0.3,1 --workdir=runs/l2",
    ),
    "report": Command(report, ("workdir",), ("json",), "--workdir=runs/l2"),
}
