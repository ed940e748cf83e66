"""Makes one model of several."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from loglin_jax.formats.layouts import Layout
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.inference.unknown_words import IMPOSSIBLE
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.loading import load
from loglin_jax.models.mixture import Mixture
from loglin_jax.models.model import Model, Part
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import Paths
from loglin_jax.text.words import Sources, sources_of


def mix(
    models: Sequence[Model | PathLike],
    text: Paths = (),
    *,
    sentences: Iterable[str] | None = None,
    weights: Sequence[float] | None = None,
    allow_unknown: bool = False,
    **layout: Any,
) -> Model:
    """Returns the mixture under which a text is likeliest, or the one with these `weights`."""
    if (weights is not None) == bool(text or sentences is not None):
        raise InputError("Give either a text to fit the weights on, or the weights themselves.")
    sources = sources_of(text, sentences, Layout(**layout)) if weights is None else []
    return mix_on(models, sources, weights, allow_unknown, Layout(**layout).encoding)


def mix_on(
    models: Sequence[Model | PathLike],
    sources: Sources,
    weights: Sequence[float] | None,
    allow_unknown: bool,
    encoding: str,
) -> Model:
    if isinstance(models, str) or not isinstance(models, Sequence) or len(models) < 2:
        raise InputError("A mixture needs two models or more. Give each one's file.")
    given = None if weights is None else _checked(weights, len(models))
    names = [f"model {k}" if hasattr(x, "config") else str(x) for k, x in enumerate(models, 1)]
    loaded = [load(x, encoding) if isinstance(x, str | os.PathLike) else x for x in models]
    leader = _with_the_tokenizer(loaded, names)
    loaded = [model.with_lm(model.lm.normalised()) for model in loaded]
    lm = Mixture.of([model.lm for model in loaded], leader.lm.tokenizer)
    if given is None:
        lm = lm.fitted(lm.vocabulary.encode(lm.words_of(sources, allow_unknown)))
    else:
        lm = dataclasses.replace(lm, weights=given)
    config = leader.config.outline(max(model.config.features.order for model in loaded))
    parts = tuple(map(Part, names, lm.weights.tolist(), loaded))
    texts = tuple(os.path.abspath(name) for name, _ in sources if os.path.isfile(name))
    return Model(config, lm, FunctionRecord.of(config, lm.vocabulary.words), parts, made_from=texts)


def evaluations(
    model: Model, sources: Sources, allow_unknown: bool
) -> tuple[list[float], Evaluation]:
    """Returns each part's perplexity over the mixture's words, and the mixture's figures.

    A part with no `<unk>` has an infinite one, if it lacks a word that another part can score.
    """
    lm = cast(Mixture, model.lm)
    tokens = lm.vocabulary.encode(lm.words_of(sources, allow_unknown))
    each = [member.text_log_probs(tokens) for member in lm.members]
    mixed = lm.mean(each)
    possible = (np.where(x > IMPOSSIBLE, x, -np.inf)[mixed > IMPOSSIBLE] for x in each)
    return [float(np.exp(-x.mean())) for x in possible], Evaluation.of(mixed, tokens, lm.tokenizer)


def _checked(weights: Sequence[float], count: int) -> np.ndarray:
    given = np.array(weights, float)
    if given.shape != (count,) or not ((given >= 0).all() and abs(given.sum() - 1) < 0.02):
        raise InputError(f"Give {count} weights that add up to 1, none of them negative.")
    return given / given.sum()


def _with_the_tokenizer(models: list[Model], names: list[str]) -> Model:
    """Returns the model whose tokeniser the mixture takes, and refuses any that disagree.

    An ARPA file does not say how its text was cut, so it goes with any that suits its words.
    """
    known = [(x, name) for x, name in zip(models, names, strict=True) if x.lm.knows_tokenizer]
    for model, name in known[1:]:
        if model.lm.tokenizer != known[0][0].lm.tokenizer:
            raise InputError(
                f"{known[0][1]} and {name} cut text into different tokens, so their probabilities "
                "cannot be averaged. Train them with the same data.tokenizer and data.lowercase."
            )
    leader = known[0][0] if known else models[0]
    for model, name in zip(models, names, strict=True):
        model.lm.check_tokenizer(leader.lm.tokenizer, name)
    return leader
