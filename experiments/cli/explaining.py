"""Defines the commands `explain` and `inspect`."""

import math
import sys
import textwrap
from typing import TYPE_CHECKING, Any, cast

import loglin_jax
from loglin_jax.runtime.errors import InputError

from .. import tables
from ..reports.coefficients import coefficients_text
from ..reports.explanation_page import write_page
from .base import LAYOUT, Changes, Given, command, layout_of, layout_options, model_of, show
from .predicting import context_of

if TYPE_CHECKING:
    from loglin_jax.inference.explanation import Explanation
    from loglin_jax.inference.inspection import Feature

LEFT = ["template", "softmax", "feature", "direction"]


@command(
    "explain",
    "model",
    f"context case word instead_of top text html fragment one_text {LAYOUT} "
    "allow_unknown functions json",
    '--model=runs/mine/model.npz --context="we flew to" --word=Oslo --instead_of=work',
)
def explain(given: Given, changes: Changes) -> int:
    """Show the features behind a word's probability, or a page of them for a whole text."""
    if given.case is not None:
        return _explain_case(given)
    for_page = [given.text, given.html]
    if all(for_page) and not (given.word or given.context or given.instead_of):
        model = model_of(given)
        texts = dict(layout_of(given).sources(given.text))
        write_page(
            given.html, model, texts, not given.fragment, given.one_text, given.allow_unknown
        )
        print(f"Page: {given.html}", file=sys.stderr)
        return 0
    if any(for_page) or not given.word:
        raise InputError(
            "explain needs --word and its --context, or --text and --html; or, for a table, --text "
            "and --case."
        )
    model = model_of(given)
    found = model.explain(context_of(given, model), given.word, instead_of=given.instead_of)
    show(given, found, _explanation_text(found, given.top))
    return 0


def _explain_case(given: Given) -> int:
    model: Any = model_of(given)
    if model.config.kind != "table" or not given.text or given.html or given.context:
        raise InputError(
            "--case needs a model of a table, and that table as --text. It has no page."
        )
    options = layout_options(given) | {"instead_of": given.instead_of}
    found = model.explain(given.text, given.case, given.word, **options)
    show(given, found, _explanation_text(found, given.top))
    return 0


def _explanation_text(found: "Explanation", top: int | None) -> str:
    word, rival, odds = found.word, found.instead_of, math.exp(min(found.ln_prob, 700))
    closing = f"p({word}) = {odds:.4g}, a surprisal of {-found.ln_prob / math.log(2):.2f} bits."
    if rival:
        closing = f"{word} is {odds:.4g} times as likely as {rival}. What they share is left out."
    unknown = [f"{each} is an unknown word, and is scored as <unk>." for each in found.unknown]
    table = _parts_text(found, top) if found.parts else _features_text(found, top)
    return "\n".join([table, "", *(textwrap.fill(x, tables.TERMINAL) for x in [closing, *unknown])])


def _parts_text(found: "Explanation", top: int | None) -> str:
    sections, rows = [], []
    for part in found.parts:
        if inner := part.explanation:
            lacks = f", which lacks {found.word}" if inner.word != found.word else ""
            table = _parts_text(inner, top) if inner.parts else _features_text(inner, top)
            sections.append(f"{part.name}{lacks}:\n{table}")
        rows.append(
            {"part": part.name, "weight": f"{part.weight:.4f}"}
            | {f"p({found.word})": f"{math.exp(part.ln_prob):.4g}", "share": f"{part.share:.1%}"}
        )
    return "\n\n".join([*sections, tables.as_text(rows, most=tables.TERMINAL)])


def _features_text(found: "Explanation", top: int | None) -> str:
    word, rival, factored = found.word, found.instead_of, len(found.ln_normalisers) > 1
    up, down = (f"for {word}", f"for {rival}") if rival else ("raises", "lowers")
    rows = [
        _feature_row(feature, factored)
        | {"value": f"{feature.value:.4g}", "adds": f"{feature.contribution:+.4f}"}
        | {"direction": tables.by_sign(feature.contribution, up, down)}
        for feature in found.features[:top]
    ]
    rest = found.features[len(rows) :]
    sums = {f"{len(rest)} more features": sum(f.contribution for f in rest)} if rest else {}
    for softmax, log_z in found.ln_normalisers.items():
        sums[f"− ln Z of the {softmax} softmax" if factored else "− ln Z"] = 0 - log_z
    sums[f"= ln p({word}) − ln p({rival})" if rival else f"= ln p({word})"] = found.ln_prob
    blank = dict.fromkeys(rows[0] if rows else ["feature", "adds"], "")
    rows += [blank | {"feature": name, "adds": f"{amount:+.4f}"} for name, amount in sums.items()]
    return tables.as_text(rows, LEFT, tables.TERMINAL)


def _feature_row(feature: "Feature", factored: bool) -> dict[str, str]:
    softmax = {"softmax": feature.softmax} if factored else {}
    # A tiny weight on a large value, such as an income, may still add much.
    form = "+.2e" if 0 < abs(feature.weight) < 1e-3 and abs(feature.value) > 1 else "+z.4f"
    named = {"feature": feature.name, "weight": format(feature.weight, form)}
    return {"template": feature.template} | softmax | named


@command(
    "inspect",
    "model",
    "word top encoding functions json",
    "--model=runs/mine/model.npz --word=Oslo",
)
def inspect(given: Given, changes: Changes) -> int:
    """Show what a model is made of, or all that it knows about one word."""
    model = model_of(given)
    if model.config.kind == "table" and not given.word:
        rows = list(cast(Any, model).coefficient_rows(given.top)) if given.json else None
        show(given, rows, coefficients_text(model, given.top))
        return 0
    factored = any(part.log_linear.index.classes for _, part in model.unmixed())

    def listing(title: str, features: "list[Feature]", top: int | None = None) -> str:
        rows = [_feature_row(feature, factored) for feature in features[:top]]
        if len(rows) < len(features):
            title += f" (the strongest {len(rows):,} of {len(features):,}; --top shows more)"
        return (
            f"{title}:\n{tables.as_text(rows, LEFT, tables.TERMINAL)}"
            if rows
            else f"{title}: none."
        )

    if given.word:
        about = model.inspect_word(given.word, given.top if given.json else None)
        near = about.neighbours
        if near and given.top and not given.json:
            near = model.inspect_word(given.word, given.top).neighbours
        nearest = [
            ({"part": x.part[:-1]} if x.part else {})
            | {"word": x.word, "cosine": f"{x.cosine:.3f}"}
            for x in near
        ]
        labels = [f"{name}: {', '.join(held) or 'none'}" for name, held in about.attributes.items()]
        sections = [
            "\n".join(labels),
            f"Words with the nearest vectors:\n{tables.as_text(nearest, ['word'])}" if near else "",
            listing(f"Features that predict {about.word}", about.predicting, given.top or 20),
            listing(
                f"Features with {about.word} in the history", about.conditioning, given.top or 20
            ),
        ]
        show(given, about, "\n\n".join(filter(None, sections)))
        return 0
    summaries = model.inspect(given.top or 3)
    sizes = [
        {"template": s.template}
        | ({"softmax": s.softmax} if factored else {})
        | {"weights": f"{s.weights:,}", "zeros": f"{s.zeros:,}"}
        for s in summaries
    ]
    strongest = [feature for s in summaries for feature in s.raising + s.lowering]
    mixed = [
        {"part": str(k), "model": part.name, "weight": f"{part.weight:.4f}"}
        for k, part in enumerate(model.parts, 1)
    ]
    sections = [
        f"{len(model.vocabulary):,} words and {sum(s.weights for s in summaries):,} weights, "
        f"{sum(s.zeros for s in summaries):,} of them zero.",
        *filter(None, (_dense_line(*pair) for pair in model.unmixed())),
        *([tables.as_text(mixed, ["model"])] if mixed else []),
        tables.as_text(sizes, LEFT),
        listing("The strongest of each template, in both directions", strongest),
    ]
    show(given, summaries, "\n\n".join(sections))
    return 0


def _dense_line(start: str, model: "loglin_jax.Model") -> str:
    if not (term := model.log_linear.dense):
        return ""
    dense, whose = model.config.dense, f"Part {start[:-1]}" if start else "It also"
    return (
        f"{whose} has a dense term: vectors of {dense.size}, the encoder {dense.encoder} over "
        f"{dense.window} words, and the scale {term.scale:.3g}."
    )
