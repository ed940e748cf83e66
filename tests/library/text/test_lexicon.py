import pytest

import loglin_jax as ll
from loglin_jax.formats.lexicon import read_lexicon

TAGS = {"Oslo": ("noun", "place"), "word": ("noun",), ",": ("mark",), '"': ("mark",)}
TSV = 'word\tnoun\nOslo\tplace\nOslo\tnoun\n,\tmark\n"\tmark\n'
CSV = 'word,noun\nOslo,place,noun\n",",mark\n"""",mark\n'


def read(tmp_path, content):
    (tmp_path / "lexicon").write_bytes(content.encode())
    return read_lexicon(tmp_path / "lexicon", "utf-8-sig", str)


@pytest.mark.parametrize(
    "content",
    [
        TSV,
        "\ufeff" + TSV.replace("\n", " \r\n\r\n"),
        "word\ttag\n" + TSV,
        "My lexicon\n\nWord\tTags\n" + TSV,
        TSV.replace("\t", ";"),
        TSV.replace("\t", " "),
        TSV.replace("place\nOslo\t", "place "),
        TSV.replace("place\nOslo\t", "place,"),
        CSV,
        "Lexicon, version 2\nheadword,POS\n" + CSV,
        ",word,tag\n" + "".join(f"{n},{row}\n" for n, row in enumerate(CSV.splitlines())),
        "Places of Norway,,\n,,\nword,tag,tag\n" + CSV,
        '"","word","tag"\n' + "".join(f'"{n}",{row}\n' for n, row in enumerate(CSV.split(), 1)),
        "POS tags for English words\nword tag\n" + TSV.replace("\t", " "),
        "Tags, words\nword,tag\n" + CSV,
    ],
    ids=range(15),
)
def test_a_lexicon_reads_the_same_however_it_was_saved(tmp_path, content):
    found = read(tmp_path, content)
    assert found == TAGS


def test_a_first_row_that_is_no_header_is_kept(tmp_path):
    assert read(tmp_path, "name;noun,verb\n") == {"name": ("noun", "verb")}
    for word, tag in [("stage", "word"), ("class", "name"), ("type", "formal"), ("人类", "词")]:
        assert read(tmp_path, f"{word},{tag}\n") == {word: (tag,)}


@pytest.mark.parametrize(
    "content, line",
    [
        ("tag,word\nnoun,dog\n", 1),
        ("词表\n\n词性\t词语\n名词\t狗\n", 3),
        ("pos,form,lemma\nNNS,dogs,dog\n", 1),
        ("id,word,tag\n7,dog,noun\n", 1),
        ("tag;word\nnoun,verb;run\nnoun,verb;name\nnoun,verb;place\n", 1),
        ('"","Category","Words"\n"1","animal","dog","cat"\n', 1),
        ("Part of speech,Word\nnoun,dog\n", 1),
        ("pos_tag,tag2,word_form\nnoun,verb,run\n", 1),
    ],
    ids=range(8),
)
def test_a_header_with_the_words_in_a_later_column_is_refused(tmp_path, content, line):
    with pytest.raises(ll.InputError, match=f"line {line}: .*first column"):
        read(tmp_path, content)


def test_a_header_clears_an_entry_that_looks_like_one(tmp_path):
    assert read(tmp_path, "word,tag\ntype,word\n") == {"type": ("word",)}


@pytest.mark.parametrize(
    "content, message",
    [
        ("a\nb\n", "no tags"),
        (TSV + "lost\n", "line 6"),
        ("0\ta\t4\n\tb\t2\n11\tc\t2\n", "line 2 is not a path"),
    ],
)
def test_a_bad_lexicon_is_named(tmp_path, content, message):
    with pytest.raises(ll.InputError, match=message):
        read(tmp_path, content)
