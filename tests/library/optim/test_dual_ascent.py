import jax
import numpy as np
import pytest
import scipy.optimize
import scipy.special

from loglin_jax import InputError, core, optim
from loglin_jax.optim import case_loss
from loglin_jax.optim.design import Design
from loglin_jax.optim.dual_ascent import ascend

SIZE, OUTPUTS, SLOTS, FEATURES = 101, 4, 3, 150


def random_problem(seed):
    """With padding of both kinds, shared and repeated features, values, offsets and a bias."""
    rng = np.random.default_rng(seed)
    indices = rng.integers(-1, FEATURES + 1, (SIZE, OUTPUTS, SLOTS))
    indices[:, 0, 0] = 0
    observed, offsets = rng.integers(OUTPUTS - 1, size=SIZE), rng.normal(size=(SIZE, OUTPUTS))
    offsets[::2, -1] = -np.inf
    return core.Examples(indices, observed, rng.uniform(-1, 1, indices.shape), offsets)


def optimum(examples, l1, l2):
    """By SciPy, on a dense matrix, with θ as the difference of two parts that are not negative."""
    dense = np.einsum(
        "eosf,eos->eof", np.equal.outer(examples.indices, range(FEATURES)), examples.values
    )

    def cost(parts):
        up, down = np.split(parts, 2)
        weights = up - down
        log_p = scipy.special.log_softmax(dense @ weights + examples.offsets, axis=1)
        error = np.exp(log_p) - np.eye(OUTPUTS)[examples.observed]
        slope = np.einsum("eo,eof->f", error, dense) + l2 * weights
        penalty = np.sum(l1 * (up + down) + l2 * weights**2 / 2)
        loss = -log_p[range(SIZE), examples.observed].sum()
        return loss + penalty, np.concatenate([l1 + slope, l1 - slope])

    start, options = np.zeros(2 * FEATURES), {"ftol": 0, "gtol": 1e-10, "maxiter": 20_000}
    bounds = [(0, None)] * len(start)
    return scipy.optimize.minimize(cost, start, jac=True, bounds=bounds, options=options).fun / SIZE


@pytest.mark.parametrize("seed", range(3))
def test_every_pass_brackets_the_optimum(seed):
    examples, rng = random_problem(seed), np.random.default_rng(seed)
    l1, l2 = rng.uniform(0, 0.3, FEATURES) * seed, rng.uniform(1, 3, FEATURES)
    with jax.enable_x64(True):
        fit = ascend(Design.of(examples, FEATURES), core.Penalty(l1, l2), 1e-9, 200)
        again = core.objective(fit.weights, examples, core.Penalty(l1, l2))
    least = optimum(examples, l1, l2)
    assert fit.converged and fit.objective == pytest.approx(least, abs=2e-9)
    assert fit.objective == pytest.approx(float(again), abs=1e-12)
    assert all(step.objective - step.gap <= least + 1e-12 for step in fit.curve)


@pytest.mark.parametrize("l2", [1e-3, 1e-300])
def test_under_a_weak_l2_it_hands_over_with_one_curve(l2, monkeypatch):
    monkeypatch.setattr(case_loss, "MOST_DENSE", 0)  # so small a model would not need dual ascent
    examples, penalty = random_problem(0), core.Penalty(0.1, l2)
    with jax.enable_x64(True):
        first = ascend(Design.of(examples, FEATURES), penalty, 1e-6, 1000)
    fit = optim.fit(examples, FEATURES, penalty)
    assert first.stop_reason == "stalled" and first.objective > fit.objective + 0.01
    assert fit.objective == pytest.approx(optimum(examples, 0.1, l2), abs=2e-6)
    iterations, seconds, objectives, *_ = zip(*fit.curve, strict=True)
    assert iterations == tuple(range(len(fit.curve))) and list(seconds) == sorted(seconds)
    assert np.diff(objectives).max() < 1e-12
    limit = first.iterations + 2
    assert optim.fit(examples, FEATURES, penalty, max_steps=limit).iterations == limit


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.float16, bool])
@pytest.mark.parametrize("l2", [1e-3, 100])
def test_narrow_types_give_the_same_optimum(kind, l2):
    rng, wide = np.random.default_rng(0), random_problem(0)
    values, offsets = (rng.uniform(0, 20, part.shape).round(1).astype(kind) for part in wide[2:])
    narrow = wide._replace(observed=wide.observed > 0, values=values, offsets=offsets)
    wide = core.Examples(wide.indices, narrow.observed * 1, *(x.astype(float) for x in narrow[2:]))
    fits = [optim.fit(own, FEATURES, core.Penalty(l2=l2), max_steps=20) for own in (narrow, wide)]
    assert fits[0].objective == fits[1].objective and fits[0].curve[-1].gap >= 0


@pytest.mark.parametrize(
    "change, message",
    [
        ({"observed": np.full(SIZE, OUTPUTS - 1)}, "example 0 has the offset -inf"),
        ({"observed": np.zeros(SIZE)}, "integers"),
        ({"indices": np.zeros((0, OUTPUTS, SLOTS), int)}, "at least one example"),
        ({"offsets": np.zeros(OUTPUTS)}, r"shape \(101, 4\)"),
        ({"offsets": np.full((SIZE, OUTPUTS), np.nan)}, "finite or -inf"),
        ({"values": np.ones((1, OUTPUTS, SLOTS))}, r"shape \(101, 4, 3\)"),
        ({"values": np.full((SIZE, OUTPUTS, SLOTS), np.nan)}, "all finite"),
    ],
)
def test_bad_examples_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        optim.fit(random_problem(0)._replace(**change), FEATURES, core.Penalty(l2=1))
