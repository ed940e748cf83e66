"""Adapting and shrinking."""

import asked
import every_template as sample
import jax
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax import core, optim

OLD, NEW = samples.random_lines(1), ["w7 w6 w5 w4", "w7 w6 stranger", "w0 w7 w6 w5"] * 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapting")
    old = samples.write(folder / "old", OLD)
    samples.write(folder / "new", NEW)
    ll.train(ll.Config(ll.Data(train=old, valid=samples.write_validation(old, OLD)))).model.save(
        folder / "old.npz"
    )
    return folder


def weights_by_name(model):
    return {(feature.template, feature.name): feature.weight for feature in model.features()}


def test_adapting_is_the_definition_with_the_old_scores_as_offsets(folder, x64):
    old = ll.load(folder / "old.npz")
    changes = {"data.valid": folder / "old", "optim.tol": 1e-11, "reg.l2": 1 / 6}
    new, result, _ = ll.adapt(folder / "old.npz", folder / "new", changes)

    lines = [line.replace("stranger", "<unk>") for line in NEW]
    features = samples.ngram_features(OLD + lines, old.vocabulary, 3)
    examples = samples.ngram_examples(lines, old.vocabulary, features, 3)
    before = {feature.name: feature.weight for feature in old.features()}
    center = np.array([before.get(" ".join(ngram), 0) for ngram in features])
    offsets = jax.vmap(core.scores, (None, 0))(center, examples.indices)
    fit = optim.fit(
        examples._replace(offsets=offsets), len(center), core.Penalty(0.5, 1 / 6), tol=1e-11
    )
    assert result.converged and result.objective == pytest.approx(fit.objective, abs=1e-7)
    assert [feature.name for feature in new.features()] == list(map(" ".join, features))
    assert_allclose(new.weights, center + fit.weights, atol=1e-3)
    assert (new.weights == center).sum() > len(center) / 2  # the text said nothing of these


def test_adapting_keeps_every_kind_of_feature_and_adds_the_new_texts(tmp_path):
    config = sample.config(tmp_path, 3, **{"optim.name": "adagrad", "optim.epochs": 1})
    old = ll.train(config).model
    old.save(tmp_path / "old.npz")
    lines = ["sings in 4x4 Oslo Oslo", "eggs sings the Ann"] * 3
    text = samples.write(tmp_path / "new", lines)
    held = ll.adapt(tmp_path / "old.npz", text, {"data.valid": text, "reg.l1": 1e6}).model
    assert {k: w for k, w in weights_by_name(held).items() if w} == {
        k: w for k, w in weights_by_name(old).items() if w
    }
    assert ("ngram3", "in 4x4 Oslo") in weights_by_name(held).keys() - weights_by_name(old).keys()
    assert_allclose(
        held.score_batch(lines + sample.TRAIN), old.score_batch(lines + sample.TRAIN), 1e-5
    )
    moved = ll.adapt(tmp_path / "old.npz", text, {"data.valid": text}).model
    assert moved.evaluate(text).perplexity < old.evaluate(text).perplexity / 2


def assert_only_gains_words(old, grown, new_words, contexts):
    """Within a softmax, the old words keep their odds."""
    size = len(old.vocabulary.words)
    assert grown.vocabulary.words == (*old.vocabulary.words, *new_words)
    for context in contexts:
        before, after = old.distribution(context), grown.distribution(context)
        assert after.sum() == pytest.approx(1) and after[size:].min() > 0
        classes = old.lm.index.classes.of_word if old.lm.index.classes else np.zeros(size, int)
        ratios = after[:size] / before
        assert_allclose(ratios, np.where(classes == classes[1], ratios[1], 1), rtol=1e-4)


def test_the_vocabulary_of_any_model_can_grow(folder, tmp_path):
    config = sample.config(tmp_path, 3, **{"optim.name": "adagrad", "optim.epochs": 1})
    ll.train(config).model.save(tmp_path / "rich.npz")
    lines = ["Zebras ate 7 Zebras", "the Zebras in Oslo", "w1 w2"] * 3
    for path in folder / "old.npz", tmp_path / "rich.npz":
        old, options = ll.load(path), {"train": lines, "valid": lines}
        growing = {"data.grow_vocabulary": True, "data.min_count": 4}
        held = ll.adapt(path, changes=growing | {"reg.l1": 1e6}, **options).model
        contexts = ["", "w1 w2", "the Ann ate eggs\nin Oslo the Ann", "Oslo <unk>"]
        assert_only_gains_words(old, held, ["Zebras"], contexts)
        ll.adapt(path, changes=growing, **options).model.save(tmp_path / "new.npz")
        moved = ll.load(tmp_path / "new.npz")
        assert moved.distribution("the")[-1] > 2 * held.distribution("the")[-1]
        asked.assert_all_ways_agree(moved, lines[:1])
    assert "data.grow_vocabulary" in " ".join(ll.adapt(path, **options).result.notes)


@pytest.mark.parametrize("unknown", ["<UNK>", "none"])
@pytest.mark.filterwarnings("ignore:The probabilities of")
def test_adapting_an_arpa_file_is_adapting_its_model(folder, tmp_path, unknown):
    ll.load(folder / "old.npz").export_arpa(tmp_path / "lm.arpa.gz", unknown=unknown)
    changes = {"data.valid": folder / "old.valid", "optim.tol": 1e-8, "reg.l2": 0.2}
    ours, theirs = (
        ll.adapt(path, folder / "new", changes | more).model
        for path, more in [
            (folder / "old.npz", {"data.grow_vocabulary": True}),
            (tmp_path / "lm.arpa.gz", {}),
        ]
    )
    theirs.export_arpa(tmp_path / "new.arpa")
    theirs = ll.load(tmp_path / "new.arpa")
    assert "stranger" in theirs and theirs.score("w1 another") > -8
    # Without an <unk>, the file gave a little less than all of its probability.
    assert_allclose(
        theirs.score_batch(NEW), ours.score_batch(NEW), atol=0.1 if unknown == "none" else 1e-3
    )


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"features.order": 2}, "features.order must be 3, not 2"),
        ({"data.lowercase": True}, "data.lowercase must be False"),
        ({"optim.name": "adam"}, "without batches"),
        ({"reg.max_nonzero": 5}, "shrink the old model first"),
    ],
)
def test_what_cannot_be_adapted_is_refused(folder, changes, message):
    with pytest.raises(ll.InputError, match=message):
        ll.adapt(folder / "old.npz", folder / "new", changes)


@pytest.mark.parametrize("limit", [1, 25, 70])
def test_shrinking_finds_the_weakest_l1(folder, limit):
    config = ll.load(folder / "old.npz").config
    small, result, _ = ll.train(config.replace({"reg.max_nonzero": limit}))
    assert result.num_nonzero == np.count_nonzero(small.weights) <= limit
    assert len(small.weights) < result.num_features
    same, weaker = (
        ll.train(config.replace({"reg.l1": result.found_l1 * factor, "optim.tol": 1e-9})).result
        for factor in (1, 0.97)
    )
    assert result.valid.perplexity == pytest.approx(same.valid.perplexity, rel=1e-3)
    assert weaker.num_nonzero > limit


def test_a_rich_model_shrinks_too(tmp_path):
    templates = {name: sample.TEMPLATES[name] for name in ("skip", "bag", "cache")}
    changes = {"optim.name": "adagrad", "optim.epochs": 1, "reg.max_nonzero": 40}
    config = sample.config(tmp_path, 3, templates, **changes)
    small, result, _ = ll.train(config)
    same = ll.train(config.replace({"reg.max_nonzero": None, "reg.l1": result.found_l1})).result
    assert 30 < result.num_nonzero <= 40 and len(small.weights) < 60
    assert result.valid.perplexity == pytest.approx(same.valid.perplexity)


@pytest.mark.parametrize("limit", [1, 4])
def test_a_model_may_have_fewer_weights_than_classes(tmp_path, limit):
    templates = {name: sample.TEMPLATES[name] for name in ("skip", "bag")}
    changes = {"optim.name": "adagrad", "optim.epochs": 1, "reg.max_nonzero": limit}
    model = ll.train(sample.config(tmp_path, 8, templates, **changes)).model
    assert len(model.weights) < 8
    alone = model.distribution()[model.vocabulary.ids["the"]]
    assert 10 ** model.score("the", eos=False) == pytest.approx(alone, rel=1e-5)


def test_a_limit_that_needs_no_l1_or_that_no_l1_can_meet(folder):
    config = ll.load(folder / "old.npz").config
    assert ll.train(config.replace({"reg.max_nonzero": 10**6})).result.found_l1 == 0
    with pytest.raises(ll.InputError, match=r"bear no L1.*ngram1"):
        ll.train(config.replace({"reg.max_nonzero": 3, "features.templates.ngram1.l1": 0}))
