"""From a file to a model: one of ours, of any kind, or anyone's ARPA file."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from loglin_jax.formats import arpa_file
from loglin_jax.formats.markers import EOS, UNK
from loglin_jax.models import model_file
from loglin_jax.models.backoff_model import BackoffModel
from loglin_jax.models.cache_model import CacheModel
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.mixture import Mixture
from loglin_jax.models.model import Model, Part
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import Config
from loglin_jax.settings.templates import Features
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import Vocabulary


def load(path: PathLike) -> Model:
    """Reads a model file or an ARPA file. No code from the file is run."""
    source = os.path.abspath(path)
    with model_file.making_sense_of(path):
        if not _is_arpa(path):
            stored = model_file.read(path)
            made_from = tuple(stored.get("made_from", ()))
            return dataclasses.replace(_restore(stored, path), source=source, made_from=made_from)
    lm = BackoffModel.read(path)
    config = Config(features=Features(lm.lookback + 1))
    return Model(config, lm, FunctionRecord({}, {}), source=source)


def read_outline(path: PathLike) -> tuple[str, Config]:
    """A model's kind and its config, without its weights."""
    with model_file.making_sense_of(path):
        if not _is_arpa(path):
            return model_file.read_kind(path), model_file.read_config(path)
    return BackoffModel.kind, Config(features=Features(len(arpa_file.read_counts(path))))


def _is_arpa(path: PathLike) -> bool:
    """Ours are zip archives."""
    with open(path, "rb") as file:
        return not os.fspath(path).endswith(".npz") and file.read(4) != b"PK\3\4"


def _restore(stored: Mapping[str, Any], path: PathLike) -> Model:
    model_file.require(stored["words"][:2] == [EOS, UNK])
    config = Config.from_stored(stored["config"])
    of_unknown = stored.get("unknown_symbol", UNK), stored.get("left_out", 0)
    vocabulary = Vocabulary(tuple(stored["words"]), *of_unknown, stored.get("spellings", {}))
    tokenizer = Tokenizer.of(config.data, bytes(stored.get("sentencepiece", b"")))
    functions = FunctionRecord(stored.get("functions", {}), stored.get("answers", {}))
    functions.check(config, vocabulary.words, path)
    if stored["kind"] == "mixture":
        names, weights, frequencies = stored["parts"], stored["weights"], stored["log_frequencies"]
        model_file.require(
            len(frequencies) == len(vocabulary), abs(weights.sum() - 1) < 1e-9, weights.min() >= 0
        )
        models = [_restore(model_file.under(stored, f"part{k}/"), path) for k in range(len(names))]
        parts = tuple(Part(*x) for x in zip(names, weights.tolist(), models, strict=True))
        mixture = Mixture(vocabulary, tokenizer, tuple(x.lm for x in models), weights, frequencies)
        return Model(config, mixture, functions, parts)
    if stored["kind"] == "templates":
        from loglin_jax.models.template_model import TemplateModel

        templates = TemplateModel.restore(config, vocabulary, tokenizer, stored)
        return Model(config, templates, functions)
    kind = BackoffModel if stored["kind"] == BackoffModel.kind else NgramModel
    ngrams = kind.restore(vocabulary, tokenizer, stored)
    lm = CacheModel.around(ngrams, **stored["cache"]) if "cache" in stored else ngrams
    return Model(config, lm, functions)
