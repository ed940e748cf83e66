"""Words keep the spelling that their users and other toolkits give them."""

import math
import unicodedata

import pytest
import samples

import loglin_jax as ll

KNESER_NEY = ll.Baseline("kneser_ney")
# Bengali ড় as keyboards type it, which NFC takes apart.
TYPED = "গা\u09dcি"
ARPA = """\\data\\
ngram 1=5
ngram 2=3

\\1-grams:
-1.2\t<unk>\t0
-99\t<s>\t-0.4
-0.5\t</s>\t0
-0.6\t2\xa0500\t-0.3
-0.5\therons\t-0.2

\\2-grams:
-0.25\t<s> 2\xa0500
-0.125\t2\xa0500 herons
-0.5\therons </s>

\\end\\
"""


def trained(lines, **data):
    return ll.train(ll.Config(ll.Data(**data), baseline=KNESER_NEY), train=lines).model


def unigrams(path):
    section = path.read_text("utf-8").partition("1-grams:\n")[2].partition("\n\n")[0]
    return {line.split("\t")[1] for line in section.split("\n")} - {"<s>", "</s>", "<unk>"}


@pytest.mark.parametrize("line", ["今天天气很好，我们去公园。", "วันนี้อากาศดีมากเราจะไปสวนสาธารณะ"])
def test_text_without_spaces_is_refused_unless_it_is_cut_another_way(line):
    with pytest.raises(ll.InputError, match="characters or chinese"):
        trained([line] * 3)
    assert len(trained([line] * 3, tokenizer="exact").vocabulary) == 3


def test_a_character_for_each_piece_needs_the_exact_tokeniser(tmp_path):
    path = samples.write(tmp_path / "text", ["f \x85 \xa0 \u037e", "\xa0 ; f \x85"])
    with pytest.raises(ll.InputError, match=r"U\+0085.*data.tokenizer=exact"):
        trained(None, train=path)
    model = trained(None, train=path, tokenizer="exact")
    assert set(model.vocabulary.words[2:]) == {"f", "\x85", "\xa0", "\u037e", ";"}
    assert (model.evaluate(path).tokens, model.evaluate(path).oovs) == (10, 0)
    assert "a" in trained(["a heron \xa0 flew", "a b"])


def test_turkish_is_lower_cased_as_turkish():
    lines = ["Irmak ılık akıyor", "İnce ırmak kıyısı", "KIYISI ince"]
    with pytest.raises(ll.InputError, match=r"data\.lowercase=turkish"):
        trained(lines, lowercase=True)
    words = trained(lines, lowercase="turkish").vocabulary.words[2:]
    assert set(words) == {"ırmak", "ılık", "akıyor", "ince", "kıyısı"}
    assert trained(["In İzmir", "in izmir"], lowercase=True).vocabulary.words[2:] == ("in", "izmir")


@pytest.mark.filterwarnings("ignore:The probabilities")
def test_other_toolkits_files_are_split_at_ascii_spaces_only(tmp_path):
    (tmp_path / "a.arpa").write_text(ARPA, "utf-8")
    ll.load(tmp_path / "a.arpa").save(tmp_path / "a.npz")
    text = samples.write(tmp_path / "text", ["2\xa0500 herons"])
    for model in ll.load(tmp_path / "a.arpa"), ll.load(tmp_path / "a.npz"):
        assert model.score("2\xa0500 herons") == pytest.approx(-0.875)
        assert math.log10(model.evaluate(text).perplexity) == pytest.approx(0.875 / 3)
        assert model.tokenize("herons\xa0herons") == ["herons"] * 2

    listed = samples.write(tmp_path / "words", ["2\xa0500 7", "herons 8"])
    model = trained(["2\xa0500 herons"] * 3, vocabulary=listed)
    assert model.vocabulary.words[2:] == ("2\xa0500", "herons") and not model.evaluate(text).oovs
    counts = samples.write(tmp_path / "counts", ["2\xa0500\t1", "herons\t1", "</s>\t1"])
    data = ll.Data(train=counts, valid=text, format="counts")
    assert ll.train(ll.Config(data, ll.Features(1))).result.valid.oovs == 0


@pytest.mark.parametrize("tokenizer", ["whitespace", "words"])
def test_an_export_spells_each_word_as_the_text_most_often_did(tmp_path, tokenizer):
    decomposed = unicodedata.normalize("NFD", "café")
    lines = [
        f"{TYPED} café",
        f"{TYPED} café",
        f"{unicodedata.normalize('NFC', TYPED)} {decomposed}",
    ]
    trained(lines, tokenizer=tokenizer).save(tmp_path / "model.npz")
    model = ll.load(tmp_path / "model.npz")
    model.export_arpa(tmp_path / "a.arpa")
    assert unigrams(tmp_path / "a.arpa") == {TYPED, "café"}
    ll.load(tmp_path / "a.arpa").export_arpa(tmp_path / "b.arpa")
    assert unigrams(tmp_path / "b.arpa") == {TYPED, "café"}
    table = samples.write(tmp_path / "words", ["<unk> 1", f"{TYPED} 2", f"{decomposed} 3"])
    model.export_arpa(tmp_path / "c.arpa", symbols=table)
    assert unigrams(tmp_path / "c.arpa") == {TYPED, decomposed}
    theirs = pytest.importorskip("kenlm").Model(str(tmp_path / "a.arpa"))
    assert theirs.score(lines[0]) == pytest.approx(model.score(lines[0]), abs=1e-4)
