"""Finds the encoder that a config names, gives it its arguments, and holds it to its window."""

import functools
import inspect
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import encoders
from loglin_jax.core.dense import Encoder, History
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings import registry
from loglin_jax.settings.config import ENCODERS, Dense
from loglin_jax.settings.registry import Registered

BUILT_IN = {
    name: Registered(getattr(encoders, name), init=getattr(encoders, f"init_{name}"))
    for name in ENCODERS
}
MOST = {"hidden": 1 << 14, "layers": 16}


def encoder_of(settings: Dense) -> Encoder:
    """Returns the encoder. Each of `dense.args` goes to whichever of its functions takes it."""
    name, label = settings.encoder, f"encoder {settings.encoder}"
    found = BUILT_IN.get(name) or registry.find("encoder", name, ENCODERS)
    assert found.init
    to_make, to_apply = (inspect.signature(x).parameters for x in (found.init, found.function))
    known = [*list(to_make)[3:], *list(to_apply)[2:]]
    if not any(x.kind == x.VAR_KEYWORD for x in to_make.values()):
        for key in sorted(settings.args.keys() - known):
            advice = suggest(key, known) if known else f"Drop dense.args.{key}."
            raise InputError(f"The {label} has no argument {key}. {advice}")
    for_init = {k: x for k, x in settings.args.items() if k in to_make or k not in to_apply}
    for_apply = {k: x for k, x in settings.args.items() if k in to_apply}
    init = registry.bind(f"init of the {label}", found.init, 3, "dense", for_init)
    apply = registry.bind(label, found.function, 2, "dense", for_apply)
    for key, value in settings.args.items() if name in BUILT_IN else ():
        if not (type(value) is int and 1 <= value <= MOST[key]):
            raise InputError(f"dense.args.{key} must be a whole number from 1 to {MOST[key]:,}.")
    return Encoder(init, apply, settings.window)


def check_encoder(settings: Dense) -> None:
    encoder = encoder_of(settings)
    if settings.encoder not in BUILT_IN:
        label = f"encoder {settings.encoder}"
        check_reach(encoder, settings.size, label)
        zeros = np.zeros((2, settings.size), "f4")
        encoded = _with_made_up_params(encoder, settings.size)
        if settings.dropout and not np.isfinite(encoded(zeros, np.arange(2))).all():
            raise InputError(
                f"The {label} is not finite for a vector of zeros, which dropout makes. "
                "Add a small number to what it divides by."
            )


def check_reach(encoder: Encoder, size: int, label: str) -> None:
    """Refuses an encoder that sees outside its window, and so would give too low a perplexity."""
    window, encoded = encoder.window, _with_made_up_params(encoder, size)
    row, places = 2 * window + 3, np.arange(4 * window + 7)
    vectors = _random(len(places), size)
    if (whole := encoded(vectors, places)).shape != vectors.shape:
        raise InputError(
            f"The {label} must give the shape of history.vectors, {vectors.shape}, and gave "
            f"{whole.shape}."
        )
    if not np.isfinite(whole).all():
        raise InputError(f"The {label} must give finite numbers. Check what it divides by.")
    # NaN spreads along any path, however faint. Other words show a path through a comparison.
    for depth, other in itertools.product([window - 1, 0], [np.nan, -1 - vectors]):
        seen = ((row - depth <= places) & (places <= row))[:, None]
        depths = places if depth == window - 1 else 0 * places
        moved = encoded(np.roll(np.where(seen, vectors, other), 1, axis=0), np.roll(depths, 1))
        if not np.allclose(
            moved[row + 1], encoded(vectors, depths)[row], 0, 1e-4 * abs(whole).max()
        ):
            raise InputError(
                f"The {label} looks at words outside its history. Reach other rows only by "
                f"history.back. It may go {window - 1} places in all, or more with a wider "
                "dense.window."
            )


def answers(settings: Dense) -> list[float]:
    """Returns figures of the encoding of made-up words, by which a change to an encoder shows."""
    rows, encoded = settings.window + 1, _with_made_up_params(encoder_of(settings), settings.size)
    found = encoded(_random(rows, settings.size), np.arange(rows))
    return [float(np.mean(found[-1] ** 2) ** 0.5), float(np.mean(np.abs(found + 0.1)))]


def _with_made_up_params(encoder: Encoder, size: int) -> Callable[..., np.ndarray]:
    """Returns (vectors, depth) → g with random parameters, since zeros could hide a fault."""
    init = functools.partial(encoder.init, jax.random.key(0), size, encoder.window)
    leaves, structure = jax.tree.flatten(jax.eval_shape(init))
    if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in leaves):
        raise InputError("An encoder's init must give only arrays of floats. Keep sizes out of it.")
    params = jax.tree.unflatten(
        structure, [_random(*x.shape, seed=k) for k, x in enumerate(leaves, 1)]
    )

    @jax.jit
    def apply(params: object, vectors: jax.Array, depth: jax.Array) -> jax.Array:
        # A GPU's usual products keep only three digits, which would pass for a fault or an edit.
        with jax.default_matmul_precision("highest"):
            return encoder.apply(params, History(vectors, encoder.window, depth, lambda x: x))

    return lambda *inputs: np.asarray(apply(params, *inputs))


def _random(*shape: int, seed: int = 0) -> np.ndarray:
    # NumPy promises this generator's numbers for ever.
    return np.asarray(np.random.RandomState(seed).uniform(-0.3, 0.3, shape), np.float32)
