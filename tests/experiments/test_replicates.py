"""Seeds and folds, and what a report concludes from them."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import samples
import scipy.stats

import loglin_jax as ll
from loglin_jax.text.corpus import load_corpus

LINES = samples.random_lines(1, 60)
SWEEP = ("sweep", "--config=ngram", "--config.data.train=text", "--workdir=out")


@pytest.fixture(autouse=True)
def text(tmp_path):
    return samples.write(tmp_path / "text", LINES)


def table(name):
    with open(f"out/{name}.csv") as file:
        return list(csv.DictReader(file))


def perplexities(strength):
    rows = [row for row in table("results") if row["reg.l2"] == strength]
    rows.sort(key=lambda row: row["folder"])
    return np.array([float(row["valid_perplexity"]) for row in rows])


def interval(output):
    """Gives the interval of the second best setting, which the findings list first."""
    return [float(x) / 100 for x in re.search(r"(\S+)% to (\S+)%", output).groups()]


def test_seeds_are_averaged_and_never_ranked(loglin):
    samples.write(Path("valid"), samples.random_lines(2))
    batches = "--config.optim.name=adagrad", "--config.optim.epochs=1", "--config.data.valid=valid"
    status, output, _ = loglin(*SWEEP, *batches, "--grid=seed=0..4", "--grid=reg.l2=1,30")
    summary = table("summary")
    assert status == 0 and [(row["reg.l2"], row["runs"]) for row in summary] == [
        ("1.0", "5"),
        ("30.0", "5"),
    ]
    for row in summary:
        each = perplexities(row["reg.l2"])
        assert float(row["valid_perplexity_mean"]) == pytest.approx(each.mean())
        assert float(row["valid_perplexity_sd"]) == pytest.approx(each.std(ddof=1)) != 0
    first, second = perplexities("1.0"), perplexities("30.0")
    assert f"Best: reg.l2=1, with validation perplexity {first.mean():.2f} ±" in output
    assert f"{second.mean() / first.mean() - 1:+.2%}" in output
    assert "seed" not in output and "converge" not in output
    assert [row["rank"] for row in table("results")] == ["1"] * 5 + ["2"] * 5
    # The luck of the text can only widen the interval that the seeds alone give.
    low, high = scipy.stats.ttest_rel(second, first).confidence_interval()
    assert interval(output)[0] < low / first.mean() < high / first.mean() < interval(output)[1]
    assert "replicate" in loglin("report", "--workdir=out", "--x=seed")[2]


def test_one_seed_is_not_taken_to_be_free_of_luck(loglin):
    samples.write(Path("valid"), samples.random_lines(2))
    batches = "--config.optim.name=adagrad", "--config.optim.epochs=1", "--config.data.valid=valid"
    loglin(*SWEEP, *batches, "--grid=seed=0..2", "--grid=reg.l2=1")
    output = loglin(*SWEEP, *batches, "--grid=seed=7", "--grid=reg.l2=1.01")[1]
    first, second = sorted(map(perplexities, ["1.0", "1.01"]), key=np.mean)
    low, high = scipy.stats.ttest_ind(second, first).confidence_interval()
    assert interval(output)[0] < low / first.mean() < high / first.mean() < interval(output)[1]
    assert "within noise" in output


def test_tokenisers_share_an_axis_in_bits_per_character(loglin):
    loglin(*SWEEP, "--grid=data.tokenizer=whitespace,characters_and_spaces")
    (row,) = table("table")
    for run in table("results"):
        assert row[f"tokenizer {run['data.tokenizer']}"] == run["valid_bits_per_character"]
    loglin("report", "--workdir=out", "--y=valid_perplexity")
    assert {row["group"] for row in table("table")} == {
        "1 (whitespace)",
        "2 (characters_and_spaces)",
    }


def test_a_baseline_stands_in_every_column_of_a_strength(loglin):
    output = loglin(*SWEEP, "--grid=baseline.name=none,kneser_ney", "--grid=reg.l2=0.1,1,10")[1]
    baseline, fitted = table("table")
    assert list(baseline) == list(fitted) == ["model", "L2 0.1", "L2 1", "L2 10"]
    assert baseline["L2 0.1"] == baseline["L2 10"] and "reg.l2=none" not in output
    # In a row that it shares with the fitted models, it is hidden, and makes none of them bold.
    loglin("report", "--workdir=out", "--x=reg.l2")
    assert table("table")[0] == fitted | {"model": "best setting"}
    assert "**" not in Path("out/table.md").read_text()


def test_folds_give_the_corrected_t_interval_and_the_rule_of_one_standard_error(loglin):
    folds = "--config.data.folds=3", "--grid=data.fold=0..2", "--config.reg.l1=0"
    _, output, _ = loglin(*SWEEP, *folds, "--grid=reg.l2=0.1,1,2,4,100")
    ranked = [row["reg.l2"] for row in table("summary")]
    assert len(ranked) == 5 and "cannot be compared" not in output
    first, second = perplexities(ranked[0]), perplexities(ranked[1])
    # Nadeau and Bengio: the variance of the mean is (1 / folds + held out / trained on) × s².
    error = np.sqrt((1 / 3 + 1 / 2) * np.var(second - first, ddof=1))
    expected = np.array(scipy.stats.t.interval(0.95, 2, np.mean(second - first), error))
    expected /= first.mean()
    assert interval(output) == pytest.approx(expected, abs=1e-4)
    near = [x for x in ranked if perplexities(x).mean() <= first.mean() + scipy.stats.sem(first)]
    strongest = max(map(float, near))
    assert float(ranked[0]) < strongest < 100
    assert f"error of it: reg.l2={strongest:g}, with" in output

    # A mean over other folds must not be ranked against these.
    Path(f"out/data.fold=0_reg.l2={float(ranked[1]):g}/result.json").unlink()
    assert "cannot be compared" in loglin("report", "--workdir=out")[1]
    assert [row["group"] for row in table("summary") if row["reg.l2"] == ranked[1]] == ["2"]


def words(corpus, split):
    spelt = (corpus.vocabulary.words[k] for k in getattr(corpus, split).ids)
    return [word for word in spelt if word != "</s>"]


@pytest.mark.parametrize("lines", [LINES, [" ".join(LINES)]], ids=["lines", "one line"])
def test_folds_are_blocks_that_cover_the_text_once(text, lines):
    every, before = " ".join(lines).split(), []
    samples.write(text, lines)
    for fold in range(4):
        corpus = load_corpus(ll.Data(train=text, folds=4, fold=fold))
        held_out = words(corpus, "valid")
        assert abs(len(held_out) - len(every) / 4) < len(every) / 8
        assert before + held_out + words(corpus, "train")[len(before) :] == every
        # Nothing looks across the gap.
        assert np.count_nonzero(corpus.train.depth == 0) == (2 if fold in (1, 2) else 1)
        assert (corpus.valid.characters is None) == (len(lines) == 1)
        before += held_out
    assert before == every


def test_a_fold_does_not_give_its_own_words_to_the_vocabulary(text):
    samples.write(text, ["a b", "a c"])
    assert load_corpus(ll.Data(train=text, folds=2, fold=1)).vocabulary.words[2:] == ("a", "b")
    with pytest.raises(ll.InputError, match=r"data\.folds to their number"):
        ll.Data(folds=2, fold=2)
    with pytest.raises(ll.InputError, match=r"lower data\.folds"):
        load_corpus(ll.Data(train=text, folds=5))


def test_the_first_words_keep_the_vocabulary_and_validation_text_of_the_whole(text):
    whole, part = (load_corpus(ll.Data(train=text, max_words=n)) for n in (None, 5))
    assert words(part, "train") == words(whole, "train")[:5]
    assert all(part.checksums[key] == whole.checksums[key] for key in ("vocabulary", "valid"))
    assert "has only" in load_corpus(ll.Data(train=text, max_words=10**6)).notes[-1]


def test_each_cell_is_at_its_own_best_and_is_warned_of_alone(loglin):
    grids = "--grid=reg.l2=0.01,0.03,0.1", "--grid=features.order=1,3", "--config.reg.l1=0"
    _, output, _ = loglin(*SWEEP, *grids)
    assert re.search(r"(?s)Try reg.l2 above 0.1, .*for\s+features.order=3", output)
    assert "Try features.order" not in output
    _, output, _ = loglin("sweep", "--workdir=out", "--grid=reg.l2=1,1000", "--json")
    rows = json.loads(output)
    assert "for features.order=3" not in loglin("report", "--workdir=out")[1]

    loglin("report", "--workdir=out", "--x=features.order", "--y=train_perplexity")
    assert len(rows) == 10 and len(table("best")) == 2
    for chosen in table("best"):
        cell = [row for row in rows if row["features.order"] == int(chosen["features.order"])]
        best = min(cell, key=lambda row: row["valid_perplexity"])
        assert chosen["folder"] == best["folder"]
        shown = table("table")[0][f"order {best['features.order']}"]
        assert float(shown) == pytest.approx(best["train_perplexity"])
