import every_template as sample
import numpy as np
import pytest
import samples

from loglin_jax.training import tuning


@pytest.mark.parametrize("classes, templates", [(1, {}), (3, {"cache": sample.TEMPLATES["cache"]})])
def test_the_gradient_through_the_optimum_matches_finite_differences(tmp_path, classes, templates):
    changes = {"optim.tol": 1e-13, "reg.l1": 0.31, "reg.l2": 0.4}
    config = sample.config(tmp_path, classes, templates, **changes)
    runs = samples.Runs()
    loss, slopes = tuning.validation_gradient(runs.task, config)
    assert loss == pytest.approx(np.log(runs(config).result.valid.perplexity))
    assert np.abs(slopes).max() > 0.01

    # An error in any one slope shows along a random direction.
    for nudge in np.random.default_rng(0).choice([-1e-3, 1e-3], (2, *slopes.shape)):
        nudged = (
            tuning.with_strengths(config, tuning.strengths_of(config) + x) for x in (nudge, -nudge)
        )
        above, below = (np.log(runs(c).result.valid.perplexity) for c in nudged)
        assert np.sum(slopes * nudge) == pytest.approx((above - below) / 2, rel=0.02, abs=3e-7)
