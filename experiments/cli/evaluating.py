"""Defines the command `eval`."""

import dataclasses

from loglin_jax.runtime.errors import InputError

from .. import tables
from ..reports import summaries
from ..sweeps import evaluating
from .base import LAYOUT, Changes, Given, command, layout_options, model_of, show
from .sweeping import show_sweep


@command(
    "eval",
    "text",
    f"model workdir name data {LAYOUT} allow_unknown functions json",
    "--model=runs/mine/model.npz --text=other.txt",
)
def evaluate(given: Given, changes: Changes) -> int:
    """Measure a model's perplexity on a text, or that of every run in a sweep's folder."""
    if bool(given.model) == bool(given.workdir) or (given.model and (given.name or given.data)):
        raise InputError("eval needs --model, or else a sweep's --workdir with a --name.")
    options = layout_options(given) | {"allow_unknown": given.allow_unknown}
    if given.workdir:
        options |= {"data": given.data or (), "progress": True}
        show_sweep(given, evaluating.evaluate(given.workdir, given.text, given.name, **options))
        return 0
    model = model_of(given)
    figures = model.evaluate(given.text, **options)
    table = tables.as_text([summaries.evaluation_row(", ".join(given.text), figures)])
    text = "\n".join([table, *summaries.how_to_read(figures)])
    show(given, dataclasses.asdict(figures), text)
    return 0
