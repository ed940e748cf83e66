"""Fits a log-linear model that is given as padded index arrays."""

import dataclasses

import jax
import numpy as np

from loglin_jax.core.definition import Examples
from loglin_jax.core.penalty import Penalty, term_of
from loglin_jax.optim.case_loss import CaseLoss
from loglin_jax.optim.design import Design
from loglin_jax.optim.full_batch import Evaluate, FullBatch, plus_smooth_cost
from loglin_jax.optim.loop import Loop
from loglin_jax.optim.quasi_newton import owlqn
from loglin_jax.optim.records import Fit, OnStep
from loglin_jax.runtime.errors import InputError


def fit(
    examples: Examples,
    num_features: int,
    penalty: Penalty,
    *,
    tol: float = 1e-6,
    max_steps: int = 1000,
) -> Fit:
    """Returns the weights that minimise `core.objective` to within `tol`, found in float64.

    The examples are fitted as a table's cases are. A subclass of `Penalty` may add a smooth cost of
    its own, but then nothing is proven.
    """
    if not (tol >= 0 and max_steps >= 0):
        raise InputError("Give tol and max_steps as numbers that are not negative.")
    examples, term = _in_working_types(examples), term_of(penalty)
    penalty = Penalty(np.asarray(penalty.l1, np.float64), np.asarray(penalty.l2, np.float64))
    _check_penalty(penalty, num_features)
    _check_examples(examples, num_features)
    design = Design.of(examples, num_features)
    scales = np.ones(1) if examples.values is None else design.typical_values()
    loss, penalty = CaseLoss(design.rescaled(scales)), penalty._replace(term=term).rescaled(scales)

    def descend(start: np.ndarray | None, steps: int, on_step: OnStep | None) -> Fit:
        evaluate: Evaluate = loss.tangent
        if penalty.term:
            evaluate = plus_smooth_cost(evaluate, penalty.term.cost, num_features)
        strengths = jax.device_put(penalty.per_weight())
        algorithm = FullBatch(evaluate, len(design), strengths, owlqn(), tol, convex=not term)
        start = np.zeros(num_features) if start is None else start
        return Loop(algorithm, start, algorithm.stop_rule(steps)).run()

    with jax.enable_x64(True):
        if term:
            found = descend(None, max_steps, None)
        else:
            found = loss.minimise(descend, penalty, tol, max_steps)
    return dataclasses.replace(found, weights=found.weights / scales)


def _in_working_types(examples: Examples) -> Examples:
    """Returns the examples in wide types, in which sums neither round badly nor wrap round."""
    indices, observed = np.asarray(examples.indices), np.asarray(examples.observed)
    if not indices.size:
        raise InputError("Give at least one example, with at least one output and one slot.")
    if indices.dtype.kind not in "iu" or observed.dtype.kind not in "iub":
        raise InputError("Give indices and observed as integers.")
    values, offsets = (None if x is None else np.asarray(x, np.float64) for x in examples[2:])
    indices = indices.astype(np.promote_types(indices.dtype, np.int32), copy=False)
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
