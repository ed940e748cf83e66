"""Reads every stored file, and checks that the files are whole and belong together."""

import contextlib
import csv
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loglin_jax.models import model_file
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import write_json
from loglin_jax.settings.config import Config
from loglin_jax.training.result import Result

from . import ownership, run_files
from .run_files import BLOCKS, CONFIG, CURVE, EVALUATIONS, MODEL, PROVENANCE, RESULT

FORMAT = 3  # of runs, sweeps and tunings
RETRAIN = "The command that trained this run will train it again."


class LostError(InputError):
    """A finished run's file is damaged, but training can make it again."""


_DAMAGE = OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error


@contextlib.contextmanager
def reading(path: Path, remedy: str, kind: type[InputError] = InputError) -> Iterator[None]:
    """Reports any error in its block as damage to this file, and gives the remedy."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, InputError) and str(path.parent) in str(error):
            raise
        cause = f" ({str(error).rstrip('.')})" if isinstance(error, InputError) else ""
        state = "cut short, damaged or edited" if path.exists() else "missing"
        raise kind(f"{path} is {state}{cause}. {remedy}") from None


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def read_json(
    path: Path, remedy: str = "Delete it, or choose another --workdir."
) -> dict[str, Any]:
    with reading(path, remedy):
        return dict(json.loads(path.read_text("utf-8-sig")).items())


def write_record(path: Path, values: dict[str, Any]) -> None:
    """Writes the values as JSON, with the format's number and a checksum that reveals edits."""
    write_json(path, {"format": FORMAT, **values, "checksum": _checksum(values)})


def read_record(path: Path, remedy: str, trusting: bool = False) -> dict[str, Any]:
    values = read_json(path, remedy)
    with reading(path, remedy):
        if values.pop("format") > FORMAT:
            raise InputError(
                f"{path} has a newer format than this release reads. Upgrade loglin-jax."
            )
        checksum = values.pop("checksum", "" if "files" in values else None)
        if checksum not in (None, _checksum(values)) and not trusting:
            raise ValueError
    return values


def read_config(folder: Path) -> Config:
    remedy = "Restore it, or choose another --workdir."
    with reading(folder / CONFIG, remedy):
        return Config.from_stored(read_json(folder / CONFIG, remedy))


def read_table(path: Path) -> list[dict[str, float]]:
    """Reads a run's CSV of numbers, without its empty cells. A missing file has no rows."""
    if not path.exists():
        return []
    with reading(path, RETRAIN, LostError):
        text = path.read_text("utf-8-sig")
        rows = list(csv.DictReader(text.splitlines()))
        if not (rows and text.endswith("\n")):
            raise ValueError
        return [{name: float(x) for name, x in row.items() if x != ""} for row in rows]


def read_evaluations(folder: Path) -> dict[str, dict[str, Any]]:
    """Returns a run's figures on other texts, by their names."""
    if not (path := folder / EVALUATIONS).exists():
        return {}
    remedy = "Delete it, and give the eval command again."
    record = read_record(path, remedy)
    with reading(path, remedy):
        if record["of"] != _checksum(read_json(folder / RESULT)):
            raise ValueError
        return record["texts"]


def write_evaluations(folder: Path, texts: dict[str, dict[str, Any]]) -> None:
    record = {"of": _checksum(read_json(folder / RESULT)), "texts": texts}
    with ownership.writing(folder, EVALUATIONS):
        write_record(folder / EVALUATIONS, record)


def write_result(folder: Path, result: Result) -> None:
    """Writes `result.json`, with the checksums of the run's other files, so it must come last."""
    names = [
        name for name in (CONFIG, MODEL, CURVE, BLOCKS, PROVENANCE) if (folder / name).exists()
    ]
    files = {name: _file_checksum(folder / name) for name in names}
    write_record(folder / RESULT, result.to_dict() | {"files": files})


def _file_checksum(path: Path) -> str:
    if path.name == MODEL:
        return _checksum(model_file.checksums(path))
    if path.name != CONFIG:
        return _checksum(path.read_text("utf-8-sig"))
    # Its paths may be mended by hand, since checksums vouch for what they name.
    paths, values = read_config(path.parent).paths(), read_json(path)
    for section, _, name in (key.partition(".") for key in paths):
        del values[section][name]
    return _checksum(json.loads(json.dumps(values), parse_int=float))  # 1 and 1.0 are the same


def read_result(folder: Path, trusting: bool = False) -> Result | None:
    """Returns the run's result, or None if it has not finished.

    Unless `trusting`, it checks that the result and the run's other files are as they were written.
    """
    if not (path := folder / RESULT).exists():
        return None
    remedy = "Delete it to train again."
    values = read_record(path, remedy, trusting)
    files = values.pop("files", None)
    with reading(path, remedy):
        result = Result.from_dict(values)
        result.valid.perplexity + (result.kneser_ney or result.frequencies).valid.perplexity  # type: ignore[union-attr]
    if not trusting:
        _check_files(folder, files) if files else _check_format_1(folder, result)
    return result


def _check_files(folder: Path, checksums: dict[str, str]) -> None:
    if _file_checksum(folder / CONFIG) != checksums.pop(CONFIG):
        raise _edited(folder)
    for name, checksum in checksums.items():
        if name == MODEL and not (folder / name).exists():  # people delete models to save space
            continue
        with reading(folder / name, RETRAIN, LostError), _as_lost():
            if _file_checksum(folder / name) != checksum:
                raise ValueError


def _check_format_1(folder: Path, result: Result) -> None:
    """Checks a run of format 1, which has no checksums, by its model's config and its blocks."""
    config = run_files.without_paths(read_config(folder))
    if (folder / MODEL).exists():
        with _as_lost():
            trained = run_files.without_paths(model_file.read_config(folder / MODEL))
        if trained.replace({"reg.l1": config.reg.l1} if config.reg.max_nonzero else {}) != config:
            raise _edited(folder)
    read_table(folder / CURVE)
    with reading(folder / BLOCKS, RETRAIN, LostError):
        tokens = sum(row["tokens"] for row in read_table(folder / BLOCKS))
        if tokens not in (0, result.valid.tokens):
            raise ValueError


@contextlib.contextmanager
def _as_lost() -> Iterator[None]:
    try:
        yield
    except model_file.DamagedError as error:
        raise LostError(str(error)) from None


def _edited(folder: Path) -> InputError:
    return InputError(
        f"{folder / CONFIG} has been edited, or it, {RESULT} or {MODEL} is another run's. Restore "
        "it. To train a changed config, choose another --workdir."
    )


def result_unless_lost(folder: Path) -> Result | None:
    with contextlib.suppress(LostError):
        return read_result(folder)
    return None


def trusted_result(folder: Path) -> Result | None:
    """Returns the run's result unchecked, for a caller that verifies it or needs only checksums."""
    return read_result(folder, trusting=True)
