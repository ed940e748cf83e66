"""Each layout gives what its plain twin does, and is refused when it is read as plain text."""

import collections
import itertools
import json
import textwrap
import unicodedata

import pytest
import samples
from numpy.testing import assert_allclose

import loglin_jax as ll
from loglin_jax.formats import looks
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.lexicon import read_lexicon
from loglin_jax.text import mismatches, named_corpora, vocabulary
from loglin_jax.text.corpus import load_corpus
from loglin_jax.text.tokenizers import Tokenizer

LINES = ["we saw a heron", "she fed the café cat", "we fed it"]
WORDS = [(k, n, word) for k, line in enumerate(LINES) for n, word in enumerate(line.split(), 1)]


def treebank():
    for k, n, word in WORDS:
        if n == 1:
            yield f"\n# sent_id = {k}\n1-2\tjoined" + "\t_" * 8 + "\n"
        yield f"{n}\t{word}\t_\tX{n}" + "\t_" * 6 + "\n"
        if n == 2:
            yield "2.1\tunsaid" + "\t_" * 8 + "\n"


SAVED = {
    "kaldi": "".join(f"rec_{k} {line}\n" for k, line in enumerate(LINES)),
    "trn": "".join(f"{line} (rec_{k})\n" for k, line in enumerate(LINES)),
    "jsonl": "".join(json.dumps({"length": 2, "text": line}) + "\n" for line in LINES),
    "conllu": "".join(treebank()),
    "conll": "-DOCSTART- O\n" + "".join("\n" * (n == 1) + f"{w} NN O\n" for _, n, w in WORDS),
    "chat": "@Begin\n" + "".join(f"*CHI:\t{line}\n%com:\tpoints\n" for line in LINES) + "@End\n",
    "table": "item,sentence\n" + "".join(f"{k},{line}\n" for k, line in enumerate(LINES)),
}


def read(path, content, **layout):
    path.write_bytes(content.encode())
    sentences = Layout(**layout).sentences(str(path))
    return [unicodedata.normalize("NFC", " ".join(x.split())) for x in sentences if x.strip()]


@pytest.mark.parametrize("name", SAVED)
def test_a_layout_is_read_when_named_and_refused_when_not(tmp_path, name):
    messy = "\ufeff" + SAVED[name].replace("\n", "\r\n").replace("é", "e\u0301").strip()
    assert read(tmp_path / "file", messy, format=name) == LINES
    with pytest.raises(ll.InputError, match=f"--format={name};"):
        read(tmp_path / "file", SAVED[name])
    as_it_is = [" ".join(line.split()) for line in SAVED[name].splitlines() if line]
    assert read(tmp_path / "file", SAVED[name], format="text") == as_it_is
    if name != "kaldi":
        ending = {"table": "CSV", "chat": "cha"}.get(name, name)
        assert read(tmp_path / f"a.{ending}", SAVED[name]) == LINES


@pytest.mark.parametrize(
    "content, layout",
    [
        ('Stimuli, set 2\n\nSentence;item\n"we saw\na heron";1\n;\n{1};2\nSentence;item\n{2}', {}),
        ("sep=,\nid,words\n1,{0}\n2,{1},,\n3,{2}", {"column": "words"}),
        ("1\t{0}\n2\t{1}\n3\t{2}\t\n", {"column": "2"}),
        ("word\titem\n" + "".join(f"{word}\t{k}\n" for k, _, word in WORDS), {"group": "item"}),
        ("w,a,b\n" + "".join(f"{w},1,{k}\n" for k, _, w in WORDS), {"column": "w", "group": "a,b"}),
        ("we saw\na heron\n\n\nshe\nfed the café cat\n \n{2}", {"format": "paragraphs"}),
        ('a|{0}|x, y, z\nb|{1}|"x" y\nc|{2}|', {"column": "2"}),
        ("\titem\ttext\tnote\n0\t1\t{0}\t\n1\t1\t{1}\t\n2\t1\t{2}\tx", {}),
        (";; a comment\n{0} (a)\n{1} (b)\n{2} (c)", {"format": "trn"}),
    ],
    ids=range(9),
)
def test_tables_and_paragraphs_as_people_save_them(tmp_path, content, layout):
    assert read(tmp_path / "file.csv", content.format(*LINES), **layout) == LINES


@pytest.mark.parametrize(
    "name, content, layout, message",
    [
        ("a.csv", "we saw\nwe fed\n", {}, "no column text.*--format=text"),
        ("a.csv", "word,item\nwe,1\n", {}, "--group names its sentence"),
        ("a.csv", "item,text\n1,we, too\n", {}, "line 2 has more cells"),
        ("a.csv", 'item,text\n1,"we\n2,it\n', {}, "line 2: unexpected end"),
        ("a.csv", "word,item\na,1\nb,2\nc,1\n", {"group": "item"}, "line 4.*Sort the rows"),
        ("a.txt", "we saw\n", {"column": "text"}, "has no columns"),
        ("a.txt", "we saw\nwe fed\n", {"format": "kaldi"}, "line 2: we starts a second line"),
        ("a.txt", "we saw\n", {"format": "kalid"}, "Did you mean kaldi"),
        ("a.jsonl", '{"text": "a"}\n{"words": "a"}', {}, "line 2.*one of: words"),
        ("a.jsonl", '{"text": "\\ud800"}', {}, "line 1: an escape"),
        ("a.conllu", SAVED["conllu"].replace("\n\n", "\n"), {}, "blank line between sentences"),
        ("a.csv", "1,we saw\n2,we, too\n", {"column": "2"}, "line 2 has more cells"),
        ("a.tsv", 'item\ttext\n1\t"we\nsaw"\n', {}, "line 3 ends before the column text"),
        ("a.trn", "we { saw / fed it (a)", {}, "line 1 has a { without its }"),
    ],
    ids=range(14),
)
def test_what_does_not_fit_its_layout_is_refused(tmp_path, name, content, layout, message):
    with pytest.raises(ll.InputError, match=message):
        read(tmp_path / name, content, **layout)


def test_an_error_has_the_line_of_the_file(tmp_path):
    path = samples.write(tmp_path / "a.csv", ["Title", "text", "", "a", "a <s> b"])
    with pytest.raises(ll.InputError, match="line 5"):
        load_corpus(ll.Data(train=path))


@pytest.mark.parametrize(
    "content, layout, message",
    [
        ("item,text\n3,the sum\n3,Total\n", {}, "line 3 is a row of totals"),
        ("item,text\n3,the sum\nTotal,3\n", {}, "line 3 is a row of totals"),
        ("item,target\n1,we saw\n", {"column": "2"}, "has a header"),
        ("nr,satz\n1,we saw\n", {"column": "2"}, "has a header"),
        ("stimulus,note\nwe saw it,a b\nshe fed it,c\n", {"column": "1"}, "has a header"),
        ("item,type,word\n1,a,we\n1,a,saw\n1,b,we\n1,b,saw\n", {"group": "item"}, "type changes"),
        ("sentence,word\n1,we\n1,saw\n", {}, "Set --group"),
        ("item,condition,word\n1,a,we\n1,b,we\n", {"group": "item"}, "condition changes"),
        ("item,zone,word\n1,1,we\n1,2,saw\n1,1,we\n", {"group": "item"}, "zone starts again"),
        ("we saw it\nshe saw\nit saw she we\n", {"format": "kaldi"}, "start with words"),
    ],
)
def test_a_likely_slip_is_refused(tmp_path, content, layout, message):
    with pytest.raises(ll.InputError, match=message):
        read(tmp_path / "a.csv", content, **layout)


def test_words_may_stand_alone_and_the_last_may_be_sum(tmp_path):
    assert read(tmp_path / "a.csv", "item,word\n1,we\n2,sum\n", group="-") == ["we", "sum"]


def test_a_row_of_a_treebank_is_one_token(tmp_path):
    rows = [f"{k}\t{word}" + "\t_" * 8 for k, word in enumerate(["2 500", "herons", "_"], 1)]
    assert read(tmp_path / "a.conllu", "\n".join(rows)) == ["2▁500 herons _"]


def test_a_vocabulary_may_be_csv_and_must_share_a_word_with_the_text(tmp_path):
    def words(name, content):
        data = ll.Data(vocabulary=samples.write(tmp_path / name, content))
        return load_corpus(data, sentences={"train": LINES}).vocabulary.words[2:]

    assert words("a.csv", ["word,count", "we,2", '",",1']) == ("we", ",")
    with pytest.raises(ll.InputError, match="No word of"):
        words("a.json", ['{"we":0}'])


PROSE = (
    "A heron stood in the shallows all morning. Nobody on the bank saw it move, although the "
    "children watched for an hour and the old man with the rod for longer than that. When the "
    "ferry came round the bend it rose at last, slowly, and went off low over the reeds towards "
    "the mill. The children ran after it as far as the gate. Then it began to rain on them all."
)
OTHER_LAYOUTS = {
    "a blank line": textwrap.fill(PROSE, 50),
    "format=paragraphs": "\n\n".join([textwrap.fill(PROSE, 72)] * 2),
    "format=paragraphs;": "We saw a\nheron.\n\nShe fed\nthe cat.\n",
    "format=kaldi": "".join(f"anna_{x} {line}\n" for x, line in zip("abc", LINES, strict=True)),
    "format=kaldi;": "".join(f"utt{x} we saw it\n" for x in "abcde"),
    "on each line": "".join(f"010{k} {line}\n" for k, line in enumerate(LINES)),
    "an id": "".join(f"84-1215-000{k} {line}\n" for k, line in enumerate(LINES)),
    "format=table": "nr,satz\n" + "".join(f"{k},{line}\n" for k, line in enumerate(LINES)),
    "their tags": "\n".join("".join(f"{x} NN O\n" for x in line.split()) for line in LINES),
    "CHAT": "@Begin\n*MOT:\twe saw a heron .\n%com:\tpoints\n@End\n",
}
PLAIN = [
    LINES,
    samples.random_lines(1, 5),
    named_corpora.pydoc_lines("train")[:50],
    [x.replace(" ", "\t") for x in LINES[:2]],
    ["well, the text", "so, a word"],
    PROSE.replace(". ", ".\n").splitlines(),
    *(
        [f"{form.format(k)}{x}" for k, x in enumerate(PROSE.split(". ") * 3, 1)]
        for form in (
            "{}. ",
            "{} ",
            "{}.\t",
            "1:{} ",
            "({}) ",
            "19{:02} ",
            "{}\t",
            "[{}]\t",
            "\t",
            "Q{}. ",
        )
    ),
    [
        "The heron waits beside the weir",
        "And does not hear the rain;",
        "The ferry rounds the bend",
        "Of water, grey and clear.",
        "",
        "It lifts. The reeds are still",
        "Along the quiet drain,",
        "And past the ruined mill",
        "It settles down again.",
    ],
    [
        "the heron",
        "waits. nothing",
        "in the grey river moves but the light",
        "and the",
        "rain.",
        "it waits",
        "for us to go",
    ],
    [
        "Add salt",
        "Bake it",
        "Chop",
        "Dice it",
        "Eat",
        "Fry",
        "Grill",
        "Heat",
        "Ice",
        "Jam",
        "Knead",
    ],
    ["A heron was seen (1998)", "Two were seen (2004)"],
    ["WE SAW", "", "WE FED", "", "SHE SAW", "", "IT FED"],
]


@pytest.mark.parametrize("message", OTHER_LAYOUTS)
def test_text_that_only_passes_for_plain_is_refused(tmp_path, message):
    with pytest.raises(ll.InputError, match=message):
        read(tmp_path / "text", OTHER_LAYOUTS[message])


@pytest.mark.parametrize("lines", PLAIN, ids=range(len(PLAIN)))
def test_prose_verse_and_numbered_paragraphs_are_plain(tmp_path, lines):
    assert len(read(tmp_path / "text", "\n".join(lines))) == len(list(filter(None, lines)))


@pytest.mark.parametrize("name", ["ptb", "wikitext2", "pd98"])
def test_no_stretch_of_a_real_corpus_is_refused(corpora, name):
    lines = named_corpora.corpus_file(name, "valid.txt").read_text("utf-8").splitlines()
    for start, size in itertools.product(range(0, len(lines), 13), [3, looks.LINES]):
        first = [line.strip() for line in lines[start : start + size]]
        assert looks.of(first) is None, first
        mismatches.check_tokenizer(first, Tokenizer(), name)


def test_markers_may_be_glued_to_the_words(tmp_path):
    corpus = load_corpus(ll.Data(), sentences={"train": ["<s>we saw</s>"], "valid": ["we"]})
    assert corpus.vocabulary.words == ("</s>", "<unk>", "saw", "we")


def test_a_vocabulary_over_the_limit_is_refused_before_the_text_ends(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_VOCABULARY", 5)
    lines = (" ".join(f"{k}_{n}" for n in range(1000)) for k in range(1000))
    with pytest.raises(ll.InputError, match="the limit is 5"):
        load_corpus(ll.Data(), sentences={"train": lines})
    assert len(list(lines)) > 800


@pytest.fixture
def counted(tmp_path):
    """A text, and its counts up to order 3 as SRILM writes them."""
    lines, counts = samples.random_lines(1, 60), collections.Counter()
    for words in (["<s>", *line.split(), "</s>"] for line in lines):
        counts.update(
            " ".join(words[k : k + n]) for n in (1, 2, 3) for k in range(len(words) - n + 1)
        )
    samples.write(tmp_path / "counts", [f"{ngram}\t{count}" for ngram, count in counts.items()])
    valid = samples.write(tmp_path / "valid", samples.random_lines(2))
    return ll.Config(ll.Data(train=samples.write(tmp_path / "text", lines), valid=valid))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"features.order": 2, "data.min_count": 20, "baseline.name": "kneser_ney"},
        {"features.templates.ngram2.min_count": 4},
    ],
)
def test_counts_give_the_model_of_their_text(counted, tmp_path, changes):
    config = counted.replace(changes)
    from_text = ll.train(config)
    from_counts = ll.train(
        config.replace({"data.train": tmp_path / "counts", "data.format": "counts"})
    )
    assert_allclose(from_counts.model.weights, from_text.model.weights, atol=1e-9)
    for name in "objective", "train_tokens", "train_perplexity", "mean_active", "indistinct_share":
        assert getattr(from_counts.result, name) == pytest.approx(getattr(from_text.result, name))


def test_counts_that_cannot_give_it_are_refused(counted, tmp_path):
    path = tmp_path / "counts"
    config = counted.replace({"data.train": path, "data.format": "counts"})
    for changes, message in [
        ({"features.order": 4}, "up to order 3"),
        ({"softmax.classes": 2}, "only flat n-grams"),
        ({"data.valid": ()}, "data.valid"),
    ]:
        with pytest.raises(ll.InputError, match=message):
            ll.train(config.replace(changes))
    with pytest.raises(ll.InputError, match=r"data\.format=counts"):
        load_corpus(ll.Data(train=path))
    samples.write(
        path, [line for line in path.read_text().splitlines() if not line.endswith("\t1")]
    )
    with pytest.raises(ll.InputError, match="no cutoffs"):
        ll.train(config)


def test_a_lexicons_counts_and_ids_are_never_tags(tmp_path):
    def tags(content, *columns, name="lexicon"):
        (tmp_path / name).write_text(content, "utf-8")
        return read_lexicon(str(tmp_path / name), "utf-8", str, columns)

    assert tags("01\tcat\t7\n1\t01\t2\n") == {"cat": ("01",), "01": ("1",)}
    assert tags("cat\t12\n") == {"cat": ("12",)}
    for content, columns in ("cat,noun,7\n", "12"), ("9,,cat,noun\n", "34"):
        with pytest.raises(ll.InputError, match=r"data\.lexicon_columns"):
            tags(content)
        assert tags(content, *columns) == {"cat": ("noun",)}
    for content in "word,count\ncat,7\n", "word,lemma,pos\n", "a,x,4e-5,y\nb,x,2,y\nc,x\n":
        with pytest.raises(ll.InputError, match=r"data\.lexicon_columns"):
            tags(content)
    assert tags("Title\nn,POS,Word\n4,noun,cat\n", "word", "pos") == {"cat": ("noun",)}
    assert tags(SAVED["conllu"], name="a.conllu")["fed"] == ("X2",)
    assert tags('{"word": "cat", "tag": ["a", "b"]}', name="a.jsonl") == {"cat": ("a", "b")}
