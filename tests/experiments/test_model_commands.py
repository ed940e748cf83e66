"""The commands that use a trained model."""

import csv
import gzip
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import samples
from loglin_jax.experiments.cli.base import as_json

import loglin_jax as ll
from loglin_jax.features import cutoffs
from loglin_jax.text import vocabulary

STORED = Path(__file__).parents[1] / "stored"
NGRAM = f"--model={STORED}/format1/reg.l2=0.3/model.npz"
RICH = f"--model={STORED}/format1_factored/optim.name=adagrad/model.npz"


def printed(result):
    status, output, errors = result
    assert status == 0, errors
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("model", [NGRAM, RICH], ids=["ngram", "rich"])
def test_the_commands_agree(loglin, model):
    samples.write(Path("text"), ["w1 w2 w3", "", "w2 new"])
    lines = printed(loglin("score", model, "--text=text", "--json", "--one-text"))
    assert [[w["word"] for w in line["words"]] for line in lines] == [
        ["w1", "w2", "w3", "</s>"],
        ["</s>"],
        ["w2", "new", "</s>"],
    ]
    (figures,) = printed(loglin("eval", model, "--text=text", "--json"))
    total = lines[0]["log10_prob"] + lines[2]["log10_prob"]
    assert figures["perplexity"] == pytest.approx(10 ** (-total / 7), rel=1e-5)
    (every,) = printed(loglin("predict", model, "--context=w1 w2", "--top=99", "--json"))
    p = {row["word"]: row["probability"] for row in every}
    assert list(p.values()) == sorted(p.values(), reverse=True)
    assert sum(p.values()) == pytest.approx(1)
    (why,) = printed(loglin("explain", model, "--context=w1 w2", "--word=w3", "--json"))
    scored = 10 ** lines[0]["words"][2]["log10_prob"]
    assert [p["w3"], math.exp(why["ln_prob"])] == pytest.approx([scored] * 2, rel=1e-5)


@pytest.mark.parametrize(
    "arguments, shown",
    [
        ("score --text=text --words --fragment", "1  new\n"),
        ("predict --candidates=w1,new --after=w2", "new (unknown)"),
        ("predict --candidates=w1，w2 --candidates=w3", "\nw2 "),
        ("predict", "p(word | class)"),
        ("explain --word=w1 --instead_of=new --top=1", "= ln p(w1) − ln p(new)"),
        ("explain --word=w1 --instead_of=w1", "1 times as likely"),
        ("inspect", "ngram2    class"),
        ("inspect --word=w1", "Features with w1 in the history"),
        ("generate --prompt=w1 --count=2", "\nw1"),
        ("rescore --nbest=list --references=truth", "rate: 0.00%, from 150.00%"),
        ("rescore --nbest=list --dev_nbest=list --dev_references=truth --best", "u\tw1 w2\n"),
    ],
)
def test_tables(loglin, arguments, shown):
    samples.write(Path("text"), ["w1 new", ""])
    samples.write(Path("list"), ["u\tw1 w2\t-1", "u\tw1 new new new\t0"])
    samples.write(Path("truth"), ["u w1 w2"])
    status, output, _ = loglin(*arguments.split(), RICH)
    assert status == 0 and shown in output


@pytest.mark.parametrize("command", ["score --json", "eval --json", "explain --html=-"])
def test_text_as_people_save_it(loglin, command):
    def read(saved, *more):
        Path("text").write_bytes(saved)
        return loglin(*command.split(), NGRAM, "--text=text", *more)

    clean = read("w1 café w2\nw3\n".encode())
    messy = "\ufeff<s> w1\xa0cafe\u0301\t w2 </s>\r\nw3\u3000"
    assert clean[0] == 0 and read(messy.encode()) == read(gzip.compress(messy.encode())) == clean
    assert read(messy.encode("utf-16"), "--encoding=utf-16") == clean
    for saved, message in {
        messy.encode("utf-16"): "--encoding",
        b"": "is empty",
        b"w1\nw1 </s> w2": "text, line 2",
        b"\\data\\\nngram 1=2": "ARPA",
        b"w" * 10_001: "limit of 10,000 characters",
    }.items():
        status, _, errors = read(saved)
        assert status == 2 and message in errors
    with pytest.raises(ll.InputError, match="characters or chinese"):
        ll.load(NGRAM.partition("=")[2]).score("今天天气很好")


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["score", NGRAM], "needs --text"),
        (["score", NGRAM, "--text=list", "--fragment", "--one_text"], "Fragments cannot"),
        (["explain", NGRAM, "--word=w1 w2"], "is 2 words"),
        (["explain", NGRAM, "--html=page"], "--text and --html"),
        (["explain", NGRAM, "--text=long", "--html=page"], "up to 5,000 words"),
        (["explain", NGRAM, "--text=list", "--html=list"], "is an input"),
        (["predict", NGRAM, "--candidates=<s>"], "never predicted"),
        (["predict", NGRAM, "--top=0"], "--top"),
        (["generate", NGRAM, "--temperature=-1"], "temperature"),
        (["inspect", NGRAM, "--word=new"], "not in the model's vocabulary"),
        (["export", NGRAM, "--arpa=out", "--weights=out"], "given twice"),
        (["export", NGRAM, "--arpa=no/out"], "a folder that exists"),
        (["export", NGRAM, "--weights=out.jsonl"], "Name it .csv"),
        (["export", NGRAM], "--arpa=FILE"),
        (
            ["export", RICH, "--arpa=out"],
            "softmax.classes=3) and templates other than n-grams (bag",
        ),
        (["rescore", NGRAM, "--nbest=list", "--score_weights=am=2"], "It has: score1"),
        (["rescore", NGRAM, "--nbest=list", "--lm_weight=nan"], "not finite"),
        (["rescore", NGRAM, "--nbest=list", "--lm_weight=1e308"], "too large"),
        (["export", NGRAM, "--arpa=out", "--order=2"], "without --approximate"),
        (["rescore", NGRAM, "--nbest=list", "--score_weights=score1=1,score1=2"], "twice"),
        (["mix", NGRAM, RICH, "--output=out.npz"], "needs a --text"),
        (["export", NGRAM, "--arpa=out.zip"], "End its name in .gz"),
    ],
)
def test_refusals(loglin, arguments, message):
    samples.write(Path("list"), ["u\tw1\t0"])
    samples.write(Path("long"), ["w1 " * 5001])
    status, output, errors = loglin(*arguments)
    assert (status, output) == (2, "") and message in errors
    assert sorted(path.name for path in Path().iterdir()) == ["list", "long"]


@pytest.mark.parametrize(
    "module, limit, remedy",
    [(vocabulary, "MAX_VOCABULARY", "data.min_count"), (cutoffs, "MAX_WEIGHTS", "max_weights")],
)
def test_limits_on_size(loglin, monkeypatch, module, limit, remedy):
    monkeypatch.setattr(module, limit, 5)
    text = f"--config.data.train={STORED}/train.txt"
    status, _, errors = loglin("train", "--config=ngram", text, "--workdir=run")
    assert status == 2 and "the limit is 5" in errors and remedy in errors


def test_score_answers_a_pipe_line_by_line():
    command = [sys.executable, "-m", "loglin_jax.experiments.main", "score", NGRAM, "--text=-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pipes["env"] = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen([*command, "--batch=1", "--json"], **pipes) as process:
        for word in ("w1", "力量"):
            print(word, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["words"][0]["word"] == word
    assert process.returncode == 0


def test_an_output_that_is_a_link_or_a_pipe_stays_one(loglin):
    Path("link").symlink_to("real")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert (
        loglin("export", NGRAM, "--arpa=link")[0] == loglin("export", NGRAM, "--arpa=pipe")[0] == 0
    )
    assert os.read(reader, 1 << 16) == Path("real").read_bytes()
    assert Path("link").is_symlink() and Path("pipe").is_fifo()
    os.close(reader)


def test_words_stay_text_in_the_page_and_the_sheets(loglin, browse):
    words = ["</script><script>document.title=7</script>", "=1+1", "<b>&"]
    samples.write(Path("text"), [" ".join(words)] * 3)
    texts = "--config.data.train=text", "--config.baseline.name=kneser_ney"
    assert loglin("train", "--config=ngram", *texts, "--workdir=run")[0] == 0
    model = "--model=run/model.npz"
    assert loglin("export", model, "--weights=weights.csv")[0] == 0
    rows = list(csv.DictReader(Path("weights.csv").read_text().splitlines()))
    expected = {f.name: f.weight for f in ll.load("run/model.npz").features() if f.weight}
    assert {row["name"].removeprefix("'"): float(row["weight"]) for row in rows} == expected
    assert "'=1+1" in [row["name"] for row in rows]
    samples.write(Path("list"), ["u\t=1+1"])
    assert loglin("rescore", model, "--nbest=list", "--output=out.tsv")[0] == 0
    assert "u\t'=1+1\t" in Path("out.tsv").read_text()

    assert loglin("explain", model, "--text=text", "--html=page.html")[0] == 0
    script = """
      document.querySelectorAll("#text button")[1].click();
      const cells = [...document.querySelectorAll("aside td")].map(cell => cell.textContent);
      document.title = [document.title[0], cells.filter(c => c.endsWith("=1+1")).length,
                        cells.at(-1), document.scripts.length, document.querySelector("b")];"""
    ln_p = ll.load("run/model.npz").explain(words[0], words[1]).ln_prob
    assert f"<title>t,3,−{-ln_p:.4f},2,</title>" in browse(Path("page.html"), script)


def test_a_sheet_that_was_written_reads_back_as_it_was(loglin):
    texts = ["=1+1", "-w1 w2", "'=w1", "'tis"]
    Path("list").write_text("".join(json.dumps({"id": "u", "text": x}) + "\n" for x in texts))
    assert loglin("rescore", NGRAM, "--nbest=list", "--output=out.csv.zst")[0] == 0
    assert Path("out.csv.zst").read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    (again,) = printed(loglin("rescore", NGRAM, "--nbest=out.csv.zst", "--json"))
    assert [row["text"] for row in again["rows"]] == texts


def test_json_has_no_infinity():
    assert as_json({"a": [-math.inf, math.nan, 1.5]}) == '{"a": [null, null, 1.5]}'


def test_generate_stops_when_its_reader_has_seen_enough():
    command = [sys.executable, "-m", "loglin_jax.experiments.main", "generate", NGRAM]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, f"--count={10**7}"], **pipes) as process:
        try:
            assert process.stdout.readline().endswith(b"\n")
            process.stdout.close()
            assert process.stderr.read() == b""
        finally:
            process.kill()
