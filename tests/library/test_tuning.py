import every_template as sample
import numpy as np
import pytest

from loglin_jax import tuning
from loglin_jax.text.corpus import load_corpus
from loglin_jax.training import Trainer


@pytest.mark.parametrize("classes, templates", [(1, {}), (3, {"cache": sample.TEMPLATES["cache"]})])
def test_the_gradient_through_the_optimum_matches_finite_differences(tmp_path, classes, templates):
    changes = {"optim.tol": 1e-13, "reg.l1": 0.31, "reg.l2": 0.4}
    config = sample.config(tmp_path, classes, templates, **changes)
    trainer = Trainer(config, load_corpus(config.data))
    loss, slopes = tuning.validation_gradient(trainer, config)
    assert loss == pytest.approx(np.log(trainer.train(config).result.valid.perplexity))
    assert np.abs(slopes).max() > 0.01

    for at in np.ndindex(slopes.shape):
        nudge = np.zeros_like(slopes)
        nudge[at] = 1e-3
        nudged = (
            tuning.with_strengths(config, tuning.strengths_of(config) + x) for x in (nudge, -nudge)
        )
        above, below = (np.log(trainer.train(c).result.valid.perplexity) for c in nudged)
        assert slopes[at] == pytest.approx((above - below) / 2e-3, rel=0.02, abs=3e-4)
