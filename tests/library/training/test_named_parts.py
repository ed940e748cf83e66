"""Penalties, optimisers and losses that a config names: built in, optax's, or the user's."""

import every_template as sample
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import samples
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax.optim import blockwise


@ll.penalty
def ridge(weights, features, strength=1.0):
    return strength * jnp.sum(weights**2) / 2


def soft_threshold(weights, features, step, strength):
    return jnp.sign(weights) * jnp.maximum(jnp.abs(weights) - step * strength, 0)


@ll.penalty(prox=soft_threshold)
def lasso(weights, features, strength=0.7):
    return strength * jnp.abs(weights).sum()


@ll.penalty
def lasso_without_prox(weights, features):
    return jnp.abs(weights).sum()


@ll.penalty
def unsummed(weights, features):
    return weights**2


@ll.loss
def scaled(log_probs, factor):
    return -factor * log_probs


@ll.loss
def focal(log_probs, gamma=0.5):
    return -((1 - jnp.exp(log_probs)) ** gamma) * log_probs


@ll.loss
def centred(log_probs):
    return log_probs.mean() - log_probs


@ll.optimizer
def clipped(steps, most=0.01):
    return optax.chain(optax.clip_by_global_norm(most), optax.sgd(1.0, momentum=0.5))


@ll.optimizer
def without_steps(rate=0.1):
    return optax.sgd(rate)


@ll.optimizer
def noisy(steps):
    return optax.chain(optax.add_noise(1e-4, 0.5, 0), optax.adam(0.03, mu_dtype=jnp.bfloat16))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """For each path, a function from changes of the config to a run, and one to a task."""

    def on(classes, templates):
        changes = {"reg.l1": 0, "reg.l2": 0.5, "optim.tol": 1e-6, "optim.patience": None}
        config = sample.config(tmp_path_factory.mktemp("text"), classes, templates, **changes)
        runs = samples.Runs()

        def train(changes, *rest):
            return runs(config.replace(changes), *rest)

        train.task = lambda changes: runs.task(config.replace(changes))
        return train

    return {"nested": on(1, {}), "general": on(3, sample.FEW_TEMPLATES)}


@pytest.fixture(params=["nested", "general"])
def train(paths, request):
    return paths[request.param]


def test_a_penalty_that_equals_l2_reaches_its_objective_but_proves_nothing(train):
    theirs = train({"reg.l1": 0.2}).result
    ours = train({"reg.l1": 0.2, "reg.l2": 0, "reg.name": "ridge", "reg.args.strength": 0.5}).result
    assert ours.objective == pytest.approx(theirs.objective, abs=2e-6)
    assert theirs.converged and (ours.converged, ours.stop_reason, ours.gap) == (
        False,
        "settled",
        None,
    )
    assert "penalty ridge" in ours.checksums


def test_a_penalty_with_the_prox_of_l1_reaches_its_objective_and_its_zeros(train):
    theirs, ours = train({"reg.l1": 0.9}), train({"reg.l1": 0.2, "reg.name": "lasso"})
    assert ours.result.objective == pytest.approx(theirs.result.objective, abs=2e-6)
    assert not ours.result.converged
    assert np.mean((ours.model.weights == 0) == (theirs.model.weights == 0)) > 0.98


def test_a_corner_without_a_prox_is_refused(paths):
    with pytest.raises(ll.InputError, match="Give it a prox"):
        paths["nested"]({"reg.name": "lasso_without_prox", "optim.max_steps": 1})


@pytest.mark.parametrize("name", ["group_lasso", "tree_l2", "tree_linf"])
def test_a_structured_penalty_converges_to_the_optimum_of_proximal_gradient(paths, name, x64):
    changes = {"reg.name": name, "reg.args.strength": 0.6, "reg.l1": 0.1}
    (_, result, curve), task = paths["nested"](changes), paths["nested"].task(changes)
    (batch,) = task.batches()

    def step(weights, _):
        weights -= 0.02 * (
            jax.grad(task.loss)({"sparse": weights}, batch)["sparse"] + 0.5 * weights
        )
        return task.regulariser().term.prox(soft_threshold(weights, None, 0.02, 0.1), 0.02), None

    params = {"sparse": jax.lax.scan(step, task.init()["sparse"], length=1500)[0]}
    least = (task.loss(params, batch) + task.penalty(params)) / task.num_tokens()
    assert result.converged and -1e-8 < result.objective - least <= 1e-6
    assert all(point.objective - point.gap <= least + 1e-8 for point in curve)
    assert result.num_nonzero < 0.9 * result.num_features


@pytest.mark.parametrize(
    "changes",
    [
        {"optim.name": "adagrad", "reg.name": "ridge"},
        {"optim.name": "adagrad", "reg.name": "tree_l2", "reg.args.strength": 0.5},
        {"optim.name": "rmsprop", "optim.rate": 0.03, "reg.name": "group_lasso", "reg.l1": 0.1},
    ],
    ids=["smooth", "prox", "optax"],
)
def test_minibatches_approach_the_same_optimum(paths, changes):
    least = paths["general"](changes | {"optim.name": "owlqn", "optim.tol": 1e-4}).result.objective
    result = paths["general"](changes | {"optim.batch_size": 50, "optim.epochs": 100}).result
    assert -1e-4 < result.objective - least < 1e-2 and not result.converged


def test_a_doubled_loss_with_doubled_penalties_has_the_same_optimum(train):
    plain, doubled = train({}), train({"loss.name": "scaled", "loss.args.factor": 2, "reg.l2": 1})
    assert doubled.result.objective == pytest.approx(2 * plain.result.objective, abs=4e-6)
    assert doubled.result.train_perplexity == pytest.approx(plain.result.train_perplexity, rel=1e-3)
    assert not doubled.result.converged


def test_a_focal_loss_ends_at_scipys_minimum_of_its_formula(train, x64):
    task, result = train.task({}), train({"loss.name": "focal"}).result
    batches = list(task.batches())

    @jax.jit
    @jax.value_and_grad
    def summed(weights):
        parts = [task.log_probs({"sparse": weights}, batch)[batch.mask] for batch in batches]
        return focal(jnp.concatenate(parts)).sum() + weights @ weights / 4

    least = scipy.optimize.minimize(summed, task.init()["sparse"], jac=True, method="L-BFGS-B").fun
    assert result.objective == pytest.approx(least / task.num_tokens(), abs=1e-5)


@pytest.mark.parametrize(
    "changes, by_hand",
    [
        ({"optim.name": "clipped"}, clipped(3)),
        (
            {"optim.name": "adamw", "optim.args.weight_decay": 2, "optim.args.eps": 0.01},
            optax.adamw(optax.linear_schedule(0.01, 0, 3), weight_decay=2, eps=0.01),
        ),
    ],
    ids=["clipped", "adamw"],
)
def test_an_optimizer_takes_the_steps_of_a_plain_optax_loop(paths, changes, by_hand, monkeypatch):
    monkeypatch.setattr(blockwise, "BLOCK", 4)  # clipping block by block would show
    changes |= {"optim.batch_size": 1000, "optim.epochs": 3, "loss.name": "focal"}
    task = paths["general"].task(changes)
    params, batches = task.init(), list(task.batches())
    state = by_hand.init(params)

    @jax.jit
    def step(params, state):
        def objective(params):
            loss = sum(task.loss(params, batch) for batch in batches)
            return (loss + task.penalty(params)) / task.num_tokens()

        updates, state = by_hand.update(jax.grad(objective)(params), state, params)
        return optax.apply_updates(params, updates), state

    for _ in range(3):
        params, state = step(params, state)
    assert_allclose(paths["general"](changes).model.weights, params["sparse"], atol=2e-6)
    assert np.abs(params["sparse"] - task.init()["sparse"]).max() > 1e-3


@pytest.mark.parametrize("name", ["owlqn", "noisy"])
def test_a_killed_run_carries_on(paths, name, tmp_path, saving_every_step):
    changes, seen = {"optim.name": name, "reg.name": "group_lasso", "optim.max_steps": 9}, []

    def interrupt(step):
        if step.iteration == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        paths["general"](changes, interrupt, tmp_path)
    resumed = paths["general"](changes, seen.append, tmp_path)
    assert seen[0].iteration == 6
    assert_array_equal(resumed.model.weights, paths["general"](changes).model.weights)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"reg.name": "tree_l3"}, "Did you mean tree_l2"),
        ({"reg.name": "ridge", "reg.args.strenght": 1}, "Did you mean strength"),
        ({"reg.name": "ridge", "reg.args.strength": "high"}, "must be a number"),
        ({"reg.name": "tree_l2", "reg.args.strength": -1}, "from 0 to"),
        ({"reg.name": "unsummed"}, "one number"),
        ({"optim.name": "without_steps"}, "start with steps"),
        ({"reg.args.strength": 1}, "needs a reg.name"),
        ({"optim.epochs": 2}, "needs minibatches"),
        ({"dense.encoder": "linear"}, "needs a dense.size"),
        ({"baseline.name": "katz", "baseline.delta": 1}, "needs baseline.name=additive"),
        ({"baseline.name": "katz", "reg.l2": 1}, "not a baseline"),
        ({"data.lexicon": "tags.tsv"}, "attribute tag"),
        ({"reg.l2": None}, "only when adapting"),
        ({"loss.name": "scaled"}, "Set loss.args.factor"),
        ({"loss.name": "scaled", "loss.args.factor": "x"}, "loss scaled failed"),
        ({"loss.name": "centred"}, "log probability alone"),
        ({"optim.name": "sgd", "optim.args.momentum": 0.9}, "optax.sgd"),
        ({"optim.name": "clipped", "optim.rate": 0.1}, "sets its own rate"),
        ({"optim.name": "optax.lbfgs"}, "For a line search"),
        ({"optim.name": "adamw", "reg.max_nonzero": 5}, "exact zeros"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ll.InputError, match=message):
        ll.train(ll.Config().replace(changes), train=sample.TRAIN, valid=sample.VALID)


def test_a_group_does_not_count_ngrams_that_were_cut_off(tmp_path):
    changes = {"reg.name": "group_lasso", "features.templates.ngram2.min_count": 4}
    config = sample.config(tmp_path, 1, {}, **changes)
    nested, general = (ll.prepare(config.replace({"optim.name": x})) for x in ("owlqn", "sgd"))
    weights = np.random.default_rng(0).normal(size=len(nested.features))
    real = weights[nested.features.exists == 1]
    assert len(real) < len(weights)
    assert nested.penalty({"sparse": weights}) == pytest.approx(general.penalty({"sparse": real}))


def test_a_loss_with_the_wrong_sign_fails(paths):
    with pytest.raises(FloatingPointError):
        paths["nested"]({"loss.name": "scaled", "loss.args.factor": -1, "optim.max_steps": 20})
