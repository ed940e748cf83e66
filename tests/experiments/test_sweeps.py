import base64
import csv
import json
import re
import shutil
import time
from concurrent import futures
from pathlib import Path

import numpy as np
import pytest
import samples
from loglin_jax.experiments.runs import ownership

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.features.templates.indexed_text import IndexedText
from loglin_jax.optim.checkpoints import Checkpoints
from loglin_jax.runtime import machine
from loglin_jax.training import memory

SWEEP = ("sweep", "--config=ngram", "--config.data.train=text", "--workdir=out")
NO_REFIT = "--config.data.refit=false"
IN_BATCHES = ("--config.optim.name=adagrad", "--config.optim.patience=none", NO_REFIT)


@pytest.fixture(autouse=True)
def text(tmp_path):
    return samples.write(tmp_path / "text", samples.random_lines(1, 60))


def table():
    with open("out/results.csv", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def spy(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.mark.plots
def test_the_quickstart_finds_a_penalty_inside_its_range(loglin):
    status, output, errors = loglin("sweep", "--grid=reg.l2=0.01,0.3,10", "--workdir=out")
    assert status == 0 and errors.count("Indexing") == 1
    assert "Best: reg.l2=0.3," in output and "edge" not in output
    valid = [float(row["valid_perplexity"]) for row in table()]
    assert valid == sorted(valid)
    image = re.search('base64,(.*?)"', Path("out/report.html").read_text())[1]
    assert b"validation perplexity" in base64.b64decode(image)


def test_a_wider_grid_adds_only_new_runs(loglin, trained):
    assert "Try reg.l2 below 10," in loglin(*SWEEP, "--grid=reg.l2=10,100")[1]
    assert trained() == [10, 100]
    assert loglin(*SWEEP, "--grid=reg.l2=10.0,1e2", "--grid=features.order=2,3")[0] == 0
    assert (trained(), len(table())) == ([10, 100], 4)
    assert loglin("report", "--workdir=out")[1] == loglin("sweep", "--workdir=out")[1]
    status, _, errors = loglin(*SWEEP, "--grid=reg.l2=10", "--config.reg.l1=0")
    assert status == 2 and "reg.l1 is 0.5, not 0" in errors


def test_new_runs_do_not_join_those_on_an_older_text(loglin, text):
    loglin(*SWEEP, "--grid=reg.l2=1")
    samples.write(text, samples.random_lines(2, 60))
    status, _, errors = loglin(*SWEEP, "--grid=reg.l2=2")
    assert status == 2 and "changed" in errors


def test_a_finished_run_that_is_copied_in_counts(loglin):
    loglin("train", *SWEEP[1:3], "--config.reg.l2=1", NO_REFIT, "--workdir=out/reg.l2=1")
    assert loglin(*SWEEP, "--grid=reg.l2=1")[0] == 0
    assert [row["status"] for row in table()] == ["done"]


def test_a_users_own_table_is_not_overwritten(loglin):
    Path("results.csv").write_text("mine")
    assert loglin(*SWEEP[:3], "--grid=reg.l2=1", "--workdir=.")[0] == 2
    assert Path("results.csv").read_text() == "mine"


def test_a_swept_template_may_be_absent_from_some_runs(loglin):
    loglin(*SWEEP, "--grid=features.templates.ngram3.l2=1,2")
    assert loglin(*SWEEP, "--grid=features.order=2,3")[0] == 0
    assert sorted(row["features.templates.ngram3.l2"] for row in table()) == ["", "1.0", "2.0"]


def test_a_failed_run_is_not_ranked_and_is_tried_again(loglin):
    assert loglin(*SWEEP, "--grid=reg.l2=2")[0] == 0
    Path("out/reg.l2=1").mkdir()
    Path("out/reg.l2=1/.loglin.lock").mkdir()  # so that this run cannot be stored
    assert loglin(*SWEEP, "--grid=reg.l2=1,2")[0] == 1
    Path("out/reg.l2=1/.loglin.lock").rmdir()
    assert [(row["rank"], row["status"]) for row in table()] == [("1", "done"), ("", "failed")]
    assert loglin(*SWEEP, "--grid=reg.l2=1,2")[0] == 0
    assert [row["status"] for row in table()] == ["done", "done"]


def test_different_vocabularies_are_not_ranked_together(loglin):
    output = loglin(*SWEEP, "--grid=data.min_count=1,25")[1]
    assert [row["rank"] for row in table()] == ["1", "1"] and "cannot be compared" in output


def test_unconverged_runs_are_marked(loglin):
    output = loglin(*SWEEP, "--grid=optim.max_steps=1", "--config.optim.tol=1e-9")[1]
    assert "did not converge (max_steps)" in output
    assert "did not converge" in Path("out/report.html").read_text()


def test_odd_values_stay_text_and_get_plain_folders(loglin, text):
    odd = "a,[b] <script>$x_$"
    shutil.copy(text, odd)
    status, output, _ = loglin(*SWEEP[:2], SWEEP[3], f'--grid=data.train=text,"{odd}"', "--json")
    assert status == 0
    for row in json.loads(output):
        assert re.fullmatch(r"\w[\w.=-]*", row["folder"]) and Path("out", row["folder"]).is_dir()
    assert "<script>$" not in Path("out/report.html").read_text()
    assert experiments.tables.as_csv([{"word": "=1+1", "x": -1}]) == "word,x\n'=1+1,-1\n"


def test_a_dry_run_lists_runs_and_writes_nothing(loglin):
    status, output, _ = loglin(*SWEEP, "--grid=reg.l2=1,2", "--grid=seed=0..2", "--dry_run")
    assert (status, output.count("pending"), Path("out").exists()) == (0, 6, False)


def test_configs_and_baselines_side_by_side(loglin):
    both = (*SWEEP, "--config=ptb_ngram5", "--grid=baseline.name=none,katz")
    assert loglin(*both)[0] == 0
    found = {(row["config"], row["baseline.name"], row["converged"]) for row in table()}
    assert found == {(c, *b) for c in ("ngram", "ptb_ngram5") for b in [("", "True"), ("katz", "")]}
    assert loglin(*SWEEP, "--grid=reg.l2=1")[0] == 2


def test_a_baseline_runs_once_whatever_the_penalties(loglin):
    assert (
        loglin(*SWEEP, "--grid=baseline.name=none,katz", "--grid=reg.l2=0,2", "--config.reg.l1=0")[
            0
        ]
        == 0
    )
    found = sorted((row["baseline.name"], row["reg.l2"]) for row in table())
    assert found == [("", "0.0"), ("", "2.0"), ("katz", "")]


def test_a_config_gives_the_same_figures_alone_and_in_any_grid(loglin):
    """Under a weak L2, a start from a neighbour's optimum would move the perplexity."""
    loglin(*SWEEP, "--config.reg.l1=0", "--grid=reg.l2=0.01,0.02,0.011")
    for row in table():
        status, output, _ = loglin(
            "reproduce", f"out/{row['folder']}", f"--workdir={row['folder']}", "--json"
        )
        figures = json.loads(output)["figures"]
        assert status == 0 and [x["now"] for x in figures] == [x["stored"] for x in figures]


def test_runs_that_were_interrupted_at_different_steps_carry_on_together(
    loglin, monkeypatch, saving_every_step
):
    sweep, offer = (*SWEEP[:3], *IN_BATCHES, "--grid=reg.l2=1,2,3"), Checkpoints.offer

    def offer_and_die(self, state, *rest, **more):
        if self.store.folder.name != "reg.l2=2" or state.steps <= 3:
            offer(self, state, *rest, **more)
        if state.steps == 9:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "offer", offer_and_die)
        assert loglin(*sweep, "--workdir=out")[0] == 130
    assert len(list(Path("out").glob("*/checkpoint.npz"))) == 3
    built = spy(monkeypatch, IndexedText, "fill")
    assert loglin(*sweep, "--workdir=out")[0] == 0
    resumed = len(built)
    assert loglin(*sweep, "--workdir=whole")[0] == 0
    # Each run goes on from its checkpoint, so the first steps are not built again.
    assert resumed < len(built) - resumed
    for run in "reg.l2=1", "reg.l2=2", "reg.l2=3":
        assert np.array_equal(*(ll.load(f"{x}/{run}/model.npz").weights for x in ("out", "whole")))


def test_a_run_that_fails_does_not_cost_those_that_go_with_it(loglin):
    sgd = "--config.optim.name=sgd", NO_REFIT, "--grid=optim.rate=0.5,1e30,1"
    assert loglin(*SWEEP, *sgd)[0] == 1
    assert {row["optim.rate"]: row["status"] for row in table()} == {
        "0.5": "done",
        "1.0": "done",
        "1e+30": "failed",
    }


def test_an_argument_goes_to_the_runs_that_take_it(loglin):
    names = "--grid=reg.name=none,group_lasso"
    _, output, _ = loglin(*SWEEP, names, "--grid=reg.args.strength=1,1.0,2", "--dry_run", "--json")
    assert [row["reg.args.strength"] for row in json.loads(output)] == [None, 1, 2]
    assert loglin(*SWEEP, names, "--config.reg.args.strength=2")[0] == 0
    assert (
        loglin(*SWEEP, "--grid=reg.name=tree_l2", "--config.reg.args.strength=2", "--dry_run")[0]
        == 0
    )
    assert "is 2, not 3" in loglin(*SWEEP, names, "--config.reg.args.strength=3")[2]
    assert (
        "would do nothing" in loglin(*SWEEP[:3], "--workdir=x", "--grid=reg.args.strength=1,2")[2]
    )


def test_curves_reach_tensorboard_as_the_run_goes(loglin):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    assert loglin(*SWEEP, "--grid=reg.l2=1", "--tensorboard")[0] == 0
    events = EventAccumulator("out/reg.l2=1", {"tensors": 0}).Reload().Tensors("objective")
    with open("out/reg.l2=1/curve.csv") as file:
        curve = {int(row["iteration"]): float(row["objective"]) for row in csv.DictReader(file)}
    assert {x.step: make_ndarray(x.tensor_proto).item() for x in events} == pytest.approx(curve)


@pytest.mark.parametrize("spare_runs, groups", [(9, 1), (1.5, 2), (0, 4)])
def test_runs_in_minibatches_share_their_chunks_as_far_as_memory_allows(
    spare_runs, groups, loglin, monkeypatch
):
    batches = (*IN_BATCHES, "--config.optim.epochs=2")
    for_one = memory.LIBRARIES + memory.CHUNKS + 1e6
    room = (for_one + spare_runs * memory.SCRATCH) / memory.USED_SHARE
    monkeypatch.setattr(machine, "installed_memory", lambda: room)
    built = spy(monkeypatch, IndexedText, "fill")
    assert loglin("train", *SWEEP[1:3], *batches, "--config.reg.l2=3", "--workdir=one")[0] == 0
    by_one = len(built)
    assert loglin(*SWEEP, *batches, "--grid=reg.l2=1,2,3,4")[0] == 0
    on_training_text = [x for x in built if len(x[0].tokens) == len(built[0][0].tokens)]
    for_one = sum(any(x is y for y in on_training_text) for x in built[:by_one])
    # A group also makes the batch after its last, while it takes that last step.
    assert groups <= len(on_training_text) / for_one - 1 < 1.5 * groups
    both = (ll.load(f"{x}/model.npz").weights for x in ("one", "out/reg.l2=3"))
    assert np.array_equal(*both)


def test_a_folder_in_use_does_not_hold_up_the_runs_that_go_with_it(loglin):
    assert loglin(*SWEEP, *IN_BATCHES, "--grid=reg.l2=1")[0] == 0
    with futures.ThreadPoolExecutor(1) as pool, ownership.locked(Path("out/reg.l2=3")):
        sweep = pool.submit(loglin, *SWEEP, *IN_BATCHES, "--grid=reg.l2=1,2,3")
        while not (Path("out/reg.l2=2/result.json").exists() or sweep.done()):
            time.sleep(0.05)
        assert not Path("out/reg.l2=3/config.json").exists()
    assert sweep.result()[0] == 0 and [row["status"] for row in table()] == ["done"] * 3
