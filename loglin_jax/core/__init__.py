"""Defines the log-linear model as pure functions: arrays in, arrays out.

`definition.py` is the model, and `penalty.py` its regularisation. The other files compute the
same quantities faster for language models, and are not public.
"""

from loglin_jax.core.definition import Examples, log_probs, objective, scores, total_loss
from loglin_jax.core.penalty import Penalty

__all__ = ["Examples", "Penalty", "log_probs", "objective", "scores", "total_loss"]
