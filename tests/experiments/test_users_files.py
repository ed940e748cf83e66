"""We replace or delete only what we wrote, and no output goes over an input."""

from pathlib import Path

import pytest
import samples

import loglin_jax as ll

TEXT = "--config=ngram", "--config.data.train=text"
MODEL = "--model=run/model.npz"
MINE = "w1 w2\n"


@pytest.fixture(autouse=True)
def text(tmp_path):
    return samples.write(tmp_path / "text", samples.random_lines(1))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["results.csv", "report.html", "table.md", "plots"])
@pytest.mark.parametrize("command", ["report", "eval --text=text"])
def test_a_report_never_replaces_a_file_of_the_users(loglin, command, name):
    Path(name).write_text(MINE)
    assert loglin("train", *TEXT, "--workdir=.")[0] == 0
    for _ in "with its manifest", "and as a folder of format 2":
        before = contents()
        status, _, errors = loglin(*command.split(), "--workdir=.")
        assert status == 2 and name in errors and contents() == before
        Path(".loglin.json").unlink(missing_ok=True)


def test_a_report_is_written_again_unless_it_has_been_edited(loglin):
    sweep = "sweep", *TEXT, "--grid=reg.l2=1,2", "--workdir=out"
    assert loglin(*sweep)[0] == loglin("report", "--workdir=out")[0] == 0
    Path("out/.loglin.json").unlink()  # as in format 2
    assert loglin("report", "--workdir=out")[0] == 0
    Path("out/table.md").write_text(MINE)
    before = contents()
    assert "table.md has been edited" in loglin(*sweep, "--grid=reg.l2=3")[2]
    assert contents() == before


@pytest.mark.parametrize("command", ["train", "tune --trials=1", "reproduce"])
def test_training_leaves_the_users_files(loglin, command):
    if command == "reproduce":
        loglin("train", *TEXT, "--workdir=run")
    arguments = *command.split(), *(["run"] if command == "reproduce" else TEXT), "--workdir=."
    kept = [".x.partial", ".notes.0123abcd.partial", ".lock"]
    for name in *kept, "checkpoint.npz":
        Path(name).write_text(MINE)
    before = contents()
    status, _, errors = loglin(*arguments)
    assert status == 2 and "checkpoint.npz" in errors and contents() == before
    Path("checkpoint.npz").unlink()
    assert loglin(*arguments)[0] == 0
    assert [Path(name).read_text() for name in kept] == [MINE] * 3


def test_a_config_of_the_users_is_not_replaced_by_the_runs(loglin):
    Path("config.json").write_text('{"data": {"train": "text"}}')
    before = contents()
    assert loglin("train", "--config=config.json", "--workdir=.")[0] == 2
    assert contents() == before


def test_a_sweep_leaves_a_folder_named_final(loglin):
    loglin("train", *TEXT, "--workdir=out/final")
    before = contents()
    assert loglin("sweep", *TEXT, "--grid=reg.l2=1,2", "--workdir=out")[0] == 2
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "export --arpa=text",
        "export --weights=link",
        "export --arpa=run/model.npz",
        "score --text=other --output=text",
        "score --text=other --functions=mine --output=mine.py",
        "explain --text=other --html=text",
        "rescore --nbest=lists --output=lists/1best_recog/text",
        f"mix {MODEL} --weights=0.5,0.5 --output=text",
        "score --flagfile=flags --output=flags",
    ],
)
def test_no_output_goes_over_an_input(loglin, command):
    loglin("train", *TEXT, "--workdir=run")
    Path("lists/1best_recog").mkdir(parents=True)
    files = {"other": MINE, "mine.py": "", "flags": "--text=other"}
    files |= {"lists/1best_recog/text": "u1 w1", "lists/1best_recog/score": "u1 -1"}
    for name, content in files.items():
        Path(name).write_text(content)
    Path("link").symlink_to("text")
    before = contents()
    status, _, errors = loglin(*command.split(), MODEL)
    assert status == 2 and "is an input" in errors and contents() == before


def test_python_refuses_the_same(tmp_path, text):
    model = ll.train(ll.Config(ll.Data(train=text))).model
    model.export_arpa(tmp_path / "a.arpa")
    model.save(tmp_path / "a.npz")
    model.approximate(2).save(tmp_path / "b.npz")
    ll.adapt(tmp_path / "a.npz", train=samples.random_lines(2)).model.save(tmp_path / "c.npz")
    arpa, loaded, small = (ll.load(tmp_path / name) for name in ("a.arpa", "a.npz", "b.npz"))
    for write, name in [
        (model.save, "text"),
        (ll.load(tmp_path / "c.npz").export_arpa, "text"),
        (small.export_arpa, "text"),
        (loaded.export_arpa, "a.npz"),
        (arpa.save, "a.arpa"),
    ]:
        with pytest.raises(ll.InputError, match="is an input"):
            write(tmp_path / name)
    loaded.save(tmp_path / "a.npz")


def test_a_sheet_keeps_the_fields_of_later_rows(loglin):
    loglin("train", *TEXT, "--workdir=run")
    samples.write(Path("a.jsonl"), ['{"text": "w1"}', '{"text": "w2", "speaker": "B"}'])
    assert loglin("score", MODEL, "--text=a.jsonl", "--output=out.csv")[0] == 0
    cells = [line.rpartition(",")[2] for line in Path("out.csv").read_text().splitlines()]
    assert cells == ["speaker", "", "B"]
