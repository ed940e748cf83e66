"""Results as tables in a notebook, and as frames."""

import pytest

import loglin_jax as ll

LINES = ["the <b> sat", "the $cat$ sat", "a cat ran"]


@pytest.fixture(scope="module")
def run():
    return ll.train(ll.Config(), train=LINES, valid=LINES[:2], test=LINES[1:])


def test_frames_hold_the_figures(run):
    frame = run.result.to_frame().set_index("data")
    assert frame.loc["test", "perplexity"] == run.result.test.perplexity
    assert frame.loc["valid", "kneser_ney_perplexity"] == run.result.kneser_ney.valid.perplexity
    assert run.model.predict("the", top=None).to_frame()["probability"].sum() == pytest.approx(1)
    explained = run.model.explain("the", "<b>")
    assert explained.to_frame()["contribution"].sum() == pytest.approx(explained.ln_prob, abs=1e-5)
    scores = run.model.full_scores("a cat").to_frame()
    assert scores["log10_prob"].sum() == pytest.approx(run.model.score("a cat"))


def test_words_stay_text_in_a_notebook(run):
    for shown in run.model.predict("the"), run.model.explain("the", "<b>"):
        page = shown._repr_html_()
        assert "&lt;b&gt;" in page and "<b>" not in page and "tex2jax_ignore" in page
    assert f"{run.result.valid.perplexity:.3f}"[:-1] in run._repr_html_()
