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
    assert (free.converged, free.stop_reason) == (True, "converged")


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


class AlsoNearOne(core.Penalty):
    def cost(self, weights):
        return super().cost(weights) + 4 * ((weights - 1) ** 2).sum()


@pytest.mark.parametrize("l1", [0, 3])
def test_a_subclass_keeps_its_cost_and_proves_nothing(problem, l1, x64):
    examples, penalty = problem[2], AlsoNearOne(l1, 1.0)
    fit = optim.fit(examples, 18, penalty, tol=1e-9)
    assert fit.objective == pytest.approx(
        float(core.objective(fit.weights, examples, penalty)), abs=1e-12
    )
    assert not fit.converged and fit.curve[-1].gap is None
    # At the optimum, each weight that is not zero has a slope of zero, and L1 holds the others.
    slope = jax.grad(core.objective)(fit.weights, examples, penalty) * len(examples.observed)
    assert np.all(np.abs(slope) <= 1e-3 + l1 * (fit.weights == 0))


TARGET = {"a": np.array([[3, -0.5]]), "b": (np.array(2.0),)}


@pytest.mark.parametrize(
    "solver, extra, expected",
    [
        (optim.lbfgs(), {}, [3, -0.5, 2]),
        (optim.lbfgs(), {"l2": {"a": 1.0, "b": 3.0}}, [1.5, -0.25, 0.5]),
        (optim.owlqn(), {"penalty": core.Penalty({"a": np.array([2, 1]), "b": 0})}, [1, 0, 2]),
    ],
)
def test_solvers_take_any_pytree_in_a_chain_with_unknown_arguments(solver, extra, expected):
    def loss(params):
        return optax.tree.norm(optax.tree.sub(params, TARGET), squared=True) / 2

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        known = {"value": value, **extra}
        updates, state = chain.update(grad, state, params, **known, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), state

    chain, params = optax.chain(optax.zero_nans(), solver), optax.tree.ones_like(TARGET)
    state = chain.init(params)
    for _ in range(30):
        params, state = step(params, state)
    best = state[1].weights
    assert_allclose([*best["a"][0], *best["b"]], expected, rtol=1e-3)


def test_owlqn_follows_a_subclasss_cost():
    solver, weights = optim.owlqn(), jax.numpy.zeros(1)
    state, update = solver.init(weights), jax.jit(solver.update)
    for _ in range(10):
        updates, state = update(0 * weights, state, weights, value=0.0, penalty=AlsoNearOne(2, 2))
        weights += updates
    assert_allclose(state.weights, 0.6, rtol=1e-3)  # 2 + 2 θ + 8 (θ − 1) = 0
