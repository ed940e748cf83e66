"""A change to anything that a user's function uses is noticed, and nothing else is."""

import hashlib
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from loglin_jax.experiments.runs import provenance

import loglin_jax as ll
from loglin_jax.settings import fingerprints

MODULE = """
import argparse, functools, re
from pathlib import Path
import numpy as np, scipy.sparse
import neighbour

LIMIT, WORDS, TABLE = 2, {"w1", "w2", "w3"}, np.array([1.5])
PATTERN, UNUSED, MEMO = re.compile("w[12]"), "unused", {}
LIST = Path(__file__).with_name("list.txt")

class Rule:
    floor = 11

    def __init__(self, size):
        self.size, self.seen = size, {}

    def holds(self, word):
        return self.seen.setdefault(word, len(word) > self.size - self.floor)

RULE = Rule(12)

@functools.cache
def helper(word, factor=13):
    return factor * TABLE[0] + (word in WORDS) + LATER

def make(captured):
    return lambda: captured

closure = make(14)
HELD = argparse.Namespace(size=21), scipy.sparse.coo_array([[22]]), np.vectorize(lambda x: x + 23)

def late():
    import afar
    return afar.EXTRA, HELD

def mine(history):
    if history not in MEMO:
        found = [helper(word) for word in history if PATTERN.match(word) and RULE.holds(word)]
        MEMO[history] = len(found) > LIMIT + closure() + neighbour.BONUS + len(LIST.read_text())
    return MEMO[history] and late()

LATER = 15
"""
FILES = {"mine.py": MODULE, "neighbour.py": "BONUS = 16\nOTHER = 17", "list.txt": "listed"}
FILES["afar.py"] = "EXTRA = 24"


@pytest.fixture
def define(tmp_path_factory, monkeypatch):
    def defined(old="", new=""):
        folder = tmp_path_factory.mktemp("module")
        for name, content in FILES.items():
            (folder / name).write_text(content.replace(old, new))
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("neighbour", None)
        sys.modules.pop("afar", None)
        return runpy.run_path(str(folder / "mine.py"))["mine"]

    return defined


@pytest.mark.parametrize(
    "old, new",
    [
        ("= 2,", "= 3,"),
        ('"w3"', '"w4"'),
        ("w[12]", "w[13]"),
        ("in WORDS", "not in WORDS"),
        ("len(word) >", "len(word) <"),
        ("listed", "other"),
        *((str(number), "99") for number in (1.5, 11, 13, 14, 15, 16, 21, 22, 23, 24)),
        ("Rule(12)", "Rule(99)"),
    ],
)
def test_any_change_to_what_it_uses_changes_the_checksum(define, old, new):
    assert fingerprints.checksum(define(old, new)) != fingerprints.checksum(define())


def test_a_function_may_use_an_enum(define):
    def with_enum(value):
        code = f"import enum\nclass Tag(enum.StrEnum):\n    A = {value!r}\nLATER = Tag.A"
        return fingerprints.checksum(define("LATER = 15", code))

    assert with_enum("a") == with_enum("a") != with_enum("b")


def test_the_folder_the_process_memos_and_unused_names_do_not(define):
    fingerprints.checksum(define("13", "99"))  # nor does a version that was defined earlier
    function = define()
    checksum = fingerprints.checksum(function)
    function(("w1", "w2"))
    others = function, define('"unused"', "0"), define("17", "0")
    assert set(map(fingerprints.checksum, others)) == {checksum}

    code = "import runpy; from loglin_jax.settings.fingerprints import checksum; "
    code += "print(checksum(runpy.run_path('mine.py')['mine']))"
    folder, environment = (
        Path(function.__code__.co_filename).parent,
        os.environ | {"PYTHONHASHSEED": "7"},
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment)
    assert printed.decode().strip() == checksum

    format_1 = hashlib.sha256(MODULE[MODULE.index("def mine") : MODULE.index("\nLATER =")].encode())
    assert fingerprints.agree(format_1.hexdigest(), checksum)


FEATURE = """
import loglin_jax
BACK, SPARE = 1, 0

@loglin_jax.feature
def earlier(history):
    return history[-BACK:][0] + open("ending").read() if len(history) < 99 else SPARE
"""


def test_a_changed_function_gives_no_figure_in_silence(loglin):
    samples.write(Path("text"), samples.random_lines(1))
    train = (
        "train",
        "--config=ngram",
        "--config.data.train=text",
        "--workdir=run",
        "--functions=f.py",
    )
    train += ("--config.features.templates.mine.history=earlier", "--config.optim.max_steps=2")

    def evaluate(source=FEATURE, ending="!"):
        Path("f.py").write_text(source)
        Path("ending").write_text(ending)
        if not Path("run").exists():
            loglin(*train)
        return loglin("eval", "--model=run/model.npz", "--text=text", "--functions=f.py", "--json")

    status, output, errors = evaluate()
    assert (status, errors) == (0, "") and json.loads(output)["perplexity"] > 1
    for change in {"source": FEATURE.replace("1, 0", "2, 0")}, {"ending": "?"}:
        status, _, errors = evaluate(**change)
        assert status == 2 and "gives other answers" in errors
    edited = FEATURE.replace("1, 0", "1, 5")  # no probe shows this
    status, nothing, errors = evaluate(edited)
    assert (status, nothing) == (2, "") and "has been edited" in errors
    assert "function earlier has changed" in loglin(*train)[2]
    adapt = "adapt", "--model=run/model.npz", "--text=text", "--functions=f.py", "--workdir=new"
    assert loglin(*adapt)[0] == 2 and not Path("new").exists()

    accepted = "\n" + errors.partition("below it: ")[2]
    assert evaluate(edited + accepted) == (0, output, "")
    assert loglin(*train)[0] == 0
    assert evaluate(FEATURE.replace("1, 0", "1, 6") + accepted)[0] == 2  # but no later edit


def test_adapting_checks_a_function_that_scoring_never_calls(tmp_path):
    def register(size):
        @ll.feature
        def beginning(word):
            return word[:size]

    register(1)
    features = ll.Features(2, {"start": ll.Template(target="beginning")})
    ll.train(ll.Config(features=features), train=samples.random_lines(1)).model.save(tmp_path / "m")
    register(2)
    assert ll.load(tmp_path / "m").score("w1") < 0
    with pytest.raises(ll.InputError, match="beginning has been edited"):
        ll.adapt(tmp_path / "m", train=samples.random_lines(2))


def test_our_own_checksum_does_not_depend_on_the_install(tmp_path):
    package = Path(ll.__file__).parent
    wheel = Path(
        shutil.copytree(package, tmp_path / "x", ignore=shutil.ignore_patterns("__pycache__"))
    )
    shutil.copytree(Path(provenance.__file__).parent, wheel / "experiments", dirs_exist_ok=True)
    (wheel / "settings/config.py").write_bytes(
        (package / "settings/config.py").read_bytes().replace(b"\n", b"\r\n")
    )
    assert provenance.code_checksum(wheel) == provenance.describe()["code"]
    (wheel / "core/nested.py").write_text("")
    assert provenance.code_checksum(wheel) != provenance.describe()["code"]
