"""Texts, lexicons, word lists, n-best lists and references all read a table in the same way."""

import pytest

import loglin_jax as ll
from loglin_jax.formats import tables
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.lexicon import read_lexicon
from loglin_jax.formats.nbest import read_nbest
from loglin_jax.formats.word_lists import read_word_list


def sentences(path, **layout):
    return [record.text for record in Layout(**layout).records(path)]


# Each reader has a header, two rows, and what it should give for them.
READERS = {
    "text": (sentences, ["item,text", '1,"so, we saw"', "2,it"], ["so, we saw", "it"]),
    "lexicon": (
        lambda path: read_lexicon(path, "utf-8", str),
        ["word,tag", '",",mark', "it,pronoun"],
        {",": ("mark",), "it": ("pronoun",)},
    ),
    "word list": (
        lambda path: read_word_list(path, Layout()).words,
        ["word,count", '",",7', "it,3"],
        [",", "it"],
    ),
    "n-best list": (
        lambda path: [row[:3] for row in read_nbest(path).hypotheses],
        ["id,text,am", 'u1,"so, we saw",-1', "u1,it,-2"],
        [("u1", "so, we saw", {"am": -1}), ("u1", "it", {"am": -2})],
    ),
    "references": (
        ll.read_references,
        ["id,text", 'u1,"so, we saw"', "u2,it"],
        {"u1": "so, we saw", "u2": "it"},
    ),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "saved",
    ["{0}\n{1}\n{2}", "Trial 2, spring\n,,\n\n{0}\n{1}\n,\n{2}\n", "{0}\n{1}\n{0}\n{2}\n"],
    ids=["plain", "title and blank rows", "joined files"],
)
def test_every_reader_skips_titles_blank_rows_and_repeated_headers(tmp_path, reader, saved):
    read, lines, expected = READERS[reader]
    (tmp_path / "a.csv").write_text(saved.format(*lines))
    assert read(str(tmp_path / "a.csv")) == expected


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("opening", ["```", "```csv", "Here it is:\n\n``` csv", "~~~"])
def test_every_reader_refuses_a_table_in_a_code_fence(tmp_path, reader, opening):
    read, lines, _ = READERS[reader]
    (tmp_path / "a.csv").write_text(
        "\n".join([opening, *lines, "~~~" if "~" in opening else "```"])
    )
    with pytest.raises(ll.InputError, match="closes a Markdown code fence"):
        read(str(tmp_path / "a.csv"))


@pytest.mark.parametrize("name", ["words.csv", "words.txt"])
def test_backticks_are_a_word_unless_they_enclose_the_list(tmp_path, name):
    path = tmp_path / name
    for words in ["```", "```csv", "it"], ["it", "```csv", "```"]:
        path.write_text("\n".join(words))
        assert read_word_list(str(path), Layout()).words == words
    path.write_text("```csv\nit\n```\n")
    with pytest.raises(ll.InputError, match="line 3 closes a Markdown code fence"):
        read_word_list(str(path), Layout())


def test_rows_have_their_lines_and_headings_but_no_row_numbers():
    lines = ["A title\n"] * 10 + ['"";Alt;price\n', '1;"by\n', 'boat";2\n', "\n", "2;pier\n"]
    table = tables.read(lines, "a.csv", [tables.named("price"), tables.named("alt")])
    assert list(table.by_heading()) == [
        (12, {"Alt": "by\nboat", "price": "2"}),
        (15, {"Alt": "pier", "price": ""}),
    ]


def test_a_table_is_read_no_further_than_its_rows_are_asked_for():
    lines = iter(["item,text\n", "1,we saw\n", "2,it\n"])
    assert next(tables.read(lines, "-", ["text"]).rows) == (2, ["1", "we saw"])
    assert list(lines) == ["2,it\n"]


def test_only_stored_runs_of_older_formats_lose_a_row_of_the_columns_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n1,herons\n")
    path = str(tmp_path / "a.csv")
    assert sentences(path, column="2", group="1") == ["2 herons"]
    assert sentences(path, column="2", group="1", old_rules=True) == ["herons"]


def test_a_late_entry_that_looks_like_a_header_hides_none_above_it(tmp_path):
    (tmp_path / "words").write_text("heron\nword list\nboat\n")
    with pytest.raises(ll.InputError, match="line 2: several words"):
        read_word_list(str(tmp_path / "words"), Layout())
    (tmp_path / "lexicon").write_text("".join(f"{x},class1\n" for x in [*"abcde", "name"]))
    assert len(read_lexicon(str(tmp_path / "lexicon"), "utf-8", str)) == 6
