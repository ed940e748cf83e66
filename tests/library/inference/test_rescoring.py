import math
from pathlib import Path

import every_template as sample
import numpy as np
import pytest
import samples

import loglin_jax as ll
from loglin_jax.inference import scoring

pytestmark = pytest.mark.filterwarnings("ignore:These columns", "ignore:The model does not help")
STORED = Path(__file__).parents[2] / "stored"
ROWS = [("u1", "café, w1", -1.5), ("u2", "", -2.0), ("u1", '"a" b', 3.0), ("u1", "café, w1", -1.5)]


@pytest.fixture(scope="module")
def model():
    return ll.load(STORED / "format1_factored/optim.name=adagrad/model.npz")


TRUTH = {"u1": "w1 w2 w3", "u2": "w4 w5"}


def test_costs_and_row_numbers_are_never_added_as_scores(model, tmp_path):
    rows = ["u1,w1 w2 w3,80,1", "u1,w1 w2,95,2", "u2,w4 w5,41,1", "u2,w4 w4,44,2"]
    nbest = model.score_nbest(samples.write(tmp_path / "a.csv", ["id,text,ac_cost,row", *rows]))
    with pytest.raises(ll.InputError, match="--score_weights=ac_cost=WEIGHT,row=WEIGHT"):
        nbest.error_rates(TRUTH)
    assert nbest.error_rates(TRUTH, score_weights={"ac_cost": -1, "row": 0}).before == 0
    assert nbest.error_rates(TRUTH, **nbest.fit_weights(TRUTH)).before == 0

    rows = ["0,u1,1,w1 w2 w3,-1", "1,u1,2,w1 w2,-1.5", "2,u2,1,w4 w5,-2", "3,u2,2,w4 w4,-2.5"]
    nbest = model.score_nbest(samples.write(tmp_path / "b.csv", [",id,hyp_no,text,score", *rows]))
    assert nbest.default_weights()["score_weights"] == {"score": 1}
    assert nbest.error_rates(TRUTH).before == 0


def test_the_first_pass_is_what_the_recogniser_ranked_first(model, tmp_path):
    for rank, texts in enumerate([TRUTH, {"u1": "w1", "u2": "w4"}], 1):
        (folder := tmp_path / f"{rank}best_recog").mkdir()
        samples.write(folder / "text", map(" ".join, texts.items()))
        samples.write(folder / "score", [f"{name} tensor({rank - 4})" for name in texts])
    assert model.score_nbest(tmp_path).error_rates(TRUTH).before == 0


def test_a_manifests_text_is_the_reference_if_it_has_a_prediction(model, tmp_path):
    row = '{"audio_filepath": "u1", "duration": 2.5, "text": "w1 w2", "pred_text": "w1 w3"}'
    path = samples.write(tmp_path / "a.jsonl", [row])
    assert model.score_nbest(path).error_rates(ll.read_references(path)).before == 0.5


def test_a_reference_with_no_hypothesis_is_all_deletions(model):
    nbest = model.score_nbest([("u1", "w1 w2 w3", {})])
    rates = nbest.error_rates(TRUTH)
    assert (rates.before, rates.after, rates.oracle, rates.deletions) == (0.4, 0.4, 0.4, 2)
    assert nbest.error_rates(TRUTH, only_present=True).after == 0


@pytest.mark.parametrize("scores", [{}, {"am": math.nan}])
def test_rows_from_python_are_checked_too(model, scores):
    with pytest.raises(ll.InputError, match="Row 2"):
        model.score_nbest([("u", "w1", {"am": 0}), ("u", "w2", scores)])


def test_one_row_out_for_each_row_in(model):
    rows = [(u, text, {"am": x, "cost": 1.0}) for u, text, x in ROWS]
    found = model.score_nbest(rows, score_weights={"am": 1, "cost": -2}).rescore(
        0.5, 3, unknown_penalty=7
    )
    totals = [
        x - 2 + 0.5 * (math.log(10) * model.score(text) - 7 * unknown) - 3 * len(text.split())
        for (_, text, x), unknown in zip(ROWS, [1, 0, 2, 1], strict=True)
    ]
    assert [(row.utterance, row.text) for row in found] == [row[:2] for row in ROWS]
    assert [row.total for row in found] == pytest.approx(totals, abs=1e-5)
    assert [row.rank for row in found] == [1, 1, 3, 2]


@pytest.fixture(scope="module")
def far_sighted(tmp_path_factory):
    """A mixture that looks at earlier lines in every way that there is."""
    changes = {"optim.name": "adagrad", "optim.epochs": 1}
    config = sample.config(tmp_path_factory.mktemp("text"), 3, **changes)
    cached = ll.train(config.replace({"baseline.name": "kneser_ney_cache"})).model
    return ll.mix([ll.train(config).model, cached], weights=[0.5, 0.5])


@pytest.mark.parametrize("block", [25, 1000])
def test_as_one_text_each_utterance_follows_the_first_passs_best(far_sighted, block, monkeypatch):
    texts, rng = [*sample.lines(4, 16), "", ""], np.random.default_rng(0)
    rows = [(f"u{k % 6}", texts[k], {"cost": rng.normal() - 9 * (k == 16)}) for k in range(18)]
    best = [min(rows[k::6], key=lambda row: row[2]["cost"])[1] for k in range(6)]
    expected = [
        far_sighted.score_batch([*best[: k % 6], text or "the"], one_text=True)[-1]
        for k, text in enumerate(texts)
    ]
    monkeypatch.setattr(scoring, "TOKENS_IN_BLOCK", block)
    nbest = far_sighted.score_nbest(rows, one_text=True)
    found = [row.log10_prob for row in nbest.rescore(score_weights={"cost": -1})]
    assert found[:16] == pytest.approx(expected[:16], abs=1e-5)
    assert found[1:6] != pytest.approx(far_sighted.score_batch(texts[1:6]), abs=1e-3)


def test_error_rates_by_hand(model):
    # u1: one deletion, or a substitution and an insertion. u2: two deletions.
    rows = [("u1", "a c", {"am": -1}), ("u1", "a x c d", {"am": 0}), ("u2", "", {"am": 0})]
    nbest = model.score_nbest(rows)
    rates = nbest.error_rates({"u1": "a b c", "u2": "a a"}, lm_weight=0, word_penalty=1)
    assert (rates.before, rates.after, rates.oracle) == pytest.approx((4 / 5, 3 / 5, 3 / 5))
    assert (rates.words, rates.substitutions, rates.deletions, rates.insertions) == (5, 0, 3, 0)
    assert (rates.substitutions_before, rates.deletions_before, rates.insertions_before) == (
        1,
        2,
        1,
    )
    assert rates.p_value is None
    capitals = {"u1": "A B C", "u2": "A A"}
    assert nbest.error_rates(capitals, lm_weight=0, word_penalty=1) == rates
    with pytest.raises(ll.InputError, match="100% word errors"):
        model.score_nbest(rows, cased=True).error_rates(capitals)
    with pytest.raises(ll.InputError, match="u2 has no reference"):
        nbest.error_rates({"u1": "a"})


def test_errors_are_counted_in_words_whatever_the_tokens():
    config = ll.Config(ll.Data(tokenizer="characters"), baseline=ll.Baseline("katz"))
    letters = ll.train(config, train=["we saw a heron", "我们看见"] * 3).model
    nbest = letters.score_nbest([("a", "we sew a heron", {}), ("b", "我们看", {})])
    rates = nbest.error_rates({"a": "we saw a heron", "b": "我们看见"})
    assert (rates.words, rates.substitutions, rates.deletions) == (8, 1, 1)


def test_an_unknown_word_costs_more_than_a_rare_one_even_if_unk_is_common():
    lines = [f"we saw rare{k}" for k in range(40)] + ["we saw herons"] * 2
    model = ll.train(ll.Config(ll.Data(min_count=2)), train=lines, valid=lines).model
    assert model.score("we saw herrons") > model.score("we saw herons")
    nbest = model.score_nbest([("u", "we saw herrons", {}), ("u", "we saw herons", {})])
    assert [row.rank for row in nbest.rescore()] == [2, 1]
    # Where the recogniser is sure of its misspelling, only a higher cost helps.
    nbest = model.score_nbest(
        [("u", "we saw herrons", {"am": 9}), ("u", "we saw herons", {"am": 0})]
    )
    weights = nbest.fit_weights({"u": "we saw herons"}, lm_weight=1, score_weights={"am": 1})
    assert weights["unknown_penalty"] > 9 and nbest.rescore(**weights)[1].rank == 1


def noisy_lists(scores, count=40):
    """`scores` gives a hypothesis's from the number of its errors."""
    rng, rows = np.random.default_rng(0), []
    truth = dict(enumerate(samples.random_lines(4, count)))
    for utterance, text in truth.items():
        for wrong in rng.permutation(5):
            words = text.split()
            for _ in range(wrong):
                place = rng.integers(len(words) + 1)
                words[place : place + rng.integers(2)] = [f"w{rng.integers(9)}"] * rng.integers(2)
            rows.append((utterance, " ".join(words), scores(rng, wrong)))
    return rows, truth


def test_every_weight_is_fitted_with_its_sign_and_those_given_are_kept(model):
    def scores(rng, wrong):
        return {"cost": 100 * rng.normal(wrong / 2), "lm": rng.normal(-wrong / 3), "same": 1}

    rows, truth = noisy_lists(scores, 200)
    nbest = model.score_nbest(rows)
    weights = nbest.fit_weights(truth)
    assert weights["score_weights"]["cost"] == weights["first_pass_weights"]["cost"] == -1
    assert 20 < weights["score_weights"]["lm"] < 200 and weights["score_weights"]["same"] == 0
    rates = nbest.error_rates(truth, **weights)
    by_hand = nbest.error_rates(truth, score_weights={"cost": -1, "lm": 70, "same": 0})
    assert rates.after < rates.before <= by_hand.before
    assert (
        rates.p_value < 0.05 and rates.interval[0] < rates.before - rates.after < rates.interval[1]
    )
    kept = {
        "word_penalty": 3.0,
        "unknown_penalty": 2.0,
        "score_weights": {"cost": -2, "lm": 0, "same": 1},
    }
    assert nbest.fit_weights(truth, **kept).items() >= kept.items()


def test_a_model_that_does_not_help_gets_no_weight(model):
    rare, common = sorted(["w1 w1", "w5 w5"], key=model.score)
    rows = [(k, text, {"am": am}) for k in range(9) for text, am in [(rare, k**9), (common, 0)]]
    with pytest.warns(ll.InputWarning, match="does not help"):
        weights = model.score_nbest(rows).fit_weights(dict.fromkeys(range(9), rare))
    assert weights["lm_weight"] == 0


def test_a_list_of_costs_below_zero_is_refused(model):
    rows = [(k, f"w{rank}", {"am": rank - 9}) for k in range(10) for rank in range(3)]
    with pytest.raises(ll.InputError, match="--score_weights=am=WEIGHT"):
        model.score_nbest(rows).rescore()


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_fitting_matches_a_brute_force_search_at_any_scale(model, scale):
    rows, truth = noisy_lists(lambda rng, wrong: {"am": scale * rng.normal(-wrong / 3)})
    nbest = model.score_nbest(rows, score_weights={"am": 1})
    weights = nbest.fit_weights(truth, unknown_penalty=nbest.unknown_penalty)
    fitted = nbest.error_rates(truth, **weights)
    grid = [(w * scale, p * scale) for w in np.linspace(0, 2, 11) for p in np.linspace(-3, 3, 13)]
    assert fitted.after <= min(nbest.error_rates(truth, *point).after for point in grid)
    assert fitted.oracle == 0 < fitted.after < fitted.before
