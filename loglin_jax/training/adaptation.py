"""Prepares the config and the corpus for training with an old model as the penalty's centre."""

import dataclasses
import hashlib
import os
from collections.abc import Container, Iterable, Mapping
from typing import Any

from loglin_jax.formats.markers import UNK
from loglin_jax.formats.reading import as_files, as_paths
from loglin_jax.inference.unknown_words import unknown_cost
from loglin_jax.models.backoff_model import BackoffModel
from loglin_jax.models.cache_model import NOT_LOG_LINEAR
from loglin_jax.models.loading import load, read_outline
from loglin_jax.models.model import Model
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.runtime.folders import matches
from loglin_jax.settings.config import Config, Data, Softmax
from loglin_jax.settings.templates import Features
from loglin_jax.text.corpus import Corpus, Inherited, load_corpus
from loglin_jax.text.tokenizers import Tokenizer


def adapting_config(path: PathLike, changes: Mapping[str, Any]) -> Config:
    """Returns the old model's config, without its texts and with itself as the centre.

    Validation text chooses `reg.l2`, unless the changes set it.
    """
    kind, old = read_outline(path)
    defaults = {"reg.center": path, "reg.l2": None}
    config = Config.from_dict(_inherited(kind, old).to_dict(), {**defaults, **changes})
    if config.data.grow_vocabulary:  # so that the new text has unknown words if the old one had
        return config.replace({"data.min_count": changes.get("data.min_count", old.data.min_count)})
    return config


def _inherited(kind: str, old: Config) -> Config:
    is_arpa = kind == BackoffModel.kind
    data = Data(tokenizer=old.data.tokenizer, lowercase=old.data.lowercase, grow_vocabulary=is_arpa)
    if kind == "mixture":
        raise InputError("A mixture has no one set of weights. Adapt a part, and mix again.")
    if old.baseline.name == "kneser_ney_cache":
        raise InputError(NOT_LOG_LINEAR)
    if old.baseline.name:
        return Config(data, Features(old.features.order), Softmax())
    # A rule suits weights that are pulled to zero, and not their changes from an old model.
    limits = {"features.max_weights": None, "reg.max_nonzero": None}
    return dataclasses.replace(old, data=data).replace({**limits, "reg.rule": {}})


def _load_checked(config: Config) -> Model:
    """Returns the old model, and refuses a config whose words or features differ from it."""
    kind, old_config = read_outline(str(config.reg.center))
    there, here = _inherited(kind, old_config).flat(), config.flat()
    words = [] if config.data.grow_vocabulary else ["data.vocabulary", "data.min_count"]
    if kind != BackoffModel.kind:  # an ARPA file does not say how its text was cut
        words += ["data.tokenizer", "data.lowercase"]
    for key in there | here:
        free = key.endswith((".l1", ".l2", ".min_count", ".max_weights"))
        fixed = key in words or (key.startswith(("features.", "softmax.", "dense.")) and not free)
        if fixed and there.get(key) != here.get(key):
            raise InputError(
                f"An adapted model keeps the words and features of {config.reg.center}, so {key} "
                f"must be {there.get(key)}, not {here.get(key)}. Start from its config."
            )
    old = load(str(config.reg.center), config.data.encoding, cache=False)
    old.functions.check_features(config.reg.center)
    if isinstance(old.lm, NgramModel) and config.optim.uses_batches():
        raise InputError(
            f"{config.reg.center} was fitted without batches. Set optim.name to owlqn."
        )
    return old


def load_center(config: Config, corpus: Corpus) -> Model:
    """Returns the old model, extended to the corpus's vocabulary."""
    old = _load_checked(config)
    lm = old.log_linear
    if len(corpus.vocabulary) > len(lm.vocabulary) or isinstance(lm, BackoffModel):
        lm = lm.grown(corpus, unknown_cost(lm))
    return old.with_lm(lm)


def load_corpus_to_adapt(
    config: Config, sentences: Mapping[str, Iterable[str]] | None = None
) -> Corpus:
    """Returns the texts, numbered by the old model's vocabulary and any words that join it."""
    old = _load_checked(config)
    notes = _on_seen_text(config, old, sentences or {})
    tokenizer = Tokenizer.of(config.data, old.lm.tokenizer.sentencepiece)
    tokenizer = tokenizer.knowing(old.vocabulary.irregular)
    vocabulary = old.vocabulary
    if isinstance(old.lm, BackoffModel):
        old.lm.check_tokenizer(tokenizer, config.reg.center)
        vocabulary = dataclasses.replace(
            vocabulary, unknown_symbol=vocabulary.unknown_symbol or UNK
        )
    checksum = hashlib.sha256(old.weights.tobytes()).hexdigest()
    corpus = load_corpus(config.data, Inherited(vocabulary, tokenizer, checksum), sentences)
    return dataclasses.replace(corpus, notes=corpus.notes + notes)


def _on_seen_text(config: Config, old: Model, sentences: Container[str]) -> tuple[str, ...]:
    """Returns notes on texts that the old model was trained on, and refuses to choose on one."""
    still_there = list(filter(matches, as_paths(old.config.data.train)))
    seen = set(map(os.path.realpath, as_files(still_there)))
    valid = () if "valid" in sentences else config.data.valid or config.data.train
    texts = {"valid": as_files(valid), "test": as_files(config.data.test)}
    splits = [split for split, paths in texts.items() if seen & set(map(os.path.realpath, paths))]
    if "valid" in splits and config.reg.l2 is None:
        raise InputError(
            "The old model was trained on the validation text, so that cannot choose reg.l2. "
            "Set data.valid to text that it has not seen, or set reg.l2."
        )
    return tuple(f"The {x} figure is of text that the old model was trained on." for x in splits)
