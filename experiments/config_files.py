"""Finds a config by name or path, and turns it into the library's dataclasses."""

import contextlib
import importlib
import json
import runpy
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import Config

from .runs import locating, run_files, run_store


def shipped_configs() -> dict[str, Path]:
    folder = Path(str(resources.files("loglin_jax.configs")))
    return {path.stem: path for path in sorted(folder.glob("[a-z]*.py"))}


def load_config(name_or_path: PathLike, changes: Mapping[str, Any] | None = None) -> Config:
    """Loads a shipped config, a Python file with `get_config()`, or a run's `config.json`.

    `changes` gives new values for dotted keys, as in `{"reg.l2": 0.3}`.
    """
    name = str(name_or_path)
    # As in ml_collections, `file.py:text` calls `get_config("text")`.
    file, marker, argument = name.partition(".py:")
    path = shipped_configs().get(name, Path(f"{file}.py" if marker else name))
    if not path.is_file():
        advice = suggest(name, shipped_configs())
        raise InputError(f"{name} is neither a file nor a shipped config. {advice}")
    if path.suffix not in (".py", ".json"):
        raise InputError(f"{path} is not a config: .py or .json. Give text as --config.data.train.")
    try:
        if path.suffix == ".json":
            values = json.loads(path.read_text("utf-8-sig"))
        else:
            values = _run_config_file(path, [argument] if marker else [])
        values = dict(values)
    except Exception as error:  # the file is the user's own code
        raise InputError(
            f"{path} is not a config ({type(error).__name__}: {error}). "
            "Give a Python file whose get_config() returns a ConfigDict, or a run's config.json."
        ) from error
    if path.name == run_files.CONFIG:  # a run's, whose project may have moved
        with contextlib.suppress(InputError):
            is_run = (path.parent / run_files.RESULT).exists()
            stored = run_store.read_config(path.parent) if is_run else Config.from_dict(values)
            values = run_files.for_new_run(
                locating.located(stored, path.parent), path.parent
            ).to_dict()
    config = Config.from_dict(values, changes)
    # The changes may switch off its other keys, but whoever names a file means it to be used.
    return (
        config.mark_explicit([*config.explicit_keys, *config.paths()])
        if path.suffix == ".py"
        else config
    )


def _run_config_file(path: Path, arguments: list[str]) -> Mapping[str, Any]:
    config = runpy.run_path(str(path))["get_config"](*arguments)
    return config.to_dict() if hasattr(config, "to_dict") else config


def import_functions(module_or_path: str) -> str:
    """Runs a user's module, so that its decorated functions register themselves.

    Returns a name for it that holds in any folder.
    """
    path = Path(module_or_path if module_or_path.endswith(".py") else f"{module_or_path}.py")
    try:
        if path.is_file() or module_or_path.endswith(".py"):
            sys.path.append(str(path.resolve().parent))  # for the modules beside it
            runpy.run_path(str(path.resolve()))
            return str(path.resolve())
        importlib.import_module(module_or_path)
        return module_or_path
    except Exception as error:  # the module is the user's own code
        raise InputError(
            f"--functions={module_or_path} cannot be loaded ({type(error).__name__}: {error}). "
            "Give a Python file, or the name of an installed module."
        ) from error
