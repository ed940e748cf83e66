import pytest

import loglin_jax as ll
from loglin_jax.text.lexicon import read_lexicon

TAGS = {"Oslo": ("noun", "place"), "word": ("noun",), ",": ("mark",), '"': ("mark",)}
TSV = 'word\tnoun\nOslo\tplace\nOslo\tnoun\n,\tmark\n"\tmark\n'
CSV = 'word,noun\nOslo,place,noun\n",",mark\n"""",mark\n'


def read(tmp_path, content):
    (tmp_path / "lexicon").write_bytes(content.encode())
    return read_lexicon(tmp_path / "lexicon", "utf-8-sig", lowercase=False)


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
        "tag,word\nnoun,word\nplace,noun,Oslo\n" + 'mark,","\nmark,""""\n',
        "词表\n词性\t词语\n"
        + "".join("\t".join(row.split()[::-1]) + "\n" for row in TSV.splitlines()),
        ",POS,Word\n0,noun,word\n1,place|noun,Oslo\n" + '2,mark,","\n3,mark,""""\n',
    ],
    ids=range(15),
)
def test_a_lexicon_reads_the_same_however_it_was_saved(tmp_path, content):
    found = read(tmp_path, content)
    assert found == TAGS


def test_a_first_row_that_is_no_header_is_kept(tmp_path):
    assert read(tmp_path, "name;noun,verb\n") == {"name": ("noun", "verb")}
    assert read(tmp_path, "Stagg;name\n") == {"Stagg": ("name",)}


@pytest.mark.parametrize("content, message", [("a\nb\n", "no tags"), (TSV + "lost\n", "line 6")])
def test_a_bad_lexicon_is_named(tmp_path, content, message):
    with pytest.raises(ll.InputError, match=message):
        read(tmp_path, content)
