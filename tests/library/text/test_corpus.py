import bz2
import gzip
import lzma
import unicodedata
import zipfile

import pytest

import loglin_jax as ll
from loglin_jax.text import named_corpora, numbering
from loglin_jax.text.corpus import load_corpus
from loglin_jax.text.tokenizers import Tokenizer

CLEAN = "the café a_b a/b\n北京 50% * <unk>\nthe end\n"


def read(tmp_path, content, name="text", **settings):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    corpus = load_corpus(ll.Data(train=path, **settings), sentences={"valid": ["the"]})
    return " ".join(corpus.vocabulary.words[i] for i in corpus.train.ids), corpus


@pytest.mark.parametrize(
    "content, settings",
    [
        ("\ufeff" + CLEAN.replace("the end", "\ufeffthe end"), {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.strip(), {}),
        (CLEAN.replace("\n", " \n\n\t\n"), {}),
        (CLEAN.replace(" ", "\t \u00a0\u3000"), {}),
        (unicodedata.normalize("NFD", CLEAN), {}),
        ("".join(f"<s> {line} </s>\n" for line in CLEAN.splitlines()), {}),
        (CLEAN.upper(), {"lowercase": True}),
        (CLEAN.encode("gbk"), {"encoding": "gbk"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "text.gz"}),
        (bz2.compress(CLEAN.encode()), {"name": "text.bz2"}),
        (lzma.compress(CLEAN.encode()), {"name": "text.xz"}),
    ],
    ids=range(14),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content, settings):
    text, corpus = read(tmp_path, content, **settings)
    assert text == CLEAN.replace("\n", " </s> ").strip()
    assert corpus.checksums == read(tmp_path, CLEAN)[1].checksums


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        (CLEAN.encode("gbk"), "text is binary.*data.encoding"),
        (CLEAN.encode("utf-16"), "data.encoding"),
        ("plain".encode("utf-16-le"), "data.encoding"),
        ("a b\n\na </s> <s> b\n", "line 3"),
        ("\n\\data\\\nngram 1=3\n", "ARPA"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read"),
    ],
    ids=range(8),
)
def test_unusable_files_are_named(tmp_path, content, message):
    with pytest.raises(ll.InputError, match=message):
        read(tmp_path, content)


def test_a_model_given_as_text_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.npz", "w") as archive:
        archive.writestr("weights", "")
    with pytest.raises(ll.InputError, match="is a model"):
        load_corpus(ll.Data(train=tmp_path / "model.npz"))


def test_a_long_line_is_cut_between_words(tmp_path):
    line = " ".join(f"w{number % 1000}" for number in range(numbering._PIECE))
    assert read(tmp_path, f"<s> {line} </s> \n")[0] == f"{line} </s>"


def test_min_count_and_word_lists_fix_the_vocabulary(tmp_path):
    assert read(tmp_path, "b a c b a b", min_count=2)[0] == "b a <unk> b a b </s>"
    (tmp_path / "list").write_text("\ufeffz 12\r\n\r\n<s>\r\nc\t3\r\n", "utf-8")
    corpus = read(tmp_path, "b c", vocabulary=tmp_path / "list")[1]
    assert corpus.vocabulary.words == ("</s>", "<unk>", "c", "z")


def test_validation_text_gives_no_words_to_the_vocabulary(tmp_path):
    (tmp_path / "text").write_text("a b\n" * 9 + "c d\n")
    corpus = load_corpus(ll.Data(name="pydoc", train=tmp_path / "text"))
    assert corpus.vocabulary.words == ("</s>", "<unk>", "a", "b")
    assert (len(corpus.train), list(corpus.valid.unknown), corpus.test) == (27, [1, 1, 0], None)


@pytest.mark.parametrize(
    "name, line, expected",
    [
        ("words", "Don't pay $3.50, <unk>! नमस्ते", "Don't pay $ 3.50 , <unk> ! नमस्ते"),
        ("characters", "我爱 <unk>ab", "我 爱 <unk> a b"),
        ("chinese", "我爱北京<unk>。", "我 爱 北京 <unk> 。"),
    ],
)
def test_tokenizers(name, line, expected):
    assert Tokenizer(name)(line) == expected.split()


def test_no_pydoc_paragraph_is_in_two_splits():
    lines = [line for split in named_corpora.SPLITS for line in named_corpora.pydoc_lines(split)]
    assert len(lines) == len(set(lines)) > 1000


@pytest.mark.parametrize("line, kept", [("a a b", ("a",)), ("a a b <unk>", ("a", "b"))])
def test_rare_words_are_kept_if_the_text_has_its_own_unknown_words(line, kept):
    corpus = load_corpus(ll.Data(min_count=0), sentences={"train": [line], "valid": ["a <unk>"]})
    assert corpus.vocabulary.words[2:] == kept
