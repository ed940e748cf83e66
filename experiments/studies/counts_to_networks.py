"""Compares models from counts to networks on Penn Treebank, by perplexity and training time."""

from typing import Any

from ..reports.figures import draw_lines
from ..runs import run_files, run_store
from .lab import Lab, Outcome


def alone(encoder: str, **changes: Any) -> tuple[str, dict[str, Any]]:
    """Returns the config of `ptb_dense` with this encoder, and no sparse features but unigrams."""
    sparse = {"features": {"order": 1}, "optim.epochs": 1, "optim.rate": 0.01, "dense.scale": 1}
    dense = {f"dense.{key}": x for key, x in changes.items()}
    return "ptb_dense", sparse | {"dense.encoder": encoder} | dense


MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Kneser-Ney": ("ptb_ngram5", {"baseline.name": "kneser_ney"}),
    "Log-linear n-grams": ("ptb_ngram5", {}),
    "Log-bilinear": alone("linear", window=20),
    "Rich features": ("ptb_best", {}),
    "Feed-forward": alone("feed_forward", window=20),
    "Recurrent": alone("recurrent"),
    "Recurrent and rich": ("ptb_dense", {}),
}


def run(lab: Lab) -> Outcome:
    results = lab.train({name: lab.config(*MODELS[name]) for name in lab.some(list(MODELS), 3)})
    rows: list[dict[str, Any]] = []
    for name, result in results.items():
        # A curve has the time of a first stage even if another run trained it.
        curve = run_store.read_table(lab.folder / "runs" / result["folder"] / run_files.CURVE)
        seconds = curve[-1]["seconds"] if curve else result["seconds"]
        across_lines = "yes" if result["across_lines"] else ""
        rows.append(
            {"model": name, "across lines": across_lines, "seconds": seconds}
            | {"valid": result["valid_perplexity"], "test": result["test_perplexity"]}
        )
    with lab.drawing() as (axes,):
        points = {row["model"]: [(row["seconds"], row["valid"])] for row in rows}
        labels = {"xlabel": "seconds of training", "ylabel": "validation perplexity"}
        draw_lines(axes, points, "o", xscale="log", **labels)
    best = min(rows, key=lambda row: row["valid"])
    return Outcome(rows, f"The best on validation text is: {best['model']}.")
