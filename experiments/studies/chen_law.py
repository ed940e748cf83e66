"""Tests Chen's (2009) law, which he found at l1 = 0.5 and l2 = 1/6.

It says that test minus training cross-entropy is about 0.938 Σ|θ| / N.
"""

import itertools
import math
from typing import Any

import numpy as np

import loglin_jax

from ..reports.figures import draw_lines
from ..runs import run_files, run_store
from .lab import Lab, Outcome

PUBLISHED_SLOPE = 0.938
# The whole corpus fixes the vocabulary. One that grew with the size would bend the law.
FIXED = {"data.min_count": 2}
SIZE, GAP = "Σ|θ| / N", "test − training, nats"


def run(lab: Lab) -> Outcome:
    corpora, sizes = lab.some(["ptb", "wikitext2", "pd98"], 1), lab.some([50_000, 500_000], 1)
    points = list(itertools.product(corpora, sizes, lab.some([2, 3, 5])))
    results = lab.train(
        {
            f"{corpus}_{words}_{order}": lab.config(
                "ngram",
                {"data.name": corpus, "features.order": order, "data.max_words": words} | FIXED,
            )
            for corpus, words, order in points
        }
    )
    rows: list[dict[str, Any]] = []
    for (corpus, _, order), row in zip(points, results.values(), strict=True):
        folder = lab.folder / "runs" / row["folder"]
        tokens = run_store.read_json(folder / run_files.RESULT)["train_tokens"]
        size = float(np.abs(loglin_jax.load(folder / run_files.MODEL).weights).sum() / tokens)
        gap = math.log(row["test_perplexity"] / row["train_perplexity"])
        rows.append({"corpus": corpus, "N": tokens, "order": order, SIZE: size, GAP: gap})
    lines = {c: [(row[SIZE], row[GAP]) for row in rows if row["corpus"] == c] for c in corpora}
    with lab.drawing() as (axes,):
        draw_lines(axes, lines, "o", xlabel=SIZE, ylabel=GAP)
        axes.axline((0, 0), slope=PUBLISHED_SLOPE, color="gray", label=f"Chen's {PUBLISHED_SLOPE}")

    def slope(pairs: list[tuple[float, float]]) -> float:
        return sum(x * y for x, y in pairs) / sum(x * x for x, _ in pairs)

    each = ", ".join(f"{slope(pairs):.3f} on {corpus}" for corpus, pairs in lines.items())
    overall = slope([(row[SIZE], row[GAP]) for row in rows])
    return Outcome(
        rows,
        f"The slope through the origin is {overall:.3f} ({each}). Chen found {PUBLISHED_SLOPE}.",
    )
