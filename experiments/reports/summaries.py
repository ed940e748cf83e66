"""Puts one run's result into words and readable figures."""

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.training.result import Final, Result

from .. import tables
from .metrics import BASELINES, KNESER_NEY, MAIN, SECONDARY, TRAIN, WITH_CACHE

# A run that ended so was seeking the minimum. One that ran its epochs was not.
SHORT_OF_THE_MINIMUM = "max_steps", "stalled", "no_minimum"
STOP_REASONS = {
    "max_steps": "it reached optim.max_steps",
    "stalled": "J stopped falling, but is not proven to be within optim.tol of its minimum",
    "epochs": "it ran its optim.epochs, and minibatch training proves no minimum",
    "early_stopping": "validation perplexity rose, so the best epoch's weights were kept",
    "no_minimum": "without a penalty there may be no minimum to reach",
    "mixture": "each part was trained apart, and validation text gave their weights",
}


def evaluation_row(name: str, figures: Evaluation) -> dict[str, str]:
    """Returns a text's figures as a row of a printed table."""
    return {
        "text": name,
        MAIN.label: MAIN.shown(figures),
        "tokens": f"{figures.tokens:,}",
        "unknown": f"{figures.oovs:,}",
        "without unknown": format(figures.perplexity_without_oovs, MAIN.form),
        **{metric.label: metric.shown(figures) for metric in SECONDARY},
    }


def how_to_compare(figures: Evaluation, words: int) -> list[str]:
    """Returns sentences that say which of a model's figures can be set beside another model's."""
    advice = f"Compare perplexities only between models of the same {words:,} words."
    if figures.bits_per_character:
        advice += " Otherwise compare bits per character."
    return [advice, *filter(None, [figures.bits_caveat])]


def run_summary(result: Result) -> str:
    """Returns what `train` prints: the figures beside the baseline's, and how the fit ended."""
    baselines = {each.label: getattr(result, each.field) for each in (*BASELINES, WITH_CACHE)}
    rows = []
    for split in ("valid", "test"):
        if figures := getattr(result, split):
            beside = {k: MAIN.shown(getattr(b, split)) for k, b in baselines.items() if b}
            rows.append(evaluation_row(split, figures) | beside)
    lines = [tables.as_text(rows), ""]
    if result.final:
        lines.insert(0, f"First fit, on {result.train_tokens:,} tokens, with the rest held out:")
    training = format(getattr(result, TRAIN), MAIN.form)
    lines.append(f"{result.vocabulary_size:,} words; training {MAIN.label} {training}")
    if result.objective is not None:
        ending = "converged"
        if not result.converged:
            ending = "not converged" if result.stop_reason in SHORT_OF_THE_MINIMUM else "finished"
            ending += f" ({result.stop_reason}): {STOP_REASONS[result.stop_reason]}"
        lines += [
            f"{result.num_features:,} features, {result.num_nonzero:,} of them non-zero; "
            f"{result.mean_active:.1f} fire for a training pair on average",
            f"{result.indistinct_share:.1%} of the training n-grams cannot be told from another",
            f"J = {result.objective:.6f} after {result.iterations} steps, "
            f"{result.seconds:.1f} s: {ending}",
        ]
    if result.across_lines:
        lines.append(f"This model looks at earlier lines, as {KNESER_NEY.label} with a cache does.")
    lines += [*result.notes, *how_to_compare(result.valid, result.vocabulary_size)]
    return "\n".join([*lines, *(_final_lines(result.final) if result.final else [])])


def _final_lines(final: Final) -> list[str]:
    size = f"{final.vocabulary_size:,} words"
    if final.num_features:
        size += f" and {final.num_features:,} features"
        size += f", {final.num_nonzero:,} of them non-zero"
    if final.stop_reason in SHORT_OF_THE_MINIMUM:
        size += f"; not converged ({final.stop_reason})"
    lines = ["", f"Second fit, on all {final.train_tokens:,} tokens, which is saved: {size}"]
    if final.test:
        baselines = {each.label: getattr(final, each.column("test")) for each in BASELINES}
        beside = {label: MAIN.shown(figures) for label, figures in baselines.items() if figures}
        lines.append(tables.as_text([evaluation_row("test", final.test) | beside]))
    return lines
