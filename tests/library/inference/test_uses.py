"""Laws of scoring, predicting and sampling, for a stored n-gram model and a stored rich one."""

import collections
import itertools
import pickle
import tracemalloc
from pathlib import Path

import asked
import numpy as np
import pytest
import samples
import scipy.stats
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax.inference import language_model, scoring
from loglin_jax.models import template_model
from loglin_jax.runtime import threads

STORED = Path(__file__).parents[2] / "stored"
TEXT_MODELS = sorted(x for x in STORED.rglob("*.npz") if "table" not in x.parent.name)
PATHS = {"ngram": "format1/reg.l2=0.3", "rich": "format1_factored/optim.name=adagrad"}
LINES = [*samples.random_lines(5, 3), "w1 stranger <unk> w1"]


@pytest.fixture(scope="module", params=PATHS)
def model(request):
    return ll.load(STORED / PATHS[request.param] / "model.npz")


def test_every_way_of_asking_agrees(model):
    asked.assert_all_ways_agree(model, LINES)


@pytest.mark.parametrize("path", TEXT_MODELS, ids=lambda x: x.parent.name)
def test_a_model_that_has_been_used_can_be_pickled_with_its_states(path):
    lines = LINES * template_model.FEW_TOKENS  # so many that they go by chunks

    def answers(model, state):
        return model.score_batch(lines).tolist(), model.advance(state, "w2"), model.predict(state)

    model = ll.load(path)
    state = model.begin("w1")
    before = answers(model, state)
    assert answers(*pickle.loads(pickle.dumps((model, state)))) == before


def test_each_line_starts_afresh_and_a_blank_one_is_an_empty_sentence(model):
    lines = [LINES[0], "", LINES[1], "  ", f"<s> {LINES[0]} </s>"]
    assert_allclose(model.score_batch(lines), [model.score(line) for line in lines], atol=1e-5)
    assert model.score(lines[-1]) == model.score(lines[0])
    assert model.score("") == pytest.approx(np.log10(model.distribution()[0]), abs=1e-6)
    as_one = model.score_batch(lines, one_text=True)
    assert_allclose(as_one[::2], model.score_batch(lines[::2], one_text=True), atol=1e-5)
    assert_allclose(as_one[1::2], model.score(""), atol=1e-6)


def test_blocks_and_pieces_change_no_score(model, monkeypatch):
    lines = [*samples.random_lines(6, 12), "", " ".join(samples.random_lines(7, 20))]
    whole = [model.score_batch(lines, one_text=one) for one in (False, True)]
    monkeypatch.setattr(scoring, "TOKENS_IN_BLOCK", 9)
    monkeypatch.setattr(language_model, "TOKENS_IN_PIECE", 13)
    assert_allclose([model.score_batch(lines, one_text=one) for one in (False, True)], whole, 1e-6)


def test_a_fragment_has_no_markers(model):
    scores = model.full_scores("w1 w2 stranger", bos=False, eos=False)
    assert [(s.word, s.unknown) for s in scores] == [("w1", 0), ("w2", 0), ("stranger", 1)]
    state = model.begin(bos=False)
    for score in scores:
        assert not any("<s>" in f.name for f in model.explain(state, score.word).features)
        log10_prob, state = model.advance(state, score.word)
        assert (log10_prob, 2**-score.surprisal_bits) == pytest.approx(
            (score.log10_prob, 10**log10_prob), abs=1e-6
        )
    assert model.score_batch(["", "w1"], False, False)[0] == model.score("", False, False) == 0


@pytest.mark.parametrize("sentence", [["w1", "w2"], b"w1 w2", None])
def test_a_sentence_must_be_a_string(model, sentence):
    calls = [model.score, model.full_scores, model.tokenize, model.begin, model.predict]
    calls += [model.generate, model.inspect_word, lambda word: model.explain("w1", word)]
    calls += [lambda w: model.advance(model.begin(), w), lambda w: model.predict(candidates=[w])]
    for call in calls:
        with pytest.raises(ll.InputError, match="is not text"):
            call(sentence)


@pytest.mark.parametrize("lines", ["w1 w2", b"w1 w2", None])
def test_a_batch_must_be_of_lines(model, lines):
    with pytest.raises(ll.InputError, match="list of lines"):
        model.score_batch(lines)


def test_states_that_the_model_cannot_tell_apart_are_equal(model):
    shared = " w3" * model.lm.lookback
    assert len({model.begin("w1" + shared), model.begin("w2 w2" + shared, bos=False)}) == 1
    assert model.begin("w1 </s>") == model.advance(model.begin("w1"), "</s>")[1]
    assert model.begin("w1") != model.begin("w1", bos=False)


def test_a_blank_is_filled_by_the_whole_sentence(model):
    ranked = model.predict("w1", after="w2 w3", top=None)
    whole = 10 ** model.score_batch(f"w1 {p.word} w2 w3" for p in ranked)
    assert len(ranked) == len(model.vocabulary.words) - 1  # all but </s>
    assert_allclose([p.share for p in ranked], sorted(whole / whole.sum(), reverse=True), 1e-4)
    assert_allclose([p.share for p in ranked], whole / whole.sum(), 1e-4)


def test_candidates_may_be_unknown_or_several_words(model):
    found = {p.word: p for p in model.predict("w1", candidates=["w2 w3", "new", "w2", "w2"])}
    assert {word: p.unknown for word, p in found.items()} == {"w2 w3": 0, "new": 1, "w2": 0}
    steps = model.score_batch(["w1 w2 w3", "w1"], eos=False)
    assert found["w2 w3"].probability == pytest.approx(10 ** (steps[0] - steps[1]), rel=1e-4)
    if (word := found["w2"]).word_class:
        assert word.probability == pytest.approx(word.class_probability * word.word_probability)


def test_a_contrast_adds_up_to_the_log_odds(model):
    p, ids = model.distribution("w1 w2"), model.vocabulary.ids
    for rival in model.vocabulary.words:
        found = model.explain("w1 w2", "w3", instead_of=rival)
        added = sum(f.contribution for f in found.features) - sum(found.ln_normalisers.values())
        assert_allclose([added, found.ln_prob], np.log(p[ids["w3"]] / p[ids[rival]]), atol=1e-12)


@pytest.mark.parametrize("temperature, top", [(1, None), (2, 4)])
def test_samples_follow_the_distribution(model, temperature, top):
    drawn = model.generate("w1", count=400, temperature=temperature, top=top, max_words=1)
    counts = collections.Counter([*sentence.split(), "</s>"][1] for sentence in drawn)
    allowed = model.predict("w1", top=top)
    odds = np.array([p.probability for p in allowed]) ** (1 / temperature)
    seen = [counts[p.word] for p in allowed]
    assert scipy.stats.chisquare(seen, odds / odds.sum() * len(drawn)).pvalue > 1e-3


def test_sampling_is_seeded_and_greedy_at_zero(model):
    assert model.generate(count=5, seed=1) == model.generate(count=5, seed=1)
    assert model.generate(count=5, seed=1) != model.generate(count=5, seed=2)
    first = model.generate(temperature=0, max_words=1)
    assert first == model.generate(top=1, max_words=1) == [model.predict()[0].word]


def test_inspection_counts_and_ranks_the_weights(model):
    for summary in model.inspect(top=2):
        part = summary.template, summary.softmax
        own = [f.weight for f in model.features() if (f.template, f.softmax) == part]
        assert (summary.weights, summary.zeros) == (len(own), own.count(0))
        assert [f.weight for f in summary.raising] == sorted(w for w in own if w > 0)[:-3:-1]
        assert [f.weight for f in summary.lowering] == sorted(w for w in own if w < 0)[:2]


def test_sentences_of_every_length_need_no_compilation(model, compilations):
    words = " ".join(samples.random_lines(8, 100)).split()
    for length in range(150):
        model.score(" ".join(words[length : 2 * length]))
    assert not compilations


def test_memory_does_not_grow_with_the_text(model, monkeypatch):
    monkeypatch.setattr(scoring, "TOKENS_IN_BLOCK", 1000)
    # How much the threads hold at one moment is a matter of luck. test_threads.py bounds it.
    monkeypatch.setattr(threads, "imap", lambda function, items, *_, **__: map(function, items))

    def peak(count):
        lines = itertools.islice(itertools.cycle(LINES), count)
        tracemalloc.start()
        collections.deque(model.score_stream(lines, one_text=True), maxlen=0)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(500)  # compiles
    assert peak(16_000) < 1.7 * peak(1000)  # one float kept for each token would double it
