"""A model never looks better for knowing fewer words."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import samples

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.inference import significance

MODEL = Path(__file__).parents[1] / "stored/format1/reg.l2=0.3/model.npz"
CAPITALS = [line.upper() for line in samples.random_lines(3)]


@pytest.mark.parametrize(
    "command",
    [
        "eval --text=text",
        f"compare --text=text --model={MODEL}",
        f"mix --text=text --model={MODEL} --output=out.npz",
        "explain --text=text --html=out.html",
        "export --text=text --arpa=out.arpa",
        "adapt --text=text --workdir=out",
        "rescore --nbest=list",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_text_of_mostly_unknown_words_is_refused_until_it_is_allowed(loglin, command):
    samples.write(Path("text"), CAPITALS)
    samples.write(Path("list"), [f"u{k // 2}\t{line}" for k, line in enumerate(CAPITALS)])
    status, output, errors = loglin(*command.split(), f"--model={MODEL}")
    assert (status, output) == (2, "") and "lower-case the text" in errors
    assert "allow_unknown" in errors and not list(Path().glob("out*"))
    assert loglin(*command.split(), f"--model={MODEL}", "--allow_unknown")[0] == 0


def test_the_limit_is_three_quarters_of_a_hundred_words():
    model = ll.load(MODEL)
    assert model.evaluate(sentences=["x"] * 99).oovs == 99
    assert model.evaluate(sentences=["x x x w1"] * 25).oovs == 75
    with pytest.raises(ll.InputError, match="76% of the words"):
        model.evaluate(sentences=["x x x w1"] * 24 + ["x x x x"])
    with pytest.raises(ll.InputError, match=r"the test text.*data\.allow_unknown"):
        ll.train(ll.Config(), train=samples.random_lines(1), test=CAPITALS)


def test_an_unknown_word_pays_for_its_spelling():
    model, line = ll.load(MODEL), "w1 café <unk>"
    # Five bytes and an end, and for the text's own <unk> just an end.
    bits = -model.score(line) * math.log2(10) + (6 + 1) * math.log2(257)
    assert model.evaluate(sentences=[line]).bits_per_character == pytest.approx(bits / 14)


def test_a_smaller_vocabulary_does_not_win_in_bits_per_character(loglin):
    grid = "--config.baseline.name=kneser_ney", "--grid=data.min_count=2,60", "--workdir=out"
    rows = json.loads(loglin("sweep", *grid, "--json")[1])
    large, small = sorted(rows, key=lambda row: row["data.min_count"])
    assert small["valid_perplexity"] < large["valid_perplexity"]
    assert small["valid_bits_per_character"] > large["valid_bits_per_character"]


def test_tokenisers_that_drop_spaces_are_not_ranked_against_those_that_keep_them(tmp_path):
    text = samples.write(tmp_path / "text", samples.random_lines(1))
    config = ll.Config(ll.Data(train=text), baseline=ll.Baseline("kneser_ney"))
    for other, is_ranked in ("characters_and_spaces", True), ("characters", False):
        experiments.sweep(config, {"data.tokenizer": ["whitespace", other]}, tmp_path / other)
        page = (tmp_path / other / "report.html").read_text()
        assert ("In bits per character, which compare" in page) == is_ranked


@pytest.mark.parametrize("blocks", [10, 15, 40])
def test_noise_is_seldom_called_more_than_noise(blocks, monkeypatch):
    monkeypatch.setattr(significance, "RESAMPLES", 1999)
    rng, alarms, found = np.random.default_rng(blocks), 0, 0
    for _ in range(2000):
        sizes = rng.integers(3, 60, blocks).astype(float)
        first, second = rng.gamma(sizes * 0.5, 10, (2, blocks))
        difference = significance.difference(sizes, first, second)
        assert (difference.p_value < 0.05) == (difference.low > 0 or difference.high < 0)
        alarms += difference.p_value < 0.05
    for _ in range(50):
        first, second = rng.gamma(sizes * 0.5, 10, (2, blocks))
        found += significance.difference(sizes, first + 4 * sizes, second).low > 0
    assert 0.03 < alarms / 2000 <= 0.06 and found > 45
