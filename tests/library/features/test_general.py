"""Laws that hold for every kind of template, flat and factored."""

import collections
import dataclasses
import re

import asked
import every_template as sample
import jax
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax import core
from loglin_jax.core import general
from loglin_jax.features.batching.packing import Packer
from loglin_jax.features.templates import cache_table
from loglin_jax.features.templates.indexed_text import IndexedText
from loglin_jax.settings import registry

NEW_TEXT = [*sample.lines(3, 6), "<unk> Oslo <unk> Oslo"]


@pytest.fixture(scope="module", params=[1, 3], ids=["flat", "factored"])
def run(request, tmp_path_factory):
    return ll.train(sample.config(tmp_path_factory.mktemp("text"), request.param))


@pytest.fixture(scope="module")
def model(run):
    """With random weights, so that a wrong feature cannot hide behind a zero."""
    weights = np.random.default_rng(0).normal(0, 0.3, len(run.model.weights))
    return run.model.with_weights(weights)


def log_probs(model, lines):
    return model.lm.text_log_probs(samples.encode(lines, model.vocabulary)[1])


@pytest.mark.parametrize("text", [sample.TRAIN, NEW_TEXT], ids=["seen", "new"])
def test_general_path_equals_the_definition(model, text, x64):
    both = sample.Reference(model).examples(text)
    true_loss, true_gradient = jax.value_and_grad(
        lambda weights: sum(core.total_loss(weights, examples) for examples in both)
    )(model.weights)

    indexed = IndexedText(model.lm.index, samples.encode(text, model.vocabulary)[1])
    positions = np.arange(len(indexed.tokens))
    for order in positions, np.random.default_rng(0).permutation(positions):
        loss, gradient = 0, jax.numpy.zeros(len(model.weights))
        for rounds in indexed.batches([order], Packer(chunk_size=50)):
            for (chunk,) in rounds:
                gradient, part = jax.jit(general.add_gradient)(gradient, model.weights, chunk)
                loss += part
        # Feature values are float32.
        assert_allclose(loss, true_loss, rtol=1e-6)
        assert_allclose(gradient, true_gradient, atol=2e-5)
    assert_allclose(-log_probs(model, text).sum(), true_loss, rtol=1e-6)


@pytest.mark.parametrize("has_exclusions", [False, True])
def test_a_cache_of_classes_is_the_same_as_a_row_and_one_by_one(model, has_exclusions, monkeypatch):
    tokens = samples.encode(NEW_TEXT, model.vocabulary)[1]
    if has_exclusions:
        tokens = tokens.excluding_from_history(np.cumsum(tokens.place == 0) % 3 == 0)
    groups = [np.arange(len(tokens))]
    (as_rows,) = model.lm.distributions(tokens, groups)
    monkeypatch.setattr(cache_table, "WINDOW_FOR_ROW", 100)
    assert_allclose(next(model.lm.distributions(tokens, groups)), as_rows, atol=1e-5)


def test_the_features_are_those_that_training_saw_often_enough(run):
    reference, templates = sample.Reference(run.model), run.model.config.features.templates
    events = reference.events(sample.TRAIN)
    fired = [reference.named("class", *event) | reference.named("word", *event) for event in events]
    seen = collections.Counter(key for named in fired for key in named)
    for name, template in templates.items():
        wanted = {key for key in seen if key[0] == name and seen[key] >= template.min_count}
        present = {key for key in reference.numbers if key[0] == name}
        assert wanted and wanted <= present
        if not template.cache and name != "ngram1":
            # Only a well-filled row of classes has more.
            assert all("[class " in feature for _, feature in present - wanted)
    active = [
        sum(x != 0 and key in reference.numbers for key, x in named.items()) for named in fired
    ]
    assert run.result.mean_active == pytest.approx(np.mean(active))
    assert run.result.converged and run.result.across_lines


@pytest.mark.parametrize("start", ["Ann", "Oslo in Oslo eggs", "stranger"])
def test_distributions_sum_to_one(model, start):
    place = len(log_probs(model, [*NEW_TEXT, start])) - 1
    endings = [word.replace("</s>", "") for word in model.vocabulary.words]
    total = sum(np.exp(log_probs(model, [*NEW_TEXT, f"{start} {word}"])[place]) for word in endings)
    assert_allclose(total, 1, atol=1e-12)


def test_the_next_word_has_one_probability_whichever_way_it_is_asked(model):
    asked.assert_all_ways_agree(model, NEW_TEXT[-3:])


def test_an_explanation_lists_just_the_features_that_fire(model):
    reference = sample.Reference(model)
    event = reference.events(NEW_TEXT)[-2]
    named = reference.named("class", *event) | reference.named("word", *event)
    expected = {key: x for key, x in named.items() if x and key in reference.numbers}
    found = model.explain("\n".join(NEW_TEXT).removesuffix("Oslo"), "Oslo").features
    assert {(feature.template, feature.name): feature.value for feature in found} == pytest.approx(
        expected, rel=1e-5
    )


def test_dropping_zero_weights_changes_no_probability(model):
    weights = model.weights * (np.random.default_rng(0).random(len(model.weights)) < 0.2)
    whole = model.with_weights(weights)
    small = whole.with_lm(whole.lm.without_zeros())
    assert len(small.weights) < len(weights) / 4
    assert {f for f in small.features() if f.weight} == {f for f in whole.features() if f.weight}
    assert_allclose(log_probs(small, NEW_TEXT), log_probs(whole, NEW_TEXT), atol=1e-12)


def test_a_word_is_inspected_by_every_feature_that_names_it(model):
    about = model.inspect_word("eggs")
    # Class names list words too, in brackets.
    plain = {f: re.sub(r"\[.*?\]|\(mood .*?\)", "_", f.name) for f in model.features()}
    predicting = {f for f, name in plain.items() if re.search(r"(^| )eggs($| seen)", name)}
    conditioning = {f for f, name in plain.items() if re.search(r"eggs (?!seen)", name)}
    assert predicting and set(about.predicting) == predicting
    assert conditioning and set(about.conditioning) == conditioning
    assert about.attributes["tag"] == ["noun"]


def test_no_peeking(model):
    tokens = samples.encode(NEW_TEXT, model.vocabulary)[1]
    before = model.lm.text_log_probs(tokens)
    rng = np.random.default_rng(0)
    for place in rng.choice(len(tokens) - 1, 5, replace=False):

        def with_word(word, future, place=place):
            ids = np.concatenate([tokens.ids[:place], [word], future]).astype(np.int32)
            return model.lm.text_log_probs(dataclasses.replace(tokens, ids=ids))

        words, future = range(len(model.vocabulary)), tokens.ids[place + 1 :]
        changed = np.array([with_word(word, future) for word in words])
        assert_array_equal(changed[:, :place], np.tile(before[:place], (len(words), 1)))
        # A distribution that shifted towards the word that stands there would sum to more than 1.
        assert_allclose(np.exp(changed[:, place]).sum(), 1, atol=1e-12)
        other_future = [with_word(word, rng.choice(words, len(future)))[place] for word in words]
        assert_allclose(other_future, changed[:, place], atol=1e-12)


def test_each_file_starts_afresh(model, tmp_path):
    path = samples.write(tmp_path / "text", NEW_TEXT)
    once = model.evaluate(path).perplexity
    assert model.evaluate([path, path]).perplexity == pytest.approx(once, rel=1e-6)
    assert model.evaluate(samples.write(path, NEW_TEXT * 2)).perplexity != pytest.approx(once)


def test_a_saved_model_needs_only_its_history_functions(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    monkeypatch.delitem(registry.REGISTERED, "function letters")
    loaded = ll.load(tmp_path / "model")
    assert_array_equal(log_probs(loaded, NEW_TEXT), log_probs(model, NEW_TEXT))
    assert loaded.explain("Ann ate", "eggs") == model.explain("Ann ate", "eggs")
    monkeypatch.delitem(registry.REGISTERED, "function echoes")
    with pytest.raises(ll.InputError, match=r"echoes is missing.*--functions"):
        ll.load(tmp_path / "model")


def test_beijing(tmp_path):
    text = samples.write(tmp_path / "text", ["我 爱 北京", "他 去 上海", "我 有 3 个"])
    lexicon = samples.write(tmp_path / "lexicon", ["北京\tplace", "上海\tplace", "我\tpronoun"])
    templates = {
        "skip": ll.Template(context=[("word", 2)]),
        "kind": ll.Template(target="tag"),
        "digit": ll.Template(target="has_digit"),
    }
    data = ll.Data(train=text, valid=text, lexicon=lexicon)
    model = ll.train(ll.Config(data, ll.Features(templates=templates))).model
    names = {feature.name for feature in model.explain("我 爱", "北京").features}
    assert names == {"北京", "爱 北京", "我 爱 北京", "我 _ 北京", "[tag place]"}
    assert "[has_digit]" in {feature.name for feature in model.explain("我 有", "3").features}
