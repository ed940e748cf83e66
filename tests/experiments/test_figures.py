"""The figure and the table that a paper needs."""

import shutil

import numpy as np
import pytest
import samples
import scipy.stats

from loglin_jax import experiments

STRENGTHS = [0.3, 1.0, 30.0]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    text = samples.write(folder / "text", samples.random_lines(1, 200))
    changes = {"data.train": text, "data.folds": 3, "reg.l1": 0, "data.refit": False}
    grid = {"reg.l2": STRENGTHS, "features.order": [1, 2], "data.fold": [0, 1, 2]}
    experiments.sweep(experiments.load_config("ngram", changes), grid, folder / "out")
    return folder


@pytest.fixture
def folder(swept, tmp_path):
    return shutil.copytree(swept, tmp_path / "copy") / "out"


@pytest.mark.parametrize("relative_to", [None, "baseline"])
def test_with_folds_the_marks_are_paired_differences(folder, relative_to):
    report = experiments.report(folder, x="reg.l2", hue="features.order", relative_to=relative_to)
    runs = report.to_frame().sort_values("data.fold")
    best = runs[runs["rank"] == 1]["valid_perplexity"].to_numpy()
    bars = np.concatenate([x.get_segments() for x in report.figure.axes[0].collections])[:, :, 1]
    assert len(report.points) == 6
    for point in report.points.to_dict("records"):
        own = runs[
            (runs["reg.l2"] == point["reg.l2"])
            & (runs["features.order"] == point["features.order"])
        ]
        reference = own["kneser_ney_valid_perplexity"].to_numpy() if relative_to else best
        percent = 100 * (own["valid_perplexity"].to_numpy() - reference) / reference.mean()
        reach = scipy.stats.t.ppf(0.975, 2) * np.sqrt((1 / 3 + 1 / 2) * percent.var(ddof=1))
        expected = percent.mean() + np.array([-reach, 0, reach])
        assert [point[k] for k in ("low", "height", "high")] == pytest.approx(expected, abs=1e-6)
        assert np.isclose(bars, expected[::2], atol=1e-6).all(axis=1).any()


def test_the_chosen_figure_is_drawn_again_by_later_commands(folder, tmp_path):
    labels = {"title": "Ridge", "xlabel": "n", "ylabel": "loss"}
    experiments.report(folder, x="features.order", **labels)
    text = samples.write(tmp_path / "more", samples.random_lines(3))
    experiments.sweep(None, {"reg.l2": [3.0]}, folder)
    experiments.evaluate(folder, text)
    experiments.reproduce(folder, tmp_path / "again")
    for each in folder, tmp_path / "again":
        assert "n 1,n 2" in (each / "table.csv").read_text()
        figure = experiments.report(each).figure
        drawn = figure.get_suptitle(), figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()
        assert drawn == tuple(labels.values())
    assert not experiments.report(folder, x="reg.l2").figure.get_suptitle()


def test_cells_show_their_strengths_and_only_a_winner_is_bold(folder):
    points = experiments.report(folder, x="features.order", strengths=True).points
    latex = (folder / "table.tex").read_text()
    assert all(f"(L2: {x:g})" in latex for x in points["reg.l2"])

    runs = experiments.report(folder, x="reg.l2", hue="features.order").to_frame()
    means = runs.groupby(["reg.l2", "features.order"]).mean(numeric_only=True)
    best = means.loc[means.groupby("reg.l2")["valid_perplexity"].idxmin()]
    wins = best["valid_perplexity"] <= best["kneser_ney_valid_perplexity"]
    table = (folder / "table.md").read_text()
    assert not wins.all() and table.count("**") == 2 * wins.sum()


def test_help_and_explanations_fit_a_terminal(loglin, tmp_path):
    word = "w" * 70
    samples.write(tmp_path / "text", [f"{word} {word}{k % 2} a" for k in range(30)])
    loglin("train", "--config=ngram", "--config.data.train=text", "--workdir=run")
    status, output, _ = loglin(
        "explain", "--model=run/model.npz", f"--context={word} {word}1", "--word=a"
    )
    assert status == 0 and max(map(len, output.splitlines())) <= 100
    for command in "rescore", "report", "train":
        flags = [
            x.split()[0] for x in loglin(command, "--help")[1].splitlines() if x.startswith("  --")
        ]
        assert len(flags) > 5 and all(flag.islower() for flag in flags)
