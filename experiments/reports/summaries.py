"""Puts one run's result into words and readable figures."""

import collections
from collections.abc import Iterable

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.training.result import Final, Result

from .. import tables
from .metrics import ACCURACY, BASELINES, BITS, KNESER_NEY, MAIN, TRAIN, WITH_CACHE, Baseline

MOST_OUTPUTS_SHOWN = 20
UNSEEN_CHOICES = "An output that training never saw has no weights of its own. Check its spelling."
UNSEEN_OUTPUTS = (
    "Training never saw the output of some cases. They count as wrong in the accuracy, and are "
    "left out of the perplexity."
)
# A run that ended so was seeking the minimum. One that ran its epochs was not.
SHORT_OF_THE_MINIMUM = "max_steps", "stalled", "no_minimum"
STOP_REASONS = {
    "max_steps": "it reached optim.max_steps",
    "settled": "J stopped moving. Only −ln p with an L2 on every weight is sure of a proof",
    "stalled": "no step lowers J, but it is not proven to be within optim.tol of its minimum",
    "epochs": "it ran its optim.epochs, and minibatch training proves no minimum",
    "early_stopping": "validation perplexity rose, so the best epoch's weights were kept",
    "no_minimum": "without a penalty, some weights may grow without end",
    "mixture": "each part was trained apart, and validation text gave their weights",
}


def evaluation_row(name: str, figures: Evaluation) -> dict[str, str]:
    """Returns the figures of a text, or of a table's cases, as a row of a printed table."""
    row = {"data": name, MAIN.label: MAIN.shown(figures)}
    if figures.accuracy is not None:
        counts = {"cases": f"{figures.tokens:,}", "with an unseen output": f"{figures.oovs:,}"}
        return row | {ACCURACY.label: ACCURACY.shown(figures)} | counts
    return row | {
        "tokens": f"{figures.tokens:,}",
        "unknown": f"{figures.oovs:,}",
        "without unknown": format(figures.perplexity_without_oovs, MAIN.form),
        BITS.label: BITS.shown(figures),
    }


def how_to_read(figures: Evaluation) -> list[str]:
    """Returns what must be known to set these figures beside others, and any confusion matrix."""
    if figures.accuracy is None:
        advice = "Compare perplexities only between models of the same words."
        if figures.bits_per_character:
            advice += " Otherwise compare bits per character."
        return [advice, *filter(None, [figures.bits_caveat])]
    lines = [UNSEEN_OUTPUTS if figures.confusion else UNSEEN_CHOICES] if figures.oovs else []
    if figures.confusion and len(figures.confusion) <= MOST_OUTPUTS_SHOWN:
        outputs, counts = confusion_matrix([figures])
        rows = [
            {"seen \\ predicted": seen}
            | {f" {k}": f"{x:,g}" for k, x in zip(outputs, row, strict=True)}
            for seen, row in zip(outputs, counts, strict=True)
        ]
        lines += ["", tables.as_text(rows)]
    return lines


def confusion_matrix(each: Iterable[Evaluation]) -> tuple[list[str], list[list[float]]]:
    """Returns the outputs, and the summed counts by the output seen and the output predicted."""
    counts = collections.Counter[tuple[str, str]]()
    for figures in each:
        for seen, row in (figures.confusion or {}).items():
            counts.update({(seen, predicted): count for predicted, count in row.items()})
    outputs = list(dict.fromkeys(name for side in zip(*counts, strict=True) for name in side))
    return outputs, [[counts[seen, predicted] for predicted in outputs] for seen in outputs]


def run_summary(result: Result) -> str:
    """Returns what `train` prints: the figures beside the baseline's, and how the fit ended."""
    baselines = {each.label: getattr(result, each.field) for each in (*BASELINES, WITH_CACHE)}
    baseline, rows = next(each for each in BASELINES if baselines[each.label]), []
    for split in ("valid", "test"):
        if figures := getattr(result, split):
            beside = {k: MAIN.shown(getattr(b, split)) for k, b in baselines.items() if b}
            rows.append(evaluation_row(split, figures) | beside)
    lines = [tables.as_text(rows), ""]
    if result.final:
        size = f"{result.train_tokens:,} {baseline.unit}"
        lines.insert(0, f"First fit, on {size}, with the rest held out:")
    training = f"training {MAIN.label} {getattr(result, TRAIN):{MAIN.form}}"
    lines.append(f"{result.vocabulary_size:,} {baseline.outputs}; {training}")
    if result.objective is not None:
        lines.append(
            f"{result.num_features:,} features, {result.num_nonzero:,} of them non-zero; "
            f"{result.mean_active:.1f} fire for a training pair on average"
        )
        if (share := result.indistinct_share) is not None:
            lines.append(f"{share:.1%} of the training n-grams cannot be told from another")
        lines.append(
            f"J = {result.objective:.6f} after {result.iterations} steps, "
            f"{result.seconds:.1f} s: {_ending(result.stop_reason)}"
        )
    if result.across_lines:
        lines.append(f"This model looks at earlier lines, as {KNESER_NEY.label} with a cache does.")
    lines += [*_statistics(result), *result.notes, *how_to_read(result.valid)]
    return "\n".join([*lines, *(_final_lines(result.final, baseline) if result.final else [])])


def _ending(reason: str) -> str:
    if reason == "converged":
        return reason
    if reason == "settled":
        return f"{reason}: {STOP_REASONS[reason]}"
    ending = "not converged" if reason in SHORT_OF_THE_MINIMUM else "finished"
    return f"{ending} ({reason}): {STOP_REASONS[reason]}"


def _statistics(fit: Result | Final) -> list[str]:
    """Returns a line with the log likelihood, AIC and accuracy, for a fit that has them."""
    if fit.train_accuracy is None:
        return []
    aic = f", AIC {fit.aic:.4f}" if fit.aic else ""
    accuracy = f"training accuracy {fit.train_accuracy:{ACCURACY.form}}"
    return [f"Log likelihood {fit.log_likelihood:.4f}{aic}, {accuracy}"]


def _final_lines(final: Final, baseline: Baseline) -> list[str]:
    size = f"{final.vocabulary_size:,} {baseline.outputs}"
    if final.num_features:
        size += f" and {final.num_features:,} features"
        size += f", {final.num_nonzero:,} of them non-zero"
    if final.stop_reason in SHORT_OF_THE_MINIMUM:
        size += f"; not converged ({final.stop_reason})"
    everything = f"all {final.train_tokens:,} {baseline.unit}"
    lines = ["", f"Second fit, on {everything}, which is saved: {size}", *_statistics(final)]
    if final.test:
        beside = {baseline.label: MAIN.shown(getattr(final, baseline.column("test")))}
        lines.append(tables.as_text([evaluation_row("test", final.test) | beside]))
    return [*lines, *final.notes]
