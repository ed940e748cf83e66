"""Compares no penalty, L1, L2 and both, for trigrams on Penn Treebank."""

from ..reports.figures import draw_lines
from .lab import Lab, Outcome

PENALTIES: dict[str, list[tuple[float, float]]] = {
    "none": [(0, 0)],
    "L1": [(l1, 0) for l1 in (0.4, 0.7, 1, 2, 4)],
    "L2": [(0, l2) for l2 in (0.1, 0.2, 0.4, 1, 3)],
    "both": [(0.5 * k, k / 6) for k in (0.5, 1, 1.5, 2.4, 6)],
}


def run(lab: Lab) -> Outcome:
    points = [(kind, *pair) for kind, pairs in PENALTIES.items() for pair in lab.some(pairs)]
    results = lab.train(
        {
            f"l1={l1:g}_l2={l2:.3g}": lab.config(
                "ptb_ngram5", {"features.order": 3, "reg.l1": l1, "reg.l2": l2}
            )
            for _, l1, l2 in points
        }
    )
    rows = [
        {
            "penalty": kind,
            "l1": float(l1),
            "l2": float(l2),
            "non-zero": result["num_nonzero"],
            "valid": result["valid_perplexity"],
            "test": result["test_perplexity"],
            "ended": result["stop_reason"],
        }
        for (kind, l1, l2), result in zip(points, results.values(), strict=True)
    ]
    kinds = {kind: [row for row in rows if row["penalty"] == kind] for kind in ("L1", "L2", "both")}
    with lab.drawing(panels=2) as (strength, size):
        lines = {
            k: [(r["l1"] + r["l2"], r["valid"]) for r in of_kind] for k, of_kind in kinds.items()
        }
        draw_lines(strength, lines, xlabel="l1 + l2", ylabel="validation perplexity", xscale="log")
        lines = {k: [(r["non-zero"], r["valid"]) for r in of_kind] for k, of_kind in kinds.items()}
        draw_lines(size, lines, xlabel="non-zero weights", xscale="log")
    best = min(rows, key=lambda row: row["valid"])
    return Outcome(
        rows,
        f"The best is l1 = {best['l1']:.3g} with l2 = {best['l2']:.3g}. "
        "Chen (2009) recommends 0.5 and 1/6.",
    )
