"""Laws of `ll.prepare`'s task, for the nested path and the general one."""

import itertools

import every_template as sample
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import samples
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax import core

# JAX only warns when it drops to float32. It also warns if another worker is writing to its cache.
pytestmark = pytest.mark.filterwarnings("error", "ignore:Error reading persistent")

KINDS = {
    "nested": (1, {}, {}),
    "with gaps": (1, {}, {"features.templates.ngram2.min_count": 4}),
    "general": (3, sample.FEW_TEMPLATES, {"optim.name": "adagrad"}),
}


@pytest.fixture(scope="module", params=KINDS)
def task(request, tmp_path_factory):
    classes, templates, changes = KINDS[request.param]
    return ll.prepare(sample.config(tmp_path_factory.mktemp("task"), classes, templates, **changes))


def random_params(task, seed=0):
    return {"sparse": jnp.asarray(np.random.default_rng(seed).normal(0, 0.5, len(task.features)))}


def test_a_loop_computes_the_runs_own_objective(task):
    model, result, _ = ll.train(task.config)
    params, loss = model.params, jax.jit(task.loss)
    total = sum(loss(params, batch) for batch in task.batches("train", seed=0))
    objective = (total + task.penalty(params)) / task.num_tokens("train")
    assert objective.dtype == np.float32 and objective == pytest.approx(result.objective, abs=1e-5)
    assert_array_equal(task.model(params).params["sparse"], params["sparse"])


def test_each_tokens_log_probability_is_the_models(task):
    params = random_params(task)
    expected = task.model(params).score_stream(sample.VALID, one_text=True)
    log10_probs = [score.log10_prob for line in expected for score in line]
    found = {}
    for batch in task.batches("valid", seed=1, history=2):
        log_probs = np.asarray(task.log_probs(params, batch))
        assert not log_probs[~batch.mask].any()
        spelt = np.array([*task.vocabulary.words, "<s>"])[
            np.c_[batch.history[:, ::-1], batch.words]
        ]
        found |= {batch.positions[k]: (log_probs[k], *spelt[k]) for k in np.flatnonzero(batch.mask)}
    rows = [found[position] for position in range(task.num_tokens("valid"))]
    assert_allclose([row[0] for row in rows], np.array(log10_probs) * np.log(10), atol=1e-5)
    assert [row[1:] for row in rows] == [
        ("<s>", *h, w)[-3:] for h, w in samples.events(sample.VALID)
    ]


@pytest.mark.parametrize("weighted", [False, True], ids=["loss", "log_probs"])
def test_derivatives_agree_with_finite_differences(task, weighted):
    batch = next(task.batches("train", seed=0))
    amounts = np.random.default_rng(2).random(len(batch.mask), np.float32)

    def loss(params):
        return amounts @ task.log_probs(params, batch) if weighted else task.loss(params, batch)

    params, direction = random_params(task), random_params(task, 1)
    with jax.enable_x64(True):
        wide = (
            np.float64(params["sparse"]) + x * np.float64(direction["sparse"])
            for x in (1e-5, -1e-5)
        )
        (above, up), (below, down) = (jax.value_and_grad(loss)({"sparse": x}) for x in wide)
        slope, bend = float(above - below) / 2e-5, np.asarray(up["sparse"] - down["sparse"]) / 2e-5

    # In JAX's default precision, as a user would.
    gradient, product = jax.jit(lambda p, v: jax.jvp(jax.grad(loss), (p,), (v,)))(params, direction)
    assert gradient["sparse"] @ direction["sparse"] == pytest.approx(slope, rel=1e-4)
    assert jax.jvp(loss, (params,), (direction,))[1] == pytest.approx(slope, rel=1e-4)
    assert_allclose(product["sparse"], bend, atol=1e-3)


def test_vmap_over_params_and_strengths(task):
    batch, strengths = next(task.batches()), jnp.array([0.0, 2.0])

    @jax.jit
    @jax.value_and_grad
    def objective(params, l2):
        return task.loss(params, batch) + task.penalty(params, l1=0.0, l2=l2)

    each = [random_params(task, seed) for seed in (0, 1)]
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *each)
    values, gradients = jax.vmap(objective)(stacked, strengths)
    for k, params in enumerate(each):
        value, gradient = objective(params, strengths[k])
        assert_allclose(values[k], value, rtol=1e-5)
        assert_allclose(gradients["sparse"][k], gradient["sparse"], atol=1e-4)
    expected = core.Penalty(3, 2).cost(task.model(each[0]).params)  # which has zeros in the gaps
    assert task.penalty(each[0], 3.0, 2.0) == pytest.approx(float(expected), 1e-5)


def test_the_weights_are_described(task):
    features = list(task.model(task.init()).features())
    info, names = task.features, [feature.name.split(" [class ")[0] for feature in features]
    assert [info.templates[k] for k in info.template] == [f.template for f in features]
    seen = [" ".join(g) for e in samples.events(sample.TRAIN) for g in samples.ngrams_of(*e, 3)]
    ngrams = [k for k, f in enumerate(features) if "ngram" in f.template and f.softmax == "word"]
    real = {names[k]: k for k in ngrams if k not in task.features.gaps}
    for name, k in real.items():
        words = name.split()
        shorter = (real.get(" ".join(words[n:])) for n in range(1, len(words)))
        assert info.suffix[k] == next((x for x in shorter if x is not None), k)
        assert info.count[k] == seen.count(name)
    for a, b in itertools.combinations(ngrams, 2):
        same = names[a].split()[:-1] == names[b].split()[:-1]
        assert (info.context[a] == info.context[b]) == same


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    classes, templates, changes = KINDS["general"]
    return ll.prepare(sample.config(tmp_path_factory.mktemp("task"), classes, templates, **changes))


def test_offsets_are_added_to_the_scores_of_each_softmax(general):
    params, batch, rng = (
        random_params(general),
        next(general.batches("valid")),
        np.random.default_rng(0),
    )
    model, classes = general.model(params), general.word_classes
    offsets = {
        k: rng.normal(size=(len(batch.mask), n)) for k, n in [("word", len(classes)), ("class", 3)]
    }
    found, state = general.log_probs(params, batch, offsets), model.begin()
    for k, word in enumerate(batch.words[:8]):
        p = model.distribution(state)
        class_p = scipy.special.softmax(np.log(np.bincount(classes, p)) + offsets["class"][k])
        rivals = p * np.exp(offsets["word"][k]) * (classes == classes[word])
        assert found[k] == pytest.approx(
            np.log(class_p[classes[word]] * rivals[word] / rivals.sum()), 1e-4
        )
        state = model.advance(state, model.vocabulary.words[word])[1]
    by_cell = offsets | {"word": offsets["word"][general.cells(batch)]}
    assert_allclose(general.log_probs(params, batch, by_cell), found, atol=1e-6)


def test_batches_hold_each_token_once_in_an_order_that_the_seed_fixes(general):
    first, again, other = (list(general.batches("train", seed, size=20)) for seed in (0, 0, 1))
    positions = np.concatenate([batch.positions[batch.mask] for batch in first])
    assert sorted(positions) == list(range(general.num_tokens())) != list(positions)
    assert_array_equal([b.positions for b in first], [b.positions for b in again])
    assert list(first[0].positions) != list(other[0].positions)


def test_sentences_in_memory_give_what_their_files_give(tmp_path):
    config, steps = sample.config(tmp_path, 1, {}, **{"data.lexicon": None}), []
    model, result, curve = ll.train(config)
    lines = iter(f"\ufeff{line}\r\n" for line in ["", *sample.TRAIN])
    same = ll.train(
        config.replace({"data.name": "ptb"}), steps.append, train=lines, valid=sample.VALID
    )
    assert (same.result.valid, same.result.checksums) == (result.valid, result.checksums)
    assert steps == same.curve and len(steps) == len(curve)
    assert same.model.config.data == ll.Data()  # it names no text that it did not see
    assert model.evaluate(sentences=sample.VALID) == result.valid
    with pytest.raises(ll.InputError, match="list of lines"):
        ll.prepare(config, train="one sentence")
    with pytest.raises(ll.InputError, match="by keyword"):
        model.evaluate(["the eggs sing", "Ann ate"])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda t: t.loss(t.init()["sparse"], next(t.batches())), "as task.init"),
        (lambda t: t.penalty({"sparse": jnp.zeros(3)}), "as task.init"),
        (lambda t: t.penalty(t.init(), strength=1), "no strength"),
        (lambda t: t.model(t.init() | {"vectors": 0}), "cannot hold vectors"),
        (lambda t: t.model({"sparse": t.init()["sparse"] * np.nan}), "not finite"),
        (lambda t: t.batches("vaild"), "Did you mean valid"),
        (lambda t: t.num_tokens("test"), "Set data.test"),
        (lambda t: t.loss(t.init(), next(t.batches()), {"words": 0}), "adagrad|in the shape"),
    ],
)
def test_refusals(task, call, message):
    with pytest.raises(ll.InputError, match=message):
        call(task)


def test_a_kinds_quick_methods_give_what_the_interface_derives_from_loss(task, x64):
    params = random_params(task)
    quick, plain = task.tangent(params, "valid"), ll.Task.tangent(task, params, "valid")
    assert quick.value == pytest.approx(plain.value)
    assert_allclose(quick.gradient, plain.gradient, atol=1e-9)
    both = task.perplexity(params, "valid"), ll.Task.perplexity(task, params, "valid")
    assert both[0] == pytest.approx(both[1])
    fits = [params, random_params(task, 1)]
    quick, plain = ([x[:2] for x in kind.measure(task, fits)] for kind in (type(task), ll.Task))
    assert_allclose(quick, plain)


def test_a_fused_gradient_over_an_epoch_is_jax_grad_of_the_loss(tmp_path):
    changes = {"optim.name": "adagrad", "optim.batch_size": 16}
    task = ll.prepare(sample.config(tmp_path, 3, sample.FEW_TEMPLATES, **changes))
    params, found = random_params(task), []
    for kind in type(task), ll.Task:
        totals, loss, size = kind.empty_totals(task, params), 0, 0
        for step in kind.epoch(task, 0, 0):
            totals, more = kind.add_gradient(task, totals, params, step.pieces)
            loss, size = loss + more, size + step.size
        found.append([loss, size, *totals["sparse"]])
    assert_allclose(*found, atol=1e-3)
    assert found[0][1] == pytest.approx(task.num_tokens())
