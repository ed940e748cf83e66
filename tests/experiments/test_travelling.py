"""Projects that move, and sweeps that grow after they have finished."""

import json
import shutil
from pathlib import Path

import pytest
import samples

import loglin_jax as ll

TEXT = "--config=ngram", "--config.data.train=data/text"


@pytest.fixture
def project(loglin, tmp_path, monkeypatch):
    """A finished sweep, whose project has then been moved."""
    Path("old/data").mkdir(parents=True)
    monkeypatch.chdir("old")
    samples.write(Path("data/text"), samples.random_lines(1, 60))
    assert loglin("sweep", *TEXT, "--grid=reg.l2=1,2", "--workdir=runs/l2")[0] == 0
    Path(tmp_path / "deeper").mkdir()
    monkeypatch.chdir(shutil.move(tmp_path / "old", tmp_path / "deeper/new"))


def test_a_moved_sweep_reproduces_and_gains_a_value(loglin, project, trained):
    assert loglin("sweep", "--workdir=runs/l2", "--grid=reg.l2=3")[0] == 0
    status, output, _ = loglin("sweep", *TEXT, "--grid=reg.l2=1,4", "--workdir=runs/l2", "--json")
    assert (status, trained(), len(json.loads(output))) == (0, [3, 4], 4)

    status, output, _ = loglin("reproduce", "runs/l2", "--workdir=again", "--json")
    found = json.loads(output)
    assert (status, trained(), found["differences"]) == (0, [1, 2, 3, 4], [])
    assert [row["run"] for row in found["figures"]].count("final") == 3
    assert len(found["figures"]) == 11 and all(x["now"] == x["stored"] for x in found["figures"])


def test_a_sweep_that_does_not_reproduce_says_which_run(loglin, project):
    path = Path("runs/l2/reg.l2=2/result.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"objective": 1.0}))
    status, output, _ = loglin("reproduce", "runs/l2", "--workdir=again", "--json")
    wrong = [(x["run"], x["figure"]) for x in json.loads(output)["figures"] if not x["matches"]]
    assert (status, wrong) == (1, [("reg.l2=2", "J")])
    shutil.copytree("runs/l2", "copy")
    assert [loglin("reproduce", "runs/l2", f"--workdir={x}")[0] for x in ("copy", "again")] == [
        2,
        2,
    ]


def test_every_command_finds_a_moved_runs_text(loglin, project):
    run = "runs/l2/reg.l2=1"
    assert "The run matches" in loglin("reproduce", run, "--workdir=a")[1]
    assert (
        "already finished" in loglin("train", f"--config={run}/config.json", f"--workdir={run}")[2]
    )
    assert loglin("shrink", f"--model={run}/model.npz", "--max_nonzero=999", "--workdir=b")[0] == 0


@pytest.mark.parametrize("flag", ["--data=../away", "--data=../away/text", "--data=../renamed"])
def test_a_flag_says_where_the_text_is_and_its_checksum_decides(loglin, project, trained, flag):
    shutil.move("data", "../away")
    Path("../renamed").write_bytes(Path("../away/text").read_bytes().replace(b"\n", b"\r\n"))
    samples.write(Path("text"), samples.random_lines(2, 60))  # a namesake
    widen = "sweep", "--workdir=runs/l2", "--grid=reg.l2=3"
    for command in widen, ("reproduce", "runs/l2", "--workdir=again"):
        status, _, errors = loglin(*command)
        assert status == 2 and "--data=" in errors
    assert (loglin(*widen, flag)[0], trained()) == (0, [3])


def test_a_sweep_gains_a_config_on_the_grid_that_it_has(loglin, project, trained):
    Path("bigrams.json").write_text('{"features": {"order": 2}}')
    alone = "sweep", "--config=bigrams.json", TEXT[1], "--workdir=runs/l2", "--json"
    assert "name both configs" in loglin(*alone)[2]
    rows = json.loads(loglin(*alone, TEXT[0])[1])
    assert trained() == [1, 2]
    assert {(row["config"], row["reg.l2"]) for row in rows} == {
        (name, l2) for name in ("ngram", "bigrams.json") for l2 in (1, 2)
    }


def test_a_wider_order_gets_the_templates_of_the_first_config(loglin):
    samples.write(Path("text"), samples.random_lines(1, 60))
    Path("mine.json").write_text('{"features": {"templates": {"ngram3": {"l2": 7}}}}')
    loglin(
        "sweep",
        "--config=mine.json",
        "--config.data.train=text",
        "--grid=features.order=2",
        "--workdir=out",
    )
    assert loglin("sweep", "--grid=features.order=3", "--workdir=out")[0] == 0
    assert ll.load("out/features.order=3/model.npz").config.features.templates["ngram3"].l2 == 7


def test_a_sweep_is_evaluated_on_another_text_beside_kneser_ney(loglin, project):
    other = samples.write(Path("other.txt"), samples.random_lines(3))
    evaluate = "eval", "--workdir=runs/l2", "--text=other.txt", "--name=news"
    config = ll.Config(ll.Data(train="data/text", refit=False), baseline=ll.Baseline("kneser_ney"))
    kneser_ney = ll.train(config).model.evaluate(other).perplexity
    for row in json.loads(loglin(*evaluate, "--json")[1]):
        model = ll.load(f"runs/l2/{row['folder']}/model.npz")
        assert row["news_perplexity"] == model.evaluate(other).perplexity
        assert row["kneser_ney_news_perplexity"] == pytest.approx(kneser_ney)
    assert "news_perplexity" in Path("runs/l2/results.csv").read_text()
    assert "news perplexity" in Path("runs/l2/report.html").read_text()
    assert "not scored news" in loglin("sweep", "--workdir=runs/l2", "--grid=reg.l2=3")[1]

    shutil.rmtree("data")
    status, output, errors = loglin(*evaluate)
    assert status == 0 and "not scored" not in output and "The baseline is left out" in errors
    samples.write(other, samples.random_lines(4))
    assert "another text's name" in loglin(*evaluate)[2]
    assert "cannot be named" in loglin(*evaluate[:3], "--name=test")[2]
