import every_template as sample
import jax.numpy as jnp
import numpy as np
import pytest
import samples

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.training import strengths, tuning


@ll.penalty
def rare_ridge(weights, features, strength=1.0, power=0.5):
    return strength * jnp.sum(weights**2 / (features.count + 1.0) ** power) / 2


@pytest.mark.parametrize("classes, templates", [(1, {}), (3, {"cache": sample.TEMPLATES["cache"]})])
@pytest.mark.parametrize("name", ["l1", "l2", "reg.rule", "reg.args"])
def test_slopes_through_the_optimum_match_finite_differences(tmp_path, classes, templates, name):
    changes = {"optim.tol": 1e-13, "reg.l1": 0.31, "reg.l2": 0.4, "reg.rule.l2.highest.count": 0.3}
    if name == "reg.args":
        changes["reg.name"] = "rare_ridge"
    config = sample.config(tmp_path, classes, templates, **changes)
    runs, (keys,), numbers = (
        samples.Runs(),
        strengths.movable(config, [name]),
        strengths.of_config(config),
    )
    config = strengths.with_numbers(config, strengths.of_templates(config))

    def loss_at(nudges):
        nudged = {key: numbers[key] + x for key, x in zip(keys, nudges.tolist(), strict=True)}
        return np.log(runs(strengths.with_numbers(config, nudged)).result.valid.perplexity)

    loss, slopes, _ = tuning.validation_slopes(runs.task(config), keys, rtol=1e-5)
    assert loss == pytest.approx(loss_at(0 * slopes)) and np.abs(slopes).max() > 0.002
    # An error in any one slope shows along a random direction.
    nudge = np.random.default_rng(0).choice([-3e-4, 3e-4], slopes.shape)
    expected = (loss_at(nudge) - loss_at(-nudge)) / 2
    assert slopes @ nudge == pytest.approx(expected, rel=0.03, abs=2e-7)


@pytest.mark.parametrize(
    "name, method", [("rare_ridge", "implicit differentiation"), ("group_lasso", "a trust region")]
)
def test_a_strength_twenty_times_too_high_is_tuned_to_the_best_of_a_sweep(tmp_path, name, method):
    text = samples.write(tmp_path / "text", samples.random_lines(1, 150, words=20))
    reg = ll.Reg(l1=0, l2=0 if name == "rare_ridge" else 0.05, name=name)
    config, runs = ll.Config(ll.Data(train=text, refit=False), reg=reg), samples.Runs()
    swept = {
        x: runs(config.replace({"reg.args.strength": x})).result.valid.perplexity
        for x in np.geomspace(0.1, 5, 10).tolist()
    }
    best = min(swept, key=swept.get)
    start = config.replace({"reg.args.strength": 20 * best})
    tuned = experiments.tune(start, tmp_path / "tuned", penalties=["reg.args.strength"])
    assert tuned.method == method and min(swept) < best < max(swept)
    assert tuned.result.valid.perplexity < 1.005 * swept[best] < 0.95 * tuned.perplexities[0]
    assert tuned.config.strengths() == config.strengths()
