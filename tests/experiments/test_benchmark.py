import importlib.util
import json
import runpy
from pathlib import Path

import pytest
import samples
from loglin_jax.experiments.benchmark import as_text, timing

import loglin_jax as ll


def script(name):
    return runpy.run_path(str(timing.HERE / f"{name}.py"))


@pytest.fixture(autouse=True)
def leave_this_process_as_it_is(monkeypatch):
    monkeypatch.setattr("loglin_jax.experiments.process.prepare_process", lambda: None)


def test_the_command_skips_a_peer_that_is_not_installed(loglin, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == "kenlm" else find(x))
    flags = "--miniature", "--repeats=1", "--workdir=b"
    status, output, _ = loglin("benchmark", "--jobs=score", *flags)
    assert status == 0 and "pip install kenlm" in output
    (row,) = json.loads(Path("b/benchmark.json").read_text())["score"]["rows"]
    total = ll.load("b/ptb_ngram5.npz").score_batch(Path("b/10000.txt").read_text().splitlines())
    assert f"log10 p = {total.sum():,.0f}" == row["quality"] and 20 < row["peak_mb"] < 200
    assert "Did you mean score" in loglin("benchmark", "--jobs=scor", *flags)[2]


def test_a_race_gives_medians_and_marks_those_that_gave_up():
    class Scripted:
        def __init__(self, *seconds, reached=True):
            common = {"peak_mb": 1.0, "quality": "", "reached": reached}
            self.run = iter({"seconds": x} | common for x in seconds).__next__

    calls = {"a": Scripted(9.0, 1.0, 2.0), "b": Scripted(5.0, 7.0, 6.0)}
    rows = timing.race(calls | {"c": Scripted(30.0, reached=False)}, 3)
    lines = as_text({"job": "j", "title": "t", "rows": rows, "notes": []}).splitlines()
    assert [" ".join(line.split()) for line in lines[2:]] == [
        "a 3 2 1.00 1",
        "b 3 6 3.00 1",
        "c 1 > 30 > 15.00 1",
    ]


@pytest.mark.parametrize("solver, scaled", [("ours", False), ("scipy", True), ("optax", False)])
def test_every_solver_has_the_same_optimum(solver, scaled, tmp_path):
    text, fits = samples.write(tmp_path / "text", samples.random_lines(1)), script("ngram_fits")
    config = ll.Config(ll.Data(train=text, valid=text), reg=ll.Reg(l1=0), optim=ll.Optim(tol=1e-8))
    optimum = fits["optimum"](config.to_dict())["objective"]
    found = fits["fit"](config.to_dict(), solver, scaled, optimum + 1e-5, patience=600)
    assert found["reached"] and float(found["quality"].split()[2]) >= optimum - 1e-6


def test_both_classifiers_have_the_same_optimum(tmp_path):
    text = samples.write(tmp_path / "text", samples.random_lines(1, 100, 25))
    classifiers, problem = script("classifiers"), {"path": tmp_path / "x.npz", "l1": 0, "l2": 1}
    classifiers["prepare"](text, 1000, problem["path"])
    ours = classifiers["fit"](**problem, solver="ours", steps=200)["objective"]
    found = classifiers["calibrate"](ours, 1e-6, 600, **problem, solver="lbfgs")
    theirs = classifiers["fit"](**problem, solver="lbfgs", steps=found["steps"])["objective"]
    assert found["reached"] and theirs == pytest.approx(ours, abs=2e-6)
