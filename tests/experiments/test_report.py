import csv
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import samples
from loglin_jax.experiments import tables
from loglin_jax.experiments.reports import fonts, labels, plots

import loglin_jax as ll
from loglin_jax import experiments


def test_blocks_are_whole_sentences(tmp_path):
    train, valid = tmp_path / "train", ["a b", "b"]
    data = ll.Data(
        train=samples.write(train, ["a b a"]), valid=samples.write(tmp_path / "v", valid)
    )
    experiments.train(ll.Config(data), tmp_path / "run")
    blocks = np.loadtxt(tmp_path / "run/valid_blocks.csv", delimiter=",", skiprows=1)
    nats = -np.log(10) * ll.load(tmp_path / "run/model.npz").score_batch(valid)
    assert blocks.T.tolist() == [[3, 2], pytest.approx(nats)]


def test_text_stays_text_in_markdown_and_latex():
    rows = [{"a_b": "<i>|5% $x$ _y_"}]
    assert tables.as_markdown(rows) == "| a_b |\n|---|\n| \\<i\\>\\|5% \\$x\\$ \\_y\\_ |\n"
    assert r"a\_b \\" in tables.as_latex(rows)
    assert r"\textless{}i\textgreater{}\textbar{}5\% \$x\$ \_y\_ \\" in tables.as_latex(rows)


def test_labels_are_short_and_distinct():
    paths = [("/far/away/news/train.txt",), ("/far/away/web/train.txt",)]
    assert list(labels.of_values("data.train", paths).values()) == [
        "news/train.txt",
        "web/train.txt",
    ]
    assert list(labels.of_values("data.max_words", [None, 10_000]).values()) == ["10,000", "all"]
    long = labels.of_values("k", [f"{'a' * 20}{k}{'a' * 20}" for k in range(3)]).values()
    assert len(set(long)) == 3 and max(map(len, long)) < 30


def test_a_letter_that_no_font_has_is_named():
    assert fonts.families_for("Σ θ é") == [fonts.USUAL]
    unassigned = "\U0008abcd"
    with pytest.warns(ll.InputWarning, match=f"{unassigned}.*Noto Sans CJK"):
        fonts.families_for(f"a {unassigned}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    text = samples.write(folder / "text", samples.random_lines(1, 300))
    config = experiments.load_config("ngram", {"data.train": text})
    grid = {"reg.l2": [0, 2, 10, 1000], "reg.l1": [0, 1], "features.order": [1, 2]}
    experiments.sweep(config, grid, folder, exclude=[{"reg.l1": 0, "reg.l2": 0}])
    return folder


def test_the_report_has_every_part(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert page.index("Best: ") < page.index("95% interval") < page.index("<img")
    assert "loglin train --config=reg.l2=2_reg.l1=0_features.order=1/config.json" in page
    assert not re.search("https?://", page)
    assert len(list(folder.glob("plots/*.pdf"))) == page.count("<img") == 8
    assert (folder / "results.md").exists() and (folder / "results.tex").exists()


def test_by_default_l1_stands_against_l2_each_at_its_best(folder):
    runs, best = (list(csv.DictReader((folder / f"{x}.csv").open())) for x in ("results", "best"))
    kinds = {"L1": (True, False), "L1 + L2": (True, True), "L2": (False, True)}
    assert [(x["penalty"], x["features.order"]) for x in best] == [
        (k, n) for k in kinds for n in "12"
    ]
    for chosen in best:
        rivals = [
            float(run["valid_perplexity"])
            for run in runs
            if run["features.order"] == chosen["features.order"]
            and (run["reg.l1"] != "0.0", run["reg.l2"] != "0.0") == kinds[chosen["penalty"]]
        ]
        assert float(chosen["valid_perplexity"]) == min(rivals)
    lowest = min(float(run["valid_perplexity"]) for run in runs)
    latex = (folder / "table.tex").read_text()
    assert f"{lowest:.2f}" in latex and r"\toprule" in latex and "Kneser-Ney &" in latex


def test_rows_hold_plain_python_values_even_beside_a_run_with_no_result(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "reg.l2=2_reg.l1=0_features.order=1" / "result.json").unlink()
    *done, pending = experiments.report(copy)
    assert [row["rank"] for row in [*done, pending]] == [*range(1, 14), None]
    types = {"rank": int, "features.order": int, "num_nonzero": int, "reg.l2": float}
    types |= {"converged": bool, "valid_perplexity": float, "test_perplexity": type(None)}
    assert all({column: type(row[column]) for column in types} == types for row in done)
    assert pending["status"] == "pending" and pending["valid_perplexity"] is None
    for name in "results", "summary", "best", "table":
        assert not re.search(r"\bnan\b|<NA>", (copy / f"{name}.csv").read_text())
    assert all(row["num_nonzero"].isdigit() for row in csv.DictReader((copy / "best.csv").open()))


def test_commands_that_make_no_report_do_not_import_pandas(tmp_path):
    samples.write(tmp_path / "text", samples.random_lines(1))
    code = """if True:
        import sys
        from loglin_jax.experiments import main
        assert not any(main.run(command.split()) for command in sys.argv[1:])
        assert "pandas" not in sys.modules"""
    commands = [
        "train --config=ngram --config.data.train=text --config.features.order=1 --workdir=run",
        "eval --model=run/model.npz --text=text",
        "score --model=run/model.npz --text=text",
    ]
    subprocess.run([sys.executable, "-c", code, *commands], cwd=tmp_path, check=True)


def test_every_line_is_in_a_legend_and_groups_have_their_own_axes(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    experiments.sweep(None, {"data.min_count": [150], "reg.l1": [1], "reg.l2": [2]}, copy)
    view = experiments.report(copy).view
    drawn = {name: figure for name, _, figure in plots.plots_of(view)}
    assert [axes.get_title()[-7:] for axes in drawn["figure"].axes] == ["group 1", "group 2"]
    for name, figure in drawn.items():
        marks = [mark for legend in figure.legends for mark in legend.legend_handles]
        colours = {str(mark.get_color()) for mark in marks}
        assert all(str(x.get_color()) in colours for a in figure.axes for x in a.lines), name

    named = [text.get_text() for text in drawn["weight_paths"].legends[0].texts]
    line = drawn["weight_paths"].axes[0].lines[-8]
    title = drawn["weight_paths"].axes[0].get_title()
    l1, order = re.search(r"L1: (\d), order: (\d)", title).groups()
    model = ll.load(copy / f"reg.l2=10_reg.l1={l1}_features.order={order}" / "model.npz")
    weight = next(feature.weight for feature in model.features() if feature.name == named[0])
    assert dict(line.get_xydata())[10] == weight


def test_in_a_browser_plots_load_and_the_table_sorts(folder, browse):
    script = """
      const heading = document.querySelectorAll("#runs th button")[1];
      heading.click(); heading.click();
      const column = [...document.querySelectorAll("#runs td:nth-child(2)")].map(c => c.innerText);
      const loaded = [...document.images].filter(i => i.naturalWidth).length;
      document.title = [...new Set(column)] + " " + loaded;"""
    assert "<title>1000,10,2,0 8</title>" in browse(folder / "report.html", script)
