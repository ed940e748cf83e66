"""Fits n-grams with L2 until J is at most a target, with our solver, SciPy's or optax's.

Every solver gets our index, our gradient and our start from Kneser-Ney. "Our scaling" divides each
weight by √(count + l2), which is the part of our preconditioner that any solver can use.
"""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import jax
import optax
from loglin_jax.experiments.process import prepare_process

from loglin_jax.core import nested
from loglin_jax.settings.config import Config
from loglin_jax.training import fitting
from loglin_jax.training.pipeline import prepare


class _Over(Exception):
    pass


def _task(config: dict[str, Any]) -> Any:
    prepare_process()
    return prepare(Config.from_dict(config))


def optimum(config: dict[str, Any]) -> dict[str, Any]:
    return {"objective": fitting.fit(_task(config)).objective}


def fit(
    config: dict[str, Any], solver: str, scaled: bool, target: float, patience: float
) -> dict[str, Any]:
    began, seen = time.perf_counter(), []
    task = _task(config)

    def report(objective: float) -> None:
        seen.append(float(objective))
        if objective <= target or time.perf_counter() - began > patience:
            raise _Over

    with contextlib.suppress(_Over), jax.enable_x64(True):
        if solver == "ours":
            fitting.fit(task, lambda step: report(step.objective))
        else:
            _generic(task, task.config.reg.l2, solver, scaled, report)
    quality = f"J = {min(seen):.6f} after {len(seen)} steps"
    return {"reached": min(seen) <= target, "quality": quality}


def _generic(
    task: Any, l2: float, solver: str, scaled: bool, report: Callable[[float], None]
) -> None:
    tree, tokens = task.tree("train"), task.num_tokens()
    scale = jax.device_put((tree.ngram_count.astype(float) + l2) ** (-0.5 if scaled else 0.0))

    @jax.jit
    def value_and_gradient(point: Any, scale: jax.Array, tree: nested.Tree) -> Any:
        weights = point * scale
        loss, gradient = nested.loss_and_gradient(weights, tree)
        return loss + l2 * weights @ weights / 2, (gradient + l2 * weights) * scale

    point = task.start["sparse"] / scale
    if solver == "scipy":
        import scipy.optimize

        scipy.optimize.minimize(
            lambda x: jax.device_get(value_and_gradient(x, scale, tree)),
            point,
            jac=True,
            method="L-BFGS-B",
            callback=lambda intermediate_result: report(intermediate_result.fun / tokens),
            options={"ftol": 0, "gtol": 0, "maxiter": 10**6, "maxfun": 10**6},
        )
        return
    lbfgs = optax.lbfgs()

    def step(point: Any, state: Any, scale: jax.Array, tree: nested.Tree) -> Any:
        value = jax.custom_vjp(lambda x: value_and_gradient(x, scale, tree)[0])
        value.defvjp(lambda x: value_and_gradient(x, scale, tree), lambda slope, g: (g * slope,))
        here, slope = optax.value_and_grad_from_state(value)(point, state=state)
        updates, state = lbfgs.update(slope, state, point, value=here, grad=slope, value_fn=value)
        return point + updates, state

    compiled, state = jax.jit(step, donate_argnums=(0, 1)), jax.jit(lbfgs.init)(point)
    while True:
        point, state = compiled(point, state, scale, tree)
        report(optax.tree.get(state, "value") / tokens)
