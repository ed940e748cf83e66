"""Finds the numbers of a penalty that are best on validation data."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from loglin_jax.core.params import Params
from loglin_jax.optim import newton
from loglin_jax.optim.full_batch import plus_smooth_cost
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.training import fitting, strengths
from loglin_jax.training.strengths import ARGUMENTS, RULE, TEMPLATES
from loglin_jax.training.tasks import named_functions
from loglin_jax.training.tasks.task import Task

# A trial's figure is that of the optimum, so it must get nearer to that than a plain run.
TRIAL_TOL = 1e-4
L2_RANGE = 1e-3, 1e3
LARGEST_FACTOR = 1e6  # by which any other number may grow or shrink

# Gives the validation loss of a task's fit, and a hint of where to go next.
Measure = Callable[[Task], tuple[float, np.ndarray]]
# Measures a config, or recalls that. Nothing is indexed until a trial has to be done.
Trial = Callable[[Config, Measure], tuple[float, np.ndarray]]
Attempt = Callable[[np.ndarray, Measure], tuple[float, np.ndarray]]


class _OutOfTrials(Exception):
    pass


class Search(NamedTuple):
    """Holds the keys that a search sees, with their values, and which of them it moves."""

    keys: list[str]  # the templates' strengths, and then any others that move
    start: np.ndarray
    groups: list[list[str]]  # the keys that each of the user's names stands for
    method: str
    longest_step: float  # of the first that follows the slopes

    @classmethod
    def of(cls, config: Config, names: Sequence[str]) -> "Search":
        groups, numbers = strengths.movable(config, names), strengths.of_config(config)
        others = {key for group in groups for key in group if not key.startswith(TEMPLATES)}
        keys = [key for key in numbers if key.startswith(TEMPLATES) or key in others]
        if config.optim.uses_batches():
            method = "a trust region" if others else "rescaling"
        elif named_functions.has_corners(config.reg):
            method = "a trust region"
        else:
            method = "implicit differentiation"
        longest_step = np.inf if config.data.has_old_rules() else 1.0  # so that old trials recur
        return cls(keys, np.array([numbers[x] for x in keys], float), groups, method, longest_step)

    @property
    def moving(self) -> list[str]:
        return [key for key in self.keys if any(key in group for group in self.groups)]

    def among(self, keys: Sequence[str]) -> np.ndarray:
        """Returns a mask over the search's keys that marks these."""
        return np.isin(self.keys, keys)


def tune(config: Config, search: Search, trials: int, trial: Trial) -> Config:
    """Returns the config with the lowest validation loss among at most `trials`."""
    tried: list[tuple[float, Config]] = []

    def attempt(values: np.ndarray, measure: Measure) -> tuple[float, np.ndarray]:
        if len(tried) == trials:
            raise _OutOfTrials
        rounded = {key: float(f"{x:.4g}") for key, x in zip(search.keys, values, strict=True)}
        candidate = strengths.with_numbers(config, {key: rounded[key] for key in search.moving})
        loss, hint = trial(candidate, measure)
        tried.append((loss, candidate))
        return loss, hint

    with contextlib.suppress(_OutOfTrials):
        METHODS[search.method](search, attempt)
    return min(tried, key=lambda pair: pair[0])[1]


def validation_slopes(
    task: Task, keys: Sequence[str], start: Params | None = None, rtol: float = 1e-3
) -> tuple[float, np.ndarray, Params]:
    """Returns the optimum's validation loss per token, its slope along each key, and its params.

    At the optimum θ, the loss L and the penalty R have ∇L + ∇R = 0 for the weights that are free.
    With v = (∇²L + ∇²R)⁻¹ ∇validation loss, the slope along a number λ is then −∂(v·∇R)/∂λ.
    """
    params, change = _fit(task, start)
    penalty, loss = fitting.solver_penalty(task), fitting.loss_of_change(task, "train")
    numbers, size = strengths.of_config(task.config), task.num_tokens("valid")
    with jax.enable_x64(True):
        if penalty.term:
            loss = plus_smooth_cost(loss, penalty.term.cost, len(change))
        weights = jax.device_put(change)
        value, gradient, _ = fitting.loss_of_change(task.with_plain_loss(), "valid")(weights)
        v, _ = newton.solve_hessian(loss, change, penalty.per_weight(), np.asarray(gradient), rtol)

        def pull(values: jax.Array) -> jax.Array:
            changes = dict(zip(keys, jnp.unstack(values), strict=True))
            return jax.jvp(task.regulariser(changes).cost, (weights,), (v,))[1]

        try:
            slopes = -np.asarray(jax.grad(pull)(jnp.array([numbers[key] for key in keys], float)))
        except InputError as error:
            raise InputError(f"{error} Its slopes need jax.numpy, and not NumPy or math.") from None
    if not np.isfinite(slopes).all():
        raise InputError(
            f"The penalty has no finite slope along {keys[np.isfinite(slopes).argmin()]}. "
            "Leave that out, by naming the others in --penalties, and sweep it."
        )
    return float(value) / size, slopes / size, params


def _follow_slopes(search: Search, attempt: Attempt) -> None:
    """Runs L-BFGS-B. It moves an l1 and the rule's numbers by sums, and the others by factors."""
    moving, keys = search.among(search.moving), search.moving
    start = search.start[moving]
    is_l1, is_l2 = (
        np.array([key.startswith(TEMPLATES) and key.endswith(kind) for key in keys])
        for kind in (".l1", ".l2")
    )
    is_argument = np.char.startswith(keys, ARGUMENTS)
    by_factors, unit = is_l2 | is_argument, np.where(is_argument, start, 1)
    scales: list[float] = []

    def slopes_of(task: Task) -> tuple[float, np.ndarray]:
        slopes = np.zeros(len(moving))
        loss, slopes[moving], _ = validation_slopes(task, keys)
        return loss, slopes

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        values = search.start.copy()
        values[moving] = np.where(by_factors, unit * np.exp(point * by_factors), point)
        loss, slopes = attempt(values, slopes_of)
        slopes = slopes[moving] * np.where(by_factors, values[moving], 1)
        # In hundredths of a nat, slopes are about as large as a good first step, unless it is long.
        scales.append(min(100, search.longest_step / max(np.abs(slopes).max(), 1e-9)))
        return scales[0] * loss, scales[0] * slopes

    reach, kinds = np.log(LARGEST_FACTOR), [is_l1, is_l2, is_argument]
    scipy.optimize.minimize(
        objective,
        np.select(kinds, [start, np.log(np.clip(start, *L2_RANGE)), 0], start),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(
            np.select(kinds, [0, np.log(L2_RANGE[0]), -reach], -np.inf),
            np.select(kinds, [np.inf, np.log(L2_RANGE[1]), reach], np.inf),
        ),
        # Near the best penalties the loss has kinks, which a long line search only dwells on.
        options={"ftol": 2e-6, "maxls": 4},
    )


def _trust_region(search: Search, attempt: Attempt) -> None:
    """Runs COBYQA (Ragonneau and Zhang 2022), which needs no slopes but suits only a few numbers.

    So the templates' strengths that one name stands for move together, by one factor.
    """
    together = [group for group in search.groups if group[0].startswith(TEMPLATES)]
    apart = [[key] for key in search.moving if not key.startswith(TEMPLATES)]
    directions = np.array(list(map(search.among, itertools.chain(together, apart))), float)
    is_rule, reach = np.char.startswith(search.keys, RULE), np.log(LARGEST_FACTOR)

    def measure(task: Task) -> tuple[float, np.ndarray]:
        return float(np.log(task.perplexity(_fit(task)[0], "valid"))), np.zeros(0)

    def objective(point: np.ndarray) -> float:
        step = np.clip(point @ directions, -reach, reach)
        values = np.where(is_rule, search.start + step, search.start * np.exp(step))
        return 100 * attempt(values, measure)[0]

    options = {"initial_tr_radius": 0.7, "final_tr_radius": 0.02}
    scipy.optimize.minimize(objective, np.zeros(len(directions)), method="COBYQA", options=options)


def _rescale(search: Search, attempt: Attempt) -> None:
    """Searches by rescaling, for training that stops short of the optimum and so has no gradient.

    If validation text would like a template's weights scaled down, its penalties go up, and the
    other way about. A trial that does worse is taken back, and the next step is shorter.
    """
    values, reach, moving = search.start, 3.0, search.among(search.moving)
    best, scales = attempt(values, _wanted_scales)
    while reach > 0.5:
        proposal = values * np.tile(np.clip(scales, 0.5, 2), 2) ** (-reach * moving)
        loss, new_scales = attempt(proposal, _wanted_scales)
        if loss < best:
            best, values, scales = loss, proposal, new_scales
        else:
            reach /= 2


def _wanted_scales(task: Task) -> tuple[float, np.ndarray]:
    """Returns the validation loss, and the factors on the templates' weights that minimise it."""
    weights, size = _fit(task)[1], task.num_tokens("valid")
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


def _fit(task: Task, start: Params | None = None) -> tuple[Params, np.ndarray]:
    """Returns the params of a trial's fit, and how far their weights are from the centre."""
    exact = task.with_changes({"optim.tol": min(task.config.optim.tol, TRIAL_TOL)})
    params = fitting.fit(exact, start=start).weights
    return params, params["sparse"] if task.center is None else params["sparse"] - task.center


def _sum_by_template(task: Task, values: np.ndarray) -> np.ndarray:
    return np.bincount(task.features.template, values, len(task.features.templates))


METHODS: dict[str, Callable[[Search, Attempt], Any]] = {
    "implicit differentiation": _follow_slopes,
    "a trust region": _trust_region,
    "rescaling": _rescale,
}
