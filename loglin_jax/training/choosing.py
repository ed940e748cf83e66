"""Chooses one number on validation data, by trial fits: an open strength, or a dense scale."""

import functools
import math
from collections.abc import Callable, Sequence

import jax

from loglin_jax.optim.records import Step
from loglin_jax.training import fitting
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.tasks.task import Task

SCALES, FIRST_SCALE = [round(0.15 * k, 2) for k in range(11)], 0.6
# The last is so strong that the old model's weights stay as they are.
STRENGTHS, FIRST_STRENGTH = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1e3, 1e4, 1e12], 1

Loss = Callable[[float], float]


def trials(task_at: Callable[[float], Task], log: RunLog, identity: str) -> Loss:
    """Returns a function from a value to the validation loss of a fit there. Each is done once."""

    def trial(value: float) -> tuple[float, Step]:
        task = task_at(value)
        found = fitting.fit(task, log.watch)
        with jax.enable_x64(not task.optim.uses_batches()):
            return math.log(task.perplexity(found.weights, "valid")), found.curve[-1]

    @functools.cache
    def loss(value: float) -> float:
        found, last = log.store.cached("trial", f"{identity} {value}", lambda: trial(value))
        log.add([Step(*last)], on_curve=False)
        return found

    return loss


def best_strength(loss: Loss) -> float:
    return _downhill(STRENGTHS, FIRST_STRENGTH, loss)


def best_scale(loss: Loss) -> float:
    """Walks downhill along `SCALES`, and then returns the lowest point of a parabola."""
    loss = functools.cache(loss)
    place = SCALES.index(_downhill(SCALES, FIRST_SCALE, loss))
    if place in (0, len(SCALES) - 1):
        return SCALES[place]
    below, here, above = map(loss, SCALES[place - 1 : place + 2])
    shift = (below - above) / (2 * max(below - 2 * here + above, 1e-12))
    return round(SCALES[place] + shift * SCALES[1], 2)


def _downhill(values: Sequence[float], first: float, loss: Loss) -> float:
    """Returns the value at which a walk along them, from the first, can get no lower."""
    place = values.index(first)
    for step in 1, -1:
        while 0 <= place + step < len(values) and loss(values[place]) > loss(values[place + step]):
            place += step
    return values[place]
