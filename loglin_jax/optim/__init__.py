"""Defines solvers as optax transformations, the algorithms around them, and the one loop."""

from loglin_jax.optim.any_model import fit
from loglin_jax.optim.quasi_newton import lbfgs, owlqn
from loglin_jax.optim.records import Fit

__all__ = ["Fit", "fit", "lbfgs", "owlqn"]
