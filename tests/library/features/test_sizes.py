import every_template as sample
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"features.templates.ngram3.min_count": 2},
        {"features.templates.ngram2.min_count": 4},  # trigrams then lack their suffixes
        {"features.templates.ngram3.min_count": 999},
        {"features.max_weights": 30},
    ],
)
def test_the_nested_and_general_paths_agree(tmp_path, x64, changes):
    config = sample.config(tmp_path, 1, {}, **changes, **{"optim.tol": 1e-9})
    as_templates = config.replace({})
    vars(as_templates)["kind"] = "templates"
    nested, general = ll.train(config), samples.Runs()(as_templates)
    assert type(nested.model.lm) is not type(general.model.lm)

    assert nested.result.converged and general.result.converged
    for figure in "objective", "num_features", "mean_active", "indistinct_share":
        assert getattr(nested.result, figure) == pytest.approx(getattr(general.result, figure))
    assert nested.result.valid.perplexity == pytest.approx(general.result.valid.perplexity, 1e-3)

    real = np.setdiff1d(np.arange(len(nested.model.weights)), ll.prepare(config).features.gaps)
    names = [(feature.template, feature.name) for feature in general.model.features()]
    assert names == [(feature.template, feature.name) for feature in nested.model.features(real)]
    weights = np.zeros(len(nested.model.weights))
    weights[real] = np.random.default_rng(0).normal(size=len(real))
    tasks = ll.prepare(config), samples.Runs().task(as_templates)
    loss, gradient, _ = tasks[0].tangent({"sparse": weights}, "train")
    general_loss, general_gradient, _ = tasks[1].tangent({"sparse": weights[real]}, "train")
    assert_allclose(loss, general_loss, rtol=1e-12)
    assert_allclose(gradient[real], general_gradient, atol=1e-10)

    first, second = (task.features for task in tasks)
    assert list(first.count[real]) == list(second.count)
    assert list(first.suffix[real]) == list(real[second.suffix])
    assert_allclose(np.diff(first.context[real]) > 0, np.diff(second.context) > 0)


def test_the_cap_is_met_exactly_or_refused(tmp_path):
    config = sample.config(tmp_path, 3, **{"features.max_weights": 200})
    assert ll.train(config).result.num_features == 200
    with pytest.raises(ll.InputError, match="max_weights is 5"):
        ll.train(config.replace({"features.max_weights": 5}))


def test_feature_stats_by_hand(tmp_path):
    text = samples.write(tmp_path / "text", ["a c", "b c"])
    features = ll.Features(order=2, templates={"ngram2": ll.Template(min_count=2)})
    result = ll.train(ll.Config(ll.Data(train=text), features), valid=["a c"]).result
    # Only "c </s>" keeps its bigram. Of the five bigrams, "a c" and "b c" have just the unigram.
    assert (result.num_features, result.mean_active, result.indistinct_share) == (6, 8 / 6, 2 / 5)
