"""Folders, spreadsheets, dictionaries and other toolkits' files, as a user gives them."""

import json
import math
import shutil
import sys
from pathlib import Path

import openpyxl
import pytest
import samples
from numpy.testing import assert_array_equal

import loglin_jax as ll
from loglin_jax import experiments
from loglin_jax.formats.layouts import Layout
from loglin_jax.text.corpus import load_corpus
from loglin_jax.text.tokenizers import Tokenizer

PLAIN = ["the boat left early", "the boat came back", "the bus left late", "the bus came early"]


def save(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, "utf-8")


def sentences(path, **layout):
    return [x.strip() for _, lines in Layout(**layout).sources(path) for x in lines if x.strip()]


@pytest.fixture
def model(tmp_path):
    found = ll.train(ll.Config(), train=PLAIN, valid=PLAIN[:1]).model
    found.save(tmp_path / "model.npz")
    return found


def test_a_folder_or_a_pattern_is_its_files_in_sorted_order(tmp_path):
    root = tmp_path / "texts [1]"
    files = {"b/c.txt": "three", "a.txt": "one\ntwo", "d.csv": "text\nfour", "e.txt": "\n"}
    litter = {
        ".DS_Store": "\0",
        ".git/x": "no",
        "a.txt~": "one",
        "runs/.loglin.json": "{}",
        "runs/x.txt": "no",
    }
    save(root, files | litter)
    assert sentences(root) == ["one", "two", "three", "four"]
    assert sentences(root / "*.txt") == ["one", "two"]
    corpora = (
        load_corpus(ll.Data(train=x, valid=root / "b", weights=weights, rules=2))
        for x, weights in [([root], [2]), ([root / k for k in sorted(files)[:3]], [2, 2, 2])]
    )
    first, second = (corpus.train for corpus in corpora)
    for name in "ids", "depth", "weights":
        assert_array_equal(getattr(first, name), getattr(second, name))
    for path, message in ("*.text", "no files"), ("runs", "holds a run"), ("e*", "is empty"):
        with pytest.raises(ll.InputError, match=message):
            load_corpus(ll.Data(train=root / path))


@pytest.mark.parametrize("path", ["texts", "texts/*.txt"])
def test_a_run_of_a_folder_is_scored_protected_and_found_after_a_move(loglin, tmp_path, path):
    lines = samples.random_lines(1, 40)
    save(tmp_path / "old/texts", {f"{k:02}.txt": line for k, line in enumerate([*lines, ""])})
    assert (
        loglin("train", "--config=ngram", f"--config.data.train=old/{path}", "--workdir=old/run")[0]
        == 0
    )
    shutil.move("old", "new")
    assert experiments.reproduce("new/run", "again").matches
    score = "score", "--model=new/run/model.npz", f"--text=new/{path}"
    rows = list(map(json.loads, loglin(*score, "--json")[1].splitlines()))
    assert [(row["file"][-6:], row["text"]) for row in rows][7] == ("07.txt", f"{lines[7]} </s>")
    assert "is an input" in loglin(*score, "--output=new/texts/03.txt")[2]
    save(tmp_path, {"new/texts/41.txt": "w1"})
    assert "same name and content" in loglin("reproduce", "new/run", "--workdir=other")[2]


def test_a_short_file_may_be_in_two_folders_by_chance(tmp_path):
    for name, seed in ("train", 1), ("valid", 2):
        lines = [f"{name} {line}" for line in samples.random_lines(seed)] + ["thank you"]
        save(tmp_path / name, {f"{k}.txt": line for k, line in enumerate(lines)})
    assert load_corpus(ll.Data(train=tmp_path / "train", valid=tmp_path / "valid")).valid
    with pytest.raises(ll.InputError, match="train too"):
        load_corpus(ll.Data(train=tmp_path, valid=tmp_path / "valid"))


def test_each_text_may_have_its_own_layout(tmp_path):
    save(tmp_path, {"a": "id,said\n1,a b\n2,b c", "b": "a c\na b", "c": "u_1 b b"})
    paths = {"train": tmp_path / "a", "valid": tmp_path / "b", "test": tmp_path / "c"}
    layout = {"format": "table", "column": "said"}
    corpus = load_corpus(ll.Data(**paths, **layout, valid_format="text", test_format="kaldi"))
    assert [len(x) for x in (corpus.train, corpus.valid, corpus.test)] == [6, 6, 3]
    with pytest.raises(ll.InputError, match=r"data\.valid_format=text"):
        load_corpus(ll.Data(**paths, **layout))


@pytest.mark.parametrize(
    "written, said",
    [
        (
            "&-uh <the boat> [/] the boat (.) left [=! whispers] . \x151_20\x15",
            "the boat the boat left .",
        ),
        ("+< (be)cause b@l is gonna [: going to]\n\t0be xxx +...", "because b is gonna <unk> ."),
        (
            "no: ‡ ice+cream, &=laughs Mickey_Mouse@s:eng (1.5) +/?",
            "no , ice+cream , Mickey_Mouse ?",
        ),
    ],
)
def test_a_chat_transcript_gives_what_was_said(tmp_path, written, said):
    text = f"@UTF8\n@Begin\n*MOT:\t0 .\n*CHI:\t{written}\n%mor:\tn|x\n\tn|y\n@End\n"
    save(tmp_path, {"a.cha": text, "cut.cha": text[:-12]})
    assert sentences(tmp_path / "a.cha") == [said]
    with pytest.raises(ll.InputError, match="cut short"):
        sentences(tmp_path / "cut.cha")


def test_conll_files_with_other_columns(tmp_path):
    numbered = "# text = a # c\n1-2\ta#\t_\n1\ta\tX\n2\t#\tX\n3\t10 000\tX\n"
    save(
        tmp_path,
        {"a.conll": numbered, "b.conll": "# Sentence 1\n# # O\n#a X O\n", "c.conll": "a X O\nb X"},
    )
    assert sentences(tmp_path / "a.conll", column="2") == ["a # 10▁000"]
    assert sentences(tmp_path / "b.conll") == ["# #a"]
    for name, message in ("a", "has ids. Set --column"), ("c", "line 2 has 2 columns"):
        with pytest.raises(ll.InputError, match=message):
            sentences(tmp_path / f"{name}.conll")


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_spreadsheet_is_read_wherever_a_table_is(tmp_path, model, monkeypatch):
    rows = [["Pilot list"], [], ["item", "sentence"], [1, 'the "boat", left'], [2, "the\nbus"]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Made in May"]], list=rows)
    found = [(x.line, x.text, x.fields) for x in Layout().records(str(path))]
    assert found == [(4, 'the "boat", left', {"item": "1"}), (5, "the bus", {"item": "2"})]
    nbest = workbook(tmp_path / "n.xlsx", a=[["id", "text", "am"], [7, "the bus", -1.5]])
    assert model.score_nbest(nbest).hypotheses[0][:3] == ("7", "the bus", {"am": -1.5})
    words = workbook(tmp_path / "w.xlsx", a=[["word", "tag"], ["bus", 3], ["a,b", 4]])
    corpus = load_corpus(ll.Data(vocabulary=str(words), lexicon=str(words), train=path))
    assert {*corpus.vocabulary.words[2:]} == {*corpus.lexicon} == {"bus", "a,b"}
    cases = workbook(tmp_path / "c.xlsx", a=[["y"], *[[k % 4 == 0] for k in range(40)]])
    fitted = ll.train(
        experiments.load_config(
            "table", {"data.train": cases, "table.output": "y", "table.features": "y"}
        )
    )
    assert abs(fitted.model.weights).max() == pytest.approx(math.log(3), abs=1e-3)

    with pytest.raises(ll.InputError, match="sheets one, two, and each"):
        sentences(workbook(tmp_path / "b.xlsx", one=rows, two=rows))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ll.InputError, match="whole"):
        sentences(path)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ll.InputError, match="pip install python_calamine"):
        sentences(path)


def test_a_target_is_scored_after_its_context(loglin, model, tmp_path):
    save(tmp_path, {"a.csv": "item,context,word\n1,the boat,left\n2,,the bus"})
    score = "score", "--model=model.npz", "--text=a.csv", "--column=word", "--json"
    first, second = map(json.loads, loglin(*score, "--context=context")[1].splitlines())
    assert first["surprisal_bits"] == pytest.approx(2.265, abs=0.002) and first["tokens"] == 1
    assert second["log10_prob"] == pytest.approx(model.score("the bus", eos=False))
    assert "It has: item, context" in loglin(*score, "--context=before")[2]


def test_a_cell_may_be_very_long(tmp_path):
    save(tmp_path, {"a.csv": f'id,text\n1,"{"a, b " * 50_000}"'})
    assert len(sentences(tmp_path / "a.csv")[0].split()) == 100_000


@pytest.mark.parametrize(
    "saved, unknown",
    [
        ("<UNK> SPN\nboat B OW1 T\nthe DH AH0\nthe DH IY0\n", "<UNK>"),
        (
            ";;; # A dictionary of ours\nboat  B OW1 T\nthe  DH AH0\nthe(2)  DH IY0 # rare form\n",
            "<unk>",
        ),
        ("## With probabilities\nboat\t1.0\tb oʊ t\nthe\t0.9\tð ə\n", "<unk>"),
    ],
)
def test_a_pronouncing_dictionary_is_a_vocabulary(tmp_path, saved, unknown):
    save(tmp_path, {"words": saved, "text": "\n".join(PLAIN)})
    found = load_corpus(ll.Data(train=tmp_path / "text", vocabulary=str(tmp_path / "words")))
    assert (
        found.vocabulary.words[2:] == ("the", "boat") and found.vocabulary.unknown_symbol == unknown
    )
    with pytest.raises(ll.InputError, match="several words"):
        load_corpus(ll.Data(train=tmp_path / "text", vocabulary=str(tmp_path / "text")))


HEARD = [("the boat left early", "the goat left early"), ("a boat left", "a boat left left")]
EACH = [(u, rank, text) for u, pair in enumerate(HEARD, 1) for rank, text in enumerate(pair, 1)]
VOSK = [
    {"alternatives": [{"confidence": 9 - k, "result": [], "text": x} for k, x in enumerate(pair)]}
    for pair in HEARD
]
LISTS = {
    "kaldi/text": "".join(f"u{u}-{rank} {text}\n" for u, rank, text in EACH),
    "kaldi/ac_cost": "".join(f"u{u}-{rank} {100 * rank}\n" for u, rank, _ in reversed(EACH)),
    "kaldi/lm_cost": "".join(f"u{u}-{rank} 3\n" for u, rank, _ in EACH),
    "vosk.jsonl": "\n".join(map(json.dumps, VOSK)),
    "vosk.txt": "\n".join(json.dumps(x, indent=2) for x in [{"partial": "the"}, *VOSK]),
    "marian.nbest": "".join(
        f"{u - 1} ||| {x} ||| 0-0 1-1 ||| F0= -1 ||| -{k}00\n" for u, k, x in EACH
    ),
    "moses.nbest": "".join(f"{u - 1} ||| {x} ||| LM0= -1 ||| -{k}00 ||| 0-0\n" for u, k, x in EACH),
    "plain": "The boat left early\na boat left\n\n",
    "speakers.trn": "the boat left early\t(anna-u1)\na boat left\t(ben-x-u2)\n",
    "sclite.trn": "THE BOAT LEFT { EARLY / SOON } (U1)\n(A) BOAT LEFT { NOW / @ } (U2)\n",
}


@pytest.mark.parametrize(
    "nbest, references",
    [
        ("kaldi", "speakers.trn"),
        ("kaldi", "sclite.trn"),
        ("vosk.jsonl", "plain"),
        ("vosk.txt", "speakers.trn"),
        ("marian.nbest", "plain"),
        ("moses.nbest", "plain"),
    ],
)
def test_other_toolkits_lists_and_references(loglin, model, tmp_path, nbest, references):
    save(tmp_path, LISTS)
    rescore = "rescore", "--model=model.npz", f"--nbest={nbest}", "--lm_weight=0", "--json"
    status, output, errors = loglin(*rescore, f"--references={references}")
    assert status == 0 and not errors
    rates = json.loads(output)["word_error_rate"]
    assert (rates["before"], rates["after"], rates["words"]) == (0, 0, 7)


@pytest.mark.parametrize(
    "damage, nbest, references, message",
    [
        ({"kaldi/lm_cost": "u1-1 3"}, "kaldi", "sclite.trn", "differ in utterances"),
        (
            {"kaldi/old/text": "u1-1 a", "kaldi/old/acwt": "u1-1 3"},
            "kaldi",
            "sclite.trn",
            "output of earlier jobs",
        ),
        ({"a.trn": "a (x-u1)\nb (y-u1)\nc (u2)"}, "kaldi", "a.trn", "matches two references"),
        ({"plain": "a boat left"}, "moses.nbest", "plain", "1 references do not fit the 2"),
        ({"plain": "COVID-19 a b\nA4_x b c"}, "moses.nbest", "plain", "may start with ids"),
        ({"kaldi/text": "u1-1 12 4\nu1-2 3\nu2-1 7\nu2-2 7"}, "kaldi", "sclite.trn", "int2sym"),
        ({"cut.nbest": "0 ||| a ||| 0-0 ||| F0= -1"}, "cut.nbest", "plain", "Mend it"),
    ],
)
def test_lists_that_are_damaged_or_ambiguous(
    loglin, model, tmp_path, damage, nbest, references, message
):
    save(tmp_path, LISTS | damage)
    found = loglin("rescore", "--model=model.npz", f"--nbest={nbest}", f"--references={references}")
    assert found[0] == 2 and message in found[2]


def test_pieces_of_bytes_are_joined_into_characters():
    pieces = ["▁a", "▁", "<0xE8>", "<0x88>", "<0xB9>", "s", "<0xE8>"]
    assert Tokenizer("sentencepiece", sentencepiece=b"any").join(pieces) == "a 船s\ufffd"


@pytest.mark.parametrize("depth", [600, 10_000])
def test_input_past_a_limit_gets_no_traceback(loglin, model, depth):
    assert "at most" in loglin("generate", "--model=model.npz", "--count=10000000000")[2]
    samples.write(Path("text"), PLAIN)
    train = "train", "--config=ngram", "--config.data.train=text", "--workdir=run"
    loglin(*train)
    nested = '{"a": ' * depth + "1" + "}" * depth
    Path("run/config.json").write_text(f'{{"reg": {{"args": {nested}}}}}')
    for command in (
        train,
        ("train", "--config=run/config.json", "--workdir=b"),
        ("report", "--workdir=run"),
    ):
        assert loglin(*command)[0] == 2


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    rows = [["context", "text"], ["the boat", "left"], [None, "came"]]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", list=rows))
    book["list"].merge_cells("A2:A3")
    book.save(path)
    assert [x.fields["context"] for x in Layout().records(str(path))] == ["the boat"] * 2
