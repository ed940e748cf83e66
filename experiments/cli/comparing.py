"""Defines the command `compare`."""

import math
from typing import TYPE_CHECKING

import loglin_jax
from loglin_jax.inference import significance
from loglin_jax.runtime.errors import InputError

from .. import tables
from .base import LAYOUT, Changes, Given, command, layout_options, show

if TYPE_CHECKING:
    from loglin_jax.inference.comparison import Comparison, Contribution


@command(
    "compare",
    "model text",
    f"top {LAYOUT} allow_unknown functions json",
    "--model=runs/mine/model.npz --model=runs/rich/model.npz --text=other.txt",
    several_models=True,
)
def compare(given: Given, changes: Changes) -> int:
    """Say which of two models is better on a text, how surely, and where the difference lies."""
    if len(given.model) != 2:
        raise InputError("compare takes two models. Give --model twice.")
    first, second = (loglin_jax.load(path, given.encoding) for path in given.model)
    top = given.top or 10
    found = first.compare(
        second, given.text, top=top, allow_unknown=given.allow_unknown, **layout_options(given)
    )
    figures = given.model, found.perplexities, found.bits_per_character
    rows = [
        {
            "": label,
            "model": path,
            "perplexity": f"{x:.2f}",
            "bits per character": f"{bits:.4f}" if bits else "",
        }
        for label, path, x, bits in zip(("first", "second"), *figures, strict=True)
    ]
    rows = [{k: x for k, x in row.items() if any(each[k] for each in rows)} for row in rows]
    sections = [tables.as_text(rows, ["model"]), "\n".join([_verdict(found), *found.notes])]
    templates = found.templates[:top] + [x for x in found.templates[top:] if x.name == "the rest"]
    listed = {"word": found.tokens, "by frequency": found.frequencies, "template": templates}
    sections += [_table(*pair) for pair in listed.items() if pair[1] and found.tokens]
    show(given, found, "\n\n".join(sections))
    return 0


def _verdict(found: "Comparison") -> str:
    if not found.difference and found.p_value == 1:
        return "There is no difference."
    size, sign = abs(found.difference), math.copysign(1, found.difference)
    low, high = sorted(sign * x for x in found.interval)
    share = f", or {-math.expm1(-size):.2%} of perplexity" if found.unit.startswith("nats") else ""
    lead = f"The {'first' if sign < 0 else 'second'} is better by {size:.4f} {found.unit}{share}."
    if significance.TOO_FEW in found.notes:
        return lead
    return (
        f"{lead} That is {'more than' if found.p_value < 0.05 else 'within'} noise: p = "
        f"{found.p_value:.2g}, and the 95% interval is {low:.4f} to {high:.4f}."
    )


def _table(heading: str, contributions: "list[Contribution]") -> str:
    rows = [
        {heading: each.name}
        | ({} if heading == "template" else {"tokens": f"{each.tokens:,}"})
        | {"nats per token": f"{abs(each.nats):.4f}"}
        | {"in favour of": tables.by_sign(each.nats, "the second", "the first")}
        for each in contributions
    ]
    return tables.as_text(rows, ["in favour of"])
