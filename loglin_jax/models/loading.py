"""Loads a model from a file: one of ours, of any kind, or anyone's ARPA file."""

import dataclasses
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loglin_jax.formats import arpa_file
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.models import archives, model_file
from loglin_jax.models.backoff_model import BackoffModel
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.model import Model, Part
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings import kinds
from loglin_jax.settings.config import Config
from loglin_jax.settings.templates import Features


def load(path: PathLike, encoding: str = "utf-8", *, cache: bool = True) -> Model:
    """Reads a model file, or an ARPA file in UTF-8 or the encoding. No code from it is run.

    Without the `cache`, a large model is read whole, and leaves nothing in the cache folder.
    """
    source = None if _is_pipe(path) else os.path.abspath(path)
    with model_file.making_sense_of(path):
        if not _is_arpa(path):
            stored: dict[str, Any] = model_file.read(path, cache) | {"uses_cache": cache}
            made_from = tuple(stored.get("made_from", ()))
            return dataclasses.replace(_restore(stored, path), source=source, made_from=made_from)
    is_large = source and os.path.getsize(path) >= archives.MAPPED_FROM
    read = _cached_arpa if cache and is_large else BackoffModel.read
    lm = dataclasses.replace(read(path, encoding), shares_table=cache)
    config = Config(features=Features(lm.lookback + 1))
    return Model(config, lm, FunctionRecord({}, {}), source=source)


def _cached_arpa(path: PathLike, encoding: str) -> BackoffModel:
    """Returns the model of an ARPA file, which is parsed only if the cache lacks that model."""

    def parsed() -> dict[str, Any]:
        with warnings.catch_warnings(record=True, action="always") as said:
            stored = BackoffModel.read(path, encoding).to_stored()
        return model_file.as_arrays(stored | {"warnings": [str(x.message) for x in said]})

    name = archives.name_of(archives.version_of(os.stat(path)), encoding, model_file.VERSION)
    arrays = archives.cached(name, parsed)
    stored = json.loads(arrays["header"].tobytes()) | arrays
    for message in stored["warnings"]:
        warn(message)
    known = {"weights.crc": stored["weights_crc"], "uses_cache": True}
    return BackoffModel.from_stored(Config(), stored | known)


def read_outline(path: PathLike) -> tuple[str, Config]:
    """Returns a model's kind and its config, without reading its weights."""
    if _is_pipe(path):
        raise InputError("A run must be able to read its old model again. Save that to a file.")
    with model_file.making_sense_of(path):
        if not _is_arpa(path):
            return model_file.read_kind(path), model_file.read_config(path)
    return BackoffModel.kind, Config(features=Features(len(arpa_file.read_counts(path))))


def _is_pipe(path: PathLike) -> bool:
    return path == "-" or Path(path).is_fifo()


def _is_arpa(path: PathLike) -> bool:
    """Returns whether to read the file as ARPA text. Our files are zip archives."""
    if _is_pipe(path):
        return True
    with open(path, "rb") as file:
        return not os.fspath(path).endswith(".npz") and file.read(4) != b"PK\3\4"


def _restore(stored: Mapping[str, Any], path: PathLike) -> Model:
    """Returns the stored model. Its class is given any parts, restored, under `part_models`."""
    config = Config.from_stored(stored["config"])
    functions = FunctionRecord(stored.get("functions", {}), stored.get("answers", {}))
    functions.check(config, stored.get("words", ()), path)
    parts = tuple(
        Part(name, float(stored["weights"][k]), _restore(_stored_part(stored, k), path))
        for k, name in enumerate(stored.get("parts", ()))
    )
    kind = kinds.model_class(stored["kind"])
    if not issubclass(kind, LanguageModel):  # it answers users itself
        return kind.from_stored(config, stored)
    lm = kind.from_stored(config, {**stored, "part_models": [part.model.lm for part in parts]})
    return Model(config, lm, functions, parts)


def _stored_part(stored: Mapping[str, Any], number: int) -> dict[str, Any]:
    prefix = f"part{number}/"
    part = {name.removeprefix(prefix): x for name, x in stored.items() if name.startswith(prefix)}
    return part | {"uses_cache": stored["uses_cache"]}
