"""Tokenisers beyond the plain ones, and bits per character, which compares them."""

import io
import math

import pytest
import samples
import sentencepiece

import loglin_jax as ll
from loglin_jax.settings import registry
from loglin_jax.text.tokenizers import Tokenizer

LINES = samples.random_lines(1, 60)


def kneser_ney(tokenizer, **data):
    config = ll.Config(ll.Data(tokenizer=tokenizer, **data), baseline=ll.Baseline("kneser_ney"))
    return ll.train(config, train=LINES, valid=LINES[:5]).model


@pytest.fixture
def pieces(tmp_path):
    written = io.BytesIO()
    options = {"vocab_size": 14, "model_type": "bpe", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=written, **options
    )
    (tmp_path / "bpe.model").write_bytes(written.getvalue())
    return tmp_path / "bpe.model"


def test_spaces_are_kept_once_between_words():
    assert Tokenizer("characters_and_spaces")(" ab \t <unk> c ") == [*"ab▁", "<unk>", *"▁c"]
    one_line = "ab " * 30_000  # it is read in pieces
    figures = kneser_ney("characters_and_spaces").evaluate(sentences=[f"<s> {one_line}</s>"])
    assert figures.tokens == figures.characters == len(one_line)


@pytest.mark.parametrize("name", ["whitespace", "characters", "characters_and_spaces", "pieces"])
def test_bits_per_character_have_one_denominator(name, pieces):
    model, lines = kneser_ney(pieces if name == "pieces" else name), ["w1  w2 ", "", "<s> w3 </s>"]
    figures = model.evaluate(sentences=lines)
    bits = -(model.score("w1 w2") + model.score("w3")) * math.log2(10)
    assert figures.bits_per_character == pytest.approx(bits / len("w1 w2\nw3\n"))
    assert (figures.bits_caveat is None) == (name != "characters")


def test_a_sentencepiece_model_is_kept_within_ours(pieces, tmp_path):
    expected = sentencepiece.SentencePieceProcessor(str(pieces)).encode(LINES[0], out_type=str)
    kneser_ney(pieces).save(tmp_path / "model.npz")
    pieces.write_text("no longer one")
    model = ll.load(tmp_path / "model.npz")
    assert model.tokenize(LINES[0]) == expected != LINES[0].split()
    assert set(" ".join(model.generate("w1", count=5, top=2))) <= set("w01234567 ")
    adapted = ll.adapt(tmp_path / "model.npz", train=LINES[:20]).model
    assert adapted.tokenize(LINES[0]) == expected
    with pytest.raises(ll.InputError, match="cannot be read as a SentencePiece"):
        kneser_ney(pieces)


def test_a_users_tokenizer_is_needed_and_watched(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})

    def define(function):
        function.__name__ = "mine"
        ll.tokenizer(function)

    define(lambda line: line.replace("w", "w ").split())
    kneser_ney("mine").save(tmp_path / "model.npz")
    assert ll.load(tmp_path / "model.npz").tokenize("w1 <unk>") == ["w", "1", "<unk>"]
    define(lambda line: line.split())
    with pytest.raises(ll.InputError, match="other answers"):
        ll.load(tmp_path / "model.npz")
    define(lambda line: list(line))
    with pytest.raises(ll.InputError, match="with a space"):
        kneser_ney("mine")
    registry.REGISTERED.clear()
    with pytest.raises(ll.InputError, match="--functions"):
        ll.load(tmp_path / "model.npz")
