"""Defines the commands `predict` and `generate`."""

import dataclasses
import re
from typing import TYPE_CHECKING

import loglin_jax
from loglin_jax.runtime.errors import warn

from .. import tables
from .base import Changes, Given, as_json, command, listed, model_of, show

if TYPE_CHECKING:
    from loglin_jax.inference.prediction import Prediction

# Each field's heading and format. One that no row has is left out.
COLUMNS = {
    "word": ("word", ""),
    "score": ("score θ·f", ".3f"),
    "probability": ("probability", ".4g"),
    "word_class": ("class", ""),
    "class_score": ("class θ·f", ".3f"),
    "class_probability": ("p(class)", ".4g"),
    "word_score": ("word θ·f", ".3f"),
    "word_probability": ("p(word | class)", ".4g"),
    "log10_prob_with_after": ("log10 p(word + after)", ".3f"),
    "share": ("share", ".2%"),
}


@command(
    "predict",
    "model",
    "context top candidates after fragment encoding functions json",
    '--model=runs/mine/model.npz --context="we flew to" --candidates=Oslo,work',
)
def predict(given: Given, changes: Changes) -> int:
    """List the likeliest next words, or compare candidates for a blank."""
    model = model_of(given)
    candidates = listed(given.candidates)
    if candidates:  # a Chinese keyboard types other commas
        candidates = [x for c in candidates for x in re.findall("[^，、]+", c) or [c]]
    predictions = model.predict(
        context_of(given, model),
        top=given.top or 10,
        candidates=candidates,
        after=given.after,
        eos=not given.fragment,
    )[: given.top]
    shown = [name for name in COLUMNS if any(getattr(p, name) is not None for p in predictions)]
    if given.candidates is None and given.after is None:
        shown.remove("share")  # it is the probability
    table = tables.as_text([_row(p, shown) for p in predictions], left=["class"])
    show(given, predictions, table)
    return 0


def context_of(given: Given, model: "loglin_jax.Model") -> "loglin_jax.State":
    words = dict.fromkeys(model.tokenize(given.context))
    if unknown := [word for word in words if word not in model and word != "<s>"]:
        warn(f"These words of the context are unknown, and stand as <unk>: {' '.join(unknown)}")
    return model.begin(given.context, bos=not given.fragment)


def _row(prediction: "Prediction", shown: list[str]) -> dict[str, str]:
    if prediction.unknown:
        prediction = dataclasses.replace(prediction, word=f"{prediction.word} (unknown)")
    values = {COLUMNS[name]: getattr(prediction, name) for name in shown}
    return {head: "" if x is None else format(x, form) for (head, form), x in values.items()}


@command(
    "generate",
    "model",
    "prompt count temperature top max_words seed encoding functions json",
    '--model=runs/mine/model.npz --prompt="we flew" --temperature=0.8 --top=50',
)
def generate(given: Given, changes: Changes) -> int:
    """Sample sentences."""
    from loglin_jax.inference import generation

    options = given.count, given.temperature, given.top, given.max_words, given.seed
    sentences = generation.sentences(model_of(given).lm, given.prompt, *options)
    for line in [as_json(list(sentences))] if given.json else sentences:
        print(line, flush=True)
    return 0
