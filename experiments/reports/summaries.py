"""Results in words and readable figures, for the terminal and the report alike."""

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.training.result import Final, Result

from .. import tables
from . import labels
from .pivots import figure
from .ranking import SHORT_OF_THE_MINIMUM, VALID, Ranking, Row, Setting

STOP_REASONS = {
    "max_steps": "it reached optim.max_steps",
    "stalled": "J stopped falling, but is not proven to be within optim.tol of its minimum",
    "epochs": "it ran its optim.epochs, and minibatch training proves no minimum",
    "early_stopping": "validation perplexity rose, so the best epoch's weights were kept",
    "no_minimum": "without a penalty there may be no minimum to reach",
    "mixture": "each part was trained apart, and validation text gave their weights",
}


def evaluation_row(name: str, figures: Evaluation) -> dict[str, str]:
    return {
        "text": name,
        "perplexity": f"{figures.perplexity:.2f}",
        "tokens": f"{figures.tokens:,}",
        "unknown": f"{figures.oovs:,}",
        "without unknown": f"{figures.perplexity_without_oovs:.2f}",
        "bits per character": f"{bits:.4f}" if (bits := figures.bits_per_character) else "",
    }


def how_to_compare(figures: Evaluation, words: int) -> list[str]:
    """Returns sentences that say which of a model's figures can be set beside another model's."""
    advice = f"Compare perplexities only between models of the same {words:,} words."
    if figures.bits_per_character:
        advice += " Otherwise compare bits per character."
    return [advice, *filter(None, [figures.bits_caveat])]


def run_summary(result: Result) -> str:
    baselines = {"Kneser-Ney": result.kneser_ney, "with a cache": result.kneser_ney_cache}
    rows = []
    for split in ("valid", "test"):
        if figures := getattr(result, split):
            beside = {k: f"{getattr(b, split).perplexity:.2f}" for k, b in baselines.items() if b}
            rows.append(evaluation_row(split, figures) | beside)
    lines = [tables.as_text(rows), ""]
    if result.final:
        lines.insert(0, f"First fit, on {result.train_tokens:,} tokens, with the rest held out:")
    lines.append(
        f"{result.vocabulary_size:,} words; training perplexity {result.train_perplexity:.2f}"
    )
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
        lines.append("This model looks at earlier lines, as Kneser-Ney with a cache does.")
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
    if final.test and final.kneser_ney_test:
        beside = {"Kneser-Ney": f"{final.kneser_ney_test.perplexity:.2f}"}
        lines.append(tables.as_text([evaluation_row("test", final.test) | beside]))
    return lines


def sweep_table(ranking: Ranking) -> list[dict[str, str]]:
    """A row for each setting, and then for each run that has no result."""
    columns = {"train": "train_perplexity", "valid": VALID, "test": "test_perplexity"}
    columns |= {name: f"{name}_perplexity" for name in ranking.texts}
    columns |= {f"Kneser-Ney {k}": f"kneser_ney_{x}" for k, x in columns.items() if k != "train"}
    columns["with a cache, valid"] = f"kneser_ney_cache_{VALID}"
    if len(ranking.groups) > 1:
        columns["bits per character, valid"] = "valid_bits_per_character"
    waiting = [entry for entry in ranking.folder.entries if not entry.result]
    keys = ranking.folder.keys if waiting else ranking.keys
    values = [setting.values for setting in ranking.settings]
    values += map(ranking.folder.settings, waiting)
    short = {key: labels.of_values(key, (row.get(key) for row in values)) for key in keys}

    def swept(row: Row) -> dict[str, str]:
        def text(key: str) -> str:
            typed = tables.as_setting(row[key]) if key in row else ""
            return short[key][repr(row[key])] if len(typed) > labels.LONGEST else typed

        return {key: text(key) for key in keys}

    def shown(setting: Setting) -> dict[str, str]:
        def mean(column: str, form: str) -> str:
            return "" if setting.mean(column) is None else format(setting.mean(column), form)

        return {
            "group": str(setting.group) * (len(ranking.groups) > 1),
            "rank": str(setting.rank),
            **swept(setting.values),
            "runs": str(len(setting.runs)) * ranking.has_replicates,
            **{
                name: mean(column, ".2f") if "kneser" in column else figure(setting, column)
                for name, column in columns.items()
            },
            "looks across lines": "yes" * setting.figures[0]["across_lines"],
            "J": mean("objective", ".6f"),
            "non-zero": mean("num_nonzero", ",.0f"),
            "ended": ", ".join(dict.fromkeys(row["stop_reason"] for row in setting.figures)),
        }

    table = list(map(shown, ranking.settings))
    table += [swept(ranking.folder.settings(e)) | {"ended": e.status} for e in waiting]
    filled = [column for column in table[0] if any(row.get(column) for row in table)]
    return [{column: row.get(column, "") for column in filled} for row in table]
