"""Compares the classical smoothers and the log-linear models on Penn Treebank."""

from typing import Any

from .lab import Lab, Outcome


def smoother(name: str, order: int) -> tuple[str, dict[str, Any]]:
    return "ptb_ngram5", {"baseline.name": name, "features.order": order}


# Each model's config, and a published test perplexity with its source.
MODELS = {
    "Additive, 2": (smoother("additive", 2), None, ""),
    "Katz, 3": (smoother("katz", 3), None, ""),
    "Interpolation, 3": (smoother("interpolation", 3), None, ""),
    "Absolute discounting, 3": (smoother("absolute", 3), None, ""),
    "Kneser-Ney, 3": (smoother("kneser_ney", 3), 148.28, "KenLM"),
    "Kneser-Ney, 5": (smoother("kneser_ney", 5), 141.2, "Mikolov 2012"),
    "Log-linear n-grams, 5": (("ptb_ngram5", {}), 142.1, "SRILM"),
    "Kneser-Ney and cache, 5": (smoother("kneser_ney_cache", 5), 125.7, "Mikolov 2012"),
    "ptb_sentence": (("ptb_sentence", {}), 114.5, "small LSTM, Zaremba et al. 2014"),
    "ptb_best": (("ptb_best", {}), 82.7, "medium LSTM, Zaremba et al. 2014"),
}


def run(lab: Lab) -> Outcome:
    results = lab.train({name: lab.config(*MODELS[name][0]) for name in lab.some(list(MODELS), 8)})
    rows = [
        {
            "model, order": name,
            "across lines": "yes" if result["across_lines"] else "",
            "valid": result["valid_perplexity"],
            "test": result["test_perplexity"],
            "reference": MODELS[name][1],
            "from": MODELS[name][2],
        }
        for name, result in results.items()
    ]
    with lab.drawing() as (axes,):
        bars = axes.barh(
            list(results), [row["test"] for row in rows], color="#8fb8de", label="ours"
        )
        axes.bar_label(bars, fmt="%.1f", label_type="center")
        known = [row for row in rows if row["reference"]]
        marks = [row["reference"] for row in known], [row["model, order"] for row in known]
        axes.plot(*marks, "k|", markersize=14, label="reference; LSTMs for the last two")
        axes.set(xlabel="test perplexity on Penn Treebank")
        axes.invert_yaxis()
    best = min(rows, key=lambda row: row["valid"])
    return Outcome(rows, f"The best on validation text is {best['model, order']}.")
