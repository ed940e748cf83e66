import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from loglin_jax import InputError, core, optim

OUTPUTS, INPUTS = 3, 6


@pytest.fixture(scope="module")
def problem():
    """Multinomial logistic regression: a feature for each (output, input), valued by the input."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, INPUTS))
    y = (x[:, :2] @ rng.normal(size=(2, OUTPUTS)) + rng.gumbel(size=(120, OUTPUTS))).argmax(axis=1)
    shape = (len(x), OUTPUTS, INPUTS)
    indices = np.broadcast_to(np.arange(OUTPUTS * INPUTS).reshape(shape[1:]), shape)
    return x, y, core.Examples(indices, y, np.broadcast_to(x[:, None], shape))


@pytest.mark.parametrize("l1, l2", [(0, 0.01), (0, 5), (3, 0.5), (3, 0)])
def test_fit_matches_scikit_learn(problem, l1, l2):
    x, y, examples = problem
    reference = LogisticRegression(
        C=1 / (l1 + l2),
        l1_ratio=l1 / (l1 + l2),
        fit_intercept=False,
        solver="saga",
        tol=1e-12,
        max_iter=100_000,
        random_state=0,
    ).fit(x, y)
    fit = optim.fit(examples, OUTPUTS * INPUTS, core.Penalty(l1, l2), tol=1e-11 if l2 else 1e-8)
    assert fit.converged or not l2
    assert_allclose(fit.weights, reference.coef_.ravel(), atol=1e-3)
    assert list(fit.weights == 0) == list(reference.coef_.ravel() == 0)
    assert (fit.weights == 0).any() == (l1 > 0)


def test_each_weight_has_its_own_penalty(problem):
    l1 = np.where(np.arange(OUTPUTS * INPUTS) % 2, 1e3, 0)
    fit = optim.fit(problem[2], len(l1), core.Penalty(l1, 1))
    assert list(fit.weights == 0) == list(l1 > 0)


def test_stop_reasons(problem):
    short = optim.fit(problem[2], 18, core.Penalty(l2=1e-3), tol=1e-12, max_steps=2)
    assert (short.converged, short.stop_reason, short.iterations) == (False, "max_steps", 2)
    free = optim.fit(problem[2], 18, core.Penalty())
    assert (free.converged, free.stop_reason) == (False, "no_minimum")


def test_bad_problems_are_refused(problem):
    with pytest.raises(InputError, match="negative"):
        optim.fit(problem[2], 18, core.Penalty(l2=-1))
    with pytest.raises(InputError, match="one a weight"):
        optim.fit(problem[2], 18, core.Penalty(l2=[1.0, 2.0]))
    with pytest.raises(InputError, match="raise num_features"):
        optim.fit(problem[2], 10, core.Penalty(l2=1))
    with pytest.raises(InputError, match="from 0 to 2"):
        optim.fit(problem[2]._replace(observed=problem[1] + 1), 18, core.Penalty(l2=1))


@pytest.mark.parametrize(
    "solver, extra, expected",
    [
        (optim.lbfgs(), {"l2": 1.0}, [1.5, -0.25]),  # target / (1 + l2)
        (optim.lbfgs(0), {"l2": 0.5}, [2, -1 / 3]),
        (optim.owlqn(), {"penalty": core.Penalty(l1=1.0)}, [2, 0]),  # target, shrunk by l1
    ],
)
def test_solvers_work_in_a_plain_optax_loop(solver, extra, expected):
    def loss(weights):
        return ((weights - np.array([3, -0.5])) ** 2).sum() / 2

    @jax.jit
    def step(weights, state):
        value, gradient = jax.value_and_grad(loss)(weights)
        updates, state = solver.update(gradient, state, weights, value=value, **extra)
        return optax.apply_updates(weights, updates), state

    weights = jax.numpy.ones(2)
    state = solver.init(weights)
    for _ in range(30):
        weights, state = step(weights, state)
    assert_allclose(state.weights, expected, rtol=1e-3)
