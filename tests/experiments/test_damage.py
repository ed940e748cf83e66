"""Stored files that are cut short, edited or swapped give the right figures, or status 2."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import samples
from loglin_jax.experiments import main

import loglin_jax as ll
from loglin_jax.optim import checkpoints
from loglin_jax.runtime.store import Store

STORED = Path(__file__).parents[1] / "stored"
TEXT = "--config=ngram", "--config.data.train=text"
RUN = "sweep/reg.l2=1"
COMMANDS = {
    "sweep": [
        ("sweep", *TEXT, "--grid=reg.l2=1,2", "--workdir=sweep"),
        ("eval", "--workdir=sweep", "--text=text", "--name=own"),
        ("report", "--workdir=sweep"),
        ("train", *TEXT, "--config.reg.l2=1", "--config.data.refit=false", f"--workdir={RUN}"),
        ("score", f"--model={RUN}/model.npz", "--text=short"),
        ("reproduce", RUN, "--workdir=again"),
    ],
    "tuned": [("tune", *TEXT, "--trials=1", "--workdir=tuned"), ("report", "--workdir=tuned")],
    "format1_adapted": [
        ("report", "--workdir=format1_adapted"),
        ("eval", "--model=format1_adapted/model.npz", "--text=valid.txt"),
    ],
}
RUN_FILES = [
    "config.json",
    "model.npz",
    "result.json",
    "curve.csv",
    "valid_blocks.csv",
    "provenance.json",
]
FILES = [f"{RUN}/{name}" for name in [*RUN_FILES, "evaluations.json"]]
FILES += ["sweep/sweep.json", "sweep/results.csv", "tuned/tuning.json", "tuned/config.json"]
FILES += [f"format1_adapted/{name}" for name in RUN_FILES]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = shutil.copytree(STORED, tmp_path_factory.mktemp("damage") / "whole")
    samples.write(folder / "text", samples.random_lines(1, 60))
    samples.write(folder / "short", ["w1 w2"])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("loglin_jax.experiments.reports.plots.draw_all", lambda *_: {})
        assert not any(main.run(x) for x in [*COMMANDS["sweep"][:2], COMMANDS["tuned"][0]])
    return folder


@pytest.fixture
def restore(whole, loglin):
    def copy(name):
        for old in name, "again":
            shutil.rmtree(old, ignore_errors=True)
        shutil.copytree(whole / name, name)

    for name in "text", "short", "valid.txt":
        shutil.copy(whole / name, name)
    return copy


def figures(output):
    """Without times, and without a later text's columns, which a lost run may lack for now."""

    def kept(row):
        return {
            k: x
            for k, x in row.items()
            if k != "seconds" and "own_" not in k and k != "differences"
        }

    return [json.loads(line, object_hook=kept) for line in output.splitlines()]


@pytest.mark.parametrize("file", FILES)
def test_each_file_cut_short_emptied_and_deleted(loglin, restore, file):
    folder, rng = file.partition("/")[0], random.Random(file)
    for command in COMMANDS[folder]:
        restore(folder)
        right, content = figures(loglin(*command, "--json")[1]), Path(file).read_bytes()
        for left in content[: rng.randrange(1, len(content) - 2)], b"", None:
            restore(folder)
            Path(file).unlink() if left is None else Path(file).write_bytes(left)
            status, output, errors = loglin(*command, "--json")
            if status:
                assert status == 2 and Path(file).name in errors, (command, left, errors)
            elif "pending" in output:  # such a run looks just like one that was interrupted
                assert left is None and file.endswith("result.json")
                assert all(
                    row in right[0] or not row["rank"] or row["rank"] == 1
                    for row in figures(output)[0]
                )
            else:
                assert figures(output) == right, (command, left)


def edit(path, change):
    values = json.loads(Path(path).read_text())
    change(values)
    Path(path).write_text(json.dumps(values))


@pytest.mark.parametrize("run", [RUN, "format1_adapted"])
def test_an_edited_config_is_not_taken_for_the_finished_one(loglin, restore, whole, run):
    shutil.copytree(whole / "format1_factored", "format1_factored")
    restore(run.partition("/")[0])
    train = "train", f"--config={run}/config.json", f"--workdir={run}"
    assert "already finished" in loglin(*train)[2]
    edit(f"{run}/config.json", lambda config: config["reg"].update(l2=9))
    for command in train, ("report", f"--workdir={run}"):
        status, _, errors = loglin(*command)
        assert status == 2 and "config.json has been edited" in errors


def test_edited_figures_and_swapped_files_are_refused(loglin, restore):
    other = Path("sweep/reg.l2=2")
    for spoil, named in [
        (lambda: shutil.copytree(other, RUN, dirs_exist_ok=True), "reg.l2=1 holds a different run"),
        (lambda: shutil.copy(other / "result.json", RUN), "result.json"),
        (lambda: shutil.copy(other / "model.npz", RUN), "model.npz"),
        (lambda: shutil.copy(other / "evaluations.json", RUN), "evaluations.json"),
        (
            lambda: edit(f"{RUN}/result.json", lambda x: x["valid"].update(perplexity=1)),
            "result.json",
        ),
        (lambda: edit(f"{RUN}/result.json", lambda x: x.pop("checksum")), "result.json"),
        (lambda: edit("sweep/sweep.json", lambda x: x["runs"].pop()), "sweep.json"),
    ]:
        restore("sweep")
        spoil()
        status, _, errors = loglin("report", "--workdir=sweep")
        assert status == 2 and named in errors


@pytest.mark.parametrize("spoil", [lambda x: x[:999], lambda x: x[:999] + b"??" + x[1001:]])
def test_train_makes_a_damaged_model_again(loglin, restore, spoil):
    restore("sweep")
    score, before = COMMANDS["sweep"][4], Path(RUN, "model.npz").read_bytes()
    right = loglin(*score)
    Path(RUN, "model.npz").write_bytes(spoil(before))
    assert "train it again" in loglin(*score)[2]
    assert loglin(*COMMANDS["sweep"][3])[0] == 0 and loglin(*score) == right


@pytest.mark.parametrize("model", sorted(STORED.rglob("model.npz")), ids=lambda x: x.parts[-2])
def test_a_model_whose_weights_are_cut_short_or_lost_is_refused(model, tmp_path):
    arrays = dict(np.load(model))
    for weights in arrays["weights"][:-1], arrays["weights"] * np.nan, None:
        kept = {k: x for k, x in (arrays | {"weights": weights}).items() if x is not None}
        np.savez(tmp_path / "model.npz", **kept)
        with pytest.raises(ll.InputError, match="truncated or damaged"):
            ll.load(tmp_path / "model.npz")


@pytest.mark.parametrize("size", [0, 40, 900])
def test_a_truncated_checkpoint_starts_the_run_again(tmp_path, saving_every_step, size):
    path, state = tmp_path / "checkpoint.npz", np.zeros(500)
    checkpoints.Checkpoints(Store(tmp_path)).offer(state + 1, [])
    path.write_bytes(path.read_bytes()[:size])
    with pytest.warns(ll.InputWarning, match="checkpoint.npz is damaged"):
        assert checkpoints.Checkpoints(Store(tmp_path)).restore(state)[0] is state
