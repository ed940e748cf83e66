"""A weight for each training file."""

import every_template as sample
import pytest
import samples

import loglin_jax as ll


@pytest.fixture
def files(tmp_path):
    return [samples.write(tmp_path / f"text{k}", sample.lines(k, 12)) for k in (1, 3)]


@pytest.mark.parametrize("templates", [{}, {"vowel": sample.TEMPLATES["vowel"]}], ids=len)
def test_a_weight_of_two_is_the_file_given_twice(tmp_path, files, templates):
    config = sample.config(tmp_path, 1, templates, **{"optim.tol": 1e-7})
    weighted = config.replace({"data.train": files, "data.weights": [1, 2]})
    twice = ll.train(config.replace({"data.train": [*files, files[1]]})).result
    halved = weighted.replace({"data.weights": [0.5, 1], "reg.l1": 0.25, "reg.l2": 1 / 12})
    for model, result, _ in map(ll.train, (weighted, halved)):
        assert result.converged and result.objective == pytest.approx(twice.objective, abs=1e-6)
        assert result.train_perplexity == pytest.approx(twice.train_perplexity, rel=1e-3)
        assert result.valid.perplexity == pytest.approx(twice.valid.perplexity, rel=1e-3)
        task = ll.prepare(model.config)
        total = sum(task.loss(model.params, batch) for batch in task.batches())
        objective = (total + task.penalty(model.params)) / task.num_tokens()
        assert objective == pytest.approx(result.objective, abs=1e-5)


def test_minibatches_approach_the_weighted_optimum(tmp_path, files):
    changes = {"data.train": files, "data.weights": [0.2, 3], "reg.l2": 1}
    config = sample.config(tmp_path, 1, {"vowel": sample.TEMPLATES["vowel"]}, **changes)
    batches = {"optim.name": "adagrad", "optim.epochs": 60, "optim.batch_size": 60}
    batches["optim.patience"] = None
    excess = ll.train(config.replace(batches)).result.objective - ll.train(config).result.objective
    assert -1e-3 < excess < 2e-2


def test_weights_stay_with_their_lines_when_a_fold_is_held_out(tmp_path):
    paths = [samples.write(tmp_path / name, [name] * 6) for name in "ab"]
    data = ll.Data(train=paths, weights=[1, 10], folds=3, fold=1)
    assert ll.prepare(ll.Config(data)).num_tokens() == 4 * 2 * 1 + 4 * 2 * 10


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ll.InputError, match=r"data\.weights"):
        ll.Data(train=["a", "b"], weights=weights)
