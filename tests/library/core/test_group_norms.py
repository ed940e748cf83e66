import itertools

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax.core import group_norms
from loglin_jax.core.group_norms import Groups

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    "norm, expected",
    [
        ("l2", [2.4, -3.2, 0, 0, 7]),  # the length 5 falls to 4, and 0.5 stops at zero
        ("linf", [3, -3, 0, 0, 7]),  # 1 is cut off the top; 0.3 + 0.4 is less than that
    ],
)
def test_one_level_by_hand(norm, expected):
    groups = Groups(np.array([[0, 0, 1, 1, 2]]), np.array([2.0, 2.0]))
    weights = np.array([3, -4, 0.3, 0.4, 7])
    assert_allclose(group_norms.prox(weights, groups, norm, 0.5), expected)
    assert group_norms.cost(weights, groups, norm) == pytest.approx(11 if norm == "l2" else 8.8)


@pytest.mark.parametrize("name", ["group_lasso", "tree_l2", "tree_linf"])
def test_the_cost_is_the_definition_and_the_prox_its_exact_minimiser(name):
    task = ll.prepare(ll.Config(reg=ll.Reg(0, 0, name=name)), train=samples.random_lines(1))
    ngrams = [tuple(feature.name.split()) for feature in task.model(task.init()).features()]
    if name == "group_lasso":
        groups = [[g[:-1] == h for g in ngrams] for h in {g[:-1] for g in ngrams}]
        scales = np.sqrt(np.sum(groups, axis=1))
    else:
        groups, scales = [[g[-len(top) :] == top for g in ngrams] for top in ngrams], 1

    def cost(weights):
        order = np.inf if name == "tree_linf" else 2
        return np.sum(scales * np.linalg.norm(np.array(groups) * weights, order, axis=1))

    rng = np.random.default_rng(0)
    for step in 0.05, 0.6:
        point = rng.normal(size=len(ngrams))
        assert task.penalty({"sparse": point}) == pytest.approx(cost(point), rel=1e-6)
        # z is the minimiser just if y = (v − z) / step has y·z = Ω(z), and y·x ≤ Ω(x) for all x.
        moved = np.asarray(task.regulariser().term.prox(point, step))
        slope = (point - moved) / step
        assert slope @ moved == pytest.approx(cost(moved), rel=1e-6)
        for group, x in itertools.product([True, *groups], [slope, np.sign(slope)]):
            assert slope @ (group * x) <= cost(group * x) * (1 + 1e-6) + 1e-12
