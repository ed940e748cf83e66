"""A model with a dense term, against a definition that takes one history at a time."""

import asked
import jax
import numpy as np
import pytest
import samples
import scipy.spatial
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax.core import encoders
from loglin_jax.core.dense import History, make_dropouts
from loglin_jax.features.batching import dense_inputs
from loglin_jax.features.batching.unpadded_chunks import Outputs
from loglin_jax.models import named_encoders
from loglin_jax.settings import registry
from loglin_jax.text.vocabulary import Tokens

TRAIN, VALID = samples.random_lines(1, 40), samples.random_lines(2, 5)
KINDS = {
    "recurrent": {"softmax.classes": 3, "dense.across_lines": True, "dense.window": 8},
    "feed_forward": {"softmax.classes": 3, "dense.window": 8},
    "linear": {"dense.window": 3},
    "flat": {
        "softmax.classes": 3,
        "dense.window": 3,
        "dense.flat_softmax": True,
        "dense.encoder": "linear",
    },
}


def config_of(encoder, **changes):
    dense = {"features.order": 2, "dense.size": 4, "dense.encoder": encoder}
    return ll.Config().replace(dense | KINDS.get(encoder, {}) | changes)


@pytest.fixture(scope="module", params=KINDS)
def made(request):
    """A task, random params, and their model."""
    task, rng = (
        ll.prepare(config_of(request.param), train=TRAIN, valid=VALID),
        np.random.default_rng(0),
    )
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype("f4"), task.init())
    params["dense"]["scale"] = np.float32(0.7)
    return task, params, task.model(params)


def unit(x):
    return x / np.sqrt(np.mean(x * x) + 1e-5)


def context(vectors, window):
    latest = [*vectors[::-1], *[0 * vectors[0]] * window][:window]
    fading = [sum(0.9**k * x / 3 for k, x in enumerate(latest[5:]))] * (window > 5)
    return np.concatenate(latest[:5] + fading)


def g_of(encoder, params, vectors, window):
    """From the vectors of one history, the oldest first."""
    if encoder == "linear":
        return context([10 * x for x in vectors], window) @ params
    xs = list(map(unit, vectors))
    if encoder == "feed_forward":
        both = context(xs, window)
        return both @ params["direct"] + np.maximum(both @ params["up"], 0) @ params["down"]
    for number, (layer, length) in enumerate(zip(params["layers"], [3, 2, 2], strict=True)):
        ys = list(map(unit, xs)) if number else list(xs)
        for t, y in enumerate(ys):
            memory = 0
            for k in range(max(t - length + 1, 0), t + 1):
                forget = scipy.special.expit(ys[k] @ layer["forget"] + layer["forget_bias"])
                pair = np.append(ys[k], ys[k - 1] * (k > 0))
                memory = forget * memory + (1 - forget) * (pair @ layer["input"])
            gate = y @ layer["gate"]
            xs[t] = xs[t] + (memory * gate * scipy.special.expit(gate)) @ layer["output"]
    return unit(xs[-1]) * params["gain"]


def defined(task, model, params, lines):
    """ln p of each token, in float64."""
    settings, ids, classes = task.config.dense, task.vocabulary.ids, task.word_classes
    (dense, weights), found, seen = (
        jax.tree.map(np.float64, (params["dense"], params["sparse"])),
        [],
        [],
    )
    for history, word in samples.events(lines):
        seen = [*seen * (settings.across_lines or len(history) > 1), ids.get(history[-1], 0)]
        vectors = list(dense["words"][seen[-settings.window :]])
        g = dense["scale"] * g_of(settings.encoder, dense["encoder"], vectors, settings.window)
        options = model.lm.options(model.begin(" ".join(history[1:])).before_next(model.lm))
        sparse = {name: (weights[x.indices] * x.values).sum(1) for name, x in options.items()}
        if settings.flat_softmax:
            each, shares = np.exp(dense["words"] @ g / dense["scale"]), np.exp(dense["prior"])
            means = np.bincount(classes, shares * each) / np.bincount(classes, shares)
            by_class = sparse["class"] + dense["scale"] * np.log(means)
        else:
            by_class = sparse.get("class", 0) + dense["classes"] @ g
        by_word, own = sparse["word"] + dense["words"] @ g, classes[ids[word]]
        found.append(scipy.special.log_softmax(by_class)[own] + by_word[ids[word]])
        found[-1] -= scipy.special.logsumexp(by_word[classes == own])
    return np.array(found)


def test_every_way_of_asking_gives_the_definition_and_sums_to_1(made):
    task, params, model = made
    expected, tokens = defined(task, model, params, VALID), task.corpus.valid
    assert_allclose(model.lm.text_log_probs(tokens), expected, atol=5e-5)
    (batch,) = task.batches("valid")
    assert_allclose(task.log_probs(params, batch)[batch.mask], expected, atol=5e-5)
    asked.assert_all_ways_agree(model, VALID, atol=5e-5)
    (whole,) = model.lm.distributions(tokens, [np.arange(len(tokens))])
    assert_allclose(np.exp(whole).sum(axis=1), 1, atol=1e-5)
    assert_allclose(whole[np.arange(len(tokens)), tokens.ids], expected, atol=5e-5)


def test_gradients_are_those_of_the_definition(made):
    task, params, model = made
    (batch,), rng = task.batches("valid"), np.random.default_rng(1)
    gradient = jax.jit(jax.grad(task.loss))(params, batch)
    leaves, structure = jax.tree.flatten(jax.tree.map(np.float64, params))
    for k, slopes in enumerate(jax.tree.leaves(gradient)):
        step = 1e-6 * rng.normal(size=np.shape(slopes))
        moved = ([*leaves[:k], leaves[k] + sign * step, *leaves[k + 1 :]] for sign in (-1, 1))
        less, more = (defined(task, model, structure.unflatten(x), VALID).sum() for x in moved)
        assert np.sum(slopes * step) == pytest.approx((less - more) / 2, rel=2e-3, abs=1e-9)


def test_no_word_sees_itself_or_the_future(made):
    model, rng = made[2], np.random.default_rng(2)
    size, every = len(model.vocabulary), np.arange(30)
    ids = rng.integers(size, size=30, dtype=np.int32)
    (before,) = model.lm.distributions(Tokens.of(ids, np.array([30]), size), [every])
    for place in 0, 9, 20:
        changed = np.where(every < place, ids, (ids + 1) % size)
        (after,) = model.lm.distributions(Tokens.of(changed, np.array([30]), size), [every])
        assert_array_equal(after[: place + 1], before[: place + 1])
        assert not np.allclose(after[place + 1], before[place + 1])


def test_scores_do_not_depend_on_how_a_text_is_cut_up(made, monkeypatch):
    task, params, model = made
    tokens = task.corpus.train
    expected = model.lm.text_log_probs(tokens)
    batch = next(task.batches("train", seed=3, size=len(tokens)))
    assert_allclose(task.log_probs(params, batch), expected[batch.positions], atol=5e-5)
    monkeypatch.setattr("loglin_jax.models.dense_term.SLAB_SIZES", (32,))
    monkeypatch.setattr("loglin_jax.models.dense_term.BLOCK_SIZES", (1, 9))
    monkeypatch.setattr("loglin_jax.models.dense_term.TOKENS_AT_ONCE", 70)
    monkeypatch.setattr("loglin_jax.inference.language_model.TOKENS_IN_PIECE", 90)
    assert_allclose(model.lm.text_log_probs(tokens), expected, atol=5e-5)


def test_rival_hypotheses_follow_the_first_passes_choices(made):
    model, rivals = made[2], [samples.random_lines(seed, 3) for seed in (4, 5, 6)]
    rows = [
        (f"u{k}", x, {"am": -abs(n - 1)}) for k, xs in enumerate(rivals) for n, x in enumerate(xs)
    ]
    for row in model.score_nbest(rows, one_text=True).rescore(1, 0):
        before = [lines[1] for lines in rivals[: int(row.utterance[1:])]]
        expected = model.score_batch([*before, row.text], one_text=True)[-1]
        assert row.log10_prob == pytest.approx(expected, abs=1e-4)


def test_it_is_stored_whole_and_cannot_be_changed(made, tmp_path):
    task, params, model = made
    model.save(tmp_path / "model.npz")
    again = ll.load(tmp_path / "model.npz")
    again.vectors[:] = 0
    jax.tree.map(assert_array_equal, again.params, params)
    assert again.score(VALID[0]) == model.score(VALID[0])
    with pytest.raises(ll.InputError, match='under "dense" too'):
        task.model({"sparse": params["sparse"]})
    with pytest.raises(ll.InputError, match="in the shapes"):
        task.model(params | {"dense": params["dense"] | {"words": np.zeros((2, 4))}})


def test_what_the_templates_and_the_term_save_adds_up(made):
    task, params, model = made
    nothing = task.model(jax.tree.map(np.zeros_like, params))
    found = model.compare(nothing, sentences=VALID)
    assert {part.name for part in found.templates} == {"ngram1", "ngram2", "dense term"}
    assert sum(part.nats for part in found.templates) == pytest.approx(found.difference, abs=1e-4)


def test_neighbours_and_exported_vectors(made, tmp_path):
    model = made[2]
    model.export_vectors(tmp_path / "vectors.txt")
    header, *rows = (
        line.split(" ") for line in (tmp_path / "vectors.txt").read_text().splitlines()
    )
    vectors = {word: np.array(numbers, float) for word, *numbers in rows}
    assert header == [str(len(model.vocabulary)), "4"] and tuple(vectors) == model.vocabulary.words
    assert_allclose(list(vectors.values()), made[1]["dense"]["words"], rtol=1e-6)
    apart = {x: scipy.spatial.distance.cosine(vectors["w1"], v) for x, v in vectors.items()}
    found = model.inspect_word("w1", top=3).neighbours
    assert [each.word for each in found] == sorted(apart, key=apart.get)[1:4]
    assert found[0].cosine == pytest.approx(1 - apart[found[0].word], abs=1e-5)
    twice = ll.mix([model, model], weights=[0.5, 0.5]).inspect_word("w1", top=3).neighbours
    assert [each.word for each in twice] == [each.word for each in found]


@pytest.mark.parametrize("classes, seed", [(1, 0), (2, 1), (40, 2), (300, 3)])
def test_tiles_hold_every_rival_of_every_token(classes, seed):
    rng = np.random.default_rng(seed)
    class_of = np.unique(rng.zipf(1.3, 700) % classes, return_inverse=True)[1]
    outputs, words = Outputs.of(class_of), rng.integers(700, size=101)
    tiles = dense_inputs.tiles(words, outputs, 128)
    token, word = np.broadcast_arrays(tiles.tokens[:, :, None], tiles.words[:, None, :])
    expected = np.argwhere(class_of[words, None] == class_of)
    assert_array_equal(np.column_stack([token.flat[tiles.place], word.flat[tiles.place]]), expected)


@pytest.mark.parametrize("length", [1, 2, 7, 13])
def test_the_recurrence_is_that_of_a_plain_loop(length):
    decay, inputs = np.random.default_rng(length).random((2, 10, 1), np.float32)
    history = History(inputs, length, np.arange(10), None)
    for t, found in enumerate(
        jax.jit(lambda: encoders.recurrence(history, decay, inputs, length))()
    ):
        expected = 0
        for k in range(max(t - length + 1, 0), t + 1):
            expected = decay[k] * expected + inputs[k]
        assert_allclose(found, expected, rtol=1e-5)


def test_dropout_keeps_the_mean_and_draws_afresh():
    dropout, other = make_dropouts(jax.random.key(0), 0.25, 0.5)
    ones = np.ones((201, 199), np.float32)
    first, second, third = (np.asarray(each(ones)) for each in (dropout, dropout, other))
    assert np.mean((first == 0) & (third == 0)) == pytest.approx(0.25 * 0.5, abs=0.01)
    assert [first.mean(), np.mean(first == 0)] == pytest.approx([1, 0.25], abs=0.01)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.25**2, abs=0.01)


@pytest.mark.parametrize("name, window", [("recurrent", 1), ("recurrent", 2), ("feed_forward", 6)])
def test_a_built_in_encoder_keeps_to_a_short_window(name, window):
    encoder = named_encoders.encoder_of(ll.Dense(encoder=name, window=window))
    named_encoders.check_reach(encoder, 4, name)
    wider = encoder._replace(apply=lambda params, h: h.back(encoder.apply(params, h), 1))
    with pytest.raises(ll.InputError, match="outside its history"):
        named_encoders.check_reach(wider, 4, name)


def init_mine(key, size, window, spread=0.0):
    return {"gains": [spread * jax.random.normal(key, (size,))]}


@pytest.mark.parametrize(
    "others, refusal",
    [
        (lambda h: h.back(h.vectors, 2), None),
        (lambda h: h.back(h.vectors, 3), "outside its history"),
        (lambda h: 1e-9 * h.back(h.vectors, 3), "outside its history"),
        (lambda h: h.back(h.vectors, 3) > 0, "outside its history"),
        (lambda h: h.back(h.vectors, -1), "outside its history"),
        (lambda h: jax.numpy.roll(h.vectors, 1, axis=0), "outside its history"),
        (lambda h: h.vectors.mean(axis=0), "outside its history"),
        (lambda h: h.vectors[None], "must give the shape"),
        (lambda h: h.vectors / abs(h.vectors), "a vector of zeros"),
    ],
)
def test_a_users_encoder_is_held_to_its_window(others, refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "REGISTERED", {})

    @ll.encoder(init=init_mine)
    def mine(params, history, shift=0.0):
        return history.vectors + params["gains"][0] * others(history) + shift

    config = config_of("mine", **{"dense.window": 3, "dense.args": {"spread": 1, "shift": 1}})
    if refusal:
        with pytest.raises(ll.InputError, match=refusal):
            ll.prepare(config, train=TRAIN, valid=VALID)
        return
    task = ll.prepare(config, train=TRAIN, valid=VALID)
    (model := task.model(task.init())).save(tmp_path / "model.npz")
    assert ll.load(tmp_path / "model.npz").score("w1 w2") == model.score("w1 w2")
    others = lambda h: h.back(h.vectors, 1)  # noqa: E731
    with pytest.raises(ll.InputError, match="other answers"):
        ll.load(tmp_path / "model.npz")
    registry.REGISTERED.clear()
    with pytest.raises(ll.InputError, match=r"encoder mine is missing\. .*Is it your own"):
        ll.load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"dense.encoder": "recurent"}, "Did you mean recurrent"),
        (
            {"dense.args.layer": 1},
            "The encoder recurrent has no argument layer. Did you mean layers",
        ),
        ({"dense.args.history": 1}, "no argument history"),
        ({"dense.args.layers": 0}, "dense.args.layers must be"),
        ({"dense.optim.name": "owlqn"}, "cannot train a dense term"),
        ({"dense.optim.args.decay": 1}, "no argument decay"),
        ({"dense.attributes": ["sufix2"]}, "dense.attributes: sufix2 is not an attribute"),
        ({"dense.attributes": ["sufix2"]}, "Did you mean suffix2"),
        ({"dense.attributes": "rare5,suffix2"}, "several attributes. Write a list"),
        ({"dense.size": 5000}, "dense.size must be at most"),
    ],
)
def test_a_bad_setting_is_refused_with_its_remedy(changes, message):
    with pytest.raises(ll.InputError, match=message):
        ll.prepare(config_of("recurrent", **changes), train=TRAIN, valid=VALID)
