"""From a task to its fitted weights: choosing the algorithm, and handing it what it uses.

The algorithms find the change δ from the penalty's centre θ₀: they minimise loss(θ₀ + δ) + R(δ).
The centre is zero, unless a model is adapted.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.losses import TokenLoss
from loglin_jax.core.penalty import Strengths
from loglin_jax.optim import loop, stopping, updates
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.optim.full_batch import Evaluate, FullBatch, plus_smooth_cost
from loglin_jax.optim.loop import Algorithm, StopRule
from loglin_jax.optim.minibatch import Minibatch
from loglin_jax.optim.proximal import proximal
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.optim.records import Fit, OnStep
from loglin_jax.optim.splitting import Splitting
from loglin_jax.optim.steepest import steepest
from loglin_jax.runtime import devices
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import BUILT_IN_OPTIMIZERS, Optim
from loglin_jax.training import memory, named_functions
from loglin_jax.training.nested_corpus import NestedCorpus
from loglin_jax.training.task import Task


def fit(
    task: Task,
    on_step: OnStep | None = None,
    checkpoints: Checkpoints | None = None,
    start: np.ndarray | None = None,
    epochs: int | None = None,
) -> Fit:
    """Its weights, and any `start`, are the change from the centre.

    Where a fit ends depends a little on where it starts, so a run's own fit is given no `start`.
    Minibatches stop after so many `epochs`, with the rates of a fit that runs all `optim.epochs`.
    """
    config, settings = task.config, task.config.optim
    memory.check_fit(config, task.indexed.corpus.size, len(task.features))
    if not (settings.uses_batches() or devices.has_float64()):
        raise InputError(
            f"{settings.name} needs float64, which a TPU lacks. Set optim.name to adagrad, or set "
            "JAX_PLATFORMS=cpu in the environment."
        )
    if start is None:
        from_zero = config.reg.center or settings.name == "steepest"
        start = np.zeros_like(task.indexed.start) if from_zero else task.indexed.start
    with jax.enable_x64(not settings.uses_batches()):
        algorithm, stop = (
            _minibatch(task, epochs or settings.epochs)
            if settings.uses_batches()
            else _full_batch(task)
        )
        return loop.run(algorithm, start, stop, on_step, checkpoints)


def uncentred(task: Task, change: Any) -> Any:
    """The weights that a change from the centre stands for."""
    return change + task.indexed.start if task.config.reg.center else change


def loss_of_change(task: Task, split: str, token_loss: TokenLoss = None) -> Evaluate:
    return lambda change: task.indexed.tangent(uncentred(task, change), split, token_loss)


def solver_strengths(task: Task) -> Strengths:
    """In float32, and kept within its range, so that a tiny penalty does not become none."""
    exact = task.strengths()
    l1, l2 = (np.where(x > 0, np.clip(x, 1e-30, 1e24), 0) for x in (exact.l1, exact.l2))
    return dataclasses.replace(exact, l1=l1.astype(np.float32), l2=l2.astype(np.float32))


def _full_batch(task: Task) -> tuple[Algorithm, StopRule]:
    settings, extra = task.config.optim, task.extra_penalty
    evaluate = loss_of_change(task, "train", task.token_loss)
    if extra and not extra.prox:
        _refuse_corners(task, extra.cost)
        evaluate = plus_smooth_cost(evaluate, extra.cost, len(task.features))
    convex = not task.token_loss and (not extra or extra.convex)
    if settings.name == "steepest":
        if extra and extra.prox:
            raise InputError(f"steepest cannot handle {task.config.reg.name}. Use owlqn.")
        solver = steepest()
    elif not isinstance(task.indexed, NestedCorpus):
        solver = owlqn()
    elif convex:
        # The preconditioner is near enough to the Hessian to need little correction. Weights are
        # exponents, so it says nothing about steps much longer than 1.
        solver = owlqn(1, rescale=False, max_change=2)
    else:
        solver = owlqn(max_change=2)
    penalty = jax.device_put(solver_strengths(task).per_weight())
    plain = FullBatch(evaluate, task.num_tokens(), penalty, solver, settings.tol, convex)
    if extra and extra.prox:
        splitting = Splitting(plain, extra)
        return splitting, splitting.stop_rule(settings.max_steps)
    return plain, plain.stop_rule(settings.max_steps)


def _minibatch(task: Task, epochs: int) -> tuple[Algorithm, StopRule]:
    from loglin_jax.training.general_corpus import GeneralCorpus

    indexed, settings, size = task.indexed, task.config.optim, task.num_tokens()
    assert isinstance(indexed, GeneralCorpus)
    steps = steps_in_epoch(settings, indexed.corpus.size)
    shifted: Callable[[jax.Array], jax.Array] = lambda change: change  # noqa: E731
    if task.config.reg.center:
        shifted = devices.replicated(indexed.start.astype(np.float32)).__add__

    def valid_perplexity(change: jax.Array) -> float:
        return indexed.perplexity(shifted(change), "valid")

    algorithm = Minibatch(
        epoch=indexed.epochs(steps, task.config.seed),
        add_gradient=lambda totals, change, rounds: indexed.add_gradient(
            totals, shifted(change), rounds, task.token_loss
        ),
        valid_perplexity=valid_perplexity if indexed.corpus.validation else None,
        cost=lambda change: task.penalty({"sparse": shifted(change)}),
        update=_update(settings, solver_strengths(task), steps, size),
        extra=task.extra_penalty,
        num_examples=size,
        steps_in_epoch=steps,
        keep_best=bool(settings.patience),
        last_step=steps * epochs,
    )
    return algorithm, stopping.after_epochs(epochs, settings.patience)


def steps_in_epoch(settings: Optim, num_tokens: int) -> int:
    """Every step touches every weight, so by default an epoch has about a hundred."""
    size = settings.batch_size or int(np.clip(num_tokens // 100, 32, 65536))
    return max(round(num_tokens / size), 1)


def _update(settings: Optim, strengths: Strengths, steps: int, num_tokens: float) -> updates.Update:
    """`steps` are those of one epoch."""
    total = settings.epochs * steps
    if settings.name not in BUILT_IN_OPTIMIZERS:
        return updates.whole_update(
            named_functions.transformation(settings, total), strengths, num_tokens
        )
    rates = np.ones(total) * np.asarray(named_functions.rates(settings, total)(np.arange(total)))
    if settings.name == "sgd":
        rates /= num_tokens / steps  # its rate is for the mean gradient
    return updates.proximal_update(proximal(settings.name), strengths, rates, num_tokens)


def _refuse_corners(task: Task, cost: Callable[..., Any]) -> None:
    slope, nearly_zero = jax.grad(cost), jnp.full(len(task.features), 1e-12)
    has_corner = jnp.max(slope(nearly_zero) - slope(-nearly_zero)) > 1e-3
    if has_corner and not task.config.data.has_old_rules():
        raise InputError(
            f"The penalty {task.config.reg.name} has a corner at zero, where a gradient cannot "
            "find the minimum or leave exact zeros. Give it a prox."
        )
