"""Defines the command `rescore`."""

import shlex
import sys
from typing import TYPE_CHECKING, Any

from loglin_jax.formats.nbest import read_references
from loglin_jax.runtime.errors import InputError

from .. import tables
from .base import Changes, Given, as_json, command, listed, model_of, show

if TYPE_CHECKING:
    from loglin_jax.inference.rescoring import Nbest
    from loglin_jax.inference.word_errors import ErrorRates

WEIGHTS = "lm_weight", "word_penalty", "unknown_penalty"


@command(
    "rescore",
    "model nbest",
    f"{' '.join(WEIGHTS)} score_weights references dev_nbest dev_references best output "
    "one_text encoding format column references_format only_present cased allow_unknown functions "
    "json",
    "--model=runs/mine/model.npz --nbest=test.tsv --dev_nbest=dev.tsv --dev_references=dev.trn",
)
def rescore(given: Given, changes: Changes) -> int:
    """Rank n-best lists with the model, and fit the weights that lower the word error rate."""
    if bool(given.dev_nbest) != bool(given.dev_references):
        raise InputError("Fitting needs both --dev_nbest and --dev_references.")
    held = {name: given[name].value for name in WEIGHTS if given[name].value is not None}
    options: Any = {
        name: given[name].value
        for name in ("one_text", "encoding", "format", "column", "allow_unknown", "cased")
    }
    options["score_weights"] = _score_weights(listed(given.score_weights) or [])
    model = model_of(given)
    nbest, rates = model.score_nbest(given.nbest, **options), {}
    truth = given.references and _references(given, given.references, nbest)
    if given.dev_nbest:
        dev = model.score_nbest(given.dev_nbest, **options)
        dev_truth = _references(given, given.dev_references, dev)
        if dev.hypotheses[0].scores.keys() != nbest.hypotheses[0].scores.keys():
            raise InputError("--nbest and --dev_nbest have different scores. Give them the same.")
        weights = dev.fit_weights(dev_truth, **held)
        rates["dev_word_error_rate"] = dev.error_rates(
            dev_truth, **weights, only_present=given.only_present
        )
    else:
        weights = nbest.default_weights() | held
    if truth:
        rates["word_error_rate"] = nbest.error_rates(
            truth, **weights, only_present=given.only_present
        )
    rows = [row for row in nbest.rescore(**weights) if row.rank == 1 or not given.best]

    summary = "\n\n".join([_formula(weights), *(_rates_text(*pair) for pair in rates.items())])
    report = weights | rates
    if given.output:
        tables.write_sheet(given.output, list(vars(rows[0])), (vars(r).values() for r in rows))
        print(summary, file=sys.stderr)
        if given.json:
            print(as_json(report))
    elif given.best and not given.json:
        print("\n".join(f"{row.utterance}\t{row.text}" for row in rows))
        print(summary, file=sys.stderr)  # so that the output is just the transcripts
    else:
        table = [
            {"utterance": row.utterance, "rank": str(row.rank), "total": f"{row.total:.3f}"}
            | {"log10_prob": f"{row.log10_prob:.3f}", "unknown": str(row.unknown), "text": row.text}
            for row in rows
        ]
        text = f"{tables.as_text(table, left=['text'])}\n\n{summary}"
        show(given, report | {"rows": rows}, text)
    return 0


def _references(given: Given, path: str, nbest: "Nbest") -> dict[str, str]:
    names = [hypothesis.utterance for hypothesis in nbest.hypotheses]
    return read_references(path, given.encoding, format=given.references_format, utterances=names)


def _formula(weights: dict[str, Any]) -> str:
    """Returns the formula of the total, and for fitted weights the flags that give it again."""
    lm_weight, word_penalty, unknown_penalty = (weights[name] for name in WEIGHTS)
    terms = [f"{weight:g} × {name}" for name, weight in weights["score_weights"].items()]
    terms.append(f"{lm_weight:g} × (ln p(text) − {unknown_penalty:g} × unknown words)")
    formula = f"total = {' + '.join(terms)} − {word_penalty:g} × words"
    formula = formula.replace("+ -", "− ").replace("− -", "+ ")
    if "first_pass_weights" not in weights:
        return formula
    flags = [f"--{name}={weights[name]:g}" for name in WEIGHTS]
    flags += [
        shlex.quote(f"--score_weights={k}={x:g}") for k, x in weights["score_weights"].items()
    ]
    return f"{formula}\nTo use these weights again: {' '.join(flags)}"


def _rates_text(name: str, rates: "ErrorRates") -> str:
    lines = [
        f"{name.replace('_', ' ').capitalize()}: {rates.after:.2%}, from {rates.before:.2%} "
        f"without the model. The best possible is {rates.oracle:.2%}.",
        f"In {rates.words:,} words: "
        + ", ".join(
            f"{getattr(rates, edit):,} {edit} (from {getattr(rates, f'{edit}_before'):,})"
            for edit in ("substitutions", "deletions", "insertions")
        )
        + ".",
    ]
    if name.startswith("dev"):
        lines.append("The weights were fitted on this list, so expect less gain on another.")
    elif rates.p_value is None or rates.interval is None:
        lines.append("There are too few utterances to tell a gain from noise.")
    elif rates.before != rates.after:
        change, sign = ("gain", 100) if rates.after < rates.before else ("loss", -100)
        low, high = sorted(sign * x for x in rates.interval)
        lines.append(
            f"The {change} is {'more than' if rates.p_value < 0.05 else 'within'} noise: p = "
            f"{rates.p_value:.2g}, and the 95% interval is {low:.2f} to {high:.2f} points."
        )
    return "\n".join(lines)


def _score_weights(pairs: list[str]) -> dict[str, float]:
    weights = {}
    for pair in pairs:
        name, _, weight = pair.rpartition("=")
        if name in weights:
            raise InputError(f"--score_weights has {name} twice. Drop one.")
        try:
            weights[name] = float(weight if name else "")
        except ValueError:
            raise InputError(f"--score_weights cannot be {pair}. Write NAME=NUMBER.") from None
    return weights
