"""Finds the loss, the penalty and the optimiser that a config names, and binds their arguments."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from loglin_jax.core import group_norms
from loglin_jax.core.group_norms import Norm
from loglin_jax.core.penalty import Term
from loglin_jax.optim.muon import muon
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings import registry
from loglin_jax.settings.config import (
    BUILT_IN_OPTIMIZERS,
    STRUCTURED_PENALTIES,
    Config,
    DenseOptim,
    Loss,
    Optim,
    Reg,
)
from loglin_jax.settings.registry import Bound, Registered
from loglin_jax.training.tasks.weight_info import WeightInfo

DEFAULT_RATES = {"adagrad": 0.3, "adam": 0.03, "sgd": 1.0}
DENSE_RATES = {"muon": 0.015}
OPTAX_RATE = 0.01
SCHEDULES: dict[str, Callable[[int], optax.Schedule]] = {
    "constant": lambda steps: optax.constant_schedule(1.0),
    "linear": lambda steps: optax.linear_schedule(1.0, 0.0, steps),
    "cosine": lambda steps: optax.cosine_decay_schedule(1.0, steps),
}


def check_config(config: Config) -> None:
    """Refuses a loss, a penalty or an optimiser that cannot be used. It needs no data."""
    token_loss(config.loss)
    if config.reg.name:
        _bound_penalty(config.reg)
    if config.optim.name not in BUILT_IN_OPTIMIZERS:
        transformation(config.optim, steps=1000)


def token_loss(settings: Loss) -> Bound | None:
    """Returns the named loss as a function of log probabilities, or None for −ln p."""
    if not settings.name:
        return None
    label, function = f"loss {settings.name}", registry.find("loss", settings.name).function
    loss = registry.bind(label, function, 1, "loss", settings.args)
    # Tokens come in chunks of any size, so a loss that looked at its neighbours would vary.
    log_probs = jnp.asarray(np.linspace(-9, -0.1, 6))
    # With its answers in the checksum, no compilation outlives a change to it.
    answers = np.asarray(loss(log_probs)).tolist()
    loss = dataclasses.replace(loss, checksum=f"{loss.checksum} {answers}")
    whole, half = (np.asarray(jax.jit(loss)(x)) for x in (log_probs, log_probs[3:]))
    if whole.shape != log_probs.shape or not np.allclose(whole[3:], half, 1e-4, equal_nan=True):
        raise InputError(
            f"The {label} must give a loss for each token, from that token's log probability "
            "alone. Leave out any sum or mean."
        )
    return loss


def _sum_of_norms(groups: str, norm: Norm) -> Registered:
    def cost(weights: jax.Array, features: WeightInfo, strength: float = 1.0) -> jax.Array:
        return strength * group_norms.cost(weights, getattr(features, groups), norm)

    def prox(weights: jax.Array, features: WeightInfo, step: float, strength: float = 1.0) -> Any:
        return group_norms.prox(weights, getattr(features, groups), norm, step * strength)

    return Registered(cost, prox)


BUILT_IN_PENALTIES = {
    "group_lasso": _sum_of_norms("context_groups", "l2"),
    "tree_l2": _sum_of_norms("suffix_groups", "l2"),
    "tree_linf": _sum_of_norms("suffix_groups", "linf"),
}


def penalty_term(settings: Reg, features: WeightInfo) -> Term | None:
    """Returns the term that `reg.name` adds to L1 and L2, if it names one."""
    if not settings.name:
        return None
    bound_cost, bound_prox = _bound_penalty(settings)

    def cost(weights: jax.Array, **changes: Any) -> jax.Array:
        value = bound_cost(features.without_gaps(weights), features, **changes)
        if value is None or isinstance(value, tuple | list | dict) or jnp.shape(value):
            raise InputError(f"The {bound_cost.label} must give one number. Sum over the weights.")
        return jnp.asarray(value, weights.dtype)

    def prox(weights: jax.Array, step: float) -> jax.Array:
        assert bound_prox
        moved = bound_prox(weights, features, step)
        if jnp.shape(moved) != weights.shape:
            raise InputError(f"The prox of the {bound_cost.label} must give all the weights.")
        return features.without_gaps(jnp.asarray(moved, weights.dtype))

    return Term(cost, bound_prox and prox, convex=settings.name in STRUCTURED_PENALTIES)


def _bound_penalty(settings: Reg) -> tuple[Bound, Bound | None]:
    """Returns the named penalty's cost and any proximal step, with the config's arguments."""
    name = str(settings.name)
    found = BUILT_IN_PENALTIES.get(name) or registry.find("penalty", name, STRUCTURED_PENALTIES)
    cost = registry.bind(f"penalty {name}", found.function, 2, "reg", settings.args)
    for taken in {"l1", "l2"} & inspect.signature(found.function).parameters.keys():
        raise InputError(f"The penalty {name} has an argument {taken}, as reg has. Rename it.")
    if name in STRUCTURED_PENALTIES and not 0 <= settings.args.get("strength", 1) <= 1e12:
        raise InputError(
            f"reg.args.strength must be from 0 to 1e12, not {settings.args['strength']}."
        )
    if not found.prox:
        return cost, None
    # The prox gets the cost's defaults too, so that the two cannot differ in a strength.
    args = _defaults(found.function) | dict(cost.arguments)
    return cost, registry.bind(f"prox of the penalty {name}", found.prox, 3, "reg", args)


def has_corners(settings: Reg) -> bool:
    """Returns whether the named penalty has a proximal step, which says that it is not smooth."""
    return bool(settings.name and _bound_penalty(settings)[1])


def penalty_arguments(settings: Reg) -> dict[str, Any]:
    """Returns the named penalty's arguments, with the defaults of those that the config lacks."""
    if not settings.name:
        return {}
    cost = _bound_penalty(settings)[0]
    return _defaults(cost.function) | dict(cost.arguments)


def _defaults(cost: Callable[..., Any]) -> dict[str, Any]:
    parameters = list(inspect.signature(cost).parameters.values())[2:]
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def rates(settings: Optim | DenseOptim, steps: int) -> optax.Schedule:
    """Returns the learning rate at each step."""
    defaults = DEFAULT_RATES if isinstance(settings, Optim) else DENSE_RATES
    first = settings.rate or defaults.get(settings.name, OPTAX_RATE)
    return lambda step: first * SCHEDULES[settings.schedule](steps)(step)


def transformation(settings: Optim | DenseOptim, steps: int) -> optax.GradientTransformation:
    """Returns the user's optimiser of that name, or else optax's."""
    name, label = settings.name, f"optimizer {settings.name}"
    section, moved, known = settings.section, "sparse", _optax_optimizers()
    if isinstance(settings, DenseOptim):
        moved, known = "dense", known | {"muon": muon}
    from_optax = known.get(name.removeprefix("optax."))
    if from_optax and name not in registry.names("optimizer"):
        made = registry.bind(label, from_optax, 1, section, settings.args)(rates(settings, steps))
    else:
        if name in BUILT_IN_OPTIMIZERS:
            raise InputError(
                f"{name} cannot train a dense term. Set {section}.name to muon or adamw."
            )
        others = [*BUILT_IN_OPTIMIZERS, *known] if moved == "sparse" else known
        function = registry.find("optimizer", name, others).function
        if (settings.rate, settings.schedule) != (Optim.rate, Optim.schedule):
            raise InputError(
                f"The {label} sets its own rate, so {section}.rate and {section}.schedule would "
                f"do nothing. Give it an argument, and set that under {section}.args."
            )
        made = registry.bind(label, function, 1, section, settings.args)(steps)
    if not isinstance(made, optax.GradientTransformation):
        raise InputError(f"The {label} must give an optax transformation, such as optax.sgd(0.1).")

    def one_step(params: Any) -> Any:
        solver = optax.with_extra_args_support(made)
        return solver.update(params, solver.init(params), params, value=params[moved].sum())

    try:
        jax.eval_shape(one_step, {moved: np.ones(4, np.float32)})
    except Exception as error:  # the user's own code, or a transformation that needs more
        cause = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
        raise InputError(
            f"The {label} cannot take a step from a batch's gradient and value ({cause}). "
            + ("For a line search, set optim.name to owlqn." if moved == "sparse" else "Try adamw.")
        ) from error
    return made


@functools.cache
def _optax_optimizers() -> dict[str, Callable[..., Any]]:
    def takes_a_rate(function: Any) -> bool:
        return list(inspect.signature(function).parameters)[:1] == ["learning_rate"]

    functions = inspect.getmembers(optax, inspect.isfunction)
    return {k: f for k, f in functions if takes_a_rate(f) and not k.startswith("scale")}
