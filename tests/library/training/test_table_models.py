"""Models of tables, against other libraries, published figures and values derived by hand."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
from loglin_jax.experiments import load_config
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

import loglin_jax as ll
from loglin_jax import core, optim
from loglin_jax.optim import design
from loglin_jax.training.tasks.task import Task

TRIPS = pd.read_csv(Path(__file__).parents[3] / "docs/examples/trips.csv")
CHOICES = {"table.case": "trip", "table.output": "mode", "table.count": "chosen"}
CONSTRAINTS = "baN,fL,nhfL,lfL,ffL,labF,corLF,sibF,CCF,CiCB"


def table(features, changes=None, **keys):
    named = {f"table.{key}": value for key, value in keys.items()} or CHOICES
    return load_config("table", named | {"table.features": features} | (changes or {}))


def fitted(config, frame):
    """The fit of all the cases. The validation cases are there only so that none are held out."""
    return ll.train(config, train=frame, valid=frame[:3])


def documents(seed, size=120, words=60):
    rng = np.random.default_rng(seed)
    odds, topics = rng.dirichlet(np.full(words, 0.3), 3), rng.integers(3, size=size)
    each = (rng.choice(words, rng.integers(1, 25), p=odds[topic]) for topic in topics)
    return pd.DataFrame({"y": topics, "text": [" ".join(f"w{k}" for k in x) for x in each]})


@pytest.mark.parametrize(
    "file, keys, features, sign, log_likelihood, weights",
    [
        (
            "fishing",
            {"case": "id", "output": "alt", "count": "choice"},
            "alt,price,catch",
            None,
            -1230.7838,
            {"price": (-0.0247896, 0.0017044), "catch": (0.377169, 0.109971)},
        ),
        (
            "fishing",
            {"case": "id", "output": "alt", "count": "choice"},
            "alt,price,catch,alt:income",
            None,
            -1215.1376,
            {"price": (-0.0251166, 0.0017317), "alt=boat": (0.527279, 0.222793)},
        ),
        (
            "heating",
            {"output": "depvar"},
            "ic.{},oc.{}",
            None,
            -1095.2371,
            {"ic.{}": (-0.0062319, 0.0003528), "oc.{}": (-0.0045801, 0.0003222)},
        ),
        (
            "hungarian",
            {"case": "item", "output": "form", "count": "count"},
            CONSTRAINTS,
            None,
            -695.7296,
            {"baN": (-3.58052, 0.33393), "CiCB": (-0.80408, 0.63132)},
        ),
        (
            "hungarian",
            {"case": "item", "output": "form", "count": "count"},
            CONSTRAINTS,
            "positive",
            -1111.7892,
            {"baN": (0.63067, None), "CiCB": (2.0149, None), "fL": (0, None)},
        ),
    ],
)
def test_reference_figures(corpora, file, keys, features, sign, log_likelihood, weights):
    path = Path(os.environ["LOGLIN_DATA"], "tables", f"{file}.csv")
    model, result, _ = ll.train(table(features, {"data.train": path, "reg.sign": sign}, **keys))
    assert result.final.stop_reason == "converged"
    assert result.final.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)
    found = model.coefficients().set_index("name")
    for name, (weight, error) in weights.items():
        assert found.weight[name] == pytest.approx(weight, abs=(error or 0.005) / 50)
        assert not error or found.standard_error[name] == pytest.approx(error, rel=0.01)


def test_a_table_of_counts_by_hand():
    """In a two-by-two table the weight is the log odds ratio, with Woolf's standard error."""
    frame = pd.DataFrame({"ill": list("ynyn"), "smokes": [1, 1, 0, 0]})
    frame["people"] = [30, 70, 10, 90]
    model, result, _ = fitted(table("ill,ill:smokes", output="ill", count="people"), frame)
    found = model.coefficients().set_index("name")
    assert found.reference.tolist() == [True, False, True, False]
    assert found.weight["ill=y:smokes"] == pytest.approx(np.log(30 * 90 / (70 * 10)))
    error = np.sqrt(np.sum(1 / frame.people))
    assert found.standard_error["ill=y:smokes"] == pytest.approx(error)
    assert found.p_value["ill=y:smokes"] == pytest.approx(
        scipy.special.ndtr(-np.log(27 / 7) / error) * 2
    )
    log_likelihood = np.log([0.3, 0.7, 0.1, 0.9]) @ frame.people
    assert result.converged and result.log_likelihood == pytest.approx(log_likelihood)
    assert (result.aic, result.train_accuracy) == pytest.approx((4 - 2 * log_likelihood, 0.8))
    assert result.valid.confusion == {"n": {"n": 70}, "y": {"n": 40}}
    assert result.frequencies.valid.perplexity == pytest.approx(0.2 ** (-4 / 11) * 0.8 ** (-7 / 11))


@pytest.mark.parametrize("l1, l2, words", [(0, 1, 60), (0.5, 0, 60), (0, 2, 9000), (0.3, 1, 9000)])
def test_a_classifier_of_words_agrees_with_scikit_learn(l1, l2, words):
    frame = documents(0, words=words)
    result = fitted(table("y:words(text)", {"reg.l1": l1, "reg.l2": l2}, output="y"), frame).result
    matrix = CountVectorizer(binary=True).fit_transform(frame.text)
    options = {"l1_ratio": l1 / (l1 + l2), "fit_intercept": False, "tol": 1e-9, "max_iter": 10**5}
    peer = LogisticRegression(C=1 / (l1 + l2), solver="saga", **options).fit(matrix, frame.y)
    loss = -peer.predict_log_proba(matrix)[frame.index, frame.y].sum()
    cost = l1 * np.abs(peer.coef_).sum() + l2 * np.square(peer.coef_).sum() / 2
    assert result.converged and result.num_features == peer.coef_.size
    assert result.objective == pytest.approx((loss + cost) / len(frame), abs=1e-6)


@pytest.mark.parametrize("factor", [1e-9, 1e7])
def test_units_change_nothing_but_the_weights(factor):
    config = table("mode,cost,minutes,mode:income")
    other = TRIPS.assign(cost=TRIPS.cost * factor, income=TRIPS.income + 1e8)
    first, second = (fitted(config, frame) for frame in (TRIPS, other))
    assert second.result.converged
    assert second.result.objective == pytest.approx(first.result.objective, abs=1e-9)
    before, after = (run.model.coefficients().set_index("name") for run in (first, second))
    assert after.weight["cost"] * factor == pytest.approx(before.weight["cost"], rel=1e-5)
    assert after.z["mode=car:income"] == pytest.approx(before.z["mode=car:income"], rel=1e-4)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("sign", [None, "negative"])
def test_penalties_against_scipy(standardize, sign):
    changes = {"reg.l2": 3, "features.templates.mode.l2": 0, "reg.sign": sign, "optim.tol": 1e-10}
    config = table("mode,cost,minutes", changes | {"table.standardize": standardize})
    columns = np.column_stack([pd.get_dummies(TRIPS["mode"]), TRIPS.cost, TRIPS.minutes])
    l2 = 3 * np.append([0, 0, 0], columns[:, 3:].var(axis=0) if standardize else [1, 1])

    def objective(weights):
        scores = pd.Series(columns @ weights)
        log_z = scores.groupby(TRIPS.trip).agg(scipy.special.logsumexp).sum()
        return (log_z - scores @ TRIPS.chosen + l2 @ weights**2 / 2) / 150

    bounds = [(None, 0 if sign else None)] * 5
    least = scipy.optimize.minimize(objective, np.zeros(5), bounds=bounds, tol=1e-12).fun
    model, result, _ = fitted(config, TRIPS)
    assert result.converged and result.objective == pytest.approx(least, abs=1e-7)
    assert result.objective == pytest.approx(objective(model.weights), abs=1e-12)
    assert model.standard_errors is None and result.aic is None


@pytest.mark.parametrize(
    "features, named, safe",
    [("y,y:x,y:group", "y=b:group=rare", "y=b:x"), ("y,y:x,y:z", "y=b:z", None)],
)
def test_separable_data_name_what_runs_away(features, named, safe):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.choice(["a", "b"], 80), "x": rng.normal(size=80)})
    frame["group"] = np.where((frame.y == "b") & (frame.index > 70), "rare", "common")
    frame["z"] = (frame.y == "b") - frame.x  # only the sum of x and z gives y away
    model, result, _ = fitted(table(features, output="y"), frame)
    (note,) = result.notes
    assert result.stop_reason == "no_minimum" and model.standard_errors is None
    assert named in note and "reg.l2" in note and (not safe or safe not in note)
    assert fitted(table(features, {"reg.l2": 0.1}, output="y"), frame).result.converged


def test_a_large_separable_classifier_names_words_that_an_output_lacks():
    result = fitted(table("y:words(text)", output="y"), documents(0, words=9000)).result
    assert result.stop_reason == "no_minimum" and "words(text)=w" in result.notes[0]


def test_a_finite_optimum_of_any_model_is_told_from_none():
    tosses = np.array([[[0], [-1]]] * 4)
    fit = optim.fit(core.Examples(tosses, np.array([0, 0, 0, 1])), 1, core.Penalty())
    assert fit.converged and fit.weights == pytest.approx(np.log(3))
    assert optim.fit(core.Examples(tosses, np.zeros(4, int)), 1, core.Penalty()).runaway == [0]
    unigrams = ll.Config(features=ll.Features(order=1), reg=ll.Reg(l1=0, l2=0))
    for text, reason in ("a a b <unk>", "settled"), ("a a b", "no_minimum"):
        assert ll.train(unigrams, train=[text], valid=["a"]).result.stop_reason == reason


def test_a_wide_table_gives_the_model_of_its_long_form():
    long = TRIPS.groupby("trip").filter(lambda rows: len(rows) == 3)
    wide = long.pivot(index="trip", columns="mode", values="cost").add_prefix("cost.")
    wide = wide.join(long[long.chosen == 1].set_index("trip")[["mode", "income"]])
    first = fitted(table("mode,cost,income:mode"), long).model
    second = fitted(table("mode,cost.{},income:mode", output="mode"), wide).model
    assert_allclose(first.weights, second.weights, rtol=1e-6)
    assert_allclose(first.standard_errors, second.standard_errors, rtol=1e-6)
    shuffled = long.sample(frac=1, random_state=0)
    by_output = second.score(wide.drop(columns="mode"))[["p(bus)", "p(car)", "p(train)"]]
    assert_allclose(first.score(shuffled).sort_index().probability, np.ravel(by_output), rtol=1e-6)


@pytest.mark.parametrize("block", [64, 1 << 19])
def test_a_task_agrees_with_the_definition(x64, monkeypatch, block):
    monkeypatch.setattr(design, "NUMBERS_IN_BLOCK", block)
    frame = documents(1, size=12, words=6).assign(x=np.arange(12.0))
    frame[["c0", "c1", "c2"]] = np.random.default_rng(0).normal(size=(12, 3))
    config = table("y:words(text),y:x,c{}", {"reg.l2": 1}, output="y")
    task = ll.prepare(config, train=frame, valid=frame[:3])
    params = {"sparse": jnp.asarray(np.random.default_rng(1).normal(size=len(task.features)))}
    model = task.model(params)
    names = [feature.name for feature in model.features()]
    values = np.zeros((12, 3, len(names)))
    for (case, y), _ in np.ndenumerate(values[..., 0]):
        fired = {f"y={y}:words(text)={word}": 1 for word in frame.text[case].split()}
        fired |= {f"y={y}:x": frame.x[case], "c{}": frame[f"c{y}"][case]}
        values[case, y, list(map(names.index, fired))] = list(fired.values())
    indices = np.broadcast_to(np.arange(len(names)), values.shape)
    examples = core.Examples(indices, frame.y.to_numpy(), values)
    loss, slope = jax.value_and_grad(core.total_loss)(model.weights, examples)

    assert_allclose(model.params["sparse"], params["sparse"])
    assert task.penalty(params) == pytest.approx(model.weights @ model.weights / 2)
    for batches in task.batches(), task.batches(seed=0, size=5):
        assert sum(task.loss(params, batch) for batch in batches) == pytest.approx(loss)
    for tangent in task.tangent(params, "train"), Task.tangent(task, params, "train"):
        assert tangent.value == pytest.approx(loss)
        assert_allclose(tangent.gradient * task.scales, slope, atol=1e-12)
    found = model.explain(frame, 3, 1, instead_of=2)
    assert found.ln_prob == pytest.approx((values[2, 1] - values[2, 2]) @ model.weights)
    assert found.ln_prob == pytest.approx(sum(x.contribution for x in found.features))


def test_users_functions_and_minibatches():
    @ll.penalty
    def table_ridge(weights, features, strength=1.0):
        return strength * weights @ weights / 2

    @ll.loss
    def table_doubled(log_probs):
        return -2 * log_probs

    config = table("mode,cost,minutes,mode:income", {"reg.l2": 2})
    least = fitted(config, TRIPS).result.objective
    mine = {"reg.l2": 0, "reg.name": "table_ridge", "reg.args.strength": 2}
    assert fitted(config.replace(mine), TRIPS).result.objective == pytest.approx(least, abs=1e-6)
    doubled = config.replace({"loss.name": "table_doubled", "reg.l2": 4})
    assert fitted(doubled, TRIPS).result.objective == pytest.approx(2 * least, abs=1e-6)
    for name, rate in ("adagrad", 1), ("adamw", 0.2):
        batches = {"optim.name": name, "optim.rate": rate, "optim.epochs": 30}
        found = fitted(config.replace(batches | {"optim.patience": None}), TRIPS).result
        assert least <= found.objective < least + 0.02


def test_group_lasso_drops_whole_terms():
    frame = TRIPS.assign(noise=np.random.default_rng(0).choice(list("abc"), len(TRIPS)))
    changes = {"reg.name": "group_lasso", "reg.args.strength": 8, "table.standardize": True}
    found = fitted(table("minutes,noise", changes), frame).model.coefficients()
    assert (found.weight != 0).tolist() == [True, False, False, False]


@pytest.mark.parametrize("optimizer", ["owlqn", "adagrad"])
def test_a_sign_holds_for_language_models_too(optimizer):
    config = ll.Config().replace({"reg.sign": "positive", "optim.name": optimizer, "reg.l1": 0})
    run = ll.train(config, train=["a b a", "b a c a"], valid=["a b"])
    assert run.model.weights.min() == 0 < run.model.weights.max()
    assert run.result.converged == (optimizer == "owlqn")


def test_unseen_values_and_cases_with_no_count():
    frame = pd.DataFrame({"y": [*"aabb", "b"], "k": [*"pqpq", "r"], "n": [3, 1, 1, 3, 0]})
    other = pd.DataFrame({"y": ["a", "new"], "k": ["r", "p"], "n": [1, 3]})
    model, result, _ = ll.train(table("y:k", output="y", count="n"), train=frame, valid=other)
    assert "1 of the train cases have no count" in result.notes[0] and result.train_tokens == 8
    valid = result.valid
    assert (valid.tokens, valid.oovs, valid.perplexity, valid.accuracy) == (4, 3, 2, 0.5 / 4)
    assert model.score(other).probability.tolist() == [0.5, 0]


@pytest.mark.parametrize(
    "features, shift", [("mode,cost,minutes", 1e8), ("mode,mode:income,mode:income:income", 1e8)]
)
def test_a_column_far_from_zero_is_never_taken_for_a_reference(features, shift):
    near = fitted(table(features), TRIPS.assign(minutes=TRIPS.minutes + 2000))
    assert near.result.log_likelihood == pytest.approx(
        fitted(table(features), TRIPS).result.log_likelihood
    )
    far = TRIPS.assign(minutes=TRIPS.minutes + shift, income=TRIPS.income + shift)
    with pytest.raises(ll.InputError, match="Subtract a typical value"):
        fitted(table(features), far)


@pytest.mark.parametrize("cost, income", [("3,6", "50.400"), ("3.6", "50,400"), ("3 min", "1")])
def test_a_number_that_could_be_misread_is_refused(tmp_path, cost, income):
    rows = [f"{k // 2};{'ab'[k % 2]};{k % 3 == 0};{k}{cost};{income}" for k in range(40)]
    (tmp_path / "a.csv").write_text("\n".join(["trip;mode;chosen;cost;income", *rows]))
    with pytest.raises(ll.InputError, match=r"line 2: .*(thousands|a plain number)"):
        ll.train(table("cost,mode:income", {"data.train": tmp_path / "a.csv"}))


def test_an_unseen_choice_is_counted_and_marked():
    model, renamed = fitted(table("mode,cost"), TRIPS).model, TRIPS.replace("car", "Car")
    assert model.evaluate(renamed).oovs == np.sum(renamed["mode"] == "Car") > 0
    assert model.score(renamed).unseen_output.equals(renamed["mode"] == "Car")
