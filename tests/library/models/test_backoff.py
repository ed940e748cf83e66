"""Other toolkits' ARPA files, as models."""

import gzip
import os
import re
import threading
import warnings
from pathlib import Path

import asked
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax.formats import arpa_file
from loglin_jax.formats.fields import Fields, WordTable
from loglin_jax.runtime import machine

pytestmark = pytest.mark.filterwarnings("ignore:The probabilities of")
# It lacks the suffix `b c`, and some back-off weights. Nothing follows `c`, which has one.
ARPA = """\\data\\
ngram 1=6
ngram 2=3
ngram 3=2

\\1-grams:
-0.7\t</s>
-99\t<s>\t-0.25
-0.6\ta\t-0.5
-0.8\tb
-0.9\tc\t-1.5e-01
-1.1\t<unk>

\\2-grams:
-0.2\t<s> a\t0.125
-0.3\ta b\t-0.0625
-0.4\t<unk> a

\\3-grams:
-0.05\t<s> a b
-0.1\ta b c

\\end\\
"""
LINES = ["a b c a", "a a", "a b b x a", "c", ""]


def load(folder, text, name="lm.arpa"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return ll.load(folder / name)


@pytest.fixture(params=[30, 1000])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(arpa_file, "BYTES_AT_ONCE", request.param)


def test_fields_are_read_as_python_reads_them():
    rng = np.random.default_rng(0)
    texts = [
        "".join(rng.choice(list("0123456789" * 3 + "-.e"), n)) for n in rng.integers(1, 22, 3000)
    ]
    found, sizes = Fields.split(("\n" + " \t".join(texts) + "\n\n x").encode())
    for text, number in zip(texts, found.numbers(), strict=False):
        is_number = re.fullmatch(r"-?(\d+\.?\d*|\.\d+)(e-?\d+)?", text)
        assert number == float(text) if is_number else np.isnan(number)
    firsts = np.unique(texts, return_index=True)[1]
    places = WordTable(found.take(firsts).hashes()).find(found.hashes())
    assert [texts[k] for k in firsts[places[:-1]]] == texts
    assert (places[-1], list(sizes)) == (-1, [3000, 0, 1])


def test_scores_and_orders_by_hand(tmp_path, any_blocks):
    model = load(tmp_path, ARPA)
    found = [(x.log10_prob, x.order) for line in LINES[:2] for x in model.full_scores(line)]
    first = [(-0.2, 2), (-0.05, 3), (-0.1, 3), (-0.15 - 0.6, 1), (-0.5 - 0.7, 1)]
    assert_allclose(found, [*first, (-0.2, 2), (0.125 - 0.5 - 0.6, 1), (-0.5 - 0.7, 1)])
    assert model.full_scores("x a")[1].log10_prob == pytest.approx(-0.4)
    assert model.predict("a b", top=1)[0].probability == pytest.approx(10**-0.1)
    assert model.explain("a b", "c").ln_prob == pytest.approx(-0.1 * np.log(10))


@pytest.mark.parametrize(
    "saved",
    [
        "Made by a toolkit\n\nof ours\n" + ARPA.replace("\t", " "),
        "\ufeff" + ARPA.replace("\n", " \r\n").strip(),
        "\n" + ARPA.replace("ngram ", "ngram  ").replace("=", "=    ").replace("\n\n", "\n\n\n"),
        ARPA.replace("<unk>", "<UNK>").replace("\n\n", "\n").replace("-99", "-inf"),
        ARPA.replace("2=3", "2=5").replace("-0.2\t", "-1\t<s> <s>\t-1\n-1\t</s> <s>\n-0.2\t"),
        gzip.compress(ARPA.encode(), mtime=0),
    ],
    ids=range(6),
)
def test_a_file_reads_the_same_however_it_was_written(tmp_path, saved, any_blocks):
    expected = load(tmp_path, ARPA).score_batch(LINES)
    assert_array_equal(load(tmp_path, saved, "other.lm").score_batch(LINES), expected)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("2=3", "2=7", "line 17: the 2-grams end after 3"),
        ("ngram 2=3", "ngram 4=3", "line 3: ngram 2=COUNT"),
        ("-0.3\ta b\t-0.0625", "-0.3\ta", "line 16: a 2-gram needs"),
        ("-0.0625", "-0.0625 7", "line 16: a 2-gram needs"),
        ("-0.3", "-0,3", "line 16: -0,3 is no log"),
        ("-0.3", "0.3", "line 16: 0.3 is no log"),
        ("-0.0625", "nan", "line 16: nan is no back-off"),
        ("a b c", "a b d", "line 21: d is not among the unigrams"),
        ("\\3-grams:", "\\4-grams:", r"line 19: \\3-grams: should stand here"),
        ("c\n\n\\end\\\n", "c\n", r"ends at line 21, before \\end"),
        ("</s>", "d", "has no </s>"),
        ("\\data\\", "iARPA\n\\data\\", "compile-lm"),
        ("\\data\\", "we saw a heron", "not a loglin-jax model, nor an ARPA file"),
        ("1=6", "1=6000000", "past a limit"),
    ],
)
def test_damage_gets_its_line(tmp_path, old, new, message, any_blocks):
    with pytest.raises(ll.InputError, match=message):
        load(tmp_path, ARPA.replace(old, new))


@pytest.mark.filterwarnings("ignore:.*(header says|add up to)")
@pytest.mark.parametrize(
    "old, new",
    [
        ("2=3", "2=4"),
        ("1=6", "1=5"),
        ("\n\n\\2-grams:", "\n-2\t</s>\n-2\ta\t-1\n-99\t<s>\t-3\n\n\\2-grams:"),
        ("\n\n\\3-grams:", "\n-2\ta b\t-1\n\n\\3-grams:"),
    ],
)
def test_a_wrong_count_or_a_second_entry_changes_nothing(tmp_path, old, new, any_blocks):
    assert old in ARPA
    expected = load(tmp_path, ARPA).score_batch(LINES)
    assert_array_equal(load(tmp_path, ARPA.replace(old, new), "b.lm").score_batch(LINES), expected)


def test_an_empty_highest_order_needs_no_heading(tmp_path):
    bare = re.sub(r"(ngram 3=.*)", r"\1\nngram 4=0", ARPA)
    headed = bare.replace("\\end\\", "\\4-grams:\n\n\\end\\")
    assert_array_equal(*(load(tmp_path, x).score_batch(LINES) for x in (bare, headed)))


def test_another_encoding_and_a_pipe(tmp_path):
    expected = load(tmp_path, ARPA).score("a b c")
    os.mkfifo(pipe := tmp_path / "pipe")
    saved = gzip.compress(ARPA.replace("c", "功").encode("big5"))  # its second byte is a backslash
    threading.Thread(target=pipe.write_bytes, args=[saved], daemon=True).start()
    assert ll.load(pipe, encoding="big5").score("a b 功") == expected


def test_what_cannot_be_read_or_held_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ll.InputError, match="Check that it is whole"):
        load(tmp_path, gzip.compress(ARPA.encode())[:-20], "lm.arpa.gz")
    with pytest.raises(ll.InputError, match="line 11 is not utf-8 text"):
        load(tmp_path, ARPA.replace("c", "é").encode("latin-1"))
    monkeypatch.setattr(machine, "installed_memory", lambda: 100)
    with pytest.raises(ll.InputError, match="Prune it"):
        load(tmp_path, ARPA)


def test_a_file_without_unk_or_that_does_not_add_up_says_so(tmp_path):
    closed = re.sub(r".*<unk>.*\n", "", ARPA).replace("1=6", "1=5").replace("2=3", "2=2")
    with pytest.warns(ll.InputWarning, match="add up to"):
        model = load(tmp_path, closed)
    assert model.score("x", bos=False, eos=False) == pytest.approx(-100)
    figures = model.evaluate(sentences=["a x <unk>"])
    known = [x.log10_prob for x in model.full_scores("a x <unk>") if x.word in ("a", "</s>")]
    assert figures.perplexity == pytest.approx(10 ** (-sum(known) / 2))
    assert (figures.oovs, figures.bits_per_character) == (2, None)


def test_it_is_saved_with_its_own_scores(tmp_path):
    model = load(tmp_path, ARPA)
    model.save(tmp_path / "model.npz")
    assert_array_equal(ll.load(tmp_path / "model.npz").score_batch(LINES), model.score_batch(LINES))
    assert model.with_weights(model.weights).distribution("c").sum() == pytest.approx(1)


def test_our_own_export_comes_back_as_the_model(tmp_path):
    config = ll.Config(baseline=ll.Baseline("kneser_ney"))
    model, lines = ll.train(config, train=samples.random_lines(1)).model, samples.random_lines(2, 3)
    model.export_arpa(tmp_path / "lm.arpa.xz")
    with warnings.catch_warnings(action="error", category=ll.InputWarning):
        back = ll.load(tmp_path / "lm.arpa.xz")
    assert_allclose(back.score_batch(lines), model.score_batch(lines), atol=2e-5)
    asked.assert_all_ways_agree(back.with_weights(back.weights), lines)


def assert_each_word_is_kenlms(path, lines, folder):
    kenlm, n, rows = pytest.importorskip("kenlm"), 0, []
    # It takes no text before the data, and wants tabs.
    for line in ("\\data" + path.read_text().split("\\data")[1]).splitlines():
        n, fields = n + line.endswith("-grams:"), line.split()
        tabbed = "\t".join([*fields[:1], " ".join(fields[1 : n + 1]), *fields[n + 1 :]])
        rows.append(tabbed if line.startswith("-") else line)
    judge, model = kenlm.Model(str(samples.write(folder / "tidy.arpa", rows))), ll.load(path)
    for marked in True, False:
        theirs = [x for line in lines for x in judge.full_scores(line, marked, marked)]
        ours = [x for line in model.score_stream(lines, marked, marked) for x in line]
        assert_allclose([x.log10_prob for x in ours], [x[0] for x in theirs], atol=1e-4)
        # KenLM also counts the suffixes that it had to fill in.
        orders = np.array([x.order for x in ours]) - [x[1] for x in theirs]
        assert orders.max() == 0 and np.mean(orders == 0) > 0.9


def test_kenlm_gives_the_same_scores(tmp_path):
    # Its table must have room for the suffix that it fills in.
    roomy = ARPA.replace("-0.4\t", "-1\tb a\n-1\tc c\n-1\tb b\n-0.4\t")
    (tmp_path / "lm.arpa").write_text(roomy.replace("2=3", "2=6"))
    assert_each_word_is_kenlms(tmp_path / "lm.arpa", LINES, tmp_path)


@pytest.mark.parametrize("name", ["kenlm_test.arpa", "kenlm_test_nounk.arpa", "sphinx_turtle.lm"])
def test_other_toolkits_files(corpora, name, tmp_path):
    path, rng = Path(os.environ["LOGLIN_DATA"], "arpa", name), np.random.default_rng(0)
    if not path.exists():
        pytest.skip(f"LOGLIN_DATA has no arpa/{name}")
    ngrams = re.findall(r"(?m)^-[\d.]+\s(.*?)(?:\s[-\d.]+)?$", path.read_text())
    joined = (" ".join(rng.choice([*ngrams, "stranger"], 3)) for _ in range(2000))
    assert_each_word_is_kenlms(path, [re.sub("</?s>", "", line) for line in joined], tmp_path)
