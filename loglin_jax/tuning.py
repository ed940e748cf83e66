"""Finding every template's penalties at once, on validation text."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from loglin_jax.config import Config
from loglin_jax.core import Penalty
from loglin_jax.core.curvature import DiagonalCurvature
from loglin_jax.optim.full_batch import Loss
from loglin_jax.training import Trainer

# The derivative is that of the optimum, so trials must get nearer to it than a plain run.
TRIAL_TOL = 1e-4
L2_RANGE = 1e-3, 1e3

# Does one trial, or recalls it: (its config, how to measure it) → (validation loss, a hint)
Measure = Callable[[Config], tuple[float, np.ndarray]]
Trial = Callable[[Config, Measure], tuple[float, np.ndarray]]


class _OutOfTrials(Exception):
    pass


def method_for(config: Config) -> str:
    return "rescaling" if config.optim.uses_batches() else "implicit differentiation"


def tune(trainer: Trainer, config: Config, trials: int, trial: Trial) -> Config:
    """The config with the lowest validation loss of at most `trials`."""
    tried: list[tuple[float, Config]] = []

    def attempt(strengths: np.ndarray, measure: Measure) -> tuple[float, np.ndarray]:
        if len(tried) == trials:
            raise _OutOfTrials
        candidate = with_strengths(config, strengths)
        loss, hint = trial(candidate, measure)
        tried.append((loss, candidate))
        return loss, hint

    search = _rescale if config.optim.uses_batches() else _follow_gradient
    with contextlib.suppress(_OutOfTrials):
        search(trainer, config, attempt)
    return min(tried, key=lambda pair: pair[0])[1]


def strengths_of(config: Config) -> np.ndarray:
    """[2, templates] the l1 and the l2 of each template."""
    return np.array(list(config.strengths().values())).T


def with_strengths(config: Config, strengths: np.ndarray) -> Config:
    """`reg` is set to 1, so that each multiplier is the penalty itself."""
    changes: dict[str, Any] = {"reg.l1": float(strengths[0].any()), "reg.l2": 1}
    for name, (l1, l2) in zip(config.features.templates, strengths.T, strict=True):
        changes[f"features.templates.{name}.l1"] = f"{l1:.4g}"
        changes[f"features.templates.{name}.l2"] = f"{l2:.4g}"
    return config.replace(changes)


def validation_gradient(trainer: Trainer, config: Config) -> tuple[float, np.ndarray]:
    """The validation loss per token at the optimum, and its [2, templates] slopes in l1 and l2.

    The non-zero weights satisfy ∇loss + l1 sign θ + l2 θ = 0. Differentiating that gives, with
    v = (Hessian + l2)⁻¹ ∇validation loss, the slopes −Σ v sign θ and −Σ v θ over each template.
    """
    exact = config.replace({"optim.tol": min(config.optim.tol, TRIAL_TOL)})
    weights = trainer.fit(exact).weights
    validation = trainer.problem.validation_loss()
    with jax.enable_x64(True):
        value, pull = map(np.asarray, validation.value_and_gradient(jax.device_put(weights)))
        v = _solve_hessian(trainer.problem.loss(), weights, trainer.penalty(config), pull)
    slopes = [_sum_by_template(trainer, config, -v * x) for x in (np.sign(weights), weights)]
    return float(value) / validation.num_examples, np.array(slopes) / validation.num_examples


def _follow_gradient(trainer: Trainer, config: Config, attempt: Callable[..., Any]) -> None:
    """L-BFGS-B over l1, which may reach zero, and the logarithm of l2, which may not."""
    l1, l2 = strengths_of(config)
    most_l1 = None if config.optim.name == "owlqn" else 0

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        l1, log_l2 = point.reshape(2, -1)
        strengths = np.array([l1, np.exp(log_l2)])
        loss, slopes = attempt(strengths, lambda c: validation_gradient(trainer, c))
        # In hundredths of a nat, where slopes are about as large as a good first step.
        return 100 * loss, 100 * np.append(slopes[0], slopes[1] * strengths[1])

    scipy.optimize.minimize(
        objective,
        np.append(l1, np.log(np.clip(l2, *L2_RANGE))),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, most_l1)] * len(l1) + [tuple(np.log(L2_RANGE))] * len(l2),
        # Near the best penalties the loss has kinks, which a long line search only dwells on.
        options={"ftol": 2e-6, "maxls": 4},
    )


def _solve_hessian(loss: Loss, weights: np.ndarray, penalty: Penalty, pull: np.ndarray) -> Any:
    """Conjugate gradients over the weights that L1 leaves free."""
    free = (weights != 0) | np.equal(penalty.l1, 0)
    gradient = loss.value_and_gradient(jax.device_put(weights))[1]
    stiffness = jax.device_put(np.where(free, penalty.l2, np.inf).astype(np.float64))

    def times_hessian(v: np.ndarray) -> np.ndarray:
        # A difference of gradients is accurate enough in float64, and works on both paths.
        step = 1e-6 / max(np.abs(v).max(), 1e-30)
        moved = loss.value_and_gradient(jax.device_put(weights + step * v))[1]
        return free * ((np.asarray(moved) - np.asarray(gradient)) / step + penalty.l2 * v)

    def precondition(v: np.ndarray) -> np.ndarray:
        return np.array(_precondition(loss.curvature, gradient, v, stiffness))

    hessian, inverse = (
        scipy.sparse.linalg.LinearOperator((len(pull),) * 2, product, dtype=float)
        for product in (times_hessian, precondition)
    )
    return scipy.sparse.linalg.cg(hessian, free * pull, M=inverse, rtol=1e-3, maxiter=50)[0]


@jax.jit
def _precondition(curvature: Any, gradient: jax.Array, v: jax.Array, stiffness: jax.Array) -> Any:
    return curvature.solver(gradient)(v, stiffness)


def _rescale(trainer: Trainer, config: Config, attempt: Callable[..., Any]) -> None:
    """For training that stops short of the optimum, where that derivative does not hold.

    If validation text would like a template's weights scaled down, its penalties go up, and the
    other way about. A trial that does worse is taken back, and the next step is shorter.
    """
    strengths, reach = strengths_of(config), 3.0
    best, scales = attempt(strengths, lambda c: _wanted_scales(trainer, c))
    while reach > 0.5:
        proposal = strengths * np.clip(scales, 0.5, 2) ** -reach
        loss, new_scales = attempt(proposal, lambda c: _wanted_scales(trainer, c))
        if loss < best:
            best, strengths, scales = loss, proposal, new_scales
        else:
            reach /= 2


def _wanted_scales(trainer: Trainer, config: Config) -> tuple[float, np.ndarray]:
    """The validation loss, and the factors on each template's weights that would lower it most."""
    weights, validation = trainer.fit(config).weights, trainer.problem.validation_loss()
    assert isinstance(validation.curvature, DiagonalCurvature)
    squares = (np.asarray(validation.curvature.diagonal) - 1) * weights**2 / validation.num_examples
    unit = (_sum_by_template(trainer, config, squares) + 1e-3) ** -0.5
    templates, sizes = _templates_of_spans(trainer, config)
    losses = []

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        factors = np.repeat((1 + point * unit)[templates].astype(weights.dtype), sizes)
        value, gradient = validation.value_and_gradient(jax.device_put(weights * factors))
        losses.append(float(value) / validation.num_examples)
        slopes = _sum_by_template(trainer, config, np.asarray(gradient) * weights)
        return losses[-1], slopes * unit / validation.num_examples

    start, options = np.zeros(len(unit)), {"maxfun": 10}
    found = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return losses[0], 1 + found.x * unit


def _templates_of_spans(trainer: Trainer, config: Config) -> tuple[list[int], list[int]]:
    names, spans = list(config.features.templates), trainer.problem.spans
    return [names.index(span.template) for span in spans], [span.size for span in spans]


def _sum_by_template(trainer: Trainer, config: Config, values: np.ndarray) -> np.ndarray:
    templates, sizes = _templates_of_spans(trainer, config)
    sums = [part.sum(dtype=np.float64) for part in np.split(values, np.cumsum(sizes)[:-1])]
    return np.bincount(templates, sums, len(config.features.templates))
