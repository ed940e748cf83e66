import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import samples
from loglin_jax.experiments.cli import define_flags

import loglin_jax as ll

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in p.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_print_what_they_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    samples.write(tmp_path / "my.txt", samples.random_lines(1, 60))
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert printed
    for promised in re.findall(r"# prints (.*)", code):  # in order, so that each counts once
        _, found, printed = printed.partition(promised)
        assert found, promised


@pytest.mark.parametrize("name", ["tutorial", "surprisal", "tables"])
def test_a_guide_runs_and_prints_what_it_shows(loglin, monkeypatch, name):
    shutil.copytree(ROOT / "docs/examples", "docs/examples")

    def shape(text):
        number = r"[-+]?\d+\.\d+(?:e-\d+)?"
        return re.sub(number, "#", text).split(), [float(x) for x in re.findall(number, text)]

    output, shown = "", 0
    page = (ROOT / f"docs/{name}.md").read_text("utf-8").replace("\\\n", "")
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "text":
            assert shape(output)[0] == shape(block)[0]
            assert shape(output)[1] == pytest.approx(shape(block)[1], rel=0.1, abs=0.05)
            shown += 1
            continue
        # The commands run in this process, which is quicker. The shell does what is before them.
        for before, arguments in re.findall(r"((?s:.*?))(?:\| )?loglin (.*)", block):
            with subprocess.Popen(["sh", "-c", before], stdout=subprocess.PIPE, text=True) as shell:
                assert shell.wait() == 0
                monkeypatch.setattr("sys.stdin", shell.stdout)
                status, output, errors = loglin(*shlex.split(arguments))
            assert status == 0, errors
    assert shown


def test_the_rescoring_guide_lowers_the_errors(loglin):
    samples.write(Path("books.txt"), samples.random_lines(1, 200))
    for seed, folder in enumerate(map(Path, ["dev", "test"]), 2):
        truth = {f"u{k}": line for k, line in enumerate(samples.random_lines(seed))}
        for rank in 1, 2:  # the first is wrong for a third of the utterances
            heard = [
                f"{k} {x}" + " herron" * ((k < "u17") == (rank == 1)) for k, x in truth.items()
            ]
            (found := folder / f"logdir/output.1/{rank}best_recog").mkdir(parents=True)
            samples.write(found / "text", heard)
            samples.write(found / "score", [f"{k} tensor({-rank})" for k in truth])
        (folder / "score_wer").mkdir()
        samples.write(folder / "score_wer/ref.trn", [f"{x}\t(spk-{k})" for k, x in truth.items()])
    page = (ROOT / "docs/rescoring.md").read_text("utf-8").replace("\\\n", "")
    for arguments in re.findall(r"(?m)^loglin (.*)", page):
        status, _, errors = loglin(*arguments.replace("=rich", "=ngram").split())  # it is quicker
        assert status == 0, errors
    assert "Word error rate: 0.00%" in errors and "The gain is more than noise" in errors


def test_every_flag_is_described():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md")).replace("-", "_")
    assert [flag for flag in define_flags() if f"__{flag}" not in pages] == ["what"]  # it is bare


def test_every_config_key_is_described():
    page = (ROOT / "docs/config.md").read_text("utf-8")
    keys = {re.sub(r"\.ngram\d.*", "", key) for key in ll.Config().flat()}
    keys |= {f"{section}.args.KEY" for section in ("reg", "optim", "loss", "dense", "dense.optim")}
    assert [key for key in keys if f"`{key}`" not in page] == []
    page = (ROOT / "docs/features.md").read_text("utf-8")
    assert [field for field in ll.Template().flat() if f"`{field}`" not in page] == []


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )


def test_the_readme_lists_every_page():
    rows = re.findall(r"(?m)^\| \[.*?\]\(docs/(\w+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert sorted(rows) == sorted(page.name for page in ROOT.glob("docs/*.md"))


@pytest.mark.parametrize("name", ["internals", "contributing"])
def test_every_source_file_that_a_page_names_exists(name):
    folders = "loglin_jax", "experiments", "tests"
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / f"docs/{name}.md").read_text("utf-8"))
    assert [x for x in named if not any(file.endswith(f"/{x}") for file in files)] == []
