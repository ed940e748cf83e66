"""Defines the command `export`."""

import contextlib
import operator
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import loglin_jax
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.runtime.errors import InputError

from .. import tables
from ..runs import locating, runner
from .base import LAYOUT, Changes, Given, as_json, command, layout_of, model_of

if TYPE_CHECKING:
    from loglin_jax.text.vocabulary import Tokens

WEIGHT_COLUMNS = "template", "softmax", "name", "weight"
SAMPLED_WORDS = 1000


@command(
    "export",
    "model",
    f"arpa approximate order max_ngrams symbols unknown weights vectors text {LAYOUT} "
    "allow_unknown functions json",
    "--model=runs/mine/model.npz --arpa=my.arpa",
)
def export(given: Given, changes: Changes) -> int:
    """Write a model as an ARPA file, exact or approximate, or its weights or word vectors."""
    if not (given.arpa or given.weights or given.vectors):
        raise InputError("export needs a file to write: --arpa=FILE, --weights or --vectors.")
    needs = dict.fromkeys(["approximate", "symbols", "unknown", "text", "json"], "arpa")
    for flag, needed in (needs | {"order": "approximate", "max_ngrams": "approximate"}).items():
        if given[flag].value and not given[needed].value:
            raise InputError(f"--{flag} does nothing without --{needed}. Give both.")
    model = model_of(given)
    if given.vectors:
        model.export_vectors(given.vectors)
    if given.arpa:
        _write_arpa(given, model)
    if given.weights:
        tables.write_sheet(given.weights, WEIGHT_COLUMNS, _weight_rows(model))
    return 0


def _write_arpa(given: Given, model: "loglin_jax.Model") -> None:
    from loglin_jax.models import approximation, arpa
    from loglin_jax.runtime.files import check_text_path

    # Whatever can be refused is, before the long work.
    check_text_path(given.arpa)
    names = arpa.spellings(model.vocabulary, given.symbols, given.unknown)
    if not given.approximate:
        model.check_exportable()
    whole = model.lm.normalised()  # as the file will be
    is_measured = given.approximate or given.text or model.parts
    about, tokens = _text_to_measure(given, model) if is_measured else ("", None)
    if given.approximate:
        lm = approximation.approximate(whole, given.order, given.max_ngrams, progress=True)
    else:
        lm = approximation.as_ngrams(whole)
    report: dict[str, Any] = {"ngrams": arpa.write(lm, names, given.arpa)}
    lines = []
    if tokens is not None:
        before, after = (
            Evaluation.of(x.text_log_probs(tokens), tokens, x.tokenizer).perplexity
            for x in (whole, lm)
        )
        report |= {"text": about, "perplexity": before, "arpa_perplexity": after}
        counts = ", ".join(f"{count:,}" for count in report["ngrams"])
        lines.append(f"{given.arpa} has {sum(report['ngrams']):,} n-grams; by order, {counts}.")
        lines.append(
            f"On {about}, its perplexity is {after:.2f} and the model's {before:.2f}: "
            f"{abs(after / before - 1):.1%} {'is lost' if after >= before else 'better'}."
        )
    for line in [as_json(report)] if given.json else lines:
        print(line, file=sys.stderr if given.arpa == "-" else sys.stdout)


def _text_to_measure(given: Given, model: "loglin_jax.Model") -> tuple[str, "Tokens"]:
    from loglin_jax.inference import generation

    if given.text:
        words = model.lm.words_of(layout_of(given).sources(given.text), given.allow_unknown)
        return ", ".join(given.text), model.vocabulary.encode(words)
    if "-" not in model.config.files():
        with contextlib.suppress(InputError):
            config = locating.located(model.config, Path(given.model).parent)
            corpus = runner.Runner().corpus(config)
            is_held_out = not (corpus.whole and config.data.refit)
            if is_held_out and corpus.vocabulary == model.vocabulary:
                return "its validation text", corpus.valid
    about = f"{SAMPLED_WORDS:,} tokens sampled from the model, for want of a --text"
    return about, generation.sample_text(model.lm, SAMPLED_WORDS)


def _weight_rows(model: "loglin_jax.Model") -> Iterator[tuple[Any, ...]]:
    for start, part in model.unmixed():
        features = part.features(np.flatnonzero(part.weights))
        for template, *rest in map(operator.attrgetter(*WEIGHT_COLUMNS), features):
            yield start + template, *rest
