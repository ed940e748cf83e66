import itertools
import threading

import every_template as sample
import numpy as np
import pytest
import samples
from scipy.special import xlogy

import loglin_jax as ll
from loglin_jax.features import keys
from loglin_jax.features.templates import attributes, clustering
from loglin_jax.features.templates.attributes import pending_attributes
from loglin_jax.models.baselines import Counts
from loglin_jax.runtime import threads
from loglin_jax.settings import registry
from loglin_jax.text.corpus import load_corpus


@pytest.mark.parametrize(
    "name, word, expected",
    [
        ("capitalised", "Ann", [""]),
        ("capitalised", "ate", []),
        ("has_digit", "4x4", [""]),
        ("starts_with_vowel", "Oslo", [""]),
        ("starts_with_vowel", "the", []),
        ("prefix2", "eggs", ["eg"]),
        ("suffix3", "in", ["in"]),
        ("suffix1", "</s>", ["</s>"]),
        ("shape", "4x4", ["0a0"]),
        ("shape", "Oslo", ["Aa"]),
        ("first_character", "Oslo", ["O"]),
        ("last_character", "Oslo", ["o"]),
        ("tag", "Oslo", ["noun", "place"]),
        ("tag", "the", []),
        ("tagset", "Oslo", ["noun/place"]),
        ("rare3", "</s>", []),
        ("letters", "eggs", ["e", "g"]),
    ],
)
def test_labels(tmp_path, name, word, expected):
    config = sample.config(tmp_path, 1, {"asks": {"context": [(name, 1)]}})
    corpus = load_corpus(config.data)
    with pending_attributes(config, corpus) as finish:
        labels, (ids, _) = finish()[name]
    assert [labels[k] for k in ids[corpus.vocabulary.ids[word]] if k >= 0] == expected


def test_an_interruption_starts_no_more_clusterings(tmp_path, monkeypatch):
    config = sample.config(tmp_path, 2, {"a": {"context": [("cluster3", 1), ("cluster4", 2)]}})
    running, interrupted, begun = threading.Event(), threading.Event(), []

    def cluster(corpus, size, rival_price=0):
        begun.append((size, threading.current_thread()))
        running.set()
        interrupted.wait(60)

    def interrupt(*_):
        running.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(threads, "cores", lambda: 2)
    monkeypatch.setattr(attributes, "_clusters", cluster)
    monkeypatch.setattr(Counts, "model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ll.train(config)
    interrupted.set()
    begun[0][1].join()
    assert [size for size, _ in begun] == [4]


@pytest.mark.parametrize("price", [0, 0.01, 0.3])
def test_exchange_ends_where_no_move_helps(price):
    vocabulary, tokens = samples.encode(samples.random_lines(0, 300, words=20))

    def likelihood(classes):
        pairs = np.zeros((4, 4))
        np.add.at(pairs, (classes[tokens.ids], classes[np.roll(tokens.ids, -1)]), 1)
        rivals = np.bincount(classes)[classes[tokens.ids]].sum()
        fit = xlogy(pairs, pairs).sum() - 2 * xlogy(pairs.sum(0), pairs.sum(0)).sum()
        return fit - price * rivals

    classes = clustering.exchange_clusters(tokens.ids, len(vocabulary), 4, price)
    assert set(classes) == {0, 1, 2, 3}
    for word, other in itertools.product(set(tokens.ids), range(4)):
        moved = classes.copy()
        moved[word] = other
        assert likelihood(moved) <= likelihood(classes) + 1e-6


@pytest.mark.parametrize("largest", [5, 10**6, 2**62])
def test_keys_are_never_confused(largest):
    wanted = np.random.default_rng(0).choice([-1, 0, 1, largest - 1, largest], 50)
    (table, counts), numbers = keys.number(wanted)
    assert list(np.append(table, -1)[numbers]) == list(wanted)
    assert list(counts) == [list(wanted).count(key) for key in table]
    assert list(keys.find(table, np.array([largest, 2, -1]))) == [3, -1, -1]


@pytest.mark.parametrize(
    "template, message",
    [
        ({"context": [("sufix3", 1)]}, "sufix3 is not an attribute. Did you mean suffix3"),
        ({"context": [("word", 0)]}, "would see the predicted word"),
        ({"context": [("word", -1)]}, "would see the predicted word"),
        ({"context": ["word", 1]}, "list of pairs"),
        ({"target": "tag"}, "needs a lexicon"),
        ({"target": "class"}, "softmax.classes"),
        ({"history": "absent"}, "absent is missing"),
        ({"bag": "word", "window": 5000}, "at most 200"),
        ({"bag": "word", "cache": True}, "no bag"),
        ({"cache": True, "target": "letters"}, "several labels"),
        ({"function": "echoes", "target": "shape"}, "takes no context"),
        ({"target": "shape", "half_life": 3}, "half_life does nothing"),
        ({"l2": 3}, "has no context"),
    ],
)
def test_a_template_that_cannot_be_built_is_refused_by_name(tmp_path, template, message):
    with pytest.raises(ll.InputError, match=f"mine.*{message}"):
        ll.train(sample.config(tmp_path, 1, {"mine": template}, **{"data.lexicon": None}))


def test_a_failing_function_is_named_with_its_input(tmp_path, monkeypatch):
    monkeypatch.setitem(
        registry.REGISTERED,
        "function broken",
        registry.Registered(lambda word: 1 / (len(word) - 2)),
    )
    with pytest.raises(ll.InputError, match=r"broken failed on 'in'.*ZeroDivision"):
        ll.train(sample.config(tmp_path, 1, {"mine": {"target": "broken"}}))
