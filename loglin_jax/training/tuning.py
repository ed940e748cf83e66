"""Finds every template's penalties at once, on validation text."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy.optimize

from loglin_jax.optim import newton
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings.config import Config
from loglin_jax.training import fitting
from loglin_jax.training.tasks.task import Task

# The derivative is that of the optimum, so trials must get nearer to it than a plain run.
TRIAL_TOL = 1e-4
L2_RANGE = 1e-3, 1e3

# Does one trial, or recalls it: (its config, how to measure it) → (validation loss, a hint)
Measure = Callable[[Config], tuple[float, np.ndarray]]
Trial = Callable[[Config, Measure], tuple[float, np.ndarray]]
# Gives a trial's task. Nothing is indexed until a trial has to be done.
TaskOf = Callable[[Config], Task]


class _OutOfTrials(Exception):
    pass


def method_for(config: Config) -> str:
    """Returns the name of the search that suits the config, as users see it."""
    return "rescaling" if config.optim.uses_batches() else "implicit differentiation"


def movable(config: Config, penalties: Sequence[str]) -> np.ndarray:
    """Returns a [2, templates] mask of the strengths that are above zero and, if any are, named.

    A name is `l1`, `l2`, a template's, or both, as in `ngram3.l2`.
    """
    templates = list(config.templates)
    names = [[{kind, name, f"{name}.{kind}"} for name in templates] for kind in ("l1", "l2")]
    wanted = [re.sub(r"^(reg|features\.templates)\.", "", name) for name in penalties]
    positive, chosen = strengths_of(config) > 0, np.full((2, len(templates)), not wanted)
    for name in wanted:
        named = np.array([[name in known for known in row] for row in names])
        if not named.any():
            advice = suggest(name, sorted(set().union(*names[0], *names[1])), cutoff=0)
            raise InputError(f"{name} is not a penalty of this config. {advice}")
        if not (named & positive).any():
            raise InputError(f"{name} is 0, and tuning leaves a zero at zero. Start it above 0.")
        chosen |= named
    if not positive.any():
        raise InputError("Tuning leaves a zero at zero. Set reg.l2 above 0.")
    return chosen & positive


def tune(task_of: TaskOf, config: Config, moving: np.ndarray, trials: int, trial: Trial) -> Config:
    """Returns the config with the lowest validation loss among at most `trials`."""
    tried: list[tuple[float, Config]] = []

    def attempt(strengths: np.ndarray, measure: Measure) -> tuple[float, np.ndarray]:
        if len(tried) == trials:
            raise _OutOfTrials
        rounded = np.vectorize(lambda x: float(f"{x:.4g}"))(strengths)
        candidate = with_strengths(config, np.where(moving, rounded, strengths_of(config)))
        loss, hint = trial(candidate, measure)
        tried.append((loss, candidate))
        return loss, hint

    search = _rescale if config.optim.uses_batches() else _follow_gradient
    with contextlib.suppress(_OutOfTrials):
        search(task_of, config, moving, attempt)
    return min(tried, key=lambda pair: pair[0])[1]


def strengths_of(config: Config) -> np.ndarray:
    """Returns the l1 and the l2 of each template, as [2, templates]."""
    return np.array(list(config.strengths().values())).T


def with_strengths(config: Config, strengths: np.ndarray) -> Config:
    """Returns the config with these strengths as its multipliers, and so with `reg` set to 1."""
    changes: dict[str, Any] = {"reg.l1": float(strengths[0].any()), "reg.l2": 1}
    for name, (l1, l2) in zip(config.templates, strengths.T, strict=True):
        changes[f"features.templates.{name}.l1"] = l1
        changes[f"features.templates.{name}.l2"] = l2
    return config.replace(changes)


def validation_gradient(task_of: TaskOf, config: Config) -> tuple[float, np.ndarray]:
    """Returns the optimum's validation loss per token, and its [2, templates] slopes in l1 and l2.

    The non-zero weights satisfy ∇loss + l1 sign θ + l2 θ = 0. Differentiating that gives, with
    v = (Hessian + l2)⁻¹ ∇validation loss, the slopes −Σ v sign θ and −Σ v θ over each template.
    """
    task = task_of(config.replace({"optim.tol": min(config.optim.tol, TRIAL_TOL)}))
    weights, penalty = _fitted_change(task), fitting.solver_penalty(task).per_weight()
    with jax.enable_x64(True):
        value, valid_gradient, _ = fitting.loss_of_change(task, "valid")(jax.device_put(weights))
        v, _ = newton.solve_hessian(
            fitting.loss_of_change(task, "train"), weights, penalty, np.asarray(valid_gradient)
        )
    # The task's strengths are the config's, each times a factor that suits its template's units.
    by_template = {f"features.templates.{k}.{x}": 1 for k in config.templates for x in ("l1", "l2")}
    factors = task.with_changes(by_template).regulariser(1.0, 1.0).per_weight()
    pulls = np.sign(weights) * factors.l1, weights * factors.l2
    slopes = [_sum_by_template(task, -v * pull) for pull in pulls]
    return float(value) / task.num_tokens("valid"), np.array(slopes) / task.num_tokens("valid")


def _follow_gradient(
    task_of: TaskOf, config: Config, moving: np.ndarray, attempt: Callable[..., Any]
) -> None:
    """Runs L-BFGS-B over l1, which may reach zero, and the logarithm of l2, which may not."""
    start = strengths_of(config)
    l1, l2 = start[0, moving[0]], start[1, moving[1]]

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        strengths = start.copy()
        strengths[moving] = np.append(point[: len(l1)], np.exp(point[len(l1) :]))
        loss, slopes = attempt(strengths, lambda c: validation_gradient(task_of, c))
        # In hundredths of a nat, where slopes are about as large as a good first step.
        return 100 * loss, 100 * np.array([slopes[0], slopes[1] * strengths[1]])[moving]

    scipy.optimize.minimize(
        objective,
        np.append(l1, np.log(np.clip(l2, *L2_RANGE))),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * len(l1) + [tuple(np.log(L2_RANGE))] * len(l2),
        # Near the best penalties the loss has kinks, which a long line search only dwells on.
        options={"ftol": 2e-6, "maxls": 4},
    )


def _rescale(
    task_of: TaskOf, config: Config, moving: np.ndarray, attempt: Callable[..., Any]
) -> None:
    """Searches by rescaling, for training that stops short of the optimum and so has no gradient.

    If validation text would like a template's weights scaled down, its penalties go up, and the
    other way about. A trial that does worse is taken back, and the next step is shorter.
    """
    strengths, reach = strengths_of(config), 3.0
    best, scales = attempt(strengths, lambda c: _wanted_scales(task_of, c))
    while reach > 0.5:
        proposal = strengths * np.clip(scales, 0.5, 2) ** (-reach * moving)
        loss, new_scales = attempt(proposal, lambda c: _wanted_scales(task_of, c))
        if loss < best:
            best, strengths, scales = loss, proposal, new_scales
        else:
            reach /= 2


def _wanted_scales(task_of: TaskOf, config: Config) -> tuple[float, np.ndarray]:
    """Returns the validation loss, and the factors on the templates' weights that minimise it."""
    task = task_of(config)
    weights, size = _fitted_change(task), task.num_tokens("valid")
    validation = fitting.loss_of_change(task.with_plain_loss(), "valid")
    squares = task.feature_squares("valid")
    unit = (_sum_by_template(task, squares * weights**2 / size) + 1e-3) ** -0.5
    losses = []

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        factors = (1 + point * unit).astype(weights.dtype)[task.features.template]
        value, gradient, _ = validation(jax.device_put(weights * factors))
        losses.append(float(value) / size)
        return losses[-1], _sum_by_template(task, np.asarray(gradient) * weights) * unit / size

    start, options = np.zeros(len(unit)), {"maxfun": 10}
    found = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return losses[0], 1 + found.x * unit


def _fitted_change(task: Task) -> np.ndarray:
    """Returns how far a fit moves each weight from the penalty's centre."""
    weights = fitting.fit(task).weights["sparse"]
    return weights if task.center is None else weights - task.center


def _sum_by_template(task: Task, values: np.ndarray) -> np.ndarray:
    return np.bincount(task.features.template, values, len(task.features.templates))
