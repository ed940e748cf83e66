"""Defines the dense term's default optimiser."""

from typing import Any

import jax
import optax

# Muon's steps have a fixed spectral norm, so the matrices take this multiple of the rate.
MATRIX_RATE = 2.0
WARM_UP_STEPS = 40


def muon(learning_rate: optax.Schedule, weight_decay: float = 0.2) -> optax.GradientTransformation:
    """Returns Keller Jordan's Muon for the encoder's matrices, and AdamW for everything else."""

    def matrices(params: Any) -> Any:
        def kind(path: Any, x: jax.Array) -> Any:
            is_matrix = x.ndim == 2 and path[1:2] == (jax.tree_util.DictKey("encoder"),)
            return optax.contrib.MuonDimensionNumbers() if is_matrix else None

        return jax.tree.map_with_path(kind, params)

    both = optax.contrib.muon(
        lambda step: MATRIX_RATE * learning_rate(step),
        weight_decay=weight_decay / MATRIX_RATE,
        adam_learning_rate=learning_rate,
        adam_b2=0.99,
        adam_weight_decay=weight_decay,
        muon_weight_dimension_numbers=matrices,
    )
    return optax.chain(both, optax.scale_by_schedule(optax.linear_schedule(0, 1, WARM_UP_STEPS)))
