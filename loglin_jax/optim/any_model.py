"""Fitting a log-linear model of the user's own, from its examples."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core.curvature import DiagonalCurvature
from loglin_jax.core.definition import Examples, total_loss
from loglin_jax.core.penalty import Penalty, term_of
from loglin_jax.optim import loop
from loglin_jax.optim.dual_ascent import ascend
from loglin_jax.optim.full_batch import FullBatch, Tangent, plus_smooth_cost
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.optim.records import Fit, Step
from loglin_jax.runtime.errors import InputError


def fit(
    examples: Examples,
    num_features: int,
    penalty: Penalty,
    *,
    tol: float = 1e-6,
    max_steps: int = 1000,
) -> Fit:
    """The weights that minimise `core.objective`, to within `tol`, found in float64.

    With an l2 on every weight, dual ascent goes first. If it stalls, OWL-QN carries on.
    A subclass of `Penalty` may add a smooth cost of its own, but then nothing is proven.
    """
    if not (tol >= 0 and max_steps >= 0):
        raise InputError("Give tol and max_steps as numbers that are not negative.")
    examples, term = _in_working_types(examples), term_of(penalty)
    penalty = Penalty(np.asarray(penalty.l1, np.float64), np.asarray(penalty.l2, np.float64))
    _check_penalty(penalty, num_features)
    _check_examples(examples, num_features)
    start, earlier = np.zeros(num_features), [Step(0, 0, np.inf)]
    with jax.enable_x64(True):
        examples = jax.device_put(examples)
        if np.all(penalty.l2) and not term:
            first = ascend(examples, num_features, jax.device_put(penalty), tol, max_steps)
            if first.stop_reason != "stalled":
                return first
            start, earlier = first.weights, first.curve
        curvature = DiagonalCurvature(_typical_curvature(examples, num_features))

        def loss(weights: jax.Array) -> Tangent:
            value, gradient = _loss_and_gradient(weights, examples)
            return Tangent(value, gradient, curvature)

        evaluate = plus_smooth_cost(loss, term.cost, num_features) if term else loss
        size, (done, seconds) = len(examples.observed), earlier[-1][:2]
        algorithm = FullBatch(evaluate, size, jax.device_put(penalty), owlqn(), tol, not term)
        rest = loop.Loop(algorithm, start, algorithm.stop_rule(max_steps - done)).run()
    later = [Step(done + step[0], seconds + step[1], *step[2:]) for step in rest.curve]
    return dataclasses.replace(rest, curve=earlier[:-1] + later)


def _in_working_types(examples: Examples) -> Examples:
    """Sums and squares in a narrow type would be rounded, or wrap round."""
    indices, observed = np.asarray(examples.indices), np.asarray(examples.observed)
    if not indices.size:
        raise InputError("Give at least one example, with at least one output and one slot.")
    if indices.dtype.kind not in "iu" or observed.dtype.kind not in "iub":
        raise InputError("Give indices and observed as integers.")
    values, offsets = (None if x is None else np.asarray(x, np.float64) for x in examples[2:])
    return Examples(indices, observed.astype(np.int64), values, offsets)


def _check_penalty(penalty: Penalty, num_features: int) -> None:
    if not all(np.all(np.isfinite(x) & np.greater_equal(x, 0)) for x in penalty[:2]):
        raise InputError("Penalties must be finite and not negative.")
    if any(np.shape(x) not in ((), (num_features,)) for x in penalty[:2]):
        raise InputError(f"Give each penalty as one number, or as {num_features}: one a weight.")


def _check_examples(examples: Examples, num_features: int) -> None:
    indices, observed, values, offsets = examples
    if indices.ndim != 3 or observed.shape != indices.shape[:1]:
        raise InputError("Give indices as [examples, outputs, slots], and observed as [examples].")
    if indices.max() > num_features:
        raise InputError(f"Feature {indices.max()} is used, so raise num_features. Pad with -1.")
    if observed.min() < 0 or observed.max() >= indices.shape[1]:
        raise InputError(f"Observed outputs must be numbered from 0 to {indices.shape[1] - 1}.")
    if values is not None and not (values.shape == indices.shape and np.isfinite(values).all()):
        raise InputError(f"Give values in the shape {indices.shape}, all finite, padding too.")
    if offsets is None:
        return
    if offsets.shape != indices.shape[:2] or not np.all(offsets < np.inf):
        raise InputError(f"Give offsets in the shape {indices.shape[:2]}, each finite or -inf.")
    if len(ruled_out := np.flatnonzero(np.isinf(offsets[np.arange(len(observed)), observed]))):
        raise InputError(
            f"The observed output of example {ruled_out[0]} has the offset -inf. Make it finite."
        )


_loss_and_gradient = jax.jit(jax.value_and_grad(total_loss))


@functools.partial(jax.jit, static_argnums=1)
def _typical_curvature(examples: Examples, num_features: int) -> jax.Array:
    """Σ f², with each example's mass half on the observed output and half spread over all."""
    outputs = examples.indices.shape[1]
    mass = (jax.nn.one_hot(examples.observed, outputs) + 1 / outputs)[..., None] / 2
    squares = mass * (1 if examples.values is None else examples.values**2)
    diagonal = jnp.zeros(num_features).at[examples.indices]
    return diagonal.add(squares, mode="drop", wrap_negative_indices=False)
