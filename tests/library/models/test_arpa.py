import contextlib
import gzip
import re
import subprocess
import sys

import numpy as np
import pytest
import samples
from loglin_jax.experiments import load_config
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax.text import named_corpora

TRAIN, NEW = samples.random_lines(1), [*samples.random_lines(2), "w1 stranger w1", ""]
CUT = {f"features.templates.ngram{n}.min_count": 4 for n in (2, 3)}
CASES = {
    "l2": {"reg.l1": 0},
    "l1": {"reg.l1": 1.2},
    "only unigrams are left": {"reg.l1": 30},
    "order 1": {"features.order": 1, "features.templates": {}},
    "prefixes are cut off": CUT,
    "batches": CUT | {"optim.name": "adagrad", "optim.epochs": 1},
    "katz": {"baseline.name": "katz"},
}


@pytest.fixture(scope="module", params=CASES)
def exported(request, tmp_path_factory):
    text = samples.write(tmp_path_factory.mktemp("arpa") / "train", TRAIN)
    config = ll.Config(ll.Data(train=text, valid=text), ll.Features(order=4))
    model = ll.train(config.replace(CASES[request.param])).model
    model.export_arpa(text.with_name("lm.arpa"))
    return model, text.with_name("lm.arpa")


def assert_kenlm_agrees(model, path, lines, atol):
    judge = pytest.importorskip("kenlm").Model(str(path))
    for marked in (True, False):
        expected = [judge.score(line, marked, marked) for line in lines]
        assert_allclose(model.score_batch(lines, marked, marked), expected, atol=atol)


def assert_kaldi_skips_nothing(path, table=""):
    pytest.importorskip("kaldilm")
    # In a process of its own, since it ends the process on an error.
    code = "import kaldilm, sys; assert kaldilm.arpa2fst(*sys.argv[1:2], disambig_symbol='#0', "
    code += "read_symbol_table=sys.argv[2])"
    done = subprocess.run([sys.executable, "-c", code, path, table], capture_output=True, text=True)
    assert done.returncode == 0 and "-grams: section" in done.stderr
    assert "skipped" not in done.stderr


def test_kenlm_gives_our_scores(exported):
    assert_kenlm_agrees(*exported, NEW, atol=5e-5)


def test_kaldi_compiles_every_ngram(exported):
    assert_kaldi_skips_nothing(exported[1])


def test_the_file_keeps_the_rules(exported):
    model, path = exported
    text = path.read_bytes().decode()
    assert not re.search(r"[ \t]\n|\r|nan|inf", text)
    head, *sections, end = text.split("\n\n")
    rows = [[line.split("\t") for line in section.split("\n")[1:]] for section in sections]
    counts = [f"ngram {n}={len(own)}" for n, own in enumerate(rows, 1)]
    assert (head.split("\n"), end) == (["\\data\\", *counts], "\\end\\\n")
    assert len(rows) == 2 or rows[-1]
    assert {len(row) for own in rows[:-1] for row in own} == {3} >= {len(r) + 1 for r in rows[-1]}
    listed = {tuple(row[1].split(" ")): float(row[0]) for own in rows for row in own}
    assert listed["<s>",] == -99 and max(listed.values()) <= 0
    assert all((word,) in listed for word in model.vocabulary.words)
    assert all(g[1:] in listed and g[:-1] in listed for g in listed if len(g) > 1)


def test_a_name_in_gz_is_compressed(exported, tmp_path):
    exported[0].export_arpa(tmp_path / "lm.arpa.gz")
    assert gzip.decompress((tmp_path / "lm.arpa.gz").read_bytes()) == exported[1].read_bytes()


def test_what_other_toolkits_cannot_read_is_warned_of(tmp_path):
    text = samples.write(tmp_path / "text", ["a b c #0 e f g h"] * 2)
    config = ll.Config(ll.Data(train=text), ll.Features(7), baseline=ll.Baseline("kneser_ney"))
    with pytest.warns(ll.InputWarning) as seen:
        ll.train(config).model.export_arpa(tmp_path / "lm.arpa")
    assert ["KENLM_MAX_ORDER" in str(w.message) or "#0" in str(w.message) for w in seen] == [1, 1]


def test_penn_treebank_through_kenlm(corpora, tmp_path):
    model = ll.train(load_config("ptb_ngram5", {"features.order": 3, "reg.l1": 1.1})).model
    model.export_arpa(tmp_path / "lm.arpa")
    lines = named_corpora.corpus_file("ptb", "test.txt").read_text().splitlines()
    assert_kenlm_agrees(model, tmp_path / "lm.arpa", lines, atol=1e-3)
    assert_kaldi_skips_nothing(tmp_path / "lm.arpa")
    assert np.isclose(model.distribution("the company").sum(), 1, atol=1e-9)


@pytest.mark.parametrize("unknown", [[], ["<UNK>"]])
def test_a_model_on_kaldis_symbol_table_exports_for_that_table(tmp_path, unknown):
    symbols = ["<eps>", *unknown, *(f"w{k}" for k in range(7)), "#0", "<s>", "</s>"]
    table = samples.write(tmp_path / "words.txt", [f"{x} {k}" for k, x in enumerate(symbols)])
    config = ll.Config(ll.Data(vocabulary=table), baseline=ll.Baseline("kneser_ney"))
    ll.train(config, train=TRAIN).model.save(tmp_path / "model.npz")
    model = ll.load(tmp_path / "model.npz")
    assert len(model.vocabulary.words) == 9
    with (
        contextlib.nullcontext() if unknown else pytest.warns(ll.InputWarning, match="lacks <unk>")
    ):
        model.export_arpa(tmp_path / "lm.arpa")
    assert_kaldi_skips_nothing(tmp_path / "lm.arpa", table)
    lines = [line for line in NEW if unknown or all(word in model for word in line.split())]
    assert_kenlm_agrees(model, tmp_path / "lm.arpa", lines, atol=5e-5)

    other = samples.write(tmp_path / "other.txt", ["w1 1", "w2 2", "[unk] 3"])
    with pytest.warns(ll.InputWarning, match="and 2 more words"):
        model.export_arpa(tmp_path / "lm.arpa", symbols=other)
    words = set(re.findall(r"w\d|[<\[]\S+", (tmp_path / "lm.arpa").read_text()))
    assert words == {"w1", "w2", "[unk]", "<s>", "</s>"}


def test_the_decoders_spelling_of_the_unknown_word_can_be_given(tmp_path):
    model = ll.train(ll.Config(baseline=ll.Baseline("katz")), train=["a <unk> b"] * 3).model
    table = samples.write(tmp_path / "words.txt", ["<eps> 0", "a 1", "b 2", "!NOISE 3", "c 4"])
    with pytest.warns(ll.InputWarning, match="lacks the table's c,"):
        model.export_arpa(tmp_path / "lm.arpa", symbols=table, unknown="!NOISE")
    assert "a !NOISE" in (tmp_path / "lm.arpa").read_text()
    model.export_arpa(tmp_path / "lm.arpa", unknown="none")
    assert "unk" not in (tmp_path / "lm.arpa").read_text()
    with pytest.raises(ll.InputError, match="one of the decoder's"):
        model.export_arpa(tmp_path / "lm.arpa", symbols=table, unknown="<UNK>")


def test_the_order_that_matched_is_kenlms(exported):
    judge = pytest.importorskip("kenlm").Model(str(exported[1]))
    for line in NEW:
        pairs = zip(exported[0].full_scores(line), judge.full_scores(line), strict=True)
        # The file also lists n-grams of weight 0, where a longer one needs them.
        assert all(ours.order <= theirs[1] for ours, theirs in pairs)
    if exported[0].weights.all():
        assert [x.order for x in exported[0].full_scores(TRAIN[0])] == [
            x[1] for x in judge.full_scores(TRAIN[0])
        ]


def test_a_word_that_kenlm_takes_for_unk_is_not_exported(tmp_path):
    model = ll.train(ll.Config(baseline=ll.Baseline("katz")), train=["a <UNK> b"] * 2).model
    with pytest.raises(ll.InputError, match="<unk> and the word <UNK>"):
        model.export_arpa(tmp_path / "lm.arpa")
