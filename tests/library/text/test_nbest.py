"""N-best lists and references as people save them."""

import json

import pytest

import loglin_jax as ll
from loglin_jax.formats.nbest import read_nbest

pytestmark = pytest.mark.filterwarnings("ignore:(These columns|.*skipped as a title)")
ROWS = [("u1", "café, w1", -1.5), ("u2", "", -2.0), ("u1", '"a" b', 3.0), ("u1", "café, w1", -1.5)]
TSV = "".join(f"{u}\t{text}\t{x}\n" for u, text, x in ROWS)
QUOTED = "".join(f'{u},"{text.replace(chr(34), chr(34) * 2)}",{x}\n' for u, text, x in ROWS)


@pytest.mark.parametrize(
    "saved",
    [
        TSV,
        "\ufeff"
        + TSV.replace("\n", "\r\n\r\n").replace("é", "e\u0301").replace(" ", "\xa0 ").strip(),
        "First pass\n\nUtterance\tText\tacoustic\n" + TSV + "\t\t\n",
        TSV.replace("\n", "\t\t\n"),
        "First pass\n\n" + TSV,
        "Hypotheses\t\t\n" + TSV,
        "N-best list, run 3.1\n" + QUOTED,
        "score\thyp\tutt_id\n" + "".join(f"{x}\t{text}\t{u}\n" for u, text, x in ROWS),
        "\tid\ttext\tam\n" + "".join(f"{k}\t{row}\n" for k, row in enumerate(TSV.splitlines())),
        QUOTED,
        "id\ttext\tam\n" + TSV.replace("u2", "id\ttext\tam\nu2"),
        "segment\twords\tam\trank\tRemarks\n" + TSV.replace("\n", "\t9\tsee 2nd pass\n"),
        "\n".join(json.dumps({"utt": u, "hyp": t, "ref": "w1", "am": x}) for u, t, x in ROWS),
        "utterance;text;am\n" + QUOTED.replace(',"', ';"').replace('",', '";'),
        "\n".join(json.dumps({"am": x, "text": text, "utterance": u}) for u, text, x in ROWS),
    ],
)
def test_lists_as_people_save_them(saved, tmp_path):
    (tmp_path / "list").write_bytes(saved.encode())
    assert [(u, text, *x.values()) for u, text, x, _ in read_nbest(tmp_path / "list")[0]] == ROWS


@pytest.mark.parametrize(
    "saved, message",
    [
        ("", "is empty"),
        ("u1 a b -1\n", "has no tabs"),
        ("u1\ta\t-1,5\n", r"line 1: score1 is '-1,5'"),
        ("u1\ta\t1\nu1\tb\n", "line 2 has other scores"),
        ("u1\ta\thigh\nu1\tb\tlow\n", "score1 is 'high'"),
        ("id,text,am\nu1,a,n/a\n", "am is 'n/a'"),
        ("utterance,acoustic\nu1,-1.2\n", "no column for the text"),
        ("u1,-1.2\nu1,-1.4\n", "numbers for hypotheses"),
        ("u1\ta\t1\nTotal\t\t1\n", "line 2 is a row of totals"),
        ("0 ||| a ||| x= 1 ||| 1\n", "--format=moses"),
        ("u1-1\ta\nu1-2\tb\nu2-1\tc\n", "Take Kaldi's -1 and -2 off"),
        ("u1\ta\tnan\n", "not a finite number"),
        ("u1\ta\nu1\tb\nu2 c\n", "line 3 has one cell"),
        ("u1 a\nu1\tb\nu2\tc\n", "line 1 has one cell"),
        ("id,text\nu1,a, b\n", "more cells than the header"),
        ('{"id": 1, "key": "u1", "text": "a"}', "id or key may be the utterance"),
        ('[\n  {\n    "utterance": "u1"', "line 1 is not a JSON object"),
        ('{"utterance": "u1"}\n', "lacks an utterance or a text"),
        ('{"utterance": "u1", "text": "a"}\n{"utt\n', "line 2 is not a JSON object"),
    ],
)
def test_bad_lists_are_refused(saved, message, tmp_path):
    (tmp_path / "list").write_text(saved)
    with pytest.raises(ll.InputError, match=message):
        read_nbest(tmp_path / "list")


@pytest.mark.parametrize("saved", ["u1\ta, b\nu2\t\n", "u1 a, b\nu2\n", 'id,text\nu1,"a, b"\nu2,'])
def test_references_in_any_layout(saved, tmp_path):
    (tmp_path / "references").write_text(saved)
    assert ll.read_references(tmp_path / "references") == {"u1": "a, b", "u2": ""}


def test_the_lists_of_moses_and_espnet_and_nested_json(tmp_path):
    saved = {
        "a.nbest": "7 ||| w1 ||| LM0= -9 TM0= 1 2 ||| -1.5\n7 |||  ||| LM0= -1 TM0= 0 0 ||| -2\n",
        "a.json": '{"7": {"a": {"text": "w1", "score": -1.5},\n"b": {"text": "", "score": -2},'
        '"ref": "w2"}}',
        "b.json": '{"7": [{"text": "w1", "score": -1.5}, {"text": "", "score": -2}]}',
        "c.json": '[{"id": 7, "text": "w1", "score": -1.5}, {"id": 7, "text": "", "score": -2}]',
        "d.json": '{"id": 7, "text": "w1", "score": -1.5}\n{"id": 7, "text": "", "score": -2}',
        "e/1best_recog/text": "7 w1\n",
        "e/1best_recog/score": "7 tensor(-1.5, device='cuda:0')\n",
        "e/2best_recog/text": "7\n",
        "e/2best_recog/score": "7 -2\n",
        "a.trn": "w2 (7)\n",
    }
    for name, text in saved.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in "a.nbest", "a.json", "b.json", "c.json", "d.json", "e":
        assert [row[:3] for row in read_nbest(tmp_path / name).hypotheses] == [
            ("7", "w1", {"score": -1.5}),
            ("7", "", {"score": -2}),
        ]
    assert [ll.read_references(tmp_path / name) for name in ("a.json", "a.trn")] == [
        {"7": "w2"}
    ] * 2


def test_one_file_may_hold_both_hypotheses_and_references(tmp_path):
    (tmp_path / "both").write_text('{"id": "u1", "ref": "a", "hyp": "b"}')
    assert ll.read_references(tmp_path / "both") == {"u1": "a"}
