"""The quick ways of numbering and scoring give what the plain ones do."""

import dataclasses
import itertools
import string
import subprocess
import sys
import unicodedata
from pathlib import Path

import every_template as sample
import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose, assert_array_equal

import loglin_jax as ll
from loglin_jax.features.ngrams.hashed import HashedNgrams
from loglin_jax.formats.markers import ABSENT
from loglin_jax.models import ngram_model, template_model
from loglin_jax.runtime import threads
from loglin_jax.text import numbering
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import NgramList, Tokens
from loglin_jax.text.words import number_words

STORED = Path(__file__).parents[2] / "stored"
NGRAMS, RICH = STORED / "format1/reg.l2=0.3", STORED / "format1_factored/optim.name=adagrad"
SPACES = [x for x in map(chr, range(0x3001)) if x.isspace() and not "\x1c" <= x <= "\x1f"]


def odd_lines(seed):
    """Short and long words that begin or end alike, of many scripts, between all kinds of space."""
    rng = np.random.default_rng(seed)
    stems = ["a", "ab", "Σ", "é", "中", "😀", "abcdefgh", "\u200b", "<unk>", "\x7f", "\ud800"]
    words = ["".join(rng.choice(stems, rng.integers(1, 4))) for _ in range(300)]
    lines = [
        "".join(f"{rng.choice(words)}{rng.choice(SPACES)}" for _ in range(rng.integers(9)))
        for _ in range(300)
    ]
    rare = ["<s> a b </s>", "İ ab", "a\0b a", "x" * 900, "a\x1cb\x1fa"]
    return [
        line for k, line in enumerate(lines) for line in [line, *rare[k // 60 :][: k % 60 == 0]]
    ]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(numbering, "CHARACTERS_IN_BLOCK", 200)
    monkeypatch.setattr(numbering, "FEWEST_AT_ONCE", 0)
    monkeypatch.setattr(numbering, "REMEMBERED_BITS", 6)


@pytest.mark.parametrize("lowercase", [False, True])
def test_words_are_numbered_as_python_splits_them(lowercase, small_blocks, monkeypatch):
    quick, at_once = [], numbering.Numbering._all_at_once
    monkeypatch.setattr(
        numbering.Numbering, "_all_at_once", lambda *a: quick.append(at_once(*a)) or quick[-1]
    )
    lines = odd_lines(0)
    found = number_words([("text", lines)], Tokenizer(lowercase=lowercase))
    bare = [x.removeprefix("<s>").removesuffix("</s>") for x in lines if x.strip()]
    bare = [unicodedata.normalize("NFC", line) for line in bare]
    split = [(line.replace("İ", "i").lower() if lowercase else line).split() for line in bare]
    assert found.types == list(dict.fromkeys(itertools.chain(*split)))
    assert [found.types[k] for k in found.ids] == list(itertools.chain(*split))
    assert found.lengths.tolist() == list(map(len, split))
    assert found.characters.tolist() == [len(" ".join(line.split())) + 1 for line in bare]
    assert sum(map(bool, quick)) > 20 and None in quick


@pytest.mark.parametrize("bad, said", [("a </s> b", "inside the line"), ("x" * 21, "longer")])
def test_a_bad_line_in_a_late_block_is_named(bad, said, small_blocks, monkeypatch):
    monkeypatch.setattr(numbering, "MAX_WORD_LENGTH", 20)
    with pytest.raises(ll.InputError, match=f"text, line 301: .*{said}"):
        number_words([("text", [*["a b c"] * 300, bad])], Tokenizer())


def random_ngram_model(seed, order):
    """As after pruning, many histories are no n-grams. Its weights are random."""
    rng, (vocabulary, tokens) = np.random.default_rng(seed), samples.encode(LINES)
    rows = tokens.ngrams(rng.choice(len(tokens), 300), order).words
    rows[np.arange(order) > rng.integers(order, size=(300, 1))] = ABSENT
    return ngram_model.listing(vocabulary, Tokenizer(), NgramList(rows), rng.normal(size=300) / 4)


LINES = samples.random_lines(1, 200, 12)


@pytest.mark.parametrize("order", [1, 2, 3, 7])
@pytest.mark.parametrize("bos", [True, False])
def test_the_hash_table_scores_as_the_sorted_keys_do(order, bos, monkeypatch):
    monkeypatch.setattr("loglin_jax.features.ngrams.hashed.COMPILED_FROM", 300)
    model = random_ngram_model(order, order)
    ids = samples.encode(LINES[::2] + samples.random_lines(2, 40, 14), model.vocabulary)[1].ids
    tokens = Tokens.of(ids, np.array([5, 1, len(ids) - 6]), len(model.vocabulary), bos)
    expected = model.log_probs(tokens, np.arange(len(ids)))
    assert "_hashed" not in vars(model)
    hashed = HashedNgrams.of(model.index, model.weights, model.log_normalisers)
    assert_array_equal(hashed.log_probs(tokens), expected)
    for k, (place, depth) in enumerate(zip(tokens.place, tokens.depth, strict=True)):
        line = tuple(ids[k - place : k].tolist())
        assert hashed.log_prob_after(line, bool(bos or depth > place), int(ids[k])) == expected[k]
    assert len(ids) > 600


def test_a_table_has_the_histories_that_are_no_ngrams():
    vocabulary, _ = samples.encode(LINES)
    rows = np.random.default_rng(0).integers(2, len(vocabulary), (300, 6)).astype(np.int32)
    model = ngram_model.listing(vocabulary, Tokenizer(), NgramList(rows), np.full(300, 0.3))
    tokens = Tokens.of(rows[:, ::-1].ravel(), np.full(300, 6), len(vocabulary))
    hashed = HashedNgrams.of(model.index, model.weights, model.log_normalisers)
    assert_array_equal(hashed.log_probs(tokens), model.log_probs(tokens, np.arange(1800)))


@pytest.mark.parametrize("folder", [NGRAMS, RICH], ids=["ngrams", "rich"])
def test_a_long_text_gets_the_figures_of_a_short_one(folder, request, monkeypatch):
    lines = [*samples.random_lines(3, 60, 10), "", "w1 <unk>"]

    def figures():
        model = ll.load(folder / "model.npz")
        evaluation = dataclasses.astuple(model.evaluate(sentences=lines))
        return [*evaluation[:6], *model.score_batch(lines)]

    expected = figures()
    request.getfixturevalue("small_blocks")
    monkeypatch.setattr(ngram_model, "HASHED_FROM", 1000)
    assert_allclose(figures(), expected, rtol=1e-6)


@pytest.fixture(scope="module", params=[1, 3], ids=["flat", "factored"])
def without_functions(request, tmp_path_factory):
    """A model with random weights, and every template that can go token by token."""
    templates = {k: x for k, x in sample.TEMPLATES.items() if not (x.history or x.function)}
    task = ll.prepare(sample.config(tmp_path_factory.mktemp("text"), request.param, templates))
    return task.model({"sparse": np.random.default_rng(0).normal(0, 0.3, len(task.features))})


@pytest.mark.parametrize("bos", [True, False])
def test_going_token_by_token_gives_what_chunks_do(without_functions, bos):
    lm = without_functions.lm
    ids = samples.encode([*sample.TRAIN, *sample.lines(3, 9), "<unk> Ann"], lm.vocabulary)[1].ids
    # Each file starts afresh. One copy of the two is short enough to go by token, and many are not.
    copies, sizes = template_model.FEW_TOKENS // len(ids) + 1, [3, len(ids) - 3]
    few, many = (
        Tokens.of(np.tile(ids, k), np.tile(sizes, k), len(lm.vocabulary), bos) for k in (1, copies)
    )
    assert copies > 1
    assert_allclose(lm.text_log_probs(few), lm.text_log_probs(many)[: len(ids)], atol=1e-6)
    (by_chunk,) = lm.distributions(few, [np.array([39])])
    assert_allclose(lm.next_log_probs(few.between(3, 40)), by_chunk[0], atol=1e-5)


def test_scoring_on_several_threads_changes_nothing(without_functions, monkeypatch):
    model, lines = without_functions, sample.lines(5, 4 * template_model.LEAST_FOR_THREAD)
    states, words = list(map(model.begin, lines)), [line.split()[0] for line in lines]
    monkeypatch.setattr(threads, "cores", lambda: 3)
    one_by_one = [score for score, _ in map(model.advance, states, words)]
    assert_allclose(model.advance_batch(states, words)[0], one_by_one, rtol=0, atol=1e-12)


@pytest.mark.parametrize("folder", [NGRAMS, RICH], ids=["ngrams", "rich"])
def test_a_batch_advances_as_its_states_do_one_by_one(folder):
    model = ll.load(folder / "model.npz")
    contexts = [*samples.random_lines(4, 70), "", "w1 w2\nw3"]
    states = [model.begin(context, bos) for context in contexts for bos in (True, False)]
    words = list(itertools.islice(itertools.cycle(["w1", "</s>", "stranger", " w2 ", "w3"]), 144))
    scores, after = model.advance_batch(states, words)
    expected, states_after = zip(*map(model.advance, states, words), strict=True)
    assert_allclose(scores, expected, atol=1e-12)
    assert after == list(states_after)
    assert model.advance_batch([], [])[0].shape == (0,)
    with pytest.raises(ll.InputError, match="144 states and 1 words"):
        model.advance_batch(states, ["w1"])
    for wrong, message in (ll.State((999, 2), False), "another model's"), ("w1", "model.begin"):
        with pytest.raises(ll.InputError, match=message):
            model.advance(wrong, "w1")
        with pytest.raises(ll.InputError, match=message):
            model.advance_batch([wrong], ["w1"])


@pytest.mark.parametrize(("run", "heavy"), [(NGRAMS, {"jax", "numba"}), (RICH, {"jax"})])
def test_scoring_a_line_imports_nothing_heavy_that_it_can_do_without(tmp_path, run, heavy):
    ll.load(run / "model.npz").save(tmp_path / "model.npz")
    code = "import sys; from loglin_jax.experiments import main; status = main.run(sys.argv[1:]); "
    code += f"sys.exit(status or len({heavy} & set(sys.modules)))"
    command = [sys.executable, "-c", code, "score", f"--model={tmp_path}/model.npz", "--text=-"]
    assert b"w1 w2" in subprocess.check_output(command, input=b"w1 w2\n")


def test_ngrams_need_neither_jax_nor_numba_for_any_amount_of_scoring(tmp_path):
    ll.load(NGRAMS / "model.npz").export_arpa(tmp_path / "lm.arpa")
    code = """if True:
        import sys, loglin_jax
        model = loglin_jax.load(sys.argv[1])
        model.evaluate(sentences=["w1 w2 w3"] * 200_000), model.advance(model.begin(), "w1")
        assert not {"jax", "numba"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "lm.arpa"], check=True)


@pytest.mark.parametrize("pattern", ["/shelf/{}/r/{}/c/{}", "item-00{}-00{}-00{}.html", "{}{}{}"])
def test_ids_that_differ_in_few_places_are_told_apart(pattern):
    ids = [pattern.format(*x) for x in itertools.product(string.ascii_letters, repeat=3)]
    assert number_words([("text", ids)], Tokenizer()).types == ids
