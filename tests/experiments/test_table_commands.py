"""The commands on tables, and tables as people save them."""

import csv
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import samples

import loglin_jax as ll

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
TRIPS = (EXAMPLES / "trips.csv").read_text()
KEYS = "case=trip", "output=mode", "count=chosen"
CHOICES = "--config=table", "--config.data.train=data/t.csv", *(f"--config.table.{x}" for x in KEYS)
TERMS = "--config.table.features=mode,cost,minutes"


@pytest.fixture(autouse=True)
def trips(tmp_path):
    (tmp_path / "data").mkdir()
    (path := tmp_path / "data/t.csv").write_text(TRIPS)
    return path


def saved_as(kind):
    frame = pd.read_csv(EXAMPLES / "trips.csv")
    quoted = {"quoting": csv.QUOTE_NONNUMERIC}
    return {
        "pandas": frame.assign(chosen=frame.chosen > 0).to_csv(),
        "write.csv": frame.assign(chosen=frame.chosen.map(["FALSE", "TRUE"].__getitem__)).to_csv(
            **quoted
        ),
        "write.table": frame.to_csv(sep="\t", index_label=False, **quoted),
        "european": "\ufeffTrips;;\n\n" + frame.to_csv(sep=";", decimal=",", lineterminator="\r\n"),
        "yes and no": frame.assign(chosen=frame.chosen.map(["no", "Yes"].__getitem__)).to_csv(),
        "by mode": frame.sort_values(["mode", "trip"]).to_csv(index=False),
    }[kind]


@pytest.mark.parametrize(
    "kind", ["pandas", "write.csv", "write.table", "european", "yes and no", "by mode"]
)
def test_a_table_gives_the_same_however_it_is_saved(loglin, trips, kind):
    clean = json.loads(loglin("train", *CHOICES, TERMS, "--workdir=a", "--json")[1])
    trips.write_text(saved_as(kind), "utf-8", newline="")
    found = json.loads(loglin("train", *CHOICES, TERMS, "--workdir=b", "--json")[1])
    assert (found["valid"], found["final"]["aic"]) == (clean["valid"], clean["final"]["aic"])


@pytest.mark.parametrize(
    "row, terms, message",
    [
        ("", "mode,cots", "no column cots. Did you mean cost?"),
        ("", "mode,income", "Write mode:income"),
        ("", "mode,cost,cost", "twice"),
        ("", "mode,chosen", "give away"),
        ("", "mode,", None),
        ("9,boat,0,,5,1", "cost", "line 2: cost is empty"),
        ("9,boat,0,NA,5,1", "cost", "line 2: cost is 'NA'"),
        ("9,boat,0,inf,5,1", "cost", "line 2: cost is 'inf'"),
        ('9,boat,0,"1,200",5,1', "cost", "line 2: cost is '1,200'"),
        ("9,boat,-1,2,5,1", "cost", "line 2: the count -1 is negative"),
        ("9,,0,2,5,1", "cost", "line 2: mode is empty"),
        ("1,bus,0,2,5,1", "cost", "line 3: the output bus stands twice"),
        ("9,boat,0", "cost", "line 2 ends before"),
    ],
)
def test_bad_tables_are_refused_with_their_line(loglin, trips, row, terms, message):
    trips.write_text(TRIPS.replace("\n", f"\n{row}\n", 1))
    status, _, errors = loglin("train", *CHOICES, f"--config.table.features={terms}", "--workdir=a")
    assert (status, Path("a").exists()) == ((2, False) if message else (0, True))
    assert not message or message in errors


@pytest.mark.parametrize(
    "flag, message",
    [
        ("features.order=2", "for models of text"),
        ("baseline.name=katz", "for models of text"),
        ("features.templates.cots.l2=2", "only mode, cost, minutes"),
        ("reg.name=tree_l2", "use group_lasso"),
        ("data.valid=data/t.csv", "is the training table"),
    ],
)
def test_settings_that_do_not_suit_a_table(loglin, flag, message):
    status, _, errors = loglin("train", *CHOICES, TERMS, f"--config.{flag}", "--workdir=a")
    assert status == 2 and message in errors


@pytest.mark.plots
def test_a_sweep_with_folds_reports_and_reproduces_after_a_move(loglin, tmp_path, monkeypatch):
    grid = "--grid=reg.l2=0,30,3000", "--config.data.folds=5", "--grid=data.fold=0..4"
    status, output, _ = loglin("sweep", *CHOICES, TERMS, *grid, "--workdir=runs/l2")
    assert status == 0 and "Frequencies" in output and "Kneser" not in output
    rows = pd.read_csv("runs/l2/results.csv")
    assert "valid_accuracy" in rows and not any("kneser" in name for name in rows)
    assert {"weight_paths.svg", "coefficients.svg"} <= {
        x.name for x in Path("runs/l2/plots").iterdir()
    }
    held_out = (json.loads(x.read_text()) for x in Path("runs/l2").glob("reg.l2=0_*/result.json"))
    assert sum(result["valid"]["tokens"] for result in held_out) == 150

    (moved := tmp_path / "moved").mkdir()
    for folder in "data", "runs":
        shutil.move(folder, moved)
    monkeypatch.chdir(moved)
    monkeypatch.setattr("loglin_jax.experiments.reports.plots.draw_all", lambda *_: {})
    assert "Every run matches" in loglin("reproduce", "runs/l2", "--workdir=again")[1]
    rows = json.loads(loglin("eval", "--workdir=runs/l2", "--text=data/t.csv", "--json")[1])
    assert 1 < rows[0]["t_perplexity"] < rows[0]["frequencies_t_perplexity"] < 3


def test_an_edited_feature_is_another_run(loglin, trips):
    assert loglin("train", *CHOICES, TERMS, "--workdir=a")[0] == 0
    trips.write_text(pd.read_csv(trips).assign(minutes=lambda x: x.minutes + x.cost).to_csv())
    assert "has changed" in loglin("train", *CHOICES, TERMS, "--workdir=a")[2]


def test_tuning_finds_the_strength_of_a_fine_sweep(loglin):
    start = *CHOICES, "--config.table.features=minutes,mode:income"
    grid = "--grid=features.templates.minutes.l2=log:0.1:1000:9", "--config.reg.l2=1"
    best = json.loads(loglin("sweep", *start, *grid, "--workdir=a", "--json")[1])[0]
    tuned = json.loads(loglin("tune", *start, "--config.reg.l2=900", "--workdir=b", "--json")[1])
    assert tuned["valid"]["perplexity"] < best["valid_perplexity"] * 1.001
    assert Path("b/coefficients.csv").exists()


def test_every_command_takes_the_model_or_says_why_not(loglin):
    loglin("train", *CHOICES, TERMS, "--workdir=a")
    loglin("train", *CHOICES, "--config.table.features=mode", "--workdir=b")
    model, text = "--model=a/model.npz", "--text=data/t.csv"
    figures = json.loads(loglin("eval", model, text, "--json")[1])
    final = json.loads(Path("a/result.json").read_text())["final"]
    assert figures["perplexity"] ** -150 == pytest.approx(2.718281828 ** final["log_likelihood"])
    assert loglin("score", model, text, "--output=p.csv")[0] == 0
    assert pd.read_csv("p.csv").groupby("trip").probability.sum().tolist() == pytest.approx(
        [1] * 150
    )
    found = json.loads(loglin("explain", model, text, "--case=1", "--word=bus", "--json")[1])
    assert 2.718281828 ** found["ln_prob"] == pytest.approx(pd.read_csv("p.csv").probability[0])
    assert "The first is better" in loglin("compare", model, "--model=b/model.npz", text)[1]
    assert "0 (reference)" in loglin("inspect", model)[1]
    assert "minutes" in loglin("export", model, "--weights=-")[1]

    samples.write(Path("text"), samples.random_lines(1))
    ll.train(ll.Config(ll.Data(train="text"))).model.save("lm.npz")
    for command in [
        ("predict",),
        ("generate",),
        ("inspect", "--word=bus"),
        ("explain", "--word=bus"),
        ("export", "--arpa=lm.arpa"),
        ("rescore", "--nbest=text"),
        ("mix", "--model=lm.npz", "--weights=0.5,0.5", "--output=m.npz"),
        ("compare", "--model=lm.npz", text),
        ("shrink", "--max_nonzero=1", "--workdir=c"),
        ("adapt", text, "--workdir=c"),
    ]:
        status, _, errors = loglin(*command, model)
        assert status == 2 and "of a table" in errors, command


@pytest.mark.plots
def test_names_stay_text_and_a_users_file_stays_theirs(loglin):
    odd = ["=1+1", "<b>$x_$", "007"]
    pd.DataFrame({"=y": odd * 8}).to_csv("odd.csv")
    train = "train", "--config=table", "--config.data.train=odd.csv", "--workdir=a"
    train += "--config.table.output==y", "--config.table.features==y"
    assert loglin(*train)[0] == loglin("report", "--workdir=a")[0] == 0
    assert pd.read_csv("a/coefficients.csv").name.tolist() == [f"'=y={x}" for x in sorted(odd)]
    assert "&lt;b&gt;$x_$" in Path("a/plots/confusion.svg").read_text().replace("<b>", "&lt;b&gt;")
    Path("b").mkdir()
    Path("b/coefficients.csv").write_text("mine")
    assert loglin(*train[:3], *train[4:], "--workdir=b")[0] == 2
    assert Path("b/coefficients.csv").read_text() == "mine"
