import jax
import numpy as np
import pytest
import samples
import scipy.optimize
from loglin_jax.experiments import load_config
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax import core

TRAIN, VALID = samples.random_lines(1, 60), samples.random_lines(2)


@pytest.fixture
def config(tmp_path):
    train, valid = samples.write(tmp_path / "t", TRAIN), samples.write(tmp_path / "v", VALID)
    return ll.Config(data=ll.Data(train=train, valid=valid))


def scipy_minimum(examples, size, l1, l2):
    """J at its minimum, through the definition, with θ split as a difference of positive parts."""

    @jax.jit
    @jax.value_and_grad
    def summed(parts):
        weights = parts[:size] - parts[size:]
        return core.total_loss(weights, examples) + l1 * parts.sum() + l2 * (weights**2).sum() / 2

    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 3000}
    bounds = [(0, None)] * 2 * size
    found = scipy.optimize.minimize(
        summed, np.zeros(2 * size), jac=True, bounds=bounds, options=options
    )
    return found.fun / len(examples.observed)


@pytest.mark.parametrize("l1", [0, 0.5, 5])
@pytest.mark.parametrize("l2", [1e-6, 1e-2, 1, 1e4])
def test_converged_is_reached_and_true(config, x64, l1, l2):
    vocabulary, _ = samples.encode(TRAIN)
    features = samples.ngram_features(TRAIN, vocabulary, 3)
    examples = samples.ngram_examples(TRAIN, vocabulary, features, 3)
    minimum = scipy_minimum(examples, len(features), l1, l2)
    for tol in (1e-2, 1e-5):
        model, result, curve = ll.train(
            config.replace({"reg.l1": l1, "reg.l2": l2, "optim.tol": tol})
        )
        assert result.converged
        assert -1e-4 <= result.objective - minimum <= tol
        assert all(step.objective - step.gap <= minimum + 1e-7 for step in curve)
        true = core.objective(model.weights, examples, core.Penalty(l1, l2))
        assert_allclose(result.objective, true, rtol=1e-7)


def test_a_template_has_its_own_penalty(config):
    config = config.replace({"optim.tol": 1e-8})
    model = ll.train(config.replace({"features.templates.ngram3.l1": 1000})).model
    bigram_model = ll.train(config.replace({"features.order": 2})).model
    shared = len(bigram_model.weights)
    assert not model.weights[shared:].any()
    assert_allclose(model.weights[:shared], bigram_model.weights, atol=0.01)


def test_changing_a_penalty_never_recompiles(config, compilations):
    jax.clear_caches()
    ll.train(config.replace({"reg.l1": 0, "reg.l2": 0}))  # which also asks if there is a minimum
    assert compilations
    compilations.clear()
    for l1, l2 in [(0, 1), (2, 0), (0, 0)]:
        ll.train(config.replace({"reg.l1": l1, "reg.l2": l2, "features.templates.ngram2.l2": 3}))
    assert not compilations


def test_training_perplexity_is_that_of_the_training_text(config):
    model, result, _ = ll.train(config)
    assert_allclose(result.train_perplexity, model.evaluate(config.data.train).perplexity)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    "lines",
    [
        ["the cat sat", "the dog sat", "a cat ran", "it rained"],
        ["one line repeated"] * 50,
        [" ".join("abcdefghijklmnopqrstuvwxyz")],
    ],
)
def test_tiny_texts_train(tmp_path, lines):
    result = ll.train(ll.Config(data=ll.Data(train=samples.write(tmp_path / "t", lines)))).result
    assert result.converged
    assert 1 < result.valid.perplexity < np.inf and 1 < result.kneser_ney.valid.perplexity < np.inf
    assert "from the end of" in result.notes[0] and "fixed discounts" in result.notes[1]


@pytest.mark.parametrize(
    "order, features, objective, perplexity, kneser_ney",
    [(3, 861_548, 4.597401, 147.06, 148.28), (5, 2_317_233, 4.009480, 141.84, 141.19)],
)
def test_penn_treebank_reference_figures(
    corpora, order, features, objective, perplexity, kneser_ney
):
    config = load_config("ptb_ngram5", {"features.order": order, "optim.tol": 1e-5})
    result = ll.train(config).result
    assert (result.converged, result.num_features, result.test.tokens) == (True, features, 82_430)
    assert result.objective == pytest.approx(objective, abs=2e-5)
    assert result.test.perplexity == pytest.approx(perplexity, abs=0.05)
    assert result.kneser_ney.test.perplexity == pytest.approx(kneser_ney, abs=0.05)


def test_no_penalty_has_no_minimum_with_cutoffs_too(config):
    changes = {"reg.l1": 0, "reg.l2": 0, "features.templates.ngram2.min_count": 4}
    assert ll.train(config.replace(changes)).result.stop_reason == "no_minimum"


def test_a_gap_below_rounding_error_is_no_proof(config):
    result = ll.train(config.replace({"optim.tol": 1e-300, "reg.l2": 100})).result
    assert result.stop_reason == "stalled" and 1e-13 < result.gap < 1e-9
