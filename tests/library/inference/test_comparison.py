import json

import every_template as sample
import numpy as np
import pytest
import samples

import loglin_jax as ll
from loglin_jax.inference import significance

TRAIN, TEXT = samples.random_lines(1, 60), samples.random_lines(2, 200)


def train(lines=TRAIN, **changes):
    config = ll.Config(baseline=ll.Baseline("kneser_ney")).replace(changes)
    return ll.train(config, train=lines, valid=TEXT[:9]).model


def test_equal_models_differ_at_the_5_percent_level_5_times_in_100():
    rng, held, significant = np.random.default_rng(0), [], []
    for _ in range(400):
        tokens = rng.integers(50, 500, 60)
        difficulty = rng.normal(5, 1, len(tokens))  # shared, which is why the pairing matters
        first, second = tokens * (difficulty + rng.normal(0, 0.05, (2, len(tokens))))
        found = significance.difference(tokens, first, second)
        held.append(found.low <= 0 <= found.high)
        significant.append(found.p_value < 0.05)
    assert 0.91 < np.mean(held) < 0.98 and 0.025 < np.mean(significant) < 0.08
    better = significance.difference(tokens, first - 0.1 * tokens, second)
    assert better.p_value < 0.001 and better.mean == pytest.approx(-0.1, abs=0.03)
    # Of the eight ways to swap three blocks, two are as one-sided.
    assert significance.difference(*np.ones((2, 3)), np.zeros(3)).p_value == pytest.approx(
        0.25, 0.1
    )


def test_a_model_does_not_differ_from_itself(loglin, tmp_path):
    train().save("model.npz")
    flags = "--model=model.npz", f"--text={samples.write(tmp_path / 'text', TEXT)}"
    found = json.loads(loglin("compare", flags[0], *flags, "--json")[1])
    assert (
        found["perplexities"] == [json.loads(loglin("eval", *flags, "--json")[1])["perplexity"]] * 2
    )
    assert (found["difference"], found["p_value"], found["tokens"], found["templates"]) == (
        0,
        1,
        [],
        [],
    )
    assert "no difference" in loglin("compare", flags[0], *flags)[1]
    assert "--model twice" in loglin("compare", *flags)[2]


def test_words_frequencies_and_templates_each_add_up_to_the_difference():
    first, second = train(), train(**{"features.order": 1})
    found = first.compare(second, sentences=TEXT, top=None)
    assert found.difference == pytest.approx(np.log(np.divide(*found.perplexities)))
    assert found.p_value < 0.001 and found.interval[0] < found.difference < found.interval[1] < 0
    for parts in found.tokens, found.frequencies, found.templates:
        assert sum(part.nats for part in parts) == pytest.approx(found.difference, abs=1e-4)
    assert found.templates[0].name == "ngram2" and len(found.templates) == 3
    assert [part.name for part in found.frequencies] == ["</s>", "words 1 to 8"]

    scores = [[x for line in model.score_stream(TEXT) for x in line] for model in (first, second)]
    word = found.tokens[0]
    own = [b.log10_prob - a.log10_prob for a, b in zip(*scores, strict=True) if a.word == word.name]
    assert (word.tokens, word.nats) == pytest.approx(
        (len(own), sum(own) * np.log(10) / len(scores[0]))
    )


def test_a_templates_saving_is_the_integral_of_its_slope(tmp_path):
    config = sample.config(tmp_path, 3, sample.FEW_TEMPLATES, **{"optim.max_steps": 5})
    model = ll.train(config).model
    tokens = samples.encode(sample.VALID, model.vocabulary)[1]
    names = np.array([feature.template for feature in model.features()])

    def log_prob(scales):
        return model.with_weights(scales * model.weights).lm.text_log_probs(tokens).sum()

    saved = model.lm.savings(tokens)
    assert sum(saved.values()) == pytest.approx(log_prob(1) - log_prob(0))
    nudge, midpoints = 1e-4 * (names == "ngram2"), (np.arange(20) + 0.5) / 20
    slopes = [(log_prob(x + nudge) - log_prob(x - nudge)) / 2e-4 for x in midpoints]
    assert saved["ngram2"] == pytest.approx(np.mean(slopes), rel=0.01)


def test_other_vocabularies_and_tokenisers_are_compared_as_far_as_they_can_be():
    words = train()
    fewer = words.compare(train([line for line in TRAIN if "w1" not in line]), sentences=TEXT)
    assert "vocabularies differ" in fewer.notes[0] and fewer.tokens[0].name == "w1"
    assert fewer.difference == pytest.approx(np.subtract(*fewer.bits_per_character))
    with pytest.raises(ll.InputError, match="leaves out nothing, and the second the spaces"):
        words.compare(train(**{"data.tokenizer": "characters"}), sentences=TEXT)
    spelt = words.compare(train(**{"data.tokenizer": "characters_and_spaces"}), sentences=TEXT)
    assert (spelt.unit, spelt.tokens) == ("bits per character", [])
    assert spelt.difference == pytest.approx(np.subtract(*spelt.bits_per_character))
