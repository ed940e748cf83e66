"""Names the files in a run's folder, and refuses to overwrite those of a different run."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

from loglin_jax.runtime import store
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings import fingerprints, registry
from loglin_jax.settings.config import FORMAT_2, SENTENCEPIECE_ENDING, Config
from loglin_jax.text.named_corpora import SPLITS

from .. import tables

CONFIG, MODEL, CURVE, RESULT = "config.json", "model.npz", "curve.csv", "result.json"
BLOCKS, PROVENANCE, COEFFICIENTS = "valid_blocks.csv", "provenance.json", "coefficients.csv"
EVALUATIONS, TUNING, STUDY = "evaluations.json", "tuning.json", "study.json"
CHECKPOINT, STAGES, FINAL = store.CHECKPOINT, store.STAGES, "final"
RUN = RESULT, MODEL, CURVE, BLOCKS, PROVENANCE, EVALUATIONS, CONFIG
SWEEP, PAGE, PLOTS, FIGURE = "sweep.json", "report.html", "plots", "figure.json"
TABLES: tuple[str, ...] = "results.csv", "results.md", "results.tex", "summary.csv", "best.csv"
TABLES += "table.csv", "table.md", "table.tex"
REPORT = PAGE, PLOTS, *TABLES


def with_absolute_paths(config: Config) -> Config:
    """Returns the config with absolute paths, so that it means the same from any folder."""
    return config.with_paths(lambda path: os.path.abspath(os.path.expanduser(path)))


def without_folders(config: Config) -> Config:
    return config.with_paths(lambda path: PureWindowsPath(path).name)  # it knows both slashes


def without_paths(config: Config) -> Config:
    """Returns the config with placeholders for paths, to compare runs whose checksums are known."""
    tokenizer, placeholder = config.data.tokenizer, f"a file{SENTENCEPIECE_ENDING}"
    return config.with_paths(lambda path: placeholder if path == tokenizer else "a file")


def refuse_taken(folder: Path, *names: str, lacking: str = "") -> None:
    """Refuses a folder with any of these files. `lacking` would have shown them to be ours."""
    for name in names:
        if (folder / name).exists():
            but = f", but no {lacking}" if lacking else ""
            raise InputError(f"{folder} already holds a {name}{but}. Choose another --workdir.")


def refuse_differences(
    folder: Path,
    stored: dict[str, Any],
    wanted: dict[str, Any],
    remedy: str = "Choose another --workdir.",
) -> None:
    for key in stored | wanted:
        if stored.get(key) != wanted.get(key):
            there, here = (tables.as_setting(values.get(key)) for values in (stored, wanted))
            raise InputError(
                f"{folder} holds a different run: its {key} is {there}, not {here}. {remedy}"
            )


def changed(stored: dict[str, str], now: dict[str, str]) -> list[str]:
    """Returns the names of the checksums that differ."""
    return [k for k in now | stored if not fingerprints.agree(stored.get(k), now.get(k))]


def refuse_changed(folder: Path, stored: dict[str, str], now: dict[str, str]) -> None:
    for name in changed(stored, now):
        what = f"{name} text" if name in SPLITS else name
        remedy = "Choose another --workdir."
        if name in registry.REGISTERED:
            remedy += f" {fingerprints.how_to_accept(stored.get(name), now.get(name))}"
        raise InputError(f"{folder} holds a run whose {what} has changed. {remedy}")


def for_new_run(config: Config, folder: Path) -> Config:
    """Returns the config of the run in `folder`, without what only its age or its sweep had set."""
    keys = ["data.refit"] if (folder.absolute().parent / SWEEP).exists() else []
    keys += FORMAT_2 if config.data.has_old_rules() else ()
    return config.replace({key: Config().get(key) for key in keys})
