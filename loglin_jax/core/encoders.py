"""Defines the built-in encoders. Each has a function to make parameters, and one to apply them."""

from typing import Any

import jax
import jax.numpy as jnp

from loglin_jax.core.dense import History

# The linear and feed-forward encoders tell apart the places of so many words.
RECENT = 5
# The linear encoder cannot normalise its vectors, so it divides them by their usual size.
INPUT_SPREAD = 0.1


def init_linear(key: jax.Array, size: int, window: int) -> Any:
    return _matrix(key, _context_size(size, window), size, 0.3)


def linear(params: Any, history: History) -> jax.Array:
    """Returns g = Σ C_k e_k: the log-bilinear model of Mnih and Hinton (2007)."""
    return history.dropout(_context(history, history.vectors / INPUT_SPREAD) @ params)


def init_feed_forward(key: jax.Array, size: int, window: int, hidden: int | None = None) -> Any:
    inputs, hidden = _context_size(size, window), 4 * size if hidden is None else hidden
    shapes = {"direct": (inputs, size, 0.3), "up": (inputs, hidden), "down": (hidden, size, 0.5)}
    return _matrices(key, shapes)


def feed_forward(params: Any, history: History) -> jax.Array:
    """Applies a hidden layer beside a linear path, as in Bengio et al. (2003)."""
    context = _context(history, _normalised(history.vectors))
    hidden = history.dropout(jax.nn.relu(context @ params["up"]))
    return history.dropout(context @ params["direct"] + hidden @ params["down"])


def init_recurrent(
    key: jax.Array, size: int, window: int, hidden: int | None = None, layers: int = 3
) -> Any:
    hidden = 3 * size // 2 if hidden is None else hidden
    shapes = dict.fromkeys(["forget", "gate"], (size, hidden, 1.0))
    shapes |= {"input": (2 * size, hidden, 1.0), "output": (hidden, size, 0.5)}
    # Units start with memories of many lengths.
    stack = [
        _matrices(each, shapes) | {"forget_bias": jnp.linspace(-2, 3, hidden)}
        for each in jax.random.split(key, layers)
    ]
    return {"layers": stack, "gain": jnp.full(size, 0.7)}


def recurrent(params: Any, history: History) -> jax.Array:
    """Applies layers of c_t = f_t c_{t-1} + (1 − f_t) z_t, which share the window between them.

    As in the quasi-recurrent network of Bradbury et al. (2017), f and z depend on the layer's input
    alone. So every product of matrices covers all the places at once.
    """
    x = history.dropout(_normalised(history.vectors))
    reach, longer = divmod(history.window - 1, len(params["layers"]))
    for number, layer in enumerate(params["layers"]):
        y, places = _normalised(x) if number else x, reach + (number < longer)
        pair = jnp.concatenate([y, history.back(y, 1) if places else 0 * y], axis=1)
        forget = jax.nn.sigmoid(y @ layer["forget"] + layer["forget_bias"])
        memory = recurrence(history, forget, (1 - forget) * (pair @ layer["input"]), max(places, 1))
        x += history.dropout((memory * jax.nn.silu(y @ layer["gate"])) @ layer["output"])
    return history.dropout(_normalised(x)) * params["gain"]


def recurrence(history: History, decay: jax.Array, inputs: jax.Array, length: int) -> jax.Array:
    """Returns c_t = decay_t c_{t-1} + inputs_t, started from zero `length` places before each t.

    Two runs of one length make a run of twice that, so this takes log₂ `length` passes.
    """
    kept, total, covered = decay, inputs, 1
    for digit in f"{length:b}"[1:]:
        total = total + kept * history.back(total, covered)
        kept = kept * history.back(kept, covered)
        covered *= 2
        if digit == "1":
            total, kept = inputs + decay * history.back(total, 1), decay * history.back(kept, 1)
            covered += 1
    return total


def _context(history: History, vectors: jax.Array) -> jax.Array:
    """Returns the latest vectors side by side, and then a fading sum of the rest of the window."""
    vectors = history.dropout(vectors)
    columns = [history.back(vectors, k) for k in range(min(history.window, RECENT))]
    if (rest := history.window - RECENT) > 0:
        fading = recurrence(history, jnp.full((len(vectors), 1), 0.9), vectors / 3, rest)
        columns.append(history.back(fading, RECENT))
    return jnp.concatenate(columns, axis=1)


def _context_size(size: int, window: int) -> int:
    return size * min(window, RECENT + 1)


def _normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + 1e-5)


def _matrix(key: jax.Array, rows: int, columns: int, gain: float = 1.0) -> jax.Array:
    return gain * rows**-0.5 * jax.random.normal(key, (rows, columns))


def _matrices(key: jax.Array, shapes: dict[str, Any]) -> dict[str, jax.Array]:
    keys = jax.random.split(key, len(shapes))
    return {name: _matrix(k, *shape) for k, (name, shape) in zip(keys, shapes.items(), strict=True)}
