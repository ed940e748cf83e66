import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from loglin_jax.experiments import load_config
from loglin_jax.experiments.cli import COMMANDS
from loglin_jax.experiments.config_files import shipped_configs
from loglin_jax.experiments.runs import ownership
from loglin_jax.experiments.runs.runner import train

from loglin_jax.settings import registry

TRAIN = ("train", "--config=ngram", "--config.data.train=text", "--workdir=run")


@pytest.fixture(autouse=True)
def text(tmp_path):
    return samples.write(tmp_path / "text", samples.random_lines(1, 60))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_train_then_eval(loglin):
    samples.write(Path("valid"), samples.random_lines(2))
    status, output, _ = loglin(*TRAIN, "--config.data.valid", "valid", "--json")
    result = json.loads(output)
    assert status == 0 and result["converged"]
    assert {p.name for p in contents("run")} == {
        "config.json",
        "curve.csv",
        "model.npz",
        "result.json",
        "provenance.json",
        "valid_blocks.csv",
    }
    command = [sys.executable, "-m", "loglin_jax.experiments.main", "eval", "--json"]
    with open("valid") as text:
        piped = subprocess.check_output(
            [*command, "--model=run/model.npz", "--text=-"], stdin=text, cwd=os.getcwd()
        )
    assert json.loads(piped) == pytest.approx(result["valid"])


def test_a_folder_keeps_its_run(loglin, text):
    first = loglin(*TRAIN, "--config.reg.l2=1")
    assert "Kneser-Ney" in first[1] and "from the end of the training text" in first[1]
    before = contents("run")
    assert loglin(*TRAIN, "--config.reg.l2=1.0")[:2] == first[:2]
    assert loglin("train", "--config=run/config.json", "--workdir=run")[:2] == first[:2]
    status, _, errors = loglin(*TRAIN, "--config.reg.l2=2")
    assert status == 2 and "reg.l2 is 1, not 2" in errors
    assert loglin("sweep", *TRAIN[1:], "--grid=reg.l2=1,2")[0] == 2
    samples.write(text, samples.random_lines(2, 60))
    assert "changed" in loglin(*TRAIN, "--config.reg.l2=1")[2]
    assert contents("run") == before


def test_a_run_that_lost_its_model_is_trained_again(loglin):
    loglin(*TRAIN, "--config.reg.l2=1/6")
    os.remove("run/model.npz")
    assert loglin(*TRAIN)[0] == 0 and os.path.exists("run/model.npz")
    Path("run/result.json").write_text('{"format": 1}')
    assert "result.json is cut short, damaged" in loglin("report", "--workdir=run")[2]


def test_a_folder_in_use_is_refused(loglin):
    with ownership.locked(Path("run")):
        status, _, errors = loglin(*TRAIN)
    assert status == 2 and "Another process" in errors


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((*TRAIN, "--config.data.valid=absent"), "absent does not exist"),
        ((*TRAIN, "--config.data.encoding=utf-9"), "data.encoding cannot be"),
        ((*TRAIN, "--config.reg.l22=1"), "Did you mean reg.l2?"),
        ((*TRAIN, "--config.optim.name=owlq"), "Did you mean owlqn?"),
        ((*TRAIN, "--config.reg.l1=-1"), "at least 0"),
        ((*TRAIN, "--reg.l1=1"), "--config.reg.l1"),
        ((*TRAIN, "--config=rich"), "--config is given twice"),
        ((*TRAIN, "--config.reg.l2=1", "--config.reg.l2=2"), "reg.l2 is given twice"),
        (("eval", "--model=absent", "--model=text", "--text=text"), "--model is given twice"),
        ((*TRAIN, "--flagfile=absent"), "absent"),
        (("train", *TRAIN[2:], "--config=ngarm"), "Did you mean ngram?"),
        (("train", *TRAIN[2:], "--config=text"), "is not a config"),
        ((*TRAIN[:3], "--workdir=text"), "cannot be made a folder"),
        (("train", "--config=ngram", "--workdir=run"), "data.train"),
        ((*TRAIN, "--config.data.train=other"), "as one list"),
        ((*TRAIN, "--config.data.valid"), "has no value"),
        ((*TRAIN, "--functions=absent.py"), "cannot be loaded"),
        (("train",), "needs --workdir"),
        (("trian",), "Did you mean train?"),
        (("sweep", *TRAIN[1:], "--grid=reg.l2=1,-1"), "at least 0"),
        (("sweep", "--workdir=run", "--grid=data.train=text,absent"), "absent does not exist"),
        (("sweep", *TRAIN[1:], "--grid=reg.l2"), "no values"),
        (("eval", "--model=text", "--text=text"), "not a loglin-jax model"),
        (("eval", "--model=text"), "needs --text"),
        (("sweep", *TRAIN[1:], "--grid=reg.l2=log:0:1:3"), "is no range"),
        (("sweep", *TRAIN[1:], "--grid=seed=0,4..2"), "runs backwards"),
        (("sweep", *TRAIN[1:], "--grid=seed=0,1", "--config.seed=2"), "both set and swept"),
        (("sweep", *TRAIN[1:]), "needs values"),
        (("reproduce", "ablaton", "--workdir=run"), "Did you mean ablation?"),
        (("tune", *TRAIN[1:], "--config.baseline.name=katz"), "not tuned"),
        (("report", "--workdir=run"), "no sweep"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(loglin, arguments, message):
    status, output, errors = loglin(*arguments)
    assert (status, output) == (2, "")
    assert message in errors and errors.count("\n") == 1
    assert os.listdir() == ["text"]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_one_commands_flags_and_an_example(loglin, name):
    status, output, _ = loglin(name, "--help")
    assert status == 0 and f"Example:\n  loglin {name} " in output
    assert ("--grid" in output) == (name == "sweep")


@pytest.mark.parametrize("name", sorted(shipped_configs().keys() - {"table"}))
def test_every_shipped_config_runs_in_miniature(text, tmp_path, name):
    lexicon = samples.write(tmp_path / "lexicon", ["w1\tnoun", "w2\tverb"])
    config = load_config(name, {"data.train": text})
    config = config.replace({"data.lexicon": lexicon} if config.uses_lexicon() else {})
    if config.dense.size:
        small = {"size": 4, "window": 4, "scale": 0.5, "optim.epochs": 1}
        config = config.replace({f"dense.{key}": value for key, value in small.items()})
    result = train(config, tmp_path / "run")
    assert result.across_lines == (
        name not in ("ngram", "ngram_best", "quickstart", "ptb_ngram5", "ptb_sentence")
    )
    assert 1 < result.valid.perplexity < result.vocabulary_size


def test_one_flag_supplies_a_users_functions(loglin, monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})
    Path("mine.py").write_text(
        "import loglin_jax\n@loglin_jax.feature\ndef first(h): return h[1:2]"
    )
    train = (*TRAIN, "--config.features.templates.opening.history=first")
    evaluate = ("eval", "--model=run/model.npz", "--text=text")
    for command in train, evaluate:
        registry.REGISTERED.clear()
        status, _, errors = loglin(*command)
        assert status == 2 and "first is missing" in errors
        assert loglin(*command, "--functions=mine")[0] == 0
    Path("mine.py").write_text(Path("mine.py").read_text().replace("1:2", "-2:-1"))
    assert "function first has changed" in loglin(*train, "--functions=mine")[2]
    assert "first has been edited" in loglin(*evaluate, "--functions=mine")[2]


def test_a_shipped_config_can_be_cut_down():
    config = load_config("rich", {"features.order": 2, "features.templates.triggers": "none"})
    dropped = load_config("rich").features.templates.keys() - config.features.templates.keys()
    assert dropped == {"ngram3", "ngram4", "ngram5", "triggers"}


def test_a_config_file_may_give_only_some_keys_and_take_an_argument(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config(l2): return {'reg': {'l2': l2}}")
    assert load_config(tmp_path / "mine.py:3") == load_config("ngram", {"reg.l2": 3})


def test_adapt_and_shrink_make_runs_like_any_other(loglin):
    samples.write(Path("old"), samples.random_lines(1, 60))
    samples.write(Path("new"), ["w7 w6 w5"] * 20)
    assert loglin("train", "--config=ngram", "--config.data.train=old", "--workdir=a")[0] == 0
    adapt = "adapt", "--model=a/model.npz", "--text=new", "--workdir=b"
    status, output, _ = loglin(*adapt)
    assert status == 0 and "Before adapting" in output
    assert loglin("reproduce", "b", "--workdir=again")[0] == 0
    assert loglin("tune", "--config=b/config.json", "--trials=2", "--workdir=tuned")[0] == 0

    _, output, _ = loglin(
        "shrink", "--model=a/model.npz", "--max_nonzero=30", "--workdir=c", "--json"
    )
    assert 20 < json.loads(output)["num_nonzero"] <= 30
    samples.write(Path("old"), samples.random_lines(1, 61))
    status, _, errors = loglin("shrink", "--model=a/model.npz", "--max_nonzero=30", "--workdir=d")
    assert status == 2 and "text has changed" in errors
    loglin("train", "--config=ngram", "--config.data.train=old", "--workdir=e")
    Path("e/model.npz").replace("a/model.npz")
    status, _, errors = loglin(*adapt)
    assert status == 2 and "old model has changed" in errors


def test_flags_come_from_a_file_too(loglin):
    Path("flags").write_text("\ufeff# mine\r\n" + "\r\n".join([*TRAIN[1:], "--config.reg.l2=3"]))
    assert loglin("train", "--flagfile=flags")[0] == 0
    assert load_config("run/config.json").reg.l2 == 3


def test_a_run_that_diverges_has_failed(loglin, recwarn):
    steps = "--config.optim.name=adagrad", "--config.optim.rate=1000", "--config.reg.l2=0"
    Path("odd").write_text("w1 stranger w2\n")
    status, output, errors = loglin(*TRAIN, *steps, "--config.data.test=odd")
    assert "no <unk>" not in errors + str([each.message for each in recwarn])
    assert (status, output) == (1, "") and "Lower optim.rate" in errors
    assert not Path("run/result.json").exists()
