import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from loglin_jax import core
from loglin_jax.core.penalty import Stretches, lower_bound

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("padding", [-1, 2])
def test_probabilities_and_objective_by_hand(padding):
    weights = np.log([2.0, 3.0])
    indices = np.array([[0, 1], [0, padding], [padding, padding]])  # exp scores 6, 2 and 1
    assert_allclose(np.exp(core.log_probs(weights, indices)), [6 / 9, 2 / 9, 1 / 9])

    examples = core.Examples(np.stack([indices, indices]), np.array([0, 2]))
    summed = -np.log(6 / 9) - np.log(1 / 9) + 0.5 * np.log(6) + 2 * (weights**2).sum()
    assert_allclose(core.objective(weights, examples, core.Penalty(0.5, 4.0)), summed / 2)
    # Expected minus observed counts. Padding must train no weight.
    assert_allclose(jax.grad(core.total_loss)(weights, examples), [16 / 9 - 1, 12 / 9 - 1])


def test_values_scale_weights_and_offsets_add_to_scores():
    indices, values = np.array([[0], [0], [0]]), np.array([[2.0], [0.0], [1.0]])
    offsets = np.array([0, np.log(4), -np.inf])
    log_p = core.log_probs(np.log([2.0]), indices, values, offsets)
    assert_allclose(np.exp(log_p), [0.5, 0.5, 0])


def test_huge_scores_stay_normalised():
    assert_allclose(np.exp(core.log_probs(np.array([1e4, 1e4]), np.array([[0], [1]]))), 0.5)


def test_wrong_ranks_are_caught():
    with pytest.raises(AssertionError):
        core.scores(np.zeros(3), np.zeros(3, int))


@pytest.mark.parametrize("l1, l2", [(0, 1), (0.5, 0.1), (0.5, 0), (2, 1e-6), (0, 0)])
def test_the_lower_bound_from_any_point_is_below_the_objective_at_every_point(l1, l2):
    examples = core.Examples(np.tile([[[0], [-1]]], (10, 1, 1)), np.array([0] * 8 + [1] * 2))
    penalty, points = core.Penalty(l1, l2), np.linspace(-3, 3, 2001)[:, None]
    loss, gradient = jax.vmap(jax.value_and_grad(core.total_loss), (0, None))(points, examples)
    minimum = (loss + jax.vmap(penalty.cost)(points)).min()
    best_bound = jax.vmap(lower_bound, (0, 0, 0, None))(points, loss, gradient, penalty).max()
    assert best_bound <= minimum + 1e-9
    assert best_bound > minimum - 1e-2 or (l1, l2) == (0, 0)


@pytest.mark.parametrize("sizes", [(3,), (0, 5, 0), (1024, 1024), (700, 0, 1, 3000, 2443, 9)])
def test_strengths_by_stretch_cost_what_strengths_by_weight_do(sizes):
    rng = np.random.default_rng(0)
    (l1, l2), weights = rng.random((2, len(sizes))), rng.normal(size=sum(sizes))
    cost, slope = jax.value_and_grad(core.Penalty(l1, l2, stretches=Stretches(sizes)).cost)(weights)
    l1, l2 = np.repeat(l1, sizes), np.repeat(l2, sizes)
    assert cost == pytest.approx(l1 @ abs(weights) + l2 @ weights**2 / 2, rel=1e-5)
    assert_allclose(slope, l1 * np.sign(weights) + l2 * weights, rtol=1e-5)
