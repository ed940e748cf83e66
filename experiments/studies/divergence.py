"""Follows the weight of a trigram seen once, as training goes on, with a penalty and without."""

import numpy as np

from loglin_jax.features.ngrams.counting import index_ngrams
from loglin_jax.training.run_log import RunLog

from ..reports.figures import draw_lines
from ..runs.runner import Runner
from .lab import Lab, Outcome

PENALTIES = {"no penalty": {"reg.l1": 0, "reg.l2": 0}, "default penalty": {}}


def run(lab: Lab) -> Outcome:
    config = lab.config("ptb_ngram5", {"features.order": 3, "optim.tol": 1e-13})
    runner = Runner(lab.progress)
    corpus = runner.corpus(config)
    index, tree = index_ngrams(corpus.train, len(corpus.vocabulary), 3)
    # The first trigram whose history was seen only that once.
    first = sum(index.sizes[:2])
    chosen = first + int(np.argmax(tree.history_count[tree.history[first:]] == 1))
    rows = []
    for steps in lab.some([1, 2, 4, 8, 16, 32], 5):
        row: dict[str, float] = {"steps": steps}
        for name, penalty in PENALTIES.items():
            stopped = config.replace({"optim.max_steps": steps, **penalty})
            model, (result, *_) = runner.pipeline.run(stopped, RunLog())
            row[f"weight, {name}"] = float(model.weights[chosen])
            row[f"valid, {name}"] = result.valid.perplexity
        rows.append(row)
    trigram = next(model.features([chosen])).name
    with lab.drawing(panels=2) as panels:
        labels = {"weight": f"weight of “{trigram}”", "valid": "validation perplexity"}
        for axes, (column, label) in zip(panels, labels.items(), strict=True):
            lines = {k: [(row["steps"], row[f"{column}, {k}"]) for row in rows] for k in PENALTIES}
            scale = "log" if column == "valid" else "linear"
            draw_lines(axes, lines, xlabel="steps", ylabel=label, yscale=scale)
    l1, l2 = config.strengths()["ngram3"]
    return Outcome(
        rows,
        f"The trigram is “{trigram}”. In theory its weight has no limit without a penalty; with "
        f"one it is below (1 − l1) / l2 = {(1 - l1) / l2:.3g}.",
    )
