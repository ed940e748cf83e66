import re

import numpy as np
import pytest
import samples
from loglin_jax.experiments import bootstrap, tables

from loglin_jax import experiments


def test_the_interval_of_equal_models_holds_zero_95_times_in_100():
    rng, held = np.random.default_rng(0), []
    for _ in range(500):
        tokens = rng.integers(50, 500, bootstrap.MOST_BLOCKS)
        difficulty = rng.normal(5, 1, len(tokens))  # shared, which is why the pairing matters
        first, second = tokens * (difficulty + rng.normal(0, 0.05, (2, len(tokens))))
        held.append(not bootstrap.compare(tokens, first, second).is_clear)
    assert 0.92 < np.mean(held) < 0.98
    better = bootstrap.compare(tokens, first - 0.1 * tokens, second)
    assert better.is_clear and better.gain == pytest.approx(1 - np.exp(-0.1), abs=0.02)


def test_blocks_are_whole_sentences():
    blocks = bootstrap.block_losses(-np.arange(5.0), place=np.array([0, 1, 2, 0, 1]))
    assert blocks == [{"tokens": 3, "loss_nats": 3}, {"tokens": 2, "loss_nats": 7}]


def test_text_stays_text_in_markdown_and_latex():
    rows = [{"a_b": "<i>|5%"}]
    assert tables.as_markdown(rows) == "| a_b |\n|---|\n| \\<i\\>\\|5% |\n"
    assert r"a\_b \\" in tables.as_latex(rows)
    assert r"\textless{}i\textgreater{}\textbar{}5\% \\" in tables.as_latex(rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    text = samples.write(folder / "text", samples.random_lines(1, 300))
    config = experiments.load_config("ngram", {"data.train": text})
    experiments.sweep(config, {"reg.l2": [2, 10, 1000], "reg.l1": [0, 1]}, folder)
    return folder


def test_the_report_has_every_part(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert page.index("Best: ") < page.index("95% interval") < page.index("<img")
    assert "loglin train --config=reg.l2=2_reg.l1=0/config.json" in page
    assert not re.search("https?://", page)
    assert len(list(folder.glob("plots/*.pdf"))) == page.count("<img") == 5
    assert (folder / "results.md").exists() and (folder / "results.tex").exists()


def test_in_a_browser_plots_load_and_the_table_sorts(folder, browse):
    script = """
      const heading = document.querySelectorAll("#runs th button")[1];
      heading.click(); heading.click();
      const column = [...document.querySelectorAll("#runs td:nth-child(2)")].map(c => c.innerText);
      document.title = column + " " + [...document.images].filter(i => i.naturalWidth).length;"""
    assert "<title>1000,1000,10,10,2,2 5</title>" in browse(folder / "report.html", script)
