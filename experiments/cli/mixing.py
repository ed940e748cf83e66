"""Defines the command `mix`."""

import dataclasses
from typing import Any

from loglin_jax.formats.reading import ending_of
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import check_text_path

from .. import tables
from .base import LAYOUT, Changes, Given, command, layout_of, show


@command(
    "mix",
    "model output",
    f"text weights {LAYOUT} allow_unknown functions json",
    "--model=general.arpa.gz --model=runs/mine/model.npz --text=dev.txt --output=mixed.npz",
    several_models=True,
)
def mix(given: Given, changes: Changes) -> int:
    """Average several models of any kind, with the weights that suit a text best."""
    from loglin_jax.models import mixing

    check_text_path(given.output)
    if ending_of(given.output) == "arpa" or given.output == "-":
        raise InputError(
            "mix writes a model file, such as mixed.npz. `export` makes an ARPA of it."
        )
    if not (given.text or given.weights):
        raise InputError("mix needs a --text to fit the weights on, or else the --weights.")
    # They are read once, since standard input cannot be read again.
    sources = [(name, list(lines)) for name, lines in layout_of(given).sources(given.text or ())]
    weights = given.weights and _numbers(given.weights)
    model = mixing.mix_on(given.model, sources, weights, given.allow_unknown, given.encoding)
    report: dict[str, Any] = {"weights": [part.weight for part in model.parts]}
    rows = [
        {"model": name, "words": f"{len(part.vocabulary):,}", "weight": f"{weight:.4f}"}
        for name, weight, part in model.parts
    ]
    rows.append({"model": given.output, "words": f"{len(model.vocabulary):,}", "weight": ""})
    notes = []
    if sources:
        each, whole = mixing.evaluations(model, sources, given.allow_unknown)
        report |= {"perplexities": each} | dataclasses.asdict(whole)
        for row, perplexity in zip(rows, [*each, whole.perplexity], strict=True):
            row["perplexity"] = f"{perplexity:.2f}"
        if any(len(part.model.vocabulary) < len(model.vocabulary) for part in model.parts):
            notes.append(
                "Each perplexity is over all the mixture's words, so they can be compared."
            )
    model.save(given.output)
    show(given, report, "\n\n".join([tables.as_text(rows), *notes]))
    return 0


def _numbers(text: str) -> list[float]:
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"--weights cannot be {text}. Give numbers, as in 0.7,0.3.") from None
