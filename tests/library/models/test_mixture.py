"""Mixtures, and back-off models that stand in for other kinds."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax.models import approximation

STORED = Path(__file__).parents[2] / "stored"
RICH = STORED / "format1_factored/optim.name=adagrad/model.npz"
CACHED = STORED / "format1_cached/model.npz"
DEV = [*samples.random_lines(3, 20), *["w1 heron w2 w3"] * 3, "w1 stranger"]


def smoothed(lines, order=3):
    config = ll.Config(features=ll.Features(order), baseline=ll.Baseline("kneser_ney"))
    return ll.train(config, train=lines, valid=lines).model


@pytest.fixture(scope="module")
def herons():
    return smoothed([line.replace("w7", "heron") for line in samples.random_lines(2)], 2)


@pytest.fixture(scope="module")
def mixture(herons, tmp_path_factory):
    """Of every kind of model, over different words, as its file gives it."""
    folder = tmp_path_factory.mktemp("mixture")
    herons.export_arpa(folder / "herons.arpa")
    inner = ll.mix([CACHED, folder / "herons.arpa"], weights=[0.25, 0.75])
    ll.mix([RICH, inner, herons], sentences=DEV).save(folder / "mixed.npz")
    (folder / "herons.arpa").unlink()
    return ll.load(folder / "mixed.npz")


def token_probabilities(model, lines):
    return 10 ** np.array(
        [x.log10_prob for s in model.score_stream(lines, one_text=True) for x in s]
    )


def test_it_is_the_weighted_mean_with_the_weights_that_em_finds():
    models = [ll.load(RICH), ll.load(CACHED), smoothed(samples.random_lines(2, 60))]
    mixed, lines = ll.mix(models, sentences=DEV), DEV
    p, weights = np.array([token_probabilities(x, lines) for x in models]), np.full(3, 1 / 3)
    for _ in range(20_000):
        weights *= (p / (weights @ p)).mean(axis=1)
    assert_allclose([part.weight for part in mixed.parts], weights, atol=1e-4)
    assert_allclose(token_probabilities(mixed, lines), weights @ p, rtol=1e-4)


def test_every_way_of_asking_agrees_and_adds_up_to_one(mixture):
    assert {"heron", "w7"} <= set(mixture.vocabulary.words)
    state, lines, found = mixture.begin(), ["w1 heron w7", "stranger w7"], []
    for word in " </s> ".join([*lines, ""]).split():
        distribution, explained = mixture.distribution(state), mixture.explain(state, word)
        assert distribution.sum() == pytest.approx(1, abs=1e-9)
        assert sum(part.share for part in explained.parts) == pytest.approx(1)
        by_parts = sum(part.weight * np.exp(part.ln_prob) for part in explained.parts)
        log10_prob, state = mixture.advance(state, word)
        by_word = distribution[mixture.vocabulary.ids.get(word, 1)]
        found.append([by_word, by_parts, np.exp(explained.ln_prob), 10**log10_prob])
    assert_allclose(np.transpose(found), [token_probabilities(mixture, lines)] * 4, rtol=1e-5)


def test_a_part_shares_its_unk_among_the_words_that_it_lacks(herons):
    rich = ll.load(RICH)
    alone = ll.mix([rich, herons], weights=[1, 0])
    own, now = (
        dict(zip(x.vocabulary.words, x.distribution("w1"), strict=True)) for x in (rich, alone)
    )
    assert now.pop("heron") + now.pop("<unk>") == pytest.approx(own.pop("<unk>"))
    assert now == pytest.approx(own)
    assert alone.explain("w1", "heron").parts[0].explanation.word == "<unk>"


def test_what_cannot_be_mixed_is_refused(herons, mixture):
    config = herons.config.replace({"data.tokenizer": "characters"})
    letters = ll.train(config, train=DEV).model
    for models, options, message in [
        ([herons, letters], {"sentences": DEV}, "different tokens"),
        ([herons], {"sentences": DEV}, "two models or more"),
        ([herons, herons], {"weights": [2, -1]}, "add up to 1"),
        ([herons, herons], {}, "either a text"),
    ]:
        with pytest.raises(ll.InputError, match=message):
            ll.mix(models, **options)
    with pytest.raises(ll.InputError, match="Each part"):
        mixture.with_weights([])


def test_many_distributions_at_once_are_those_of_one_at_a_time(mixture):
    for lm in mixture.lm, mixture.parts[0].model.lm:
        tokens, groups = samples.encode(DEV[:3], lm.vocabulary)[1], [np.arange(4), np.array([5, 8])]
        expected = [lm.next_log_probs(tokens.between(0, k + 1)) for k in np.concatenate(groups)]
        assert_allclose(np.vstack(list(lm.distributions(tokens, groups))), expected, atol=1e-5)


def listed(path):
    rows = (line.split("\t") for line in path.read_text().splitlines())
    return {tuple(row[1].split()): float(row[0]) for row in rows if len(row) > 1}


def last_word(model, ngram):
    bos, eos = ngram[0] == "<s>", ngram[-1] == "</s>"
    return model.full_scores(" ".join(ngram[bos : len(ngram) - eos]), bos, eos)[-1].log10_prob


def test_a_mixture_of_ngram_models_exports_all_their_ngrams_exactly(herons, mixture, tmp_path):
    mixed = ll.mix([smoothed(samples.random_lines(1, 8)), herons], weights=[0.4, 0.6])
    mixed.export_arpa(tmp_path / "lm.arpa")
    found = listed(tmp_path / "lm.arpa")
    for part in mixed.parts:
        part.model.export_arpa(tmp_path / "part.arpa")
        assert listed(tmp_path / "part.arpa").keys() <= found.keys()
    del found["<s>",]
    assert found == pytest.approx({ngram: last_word(mixed, ngram) for ngram in found}, abs=2e-6)
    with pytest.raises(ll.InputError, match=r"part 1 of this mixture.*--approximate"):
        mixture.export_arpa(tmp_path / "lm.arpa")


def test_with_room_for_every_ngram_the_approximation_is_the_model_after_so_many_words(herons):
    mixture = ll.mix([RICH, herons], weights=[0.5, 0.5])
    near = mixture.approximate(order=3, max_ngrams=10**9)
    for history in itertools.product(["w1", "w2"], ["w1", "heron"]):
        found, expected = (
            x.distribution(x.begin(" ".join(history), False)) for x in (near, mixture)
        )
        assert_allclose(found, expected, atol=2e-3)
    assert_allclose(near.distribution("w1"), mixture.distribution("w1"), atol=1e-3)


def test_a_smaller_approximation_keeps_to_its_size_and_loses_more(tmp_path, monkeypatch):
    monkeypatch.setattr(approximation, "HISTORIES_AT_ONCE", 7)
    model, losses = smoothed(samples.random_lines(1, 200)), []
    for size in 11, 40, 10**4:
        model.approximate(max_ngrams=size).export_arpa(tmp_path / "lm.arpa")
        assert len(listed(tmp_path / "lm.arpa")) <= size
        back = ll.load(tmp_path / "lm.arpa")
        assert back.distribution("w1 w2").sum() == pytest.approx(1, abs=1e-5)
        losses.append(back.evaluate(sentences=samples.random_lines(1, 200)).perplexity)
    assert losses == sorted(set(losses), reverse=True)
    assert_allclose(back.score_batch(DEV), model.score_batch(DEV), atol=1e-4)
    with pytest.raises(ll.InputError, match="unigrams alone are 11"):
        model.approximate(max_ngrams=10)


def test_a_cache_is_left_out_of_an_approximation():
    cached = ll.load(CACHED)
    expected = cached.with_lm(cached.lm.ngrams).score_batch(DEV)
    assert_allclose(cached.approximate().score_batch(DEV), expected, atol=1e-6)
