import dataclasses

import every_template as sample
import jax
import numpy as np
import optax
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax import core
from loglin_jax.optim.steepest import steepest

TEMPLATES = sample.FEW_TEMPLATES


@pytest.fixture(scope="module", params=[1, 3], ids=["flat", "factored"])
def setup(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    config = sample.config(
        folder, request.param, TEMPLATES, **{"reg.l2": 1, "optim.patience": None}
    )
    shared = samples.Runs()

    def train(name, l1=0.5, rest=(), **optim):
        changes = {f"optim.{key}": value for key, value in optim.items()}
        return shared(config.replace({"optim.name": name, "reg.l1": l1, **changes}), *rest)

    return train


@pytest.fixture(scope="module")
def optimum(setup):
    return setup("owlqn", tol=1e-7).result


@pytest.mark.parametrize("name", ["adagrad", "adam", "sgd"])
@pytest.mark.parametrize(
    "setup, batch_size, epochs", [(1, 1000, 400), (3, 16, 60)], indirect=["setup"], scope="module"
)
def test_minibatch_optimizers_approach_the_optimum(setup, optimum, name, batch_size, epochs):
    result = setup(name, batch_size=batch_size, epochs=epochs).result
    assert -1e-5 < result.objective - optimum.objective < 5e-3
    assert (result.converged, result.stop_reason) == (False, "epochs")
    assert result.num_nonzero < result.num_features


@pytest.mark.parametrize("name", ["lbfgs", "steepest"])
def test_smooth_solvers_reach_the_optimum_and_refuse_l1(setup, name):
    result = setup(name, l1=0, tol=1e-4).result
    assert result.converged
    assert -1e-6 < result.objective - setup("owlqn", l1=0, tol=1e-7).result.objective < 1e-4
    with pytest.raises(ll.InputError, match="cannot handle L1"):
        setup(name)


def test_the_line_search_is_exact(x64):
    curvatures, weights = np.array([1.0, 9.0]), jax.numpy.array([9.0, 1.0])
    state, update = steepest().init(weights), jax.jit(steepest().update)
    while state.iterations < 2:
        updates, state = update(curvatures * weights, state, weights, penalty=core.Penalty())
        weights = optax.apply_updates(weights, updates)
    # From this start, each exact step on ½ Σ c θ² shrinks θ by (9 − 1) / (9 + 1), in a zigzag.
    assert_allclose(state.weights, np.array([9, 1]) * 0.8**2, rtol=1e-5)


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    changes = {"optim.name": "adagrad", "optim.epochs": 99, "reg.l1": 0, "reg.l2": 0}
    _, result, curve = ll.train(sample.config(tmp_path, 3, TEMPLATES, **changes))
    perplexities = [step.valid_perplexity for step in curve]
    assert result.stop_reason == "early_stopping" and np.argmin(perplexities) == len(curve) - 3
    assert result.valid.perplexity == pytest.approx(min(perplexities))


@pytest.mark.parametrize("name", ["adam", "owlqn"])
def test_a_killed_run_carries_on(setup, name, tmp_path, saving_every_step):
    seen = []

    def interrupt(step):
        if step.iteration == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        setup(name, rest=(interrupt, tmp_path))
    resumed, unbroken = setup(name, rest=(seen.append, tmp_path)), setup(name)
    assert seen[0].iteration == 7
    assert_array_equal(resumed.model.weights, unbroken.model.weights)
    assert dataclasses.replace(resumed.result, seconds=0) == dataclasses.replace(
        unbroken.result, seconds=0
    )


def test_a_run_that_blows_up_is_reported(tmp_path):
    changes = {"optim.name": "sgd", "optim.rate": 1e38, "reg.l1": 0, "reg.l2": 0}
    with pytest.raises(FloatingPointError, match=r"optim\.rate"), np.errstate(all="ignore"):
        ll.train(sample.config(tmp_path, 3, TEMPLATES, **changes))
