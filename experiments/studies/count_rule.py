"""Fits the rule of `ngram_best` on the validation texts of several corpora, sizes and orders."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

import loglin_jax
from loglin_jax.core.params import Params
from loglin_jax.runtime import threads
from loglin_jax.settings import rule
from loglin_jax.training.tasks import count_rule
from loglin_jax.training.tasks.task import Task
from loglin_jax.training.tuning import validation_slopes

from ..reports.figures import draw_lines
from .lab import Lab, Outcome


class Case(NamedTuple):
    corpus: str
    words: int | None  # the first so many
    order: int
    weight: float
    own_vocabulary: bool = False  # of those words, as a user's short file has; or else the corpus's


# Penn Treebank counts for most, as the corpus by which models are compared. Small texts, whose
# figures are noisy, count for least.
CASES = [
    Case("ptb", None, 5, 24),
    Case("pd98", None, 4, 3),
    Case("wikitext2", 500_000, 3, 8),
    Case("ptb", None, 3, 4),
    Case("wikitext2", 100_000, 5, 1),
    Case("pd98", 100_000, 3, 1),
    Case("ptb", 100_000, 2, 1),
    Case("ptb", 20_000, 5, 1),
    Case("pd98", 20_000, 5, 1.5),
    Case("wikitext2", 20_000, 5, 2, own_vocabulary=True),
    Case("ptb", 20_000, 3, 1.5, own_vocabulary=True),
    Case("pd98", 20_000, 3, 0.03, own_vocabulary=True),  # where <unk> is unseen, and decides all
]
LEVELS = rule.LEVELS[:-1]  # flat n-grams have no other templates
KEYS = [key for key in rule.KEYS if key.split(".")[3] in LEVELS]
PULL = 1e-5  # towards zero, in nats for a coefficient of 1
TRIALS = 25


def run(lab: Lab) -> Outcome:
    tasks = [_task(lab, case) for case in lab.some(CASES, 1)]
    shares = np.array([case.weight for case in lab.some(CASES, 1)], float)
    shares /= shares.sum()
    basis = _even_basis(tasks)
    starts: list[Params | None] = [None] * len(tasks)
    losses: list[np.ndarray] = []

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = basis @ point
        changes = dict(zip(KEYS, coefficients.tolist(), strict=True))

        def trial(k: int) -> tuple[float, np.ndarray]:
            task = tasks[k].with_changes(changes)
            loss, slopes, starts[k] = validation_slopes(task, KEYS, starts[k], rtol=0.01)
            return loss, slopes

        each, slopes = map(
            np.array, zip(*threads.parallel_map(trial, range(len(tasks))), strict=True)
        )
        losses.append(each)
        # In hundredths of a nat, where slopes are about as large as a good first step.
        value = shares @ each + PULL * coefficients @ coefficients
        return 100 * value, 100 * (shares @ slopes + 2 * PULL * coefficients) @ basis

    options = {"maxfun": 2 if lab.miniature else TRIALS, "maxcor": TRIALS}
    found = scipy.optimize.minimize(
        objective, np.zeros(len(KEYS)), jac=True, method="L-BFGS-B", options=options
    )
    table = (basis @ found.x).round(2).reshape(2 * len(LEVELS), -1).T.tolist()
    columns = [f"{kind}.{level}" for kind in ("l1", "l2") for level in LEVELS]
    rows = [
        {"statistic": name, **dict(zip(columns, row, strict=True))}
        for name, row in zip(rule.STATISTICS, table, strict=True)
    ]
    changes = 100 * np.expm1((losses - losses[0]) @ shares)
    with lab.drawing() as (axes,):
        line = {"mean of the fits": list(enumerate(changes, 1))}
        draw_lines(axes, line, "o-", xlabel="trial", ylabel="change in validation perplexity, %")
    return Outcome(
        rows, f"The rule lowers validation perplexity by {-min(changes):.1f}% on average."
    )


def _task(lab: Lab, case: Case) -> Task:
    changes = {"data.name": case.corpus, "features.order": case.order}
    if case.own_vocabulary:
        return loglin_jax.prepare(
            lab.config("ngram", changes, case.words).replace({"data.min_count": 1})
        )
    # Here the training text has <unk>, or the rule would gain most by guessing at that.
    changes |= {"data.max_words": case.words, "data.min_count": 0}
    return loglin_jax.prepare(lab.config("ngram", changes))


def _even_basis(tasks: list[Task]) -> np.ndarray:
    """Returns directions along which the statistics are uncorrelated, which L-BFGS finds easier."""
    moments = np.tile(0.01 * np.eye(len(rule.STATISTICS)), (len(LEVELS), 1, 1))
    for task in tasks:
        for level, block in count_rule.statistics(task.features, count_rule.WEIGHTS_AT_ONCE):
            moments[level] += block @ block.T / (task.num_tokens() * len(tasks))
    blocks = np.linalg.inv(np.linalg.cholesky(moments)).mT
    return 0.3 * scipy.linalg.block_diag(*blocks, *blocks)
