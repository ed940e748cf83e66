"""The loss of a set of cases, and how its full-batch fit begins and ends."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import cases
from loglin_jax.core.cases import Cases
from loglin_jax.core.curvature import Curvature, DenseCurvature, DiagonalCurvature
from loglin_jax.core.losses import TokenLoss
from loglin_jax.core.penalty import Penalty
from loglin_jax.optim.design import Design
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.optim.records import Descend, Fit, OnStep, Step

MOST_DENSE = 2000  # weights, up to which the Hessian is held whole
RIDGE = 1e-10  # keeps the Hessian positive, whatever its rounding
NONE_HELD = np.zeros(0, int)


@dataclasses.dataclass(frozen=True, eq=False)
class CaseLoss:
    """Holds a design, and makes each further form of it when that is first needed."""

    design: Design

    @functools.cached_property
    def blocks(self) -> list[Cases]:
        with jax.enable_x64(True):
            return [jax.device_put(block) for _, block in self.design.blocks()]

    @functools.cached_property
    def gram(self) -> np.ndarray | None:
        """The Hessian at zero, or None if the weights are too many to hold it."""
        if self.design.num_features > MOST_DENSE:
            return None
        from loglin_jax.optim import newton  # it imports SciPy's solvers

        return newton.hessian(self.design, np.zeros(self.design.num_features))

    @functools.cached_property
    def squares(self) -> np.ndarray:
        """Σ f², with each case's count half on what was seen and half spread over its outputs."""
        design = self.design
        return design.sums((design.counts + design.even_counts) / 2, np.square)

    @functools.cached_property
    def _curvature(self) -> Curvature:
        with jax.enable_x64(True):
            if self.gram is None:
                return DiagonalCurvature(jax.device_put(self.squares))
            return DenseCurvature(jax.device_put(self.gram + np.diag(RIDGE * self.squares)))

    def tangent(self, weights: Any, token_loss: TokenLoss = None) -> Tangent:
        """Returns the loss at these weights, its gradient and a preconditioner."""
        with jax.enable_x64(True):
            weights = jnp.asarray(weights, jnp.float64)
            gradient, loss = jnp.zeros_like(weights), jnp.zeros(())
            for block in self.blocks:
                gradient, loss = cases.add_gradient(gradient, loss, weights, block, token_loss)
            return Tangent(loss, gradient, self._curvature)

    def minimise(
        self,
        descend: Descend,
        penalty: Penalty,
        tol: float,
        max_steps: int,
        on_step: OnStep | None = None,
        held: np.ndarray = NONE_HELD,
    ) -> Fit:
        """Returns the fit of −ln p with L1 and L2, around a solver that can `descend`.

        If the weights are many and all have an l2, dual ascent goes first. If the solver ends
        without a proof, Newton's step follows.
        """
        start, earlier = None, [Step(0, 0, np.inf)]
        if self.design.num_features > MOST_DENSE and np.all(penalty.l2):
            from loglin_jax.optim import dual_ascent  # it imports numba

            first = dual_ascent.ascend(self.design, penalty, tol, max_steps, on_step)
            if first.stop_reason != "stalled":
                return first
            start, earlier = first.weights, first.curve

        def later(step: Step) -> Step:
            return step.after(earlier[-1].iteration, earlier[-1].seconds)

        steps = max_steps - earlier[-1].iteration
        found = descend(start, steps, on_step and (lambda step: on_step(later(step))))
        found = dataclasses.replace(found, curve=[*earlier[:-1], *map(later, found.curve)])
        if found.stop_reason not in ("settled", "stalled", "no_minimum"):
            return found
        from loglin_jax.optim import newton

        with jax.enable_x64(True):
            return newton.concluded(found, self.design, penalty, held, self.gram, tol)
