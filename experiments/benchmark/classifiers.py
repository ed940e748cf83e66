"""Fits a log-linear model on a user's features, with our solver or scikit-learn's.

The task is to say which of the 20 commonest words fills a gap, from the words and the pairs of
words around it. There is a weight for each of those with each of the 20.
"""

import collections
import itertools
import math
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

OUTPUTS = 20
AROUND = [(-2,), (-1,), (1,), (2,), (-2, -1), (-1, 1)]


def prepare(text: str, examples: int, path: str) -> dict[str, Any]:
    words = Path(text).read_text("utf-8").split()
    common = {
        word: k for k, (word, _) in enumerate(collections.Counter(words).most_common(OUTPUTS))
    }
    gaps = [place for place in range(2, len(words) - 2) if words[place] in common][:examples]
    numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    inputs = [[numbers[at, *(words[gap + k] for k in at)] for at in AROUND] for gap in gaps]
    np.savez(path, inputs=np.array(inputs, np.int32), outputs=[common[words[gap]] for gap in gaps])
    return {"size": f"{len(gaps):,} examples, {len(numbers):,} features × {OUTPUTS} outputs"}


def fit(path: str, solver: str, l1: float, l2: float, steps: int) -> dict[str, Any]:
    with np.load(path) as stored:
        inputs, outputs = stored["inputs"], stored["outputs"]
    size, curve = int(inputs.max()) + 1, []
    if solver == "ours":
        from loglin_jax import core, optim

        indices = inputs[:, None] * OUTPUTS + np.arange(OUTPUTS, dtype=np.int32)[:, None]
        examples, penalty = core.Examples(indices, outputs), core.Penalty(l1, l2)
        found = optim.fit(examples, size * OUTPUTS, penalty, tol=1e-6, max_steps=steps)
        weights, curve = found.weights, [step.objective for step in found.curve]
    else:
        import scipy.sparse
        from sklearn.linear_model import LogisticRegression

        starts = np.arange(0, inputs.size + 1, len(AROUND), dtype=np.int32)
        matrix = scipy.sparse.csr_array((np.ones(inputs.size), inputs.ravel(), starts))
        options = {"C": 1 / (l1 + l2), "l1_ratio": l1 / (l1 + l2), "fit_intercept": False}
        model = LogisticRegression(**options, solver=solver, max_iter=steps, tol=0, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # that it stopped at max_iter
            weights = model.fit(matrix, outputs).coef_.T
    weights = weights.reshape(size, OUTPUTS)
    scores = weights[inputs].sum(axis=1)
    loss = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(outputs)), outputs]
    cost = l1 * np.abs(weights).sum() + l2 * np.square(weights).sum() / 2
    objective = float(loss.sum() + cost) / len(outputs)
    quality = f"J = {objective:.6f} after {steps} steps"
    return {"objective": objective, "quality": quality, "curve": curve}


def calibrate(optimum: float, tol: float, patience: float, **problem: Any) -> dict[str, Any]:
    """Finds the fewest steps, to a tenth, that get within `tol`, or the most that time allows."""
    too_few, steps, enough = 0, 1, None
    while True:
        began = time.perf_counter()
        found = fit(**problem, steps=steps)
        seconds, reached = time.perf_counter() - began, found["objective"] - optimum <= tol
        found |= {"steps": steps, "reached": reached, "seconds": seconds}
        too_few, enough = (too_few, found) if reached else (steps, enough)
        if enough:
            if enough["steps"] - too_few <= max(1, too_few / 10):
                return enough
            steps = (too_few + enough["steps"]) // 2
        elif seconds > 0.85 * patience:
            return found
        else:
            steps = math.ceil(steps * min(4, patience / seconds))
