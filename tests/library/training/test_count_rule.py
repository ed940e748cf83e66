"""Strengths that follow the counts."""

import collections
import math

import numpy as np
import pytest
import samples

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.settings import rule

LINES, VALID = samples.random_lines(1, 80), samples.random_lines(2)
COEFFICIENTS = dict(
    zip(rule.KEYS, np.random.default_rng(0).normal(0, 0.3, len(rule.KEYS)).tolist(), strict=True)
)


def statistics_by_hand(ngram, counts):
    def log(x):
        return math.log(max(x, 1)) / 3

    def after(history):
        return [n for other, n in counts.items() if history and other[:-1] == history]

    of_order = [n for other, n in counts.items() if len(other) == len(ngram)]
    return {
        "constant": 1,
        "unseen": counts[ngram] == 0,
        "once": counts[ngram] == 1,
        "twice": counts[ngram] == 2,
        "count": log(counts[ngram]),
        "history": log(sum(after(ngram[:-1]))),
        "successors": log(len(after(ngram[:-1]))),
        "suffix": log(counts[ngram[1:]]),
        "suffix_history": log(sum(after(ngram[1:-1]))),
        "extensions": log(sum(other[1:] == ngram for other in counts)),
        "novelty": of_order.count(1) / sum(of_order),
        "scarcity": log(50),
        "unseen_share": (len(ngram) == 1) / (len(of_order) + 1),  # <unk>
    }


@pytest.mark.parametrize("optimizer", ["owlqn", "adagrad"])
def test_the_cost_is_the_one_that_the_docs_define(optimizer):
    changes = COEFFICIENTS | {"features.order": 4, "optim.name": optimizer}
    task = ll.prepare(ll.Config().replace(changes), train=LINES, valid=VALID)
    counts = collections.Counter(g for x in samples.events(LINES) for g in samples.ngrams_of(*x, 4))
    weights = np.random.default_rng(1).normal(size=len(task.features))
    expected = 0.0
    for k, feature in enumerate(task.model({"sparse": weights}).features()):
        ngram = tuple(feature.name.split())
        level = ["unigrams", "bigrams", "middle", "highest"][len(ngram) - 1]
        statistics = statistics_by_hand(ngram, counts).items()
        l1, l2 = (
            math.exp(sum(COEFFICIENTS[f"reg.rule.{kind}.{level}.{s}"] * x for s, x in statistics))
            for kind in ("l1", "l2")
        )
        expected += 0.5 * l1 * abs(feature.weight) + l2 / 6 * feature.weight**2 / 2
        assert task.vocabulary.words[task.features.word[k]] == ngram[-1]
    assert task.penalty({"sparse": weights}) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("optimizer", ["owlqn", "adagrad"])
def test_a_constant_rule_is_a_plain_penalty(optimizer):
    plain = ll.Config(optim=ll.Optim(name=optimizer), reg=ll.Reg(l1=0.25, l2=0.5))
    factors = {"l1": math.log(0.5), "l2": math.log(3)}
    ruled = ll.Config(optim=plain.optim).replace(
        {f"reg.rule.{k}.{level}.constant": x for k, x in factors.items() for level in rule.LEVELS}
    )
    a, b = (ll.train(x, train=LINES, valid=VALID).model.weights for x in (plain, ruled))
    np.testing.assert_allclose(a, b, atol=1e-3)


def test_a_misspelt_coefficient_is_refused():
    with pytest.raises(ll.InputError, match=r"Did you mean reg\.rule\.l2\.highest\.once"):
        ll.Config().replace({"reg.rule.l2.highest.onec": 1})


@pytest.mark.parametrize("order", [2, 3, 5])
def test_ngram_best_beats_kneser_ney_on_text_that_it_was_not_fitted_on(order):
    changes = {"data.name": "pydoc", "data.min_count": 2, "features.order": order}
    result = ll.train(experiments.load_config("ngram_best", changes)).result
    assert result.converged and result.valid.perplexity < result.kneser_ney.valid.perplexity
