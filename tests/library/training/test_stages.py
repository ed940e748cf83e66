"""Training in stages, and mixtures from a config."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.settings import registry
from loglin_jax.training import choosing
from loglin_jax.training.tasks.dense import DenseTask, FactoredTask, FlatTask, sample_words


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    texts = {
        "data.train": samples.write(folder / "train", samples.random_lines(1, 60)),
        "data.valid": samples.write(folder / "valid", samples.random_lines(2, 30)),
    }
    sparse = {"features.order": 2, "softmax.classes": 3, "reg.l1": 0, "reg.l2": 1}
    optim = {"optim.name": "adagrad", "optim.epochs": 2, "optim.batch_size": 128}
    dense = {"size": 8, "encoder": "linear", "window": 2, "optim": {"epochs": 6, "rate": 0.03}}
    return ll.Config().replace(texts | sparse | optim | {"dense": dense})


@pytest.fixture(scope="module")
def unbroken(config):
    steps = []
    return ll.train(config, steps.append), steps


@pytest.fixture
def first_stage_steps(monkeypatch):
    """A list that grows by one with each step of a first stage."""
    seen, gradient = [], DenseTask.add_gradient
    monkeypatch.setattr(DenseTask, "add_gradient", lambda *a: seen.append(1) or gradient(*a))
    return seen


def figures(result):
    return dataclasses.replace(result, seconds=0)


def test_a_second_fit_has_no_validation_text_and_gives_no_figure_for_it(config):
    result = ll.train(config.replace({"data.valid": None, "dense.scale": 0.5}))[1]
    assert any("The dense term alone" in note for note in result.notes)
    assert not any("validation" in note for note in result.final.notes)


def test_the_term_learns_and_the_run_reports_its_models_own_figures(config, unbroken):
    (model, result, curve), steps = unbroken
    unigrams = ll.train(config.replace({"dense.size": 0, "features.order": 1})).result
    assert min(step.valid_perplexity for step in curve[:6]) < 0.8 * unigrams.valid.perplexity
    assert [step.iteration for step in steps] == list(range(1, result.iterations + 1))
    assert result.dense_scale == pytest.approx(model.params["dense"]["scale"])
    task, params = ll.prepare(config), model.params
    loss = sum(task.loss(params, batch) for batch in task.batches())
    assert (loss + task.penalty(params)) / task.num_tokens() == pytest.approx(
        result.objective, 1e-5
    )
    assert model.evaluate(config.data.train).perplexity == pytest.approx(
        result.train_perplexity, 1e-5
    )


def test_the_first_stage_lowers_the_tasks_loss(config):
    task = ll.prepare(config.replace({"dense.dropout": 0}))
    stage, params = FactoredTask(task), task.init()
    found = [stage.add_gradient({}, stage.start, step.pieces) for step in stage.epoch(0, 0)]
    loss, gradient = jax.value_and_grad(task.loss)(params, next(task.batches(size=1000)))
    del gradient["sparse"], gradient["dense"]["scale"]
    summed = jax.tree.map(lambda *x: sum(x), *found)
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=2e-3), summed, (gradient, loss))


def test_whole_words_are_dropped_at_their_own_rate(config, monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", dict(registry.REGISTERED))

    @ll.encoder(init=lambda key, size, window: {})
    def last_word(params, history):  # which has no dropout of its own
        return 50 * history.vectors

    def loss(dropout, word_dropout):
        rates = {"dense.dropout": dropout, "dense.word_dropout": word_dropout}
        stage = FactoredTask(ll.prepare(config.replace(rates | {"dense.encoder": "last_word"})))
        return stage.add_gradient({}, stage.start, next(stage.epoch(0, 0)).pieces)[1]

    assert loss(0, 0) == loss(0.5, 0) != loss(0, 0.5) == loss(0.5, None)


FLAT = {
    "dense.flat_softmax": True,
    "dense.attributes": ["prefix1", "cluster2"],
    "dense.word_dropout": 0,
}


def test_a_flat_terms_two_softmaxes_multiply_to_the_one_that_it_was_trained_under(config):
    task, rng = ll.prepare(config.replace(FLAT | {"dense.dropout": 0})), np.random.default_rng(0)
    stage = FlatTask(task)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype("f4"), stage.start)
    model = task.model(task.init() | {"dense": stage.term_params(params)})
    expected = model.evaluate(config.data.train).perplexity
    assert stage.perplexity(params, "train") == pytest.approx(expected, 1e-5)
    nats = sum(stage.add_gradient({}, params, step.pieces)[1] for step in stage.epoch(0, 0))
    assert np.exp(nats / task.num_tokens()) == pytest.approx(expected, 1e-5)


def test_words_that_share_a_label_share_a_part_of_their_vectors(config):
    stage = FlatTask(ll.prepare(config.replace(FLAT | {"dense.attributes": "prefix1"})))
    (labels,) = stage.start["dense"]["labels"]
    moved = {"dense": stage.start["dense"] | {"labels": [labels + np.arange(len(labels))[:, None]]}}
    added = np.round(stage.term_params(moved)["words"] - stage.start["dense"]["words"], 4)[:, 0]
    starts = np.array([x if x[0] == "<" else x[0] for x in stage.vocabulary.words])
    assert_array_equal(np.equal.outer(added, added), np.equal.outer(starts, starts))


def test_a_sample_of_words_has_those_that_are_needed_and_estimates_a_sum_without_bias():
    weights, terms = 1 / np.arange(1, 5001), np.random.default_rng(0).random(5000)
    needed, sums = np.array([4999, 7, 4000, 7]), []
    for seed in range(400):
        words, chances = sample_words(weights, needed, seed)
        assert len(words) == 1024 and (np.diff(words) > 0).all()
        assert_array_equal(words[np.searchsorted(words, needed)], needed)
        sums.append(np.sum(terms[words] / chances))
    assert np.mean(sums) == pytest.approx(terms.sum(), abs=3 * np.std(sums) / 20)
    assert 0 < np.std(sums) < 0.1 * terms.sum()


def test_a_sampled_softmax_has_the_whole_sum_on_average(config, monkeypatch):
    monkeypatch.setattr("loglin_jax.training.tasks.dense.DRAWN", 1)
    stage = FlatTask(ll.prepare(config.replace(FLAT | {"dense.optim.batch_size": 2})))
    pieces = [piece for step in stage.epoch(0, 0) for _, piece in step.pieces]
    assert max(len(piece.words) for piece in pieces) < len(stage.vocabulary) / 2
    sums = [np.exp(piece.offsets).sum() for piece in pieces]  # of the unigrams' probabilities
    assert np.mean(sums) == pytest.approx(1, abs=0.1)


def test_parts_with_other_classes_share_a_flat_term_that_is_trained_on_samples(
    config, unbroken, first_stage_steps, monkeypatch
):
    monkeypatch.setattr("loglin_jax.training.tasks.dense.DRAWN", 1)
    parts = {"two": {"softmax.classes": 2}, "four": {"softmax.classes": 4}}
    small = {"dense.optim.batch_size": 8, "dense.optim.epochs": 2, "dense.scale": 0.5}
    model, _, curve = ll.train(config.replace(FLAT | small | {"mixture": parts}))
    assert len(first_stage_steps) == curve[1].iteration
    assert_array_equal(*(part.model.vectors for part in model.parts))
    assert curve[1].valid_perplexity < 1.1 * unbroken[0].curve[5].valid_perplexity


def test_a_flat_term_scores_as_before_when_its_vocabulary_grows(config):
    task = ll.prepare(config.replace(FLAT))
    term, tokens = task.model(task.init()).lm.dense, task.corpus.valid
    more = type(term.outputs).of(np.append(term.outputs.class_of, [0, 2]))
    before, after = term.next_values(tokens), term.grown(more).next_values(tokens)
    assert_allclose(after["class"], before["class"], atol=1e-6)
    assert_allclose(after["word"], before["word"][[*range(len(before["word"])), 1, 1]], atol=1e-6)


def test_the_sparse_weights_reach_their_optimum_on_top_of_the_term(config, unbroken):
    exact = config.replace({"optim.name": "owlqn", "optim.tol": 1e-8, "dense.scale": 0.5})
    model, result, _ = ll.train(exact)
    assert result.converged and result.dense_scale == 0.5
    assert_array_equal(model.vectors, unbroken[0].model.vectors)
    task = ll.prepare(exact)

    def summed(params):
        return sum(task.loss(params, batch) for batch in task.batches()) + task.penalty(params)

    assert np.abs(jax.grad(summed)(model.params)["sparse"]).max() < 5e-3


@pytest.mark.parametrize("best", [0, 0.1, 0.47, 0.62, 1.04, 1.5])
def test_the_search_finds_the_best_scale_in_few_trials(best):
    tried = []
    found = choosing.best_scale(lambda x: tried.append(x) or np.cosh(x - best))
    assert found == pytest.approx(best, abs=0.015) and len(tried) <= 3.5 + abs(best - 0.6) / 0.15


@pytest.mark.parametrize("stage, before_the_end", [("dense", 30), ("scale", 8), ("sparse", 1)])
def test_a_killed_run_ends_where_an_unbroken_one_does(
    config, unbroken, stage, before_the_end, tmp_path, saving_every_step
):
    (model, result, curve), seen = unbroken[0], []
    last = result.iterations - before_the_end
    assert (last < curve[5].iteration) == (stage == "dense")

    def interrupt(step):
        if step.iteration == last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        samples.Runs()(config, interrupt, tmp_path)
    resumed = samples.Runs()(config, seen.append, tmp_path)
    assert last - 3 * (stage == "scale") <= seen[0].iteration <= last
    jax.tree.map(assert_array_equal, resumed.model.params, model.params)
    assert figures(resumed.result) == figures(result)
    assert [step.objective for step in resumed.curve] == [step.objective for step in curve]


def test_a_sweep_trains_the_first_stage_once(config, unbroken, first_stage_steps, tmp_path):
    (_, result, curve), _ = unbroken
    experiments.sweep(config, {"reg.l2": [0.3, 1]}, tmp_path)
    rows = experiments.sweep(None, {"reg.l2": [3]}, tmp_path)
    assert len(first_stage_steps) == curve[5].iteration
    assert [row["valid_perplexity"] for row in rows if row["reg.l2"] == 1] == [
        result.valid.perplexity
    ]
    assert [path.parent for path in tmp_path.rglob("stages")] == [tmp_path]
    for key, value in ("dense.dropout", 0.5), ("dense.attributes", "rare50"):
        first_stage_steps.clear()
        experiments.sweep(None, {"reg.l2": [1], key: [value]}, tmp_path)
        assert first_stage_steps
    first_stage_steps.clear()
    assert experiments.reproduce(tmp_path / "reg.l2=1", tmp_path / "again").matches
    assert len(first_stage_steps) == curve[5].iteration


def test_a_term_that_diverges_is_not_hidden_by_a_small_scale(config):
    with pytest.raises(FloatingPointError, match=r"Lower dense\.optim\.rate"):
        ll.train(config.replace({"dense.optim.rate": 5, "dense.optim.args.weight_decay": 0}))


def test_adapting_keeps_the_term_and_gives_new_words_the_unknown_words_vector(unbroken, tmp_path):
    (old := unbroken[0].model).save(tmp_path / "old.npz")
    lines = {"train": ["w1 heron w2"] * 9, "valid": ["w1 heron w2"]}
    model, result, _ = ll.adapt(tmp_path / "old.npz", (), {"data.grow_vocabulary": True}, **lines)
    assert_array_equal(model.vectors, old.vectors[[*range(len(old.vectors)), 1]])
    assert model.score("w1 heron w2") > old.score("w1 heron w2")
    assert model.distribution("w1").sum() == pytest.approx(1)
    assert result.train_perplexity == pytest.approx(result.valid.perplexity, 1e-5)
    with pytest.raises(ll.InputError, match=r"dense\.size must be 8"):
        ll.adapt(tmp_path / "old.npz", (), {"dense.size": 0}, **lines)


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ("explain --context=w1 --word=w2 --instead_of=w3", "dense term"),
        ("inspect", "vectors of 8"),
        ("inspect --word=w1", "nearest vectors"),
        ("generate --prompt=w1", "\nw1"),
        ("export --vectors=-", "10 8\n</s> "),
        ("export --arpa=-", "a dense term"),
        ("export --arpa=out --approximate --order=2", "its perplexity is"),
        ("shrink --max_nonzero=9 --workdir=out", "Validation text chose"),
    ],
)
def test_a_command_takes_such_a_model(loglin, unbroken, arguments, expected):
    unbroken[0].model.save("model.npz")
    status, output, errors = loglin(*arguments.split(), "--model=model.npz")
    assert status == 2 * (arguments == "export --arpa=-") and expected in output + errors


def test_tuning_trains_the_first_stage_once(config, unbroken, first_stage_steps, tmp_path):
    tuned = experiments.tune(config, tmp_path, trials=2)
    assert len(first_stage_steps) == unbroken[0].curve[5].iteration
    assert tuned.result.valid.perplexity == pytest.approx(min(tuned.perplexities), 1e-5)
    assert experiments.tune(config, tmp_path, trials=2) == tuned
    assert len(first_stage_steps) == unbroken[0].curve[5].iteration
    assert tuned.perplexities[0] == pytest.approx(unbroken[0].result.valid.perplexity, 1e-5)


def test_a_mixture_is_that_of_its_parts_and_survives_a_kill(
    config, unbroken, first_stage_steps, tmp_path, monkeypatch
):
    parts = {"both": {}, "alone": {"features": {"order": 1}, "dense.scale": 1}}
    mixture = config.replace({"mixture": parts | {"counts": {"baseline.name": "kneser_ney"}}})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("loglin_jax.models.mixture.Mixture.fitted", lambda *_: 1 / 0)
        experiments.train(mixture, tmp_path / "run")
    assert len(first_stage_steps) == unbroken[0].curve[5].iteration
    with monkeypatch.context() as patch:
        patch.setattr("loglin_jax.training.fitting.fit", None)  # no part is trained twice
        result = experiments.train(mixture, tmp_path / "run")
    model = ll.load(tmp_path / "run/model.npz")
    assert_array_equal(model.parts[0].model.weights, unbroken[0].model.weights)
    by_hand = ll.mix([part.model for part in model.parts], config.data.valid)
    for each in model, by_hand:
        assert each.evaluate(config.data.valid).perplexity == pytest.approx(result.valid.perplexity)
    assert model.evaluate(config.data.train).perplexity == pytest.approx(result.train_perplexity)
    assert not (tmp_path / "run/stages").exists()
    assert experiments.reproduce(tmp_path / "run", tmp_path / "again").matches


def test_a_parts_keys_mean_the_same_however_they_are_written():
    nested = {
        "a": {"softmax": {"classes": 2}, "reg": {"l2": 1.0}},
        "b": {"optim": {"patience": None}},
    }
    flags = {
        "mixture.a.reg.l2": "1",
        "mixture.a.softmax.classes": "2",
        "mixture.b.optim.patience": "none",
    }
    config = ll.Config(mixture=nested)
    assert (
        config
        == ll.Config().replace(flags)
        == ll.Config.from_dict(json.loads(json.dumps(config.to_dict())))
    )
    assert config.parts["b"] == ll.Config().replace({"optim.patience": None})


@pytest.mark.parametrize(
    "parts, message",
    [
        ({"a": {}}, "two parts or more"),
        ({"a": {}, "b": {"softmax.clases": 2}}, "Part b .* Did you mean softmax.classes"),
        ({"a": {}, "b": {"data.min_count": 2}}, "Train it apart"),
        ({"a": {}, 90: {}}, "A name is text"),
        ({"a": {}, "b": 3}, "mixture.b is a group of settings"),
    ],
)
def test_a_bad_mixture_is_refused(parts, message):
    with pytest.raises(ll.InputError, match=message):
        ll.Config(mixture=parts)


def test_every_part_counts_and_a_key_that_all_set_is_not_swept(config, tmp_path):
    skips = config.replace({"dense.size": 0, "features.templates.skip": {"context": [("word", 2)]}})
    parts = {"a": {"seed": 1}, "b": {"seed": 2, "features.templates": {}}}
    two = skips.replace({"mixture": parts})
    assert list(two.parts["b"].features.templates) == ["ngram1", "ngram2"]
    with pytest.raises(ll.InputError, match=r"seed would do nothing.* set mixture\.NAME\.seed"):
        experiments.sweep(two, {"seed": [3, 4]}, tmp_path, dry_run=True)
    three = skips.replace({"mixture": parts | {"plain": {}}})
    assert len(experiments.sweep(three, {"seed": [3, 4]}, tmp_path, dry_run=True)) == 2
    assert three.flat().keys() - two.flat().keys() == {"mixture.plain"}
    with pytest.raises(ll.InputError, match="Counts train only"):
        ll.Config(ll.Data(format="counts"), mixture={"a": {}, "b": {}})


def test_the_vocabulary_decides_the_classes_where_the_config_gives_none():
    lines = [" ".join(f"w{k * step % 98}" for k in range(98)) for step in (1, 3, 5)]
    config = ll.Config(features=ll.Features(1), softmax=ll.Softmax(0))
    assert ll.prepare(config, train=lines, valid=lines).word_classes.max() + 1 == 15  # 1.5 √100
