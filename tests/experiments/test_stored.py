"""What a release stored must open in every later one. Never regenerate `tests/stored`."""

import json
import math
import shutil
from pathlib import Path

import pytest

import loglin_jax as ll
from loglin_jax import experiments

STORED = Path(__file__).parents[1] / "stored"


def folders_with(name, without="\0"):
    found = sorted(path.parent.relative_to(STORED) for path in STORED.rglob(name))
    found = [folder for folder in found if without not in str(folder)]
    assert found
    return pytest.mark.parametrize("folder", found, ids=str)


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def read(path):
    return json.loads(path.read_text())


@folders_with("model.npz", without="held_out")
def test_a_run_opens_and_its_model_scores_as_it_did(folder):
    expected = read(folder / "result.json")["valid"]["perplexity"]
    (valid,) = read(folder / "config.json")["data"]["valid"]
    scored = ll.load(folder / "model.npz").evaluate(valid)
    assert scored.perplexity == pytest.approx(expected, rel=1e-5)
    config = experiments.load_config(folder / "config.json")
    assert experiments.train(config, folder).valid.perplexity == expected


@folders_with("sweep.json")
def test_a_sweep_opens(folder):
    statuses = [row["status"] for row in experiments.report(folder)]
    assert statuses == ["done"] * len(read(folder / "sweep.json")["runs"])


def test_a_sweep_of_format_1_is_widened_from_its_folder_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so that its texts are no longer where it says
    before = Path("stored/format1/reg.l2=0.3/result.json").read_bytes()
    rows = experiments.sweep(None, {"reg.l2": [0.3, 1]}, "stored/format1")
    assert [(row["status"], row["group"]) for row in rows] == [("done", 1)] * 2
    assert Path("stored/format1/reg.l2=0.3/result.json").read_bytes() == before
    assert experiments.reproduce("stored/format1", "again").matches


@folders_with("tuning.json")
def test_a_tuning_gives_its_trials_again(folder):
    record = read(folder / "tuning.json")
    again = experiments.tune(
        ll.Config.from_dict(record["start"]), folder, trials=record["most_trials"]
    )
    assert again.perplexities == pytest.approx([math.exp(t["loss"]) for t in record["trials"]])
    assert again.result.objective == read(folder / "result.json")["objective"]


@pytest.mark.parametrize(
    "name, perplexity",
    [
        ("format2_others/backoff", 6.987136),
        ("format2_others/mixture", 7.446111),
        ("format3_held_out/final/model", 6.897984),
    ],
)
def test_a_model_that_no_result_describes_scores_as_it_did(name, perplexity):
    scored = ll.load(f"{name}.npz").evaluate("valid.txt")
    assert scored.perplexity == pytest.approx(perplexity, rel=1e-5)


def test_each_encoder_scores_as_it_did():
    parts = ll.load("format2_dense/model.npz").parts
    scored = {part.name: part.model.evaluate("valid.txt").perplexity for part in parts}
    expected = {"recurrent": 7.624616, "feed_forward": 7.670659, "linear": 7.679505}
    assert scored == pytest.approx(expected, rel=1e-5)


def test_what_was_stored_without_a_refit_stays_so(loglin):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    texts = (
        "--config=ngram",
        "--config.features.order=2",
        '--config.data.train=["train.txt", "valid.txt"]',
    )
    sweep = Path("format2_held_out/sweep")
    stored = read(sweep / "reg.l2=0.3/result.json")
    status, output, _ = loglin(
        "sweep", *texts, "--grid=reg.l2=0.3,1", f"--workdir={sweep}", "--json"
    )
    assert status == 0 and [row["group"] for row in json.loads(output)] == [1, 1]
    assert read(sweep / "reg.l2=1/result.json")["checksums"] == stored["checksums"]
    assert not (sweep / "final").exists()
    assert loglin("tune", *texts, "--trials=5", "--workdir=format2_held_out/tuned")[0] == 0
    assert read(Path("format2_held_out/tuned/result.json")).get("final") is None
    assert loglin("reproduce", sweep, "--workdir=again")[0] == 0


def test_a_run_whose_text_would_now_be_refused_still_reproduces(loglin):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    run = Path("format2_held_out/ids")
    assert ll.load(run / "model.npz").score("İzmir w1") == pytest.approx(-3.241949)
    train = "train", "--config=ngram", "--config.features.order=2", "--config.data.lowercase=true"
    train += ("--config.data.train=format2_held_out/ids.txt",)
    assert "format=kaldi" in loglin(*train, "--workdir=new")[2]
    assert "format=kaldi" in loglin("train", f"--config={run}/config.json", "--workdir=new")[2]
    (run / "model.npz").unlink()
    objective = read(run / "result.json")["objective"]
    assert loglin(*train, f"--workdir={run}")[0] == 0
    assert read(run / "result.json")["objective"] == pytest.approx(objective)
    assert loglin("reproduce", run, "--workdir=again")[0] == 0
