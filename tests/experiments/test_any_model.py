"""Every command takes an ARPA file and a mixture, or says why it cannot."""

import json
import re
import shutil
from pathlib import Path

import pytest
import samples
from loglin_jax.experiments import main

import loglin_jax as ll

STORED = Path(__file__).parents[1] / "stored"
RICH = STORED / "format1_factored/optim.name=adagrad/model.npz"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    ll.load(STORED / "format1/reg.l2=0.3/model.npz").export_arpa(folder / "lm.arpa.gz")
    samples.write(folder / "text", ["w1 new", *samples.random_lines(3, 20)])
    samples.write(folder / "list", ["u\tw1 w2\t-1", "u\tw1 new new new\t0"])
    flags = f"--model={folder}/lm.arpa.gz", f"--model={RICH}", f"--text={folder}/text"
    assert main.run(["mix", *flags, f"--output={folder}/mixed.npz"]) == 0
    return folder


@pytest.fixture(autouse=True)
def here(files, loglin):
    shutil.copytree(files, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    "arguments, of_arpa, of_mixture",
    [
        ("eval --text=text", "perplexity", "perplexity"),
        ("score --text=text --words", "word  order", "unknown  word"),
        ("predict --context=w1", "score θ·f", "probability"),
        ("explain --context=w1 --word=w2 --instead_of=new", "ngram2", "lm.arpa.gz:\ntemplate"),
        ("explain --text=list --html=-", "ngram1", "lm.arpa.gz"),
        ("inspect", "ngram3", "2/ngram2"),
        ("inspect --word=w1", "w1 w", "1/ngram"),
        ("generate --prompt=w1", "\nw1", "\nw1"),
        ("rescore --nbest=list --best", "u\tw1 w2", "u\tw1 w2"),
        (f"compare --model={RICH} --text=text", "is better by", "is better by"),
        ("mix --model=lm.arpa.gz --weights=0.3,0.7 --output=out.npz", "0.7000", "0.7000"),
        ("export --weights=-", "ngram2\tword", "2/ngram2\tclass"),
        ("export --arpa=-", "\\3-grams:", "2: Give --approximate"),
        ("export --arpa=out --approximate --order=2 --text=text", "On text, its", "On text, its"),
        ("adapt --text=text --workdir=out", "grew by 1 word", "2: Adapt a part"),
        ("shrink --max_nonzero=9 --workdir=out", "2: --max_ngrams", "2: --max_ngrams"),
    ],
)
def test_a_command_works_or_says_why_not(loglin, arguments, of_arpa, of_mixture):
    for model, expected in ("lm.arpa.gz", of_arpa), ("mixed.npz", of_mixture):
        status, output, errors = loglin(*arguments.split(), f"--model={model}")
        if expected.startswith("2: "):
            assert status == 2 and expected[3:] in errors
        else:
            assert status == 0 and expected in output, errors


def test_mix_and_export_print_the_perplexities_that_eval_finds(loglin, monkeypatch):
    def perplexity(model):
        return json.loads(loglin("eval", f"--model={model}", "--text=text", "--json")[1])[
            "perplexity"
        ]

    flags = "--model=lm.arpa.gz", f"--model={RICH}", "--text=text", "--output=out.npz", "--json"
    mixed = json.loads(loglin("mix", *flags)[1])
    assert sum(mixed["weights"]) == pytest.approx(1)
    assert mixed["perplexities"] == pytest.approx(
        [perplexity("lm.arpa.gz"), perplexity(RICH)], 1e-5
    )
    assert mixed["perplexity"] == pytest.approx(perplexity("out.npz"))
    export = "export", "--arpa=out.arpa", "--approximate", "--max_ngrams=60", "--json"
    found = json.loads(loglin(*export, "--model=out.npz", "--text=text")[1])
    assert sum(found["ngrams"]) <= 60 and found["perplexity"] == pytest.approx(mixed["perplexity"])
    assert found["arpa_perplexity"] == pytest.approx(perplexity("out.arpa"), rel=1e-5)

    monkeypatch.setattr("loglin_jax.experiments.cli.exporting.SAMPLED_WORDS", 20)
    assert "sampled" in json.loads(loglin(*export, "--model=out.npz")[1])["text"]
    stored = json.loads(RICH.with_name("result.json").read_text())["valid"]["perplexity"]
    assert json.loads(loglin(*export, f"--model={RICH}")[1])["perplexity"] == pytest.approx(stored)


def test_an_adapted_arpa_file_is_an_ordinary_run(loglin):
    assert loglin("adapt", "--model=lm.arpa.gz", "--text=text", "--workdir=run")[0] == 0
    assert loglin("reproduce", "run", "--workdir=again")[0] == 0
    assert loglin("export", "--model=run/model.npz", "--arpa=new.arpa")[0] == 0
    assert "new" in ll.load("new.arpa")


def test_the_printed_perplexity_is_that_of_the_normalised_file(loglin):
    arpa = loglin("export", "--model=lm.arpa.gz", "--arpa=-", "--unknown=<UNK>")[1]
    Path("off.arpa").write_text(re.sub(r"\S+\tw1\t", "-0.01\tw1\t", arpa))
    flags = "--model=off.arpa", "--arpa=out.arpa", "--text=text", "--json"
    found = json.loads(loglin("export", *flags)[1])
    assert found["arpa_perplexity"] == pytest.approx(
        ll.load("out.arpa").evaluate("text").perplexity, 1e-5
    )
    lines = {"train": ["w1 <UNK> heron"] * 3, "valid": ["w1"]}
    assert "<UNK>" not in ll.adapt("out.arpa", **lines).model
    Path("upper.arpa").write_text(re.sub(r"w(?=\d)", "W", arpa))
    with pytest.raises(ll.InputError, match="can never match"):
        ll.adapt("upper.arpa", changes={"data.lowercase": True}, **lines)


def test_a_mixtures_page_adds_up_its_parts(loglin, browse):
    samples.write(Path("text"), ["w1"])
    assert loglin("explain", "--model=mixed.npz", "--text=text", "--html=page.html")[0] == 0
    script = """document.title = [document.querySelectorAll("tr.part").length,
                                  document.querySelector("tfoot td:last-child").textContent]"""
    ln_p = ll.load("mixed.npz").explain("", "w1").ln_prob
    assert f"<title>2,−{-ln_p:.4f}</title>" in browse(Path("page.html"), script)
