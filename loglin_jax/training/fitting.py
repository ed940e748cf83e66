"""Fits a task's params, by choosing the algorithm and handing it what it uses.

The algorithms find the change δ from the penalty's centre θ₀: they minimise loss(θ₀ + δ) + R(δ).
The centre is zero, unless a model is adapted.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty
from loglin_jax.optim import stopping, updates
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.full_batch import Evaluate, FullBatch, plus_smooth_cost
from loglin_jax.optim.loop import Algorithm, Loop, StopRule, run_together
from loglin_jax.optim.minibatch import Minibatch
from loglin_jax.optim.proximal import proximal
from loglin_jax.optim.records import Fit, OnStep
from loglin_jax.optim.splitting import Splitting
from loglin_jax.optim.steepest import steepest
from loglin_jax.runtime import devices
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import BUILT_IN_OPTIMIZERS
from loglin_jax.training.tasks import named_functions
from loglin_jax.training.tasks.task import Task


def fit(
    task: Task,
    on_step: OnStep | None = None,
    checkpoints: Checkpoints | None = None,
    start: Params | None = None,
    epochs: int | None = None,
) -> Fit:
    """Minimises the task's J, and returns the outcome, whose `weights` are the params that moved.

    Where a fit ends depends a little on where it starts, so only a search gives a `start`.
    Minibatches stop after so many `epochs`, with the rates of a fit that runs all `optim.epochs`.
    """
    task.memory().check(len(task.features))

    def descend(weights: Any, limit: int | None, on_step: OnStep | None) -> Fit:
        begin = start if weights is None else {"sparse": weights}
        return _loop(task, on_step, checkpoints, begin, limit).run()

    if task.optim.uses_batches():
        return _outcome(task, descend(None, epochs, on_step))
    return _outcome(task, task.minimise(descend, solver_penalty(task), on_step))


def fit_together(runs: Sequence[tuple[Task, OnStep, Checkpoints]]) -> list[Fit | None]:
    """Returns what `fit` would for each, or None if it diverges, making each batch only once."""
    runs[0][0].memory().check(len(runs[0][0].features))
    fits = run_together([_loop(*run) for run in runs])
    return [found and _outcome(task, found) for (task, *_), found in zip(runs, fits, strict=True)]


def loss_of_change(task: Task, split: str) -> Evaluate:
    """Returns the split's summed loss, as a function of the weights' change from the centre."""
    center = task.center
    return lambda x: task.tangent({"sparse": x if center is None else x + center}, split)


def solver_penalty(task: Task) -> Penalty:
    """Returns the penalty in float32, and within its range, so that a tiny one is still one."""
    exact = task.regulariser()
    l1, l2 = (np.where(x > 0, np.clip(x, 1e-30, 1e24), 0) for x in exact[:2])
    return exact._replace(l1=l1.astype(np.float32), l2=l2.astype(np.float32))


def _loop(
    task: Task,
    on_step: OnStep | None,
    checkpoints: Checkpoints | None,
    start: Params | None = None,
    limit: int | None = None,
) -> Loop:
    """Returns the task's fit, about to begin. The `limit` is its most epochs, or else steps."""
    settings, start = task.optim, start or task.start
    if task.config.reg.sign and "sparse" in start:
        start = {"sparse": task.regulariser().within_sign(start["sparse"])}
    if task.center is not None or settings.name == "steepest":
        start = jax.tree.map(np.zeros_like, start)
    with jax.enable_x64(not settings.uses_batches()):
        if settings.uses_batches():
            algorithm, stop = _minibatch(task, limit or settings.epochs)
            return Loop(algorithm, start, stop, on_step, checkpoints)
        algorithm, stop = _full_batch(task, limit)  # whose solvers work on one vector
        return Loop(algorithm, start["sparse"], stop, on_step, checkpoints)


def _outcome(task: Task, found: Fit) -> Fit:
    """Returns the fit with the params that its change from the centre stands for."""
    if found.stop_reason == "no_minimum" and not found.runaway and _is_at_rest(task, found.weights):
        found = dataclasses.replace(found, stop_reason="settled")
    params = found.weights if task.optim.uses_batches() else {"sparse": found.weights}
    if task.center is not None:
        params = {"sparse": params["sparse"] + task.center}
    return dataclasses.replace(found, weights=params)


def _is_at_rest(task: Task, change: np.ndarray) -> bool:
    """Returns whether Newton's step would hardly move the weights, which then have a limit."""
    from loglin_jax.optim import newton  # it imports SciPy's solvers

    loss, penalty = loss_of_change(task, "train"), solver_penalty(task).per_weight()
    with jax.enable_x64(True):
        gradient = np.asarray(loss(jax.device_put(change)).gradient)
        step, is_exact = newton.solve_hessian(loss, change, penalty, gradient)
    return is_exact and np.abs(step).max() < 0.1


def _full_batch(task: Task, max_steps: int | None) -> tuple[Algorithm, StopRule]:
    settings, penalty = task.config.optim, solver_penalty(task)
    if not devices.has_float64():
        raise InputError(
            f"{settings.name} needs float64, which a TPU lacks. Set optim.name to adagrad, or set "
            "JAX_PLATFORMS=cpu in the environment."
        )
    evaluate, term = loss_of_change(task, "train"), penalty.term
    if term and not term.prox:
        _refuse_corners(task, term.cost)
        evaluate = plus_smooth_cost(evaluate, term.cost, len(task.features))
    max_steps = settings.max_steps if max_steps is None else max_steps
    convex = not task.token_loss and (not term or term.convex)
    solver = steepest() if settings.name == "steepest" else task.solver(convex)
    strengths = jax.device_put(penalty.per_weight())
    plain = FullBatch(evaluate, task.num_tokens(), strengths, solver, settings.tol, convex)
    if not (term and term.prox):
        return plain, plain.stop_rule(max_steps)
    if settings.name == "steepest":
        raise InputError(f"steepest cannot handle {task.config.reg.name}. Use owlqn.")
    splitting = Splitting(plain, term)
    return splitting, splitting.stop_rule(max_steps)


def _minibatch(task: Task, epochs: int) -> tuple[Algorithm, StopRule]:
    settings, penalty, steps = task.optim, solver_penalty(task), task.steps_in_epoch()
    center = None if task.center is None else devices.replicated(task.center.astype(np.float32))

    def shifted(change: Params) -> Params:
        return change if center is None else {"sparse": center + change["sparse"]}

    def valid_perplexity(change: Params) -> float:
        return task.perplexity(shifted(change), "valid")

    algorithm = Minibatch(
        epoch=task.epoch,
        empty_totals=task.empty_totals,
        add_gradient=lambda totals, x, pieces: task.add_gradient(totals, shifted(x), pieces),
        valid_perplexity=valid_perplexity if "valid" in task.corpus.held_out else None,
        penalty=penalty,
        update=_update(task, penalty),
        num_examples=task.num_tokens(),
        steps_in_epoch=steps,
        last_step=steps * epochs,
        keep_best=bool(settings.patience),
        rate_key=f"{settings.section}.rate",
    )
    return algorithm, stopping.after_epochs(epochs, settings.patience)


def _update(task: Task, penalty: Penalty) -> updates.Update:
    settings, size, steps = task.optim, task.num_tokens(), task.steps_in_epoch()
    total = settings.epochs * steps
    if settings.name not in BUILT_IN_OPTIMIZERS:
        return updates.optax_update(named_functions.transformation(settings, total), penalty, size)
    rates = np.ones(total) * np.asarray(named_functions.rates(settings, total)(np.arange(total)))
    if settings.name == "sgd":
        rates /= size / steps  # its rate is for the mean gradient
    return updates.proximal_update(proximal(settings.name), penalty, rates, size)


def _refuse_corners(task: Task, cost: Callable[..., Any]) -> None:
    slope, nearly_zero = jax.grad(cost), jnp.full(len(task.features), 1e-12)
    has_corner = jnp.max(slope(nearly_zero) - slope(-nearly_zero)) > 1e-3
    if has_corner and not task.config.data.has_old_rules():
        raise InputError(
            f"The penalty {task.config.reg.name} has a corner at zero, where a gradient cannot "
            "find the minimum or leave exact zeros. Give it a prox."
        )
