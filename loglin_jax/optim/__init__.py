"""Solvers as optax transformations, and the loops that drive them."""

from loglin_jax.optim.full_batch import Fit, fit
from loglin_jax.optim.quasi_newton import lbfgs, owlqn

__all__ = ["Fit", "fit", "lbfgs", "owlqn"]
