"""The saved model has seen all the text, and the validation figure is still a held-out one."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.optim import checkpoints
from loglin_jax.text.corpus import load_corpus

FIRST = samples.random_lines(1, 90)
SECOND = [line.replace("w", "x") for line in samples.random_lines(2, 9)]
FILES = "--config=ngram", '--config.data.train=["a", "b"]'
DENSE = {"dense.size": 4, "dense.window": 2, "dense.encoder": "linear", "dense.optim.epochs": 1}


@pytest.fixture(autouse=True)
def config(tmp_path):
    texts = samples.write(tmp_path / "a", FIRST), samples.write(tmp_path / "b", SECOND)
    return ll.Config(
        ll.Data(train=texts, test=samples.write(tmp_path / "t", samples.random_lines(3)))
    )


def read(path):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("changes", [{}, {"baseline.name": "katz"}, {"data.folds": 3}], ids=str)
def test_the_model_is_the_one_that_validation_text_would_have_given(config, changes):
    config = config.replace(changes)
    model, result, _ = ll.train(config)
    expected = ll.train(config.replace({"data.folds": None}), valid=["w1 w2"])
    assert model.vocabulary == expected.model.vocabulary and expected.result.final is None
    assert_allclose(model.weights, expected.model.weights, atol=1e-9)
    final, whole = result.final, model.evaluate(config.data.train)
    assert (final.train_tokens, final.test) == (whole.tokens, expected.result.test)
    assert final.num_features == expected.result.num_features
    assert final.log_likelihood == pytest.approx(-whole.tokens * math.log(whole.perplexity))
    first = ll.train(config.replace({"data.refit": False})).result
    assert (result.valid, result.test, result.objective) == (
        first.valid,
        first.test,
        first.objective,
    )
    assert first.final is None and first.train_tokens + first.valid.tokens == whole.tokens


def test_the_end_of_each_file_is_held_out(tmp_path):
    files = [
        samples.write(tmp_path / x, [f"{x} {x}{k}" for k in range(n)])
        for x, n in [("p", 80), ("q", 20)]
    ]
    corpus = load_corpus(ll.Data(train=files))
    held = set(corpus.whole().vocabulary.words) - set(corpus.vocabulary.words)
    assert held == {*(f"p{k}" for k in range(72, 80)), "q18", "q19"}
    many = [samples.write(tmp_path / f"{k}", ["one short line"]) for k in range(50)]
    assert load_corpus(ll.Data(train=many)).valid.place.tolist() == [0, 1, 2, 3] * 5


def test_training_text_never_serves_as_held_out_text(config, tmp_path):
    same = ll.train(config.replace({"data.valid": config.data.train})).result
    assert same.valid == ll.train(config).result.valid
    for key in "data.valid", "data.test":
        with pytest.raises(ll.InputError, match=f"A file of {key} is in data.train"):
            ll.train(config.replace({key: config.data.train[1]}))
    with pytest.raises(ll.InputError, match="is in data"):
        ll.train(config, valid=FIRST[-40:])
    ll.train(config).model.save(tmp_path / "old.npz")
    with pytest.raises(ll.InputError, match="old model was trained on"):
        ll.adapt(tmp_path / "old.npz", config.data.train[1])


def test_the_second_fit_stops_at_the_epoch_that_the_first_chose(config):
    overfitting = {"optim.name": "adagrad", "optim.schedule": "constant", "optim.rate": 1}
    config = config.replace(overfitting | {"reg.l1": 0, "reg.l2": 0, "optim.epochs": 9})
    model, result, curve = ll.train(config)
    best = 1 + int(np.argmin([step.valid_perplexity for step in curve]))
    assert result.chosen == {"epochs": best} and best < len(curve)
    short = config.replace({"optim.epochs": best, "optim.patience": None})
    assert_allclose(model.weights, ll.train(short, valid=["w1"]).model.weights, atol=1e-6)


def test_a_mixture_keeps_its_weights_its_scale_and_its_cache(config):
    parts = {
        "cache": {"baseline.name": "kneser_ney_cache"},
        "dense": DENSE | {"optim.name": "adagrad"},
    }
    config = config.replace({"mixture": parts | {"shares": {"baseline.name": "interpolation"}}})
    model, first = (ll.train(config.replace({"data.refit": x})).model for x in (True, False))
    assert [part.weight for part in model.parts] == [part.weight for part in first.parts]
    (cache, dense, _), (first_cache, first_dense, _) = (
        [p.model for p in x.parts] for x in (model, first)
    )
    assert cache.lm.share == first_cache.lm.share
    assert dense.params["dense"]["scale"] == first_dense.params["dense"]["scale"]
    assert len(dense.weights) > len(first_dense.weights)
    assert model.distribution("w1").sum() == pytest.approx(1, abs=1e-5)


def test_a_kill_during_the_second_fit_loses_neither(loglin, monkeypatch, saving_every_step):
    train = "train", *FILES, "--config.optim.tol=1e-9", "--json"
    unbroken, steps = json.loads(loglin(*train, "--workdir=unbroken")[1]), []
    offer = checkpoints.Checkpoints.offer

    def offer_and_die(self, state, curve, is_last=False):
        offer(self, state, curve, is_last)
        steps.append(curve[-1].iteration)
        if len(steps) == unbroken["iterations"] + 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoints, "offer", offer_and_die)
    assert loglin(*train, "--workdir=run")[0] == 130 and 0 < steps[-1] < 5
    done = len(steps)
    resumed = json.loads(loglin(*train, "--workdir=run")[1])
    assert steps[done] == steps[done - 1] + 1 and resumed["valid"] == unbroken["valid"]
    assert resumed["final"]["log_likelihood"] == unbroken["final"]["log_likelihood"]
    assert Path("run/valid_blocks.csv").read_text() == Path("unbroken/valid_blocks.csv").read_text()


def test_the_output_says_which_figures_are_of_which_fit(loglin):
    output = loglin("train", *FILES, "--config.data.test=t", "--workdir=run")[1]
    result = read("run/result.json")
    first, _, second = output.partition("Second fit")
    assert f"First fit, on {result['train_tokens']} tokens" in first
    assert f"{result['test']['perplexity']:.2f}" in first and "bits per character" in first
    assert f"{result['final']['test']['perplexity']:.2f}" in second


@pytest.mark.parametrize("folds", [(), ("--config.data.folds=2", "--grid=data.fold=0,1")])
def test_a_sweep_fits_its_best_setting_on_everything(loglin, config, folds):
    for tried, best in ("30,10", 10), ("1", 1):
        status, output, _ = loglin(
            "sweep", *FILES, *folds, f"--grid=reg.l2={tried}", "--workdir=out"
        )
        assert status == 0 and f"final/model.npz is reg.l2={best}, fitted on all" in output
        expected = ll.train(config.replace({"reg.l2": best}), valid=["w1"]).model
        assert_allclose(ll.load("out/final/model.npz").weights, expected.weights, atol=1e-9)
    assert [x.parent.name for x in Path("out").glob("*/result.json") if read(x)["final"]] == [
        "final"
    ]
    (run,) = [path for path in Path("out").glob("*reg.l2=1") if "fold=1" not in path.name]
    again = "train", *FILES, *folds[:1], "--config.reg.l2=1", f"--workdir={run}"
    assert "already finished" in loglin(*again)[2]
    assert loglin("reproduce", "out/final", "--workdir=again")[0] == 0


@pytest.mark.parametrize("flag", ["--config.data.valid=t", "--config.data.refit=false"])
def test_a_sweep_may_have_no_final(loglin, flag):
    assert loglin("sweep", *FILES, flag, "--grid=reg.l2=1,2", "--workdir=out")[0] == 0
    assert not Path("out/final").exists()


def test_tuning_and_shrinking_save_a_model_of_all_the_text(loglin, config):
    tuning = experiments.tune(config, "tuned", trials=2, penalties=["l2"])
    expected = ll.train(tuning.config, valid=["w1"]).model
    assert_allclose(ll.load("tuned/model.npz").weights, expected.weights, atol=1e-9)
    assert (
        loglin("shrink", "--model=tuned/model.npz", "--max_nonzero=30", "--workdir=small")[0] == 0
    )
    small = ll.load("small/model.npz")
    assert small.vocabulary == expected.vocabulary and np.count_nonzero(small.weights) <= 30


def test_adapting_chooses_a_strength_and_never_saves_a_worse_model(config, tmp_path):
    weak = ll.Config(reg=ll.Reg(l1=0, l2=0.01), features=ll.Features(2))
    old = ll.train(weak, train=samples.random_lines(1, 900)).model
    old.save(tmp_path / "old.npz")
    texts = {"train": samples.random_lines(2, 10), "valid": samples.random_lines(3, 200)}
    before = old.evaluate(sentences=texts["valid"]).perplexity
    inherited = ll.adapt(tmp_path / "old.npz", changes={"reg.l2": 0.01}, **texts).result
    model, chosen, _ = ll.adapt(tmp_path / "old.npz", **texts)
    assert chosen.valid.perplexity <= before * (1 + 1e-9) < inherited.valid.perplexity
    assert model.config.reg.l2 == chosen.chosen["l2"] > 1

    new = ["w7 w6 w5 w4"] * 20
    model, result, _ = ll.adapt(tmp_path / "old.npz", train=new)
    assert result.chosen["l2"] < 1 and result.final.train_tokens == 100
    expected = ll.adapt(
        tmp_path / "old.npz", (), {"reg.l2": result.chosen["l2"]}, train=new, valid=["w1"]
    )
    assert_allclose(model.weights, expected.model.weights, atol=1e-9)


def test_a_setting_is_refused_only_if_no_run_of_a_sweep_heeds_it(loglin):
    sweep = "sweep", *FILES, "--config.optim.epochs=1", "--workdir=out", "--dry_run"
    assert "optim.epochs would do nothing" in loglin(*sweep, "--grid=reg.l2=1,2")[2]
    assert loglin(*sweep, "--grid=optim.name=owlqn,adagrad")[0] == 0
    rich = "--config=rich", "--config.data.train=a", "--workdir=run"
    assert "attribute tag" in loglin("train", *rich, "--config.data.lexicon=b")[2]
    assert loglin("train", *rich, "--config.baseline.name=katz")[0] == 0


def test_the_final_model_is_the_best_of_those_that_compare(loglin):
    grid = "--grid=data.lowercase=true,false", "--grid=data.min_count=60,1"
    output = loglin("sweep", *FILES, *grid, "--workdir=out")[1]
    assert "model.npz is data.lowercase=true, data.min_count=1," in output
