import copy
import dataclasses

import jax
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax import core
from loglin_jax.models import model_file

TRAIN = samples.random_lines(1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = samples.write(tmp_path_factory.mktemp("text") / "train", TRAIN)
    return ll.train(ll.Config(ll.Data(train=path, valid=path), ll.Features(order=4))).model


def log_probs(model, lines):
    return model.lm.text_log_probs(samples.encode(lines, model.vocabulary)[1])


def test_scores_equal_the_definition_on_new_text(model, x64):
    lines = [*samples.random_lines(2), "<unk> w1 <unk>"]
    features = samples.ngram_features(TRAIN, model.vocabulary, 4)
    examples = samples.ngram_examples(lines, model.vocabulary, features, 4)
    every = jax.vmap(core.log_probs, (None, 0))(model.weights, examples.indices)
    assert_allclose(log_probs(model, lines), every[np.arange(len(every)), examples.observed])


@pytest.mark.parametrize("history", ["w0", "w3 w3 w3 w3", TRAIN[0], "never seen"])
def test_distributions_sum_to_one(model, history):
    place = len(history.split())
    endings = [word.replace("</s>", "") for word in model.vocabulary.words]
    total = sum(np.exp(log_probs(model, [f"{history} {word}"])[place]) for word in endings)
    assert_allclose(total, 1, atol=1e-12)


def test_a_literal_unk_is_not_an_unknown_word(model, tmp_path):
    figures = model.evaluate(samples.write(tmp_path / "t", ["w1 <unk> stranger"]))
    assert (figures.tokens, figures.oovs) == (4, 1)
    log_p = log_probs(model, ["w1 <unk> <unk>"])
    assert_allclose(figures.perplexity, np.exp(-log_p.mean()))
    assert_allclose(figures.perplexity_without_oovs, np.exp(-log_p[[0, 1, 3]].mean()))


def test_a_saved_model_scores_as_before(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, lines = ll.load(tmp_path / "model"), samples.random_lines(3)
    assert_array_equal(log_probs(loaded, lines), log_probs(model, lines))
    assert loaded.config == model.config


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")

    def full_disk(file, *_, **__):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_model_files_say_what_they_are(model, tmp_path):
    model.save(tmp_path / "whole")
    (tmp_path / "truncated").write_bytes((tmp_path / "whole").read_bytes()[:-200])
    (tmp_path / "not a loglin").write_text("plain text")
    model_file.write(tmp_path / "newer", {"version": model_file.VERSION + 1})
    for kind in ("truncated", "not a loglin", "newer", "does not exist"):
        with pytest.raises(ll.InputError, match=f"{kind} .*{kind}"):
            ll.load(tmp_path / kind)


def true_perplexity(model, weights):
    features = samples.ngram_features(TRAIN, model.vocabulary, 4)
    examples = samples.ngram_examples(TRAIN, model.vocabulary, features, 4)
    return np.exp(core.total_loss(weights, examples) / len(examples.observed))


def test_other_weights_are_normalised_afresh_and_stay_so(model, tmp_path, x64):
    weights = model.weights * 1.2
    scaled, truth = model.with_weights(weights), true_perplexity(model, weights)
    weights[:] = 0  # the model has its own copy
    scaled.save(tmp_path / "model")
    for each in scaled, ll.load(tmp_path / "model"), copy.deepcopy(scaled):
        assert each.evaluate(sentences=TRAIN).perplexity == pytest.approx(truth, rel=1e-12)
        with pytest.raises(ValueError, match="read-only"):
            each.weights[:] *= 1.2
        with pytest.raises(ValueError, match="WRITEABLE"):
            each.weights.flags.writeable = True
    with pytest.raises(TypeError):
        dataclasses.replace(model, weights=weights)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_with_stale_normalisers_scores_by_its_weights(model, tmp_path, version, x64):
    model.save(tmp_path / "model")
    stored = model_file.read(tmp_path / "model")
    stored["weights"][-1] += 1
    if version == 1:
        del stored["weights_crc"], stored["kind"]
    model_file.write(tmp_path / "model", stored | {"version": version})
    found = ll.load(tmp_path / "model").evaluate(sentences=TRAIN).perplexity
    assert found == pytest.approx(true_perplexity(model, stored["weights"]), rel=1e-12)


def test_weights_that_cannot_be_normalised_are_refused(model):
    # The commonest word holds nearly all of the unigrams' Z, and every longer n-gram takes it away.
    cancelling = np.where(np.arange(len(model.weights)) < len(model.vocabulary), 0.0, -60)
    cancelling[2] = 60
    for weights, message in [
        (model.weights[1:], "one array of"),
        (model.weights * np.nan, "not finite"),
        (model.weights * 1000, "Scale the weights down"),
        (cancelling, "Scale the weights down"),
    ]:
        with pytest.raises(ll.InputError, match=message):
            model.with_weights(weights)
