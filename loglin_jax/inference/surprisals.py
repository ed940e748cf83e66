"""Gives a file's scores as the rows of a table, each beside the columns that it came with."""

import collections
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from loglin_jax.formats.layouts import Layout, Record
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.scoring import WordScore, score_sentences
from loglin_jax.runtime.errors import InputError
from loglin_jax.text import numbering

Row = dict[str, Any]
# A word is what has a row of its own in the file. The model may cut it into several tokens.
Unit = Literal["sentence", "word", "token"]
_OURS = {"line", "log10_prob", "surprisal_bits", "unknown", "tokens", "text", "word", "words"}


def scored_rows(
    model: LanguageModel, path: str, layout: Layout, unit: Unit, marked: bool, **options: Any
) -> Iterator[list[Row]]:
    """Yields a block of rows at a time. `marked` says that sentences have `<s>` and `</s>`."""
    waiting = collections.deque[tuple[Record, list[int]]]()  # with the tokens of each of its words

    def sentences() -> Iterator[list[str]]:
        # The copy is read only as far as the records are, or as the first lines of a file.
        records, copy = itertools.tee(layout.records(path, model.tokenizer.is_verbatim))
        record, texts = None, model.checked((x.text for x in copy), path, os.path.isfile(path))
        for _, record in zip(texts, records, strict=True):
            each = _cut(model, record, path, unit == "word")
            waiting.append((record, list(map(len, each))))
            yield list(itertools.chain.from_iterable(each))
        if record is None:
            raise InputError(f"{path} is empty. Give text with one sentence on each line.")

    for block in score_sentences(model, sentences(), bos=marked, eos=marked, **options):
        yield [row for scores in block.by_word() for row in _rows(*waiting.popleft(), scores, unit)]


def _cut(model: LanguageModel, record: Record, path: str, by_word: bool) -> list[list[str]]:
    each: list[list[str]] = []
    for piece in record.words if by_word else [record]:
        tokens = numbering.sentence(piece.text, model.tokenizer, path, piece.line)
        each.append(model.tokenizer.between_words + tokens if tokens and any(each) else tokens)
    return each


def _rows(record: Record, sizes: list[int], scores: list[WordScore], unit: Unit) -> Iterator[Row]:
    if unit == "token":
        start = _start(record.line, record.fields, _OURS | {"order"})
        for score in scores:
            order = {"order": score.order} if score.order else {}
            yield start | _figures([score]) | {"word": score.word} | order
    elif unit == "sentence":
        text = " ".join(score.word for score in scores)
        yield _whole(record, scores) | {
            "text": " ".join(record.text.split()) if record.fields else text
        }
    else:
        left = iter(scores)
        for word, size in zip(record.words, sizes, strict=True):
            yield _whole(word, list(itertools.islice(left, size))) | {"word": word.text}


def _whole(record: Record, scores: list[WordScore]) -> Row:
    counts = {"tokens": len(scores), "words": scores}
    return _start(record.line, record.fields) | _figures(scores) | counts


def _start(line: int, fields: Mapping[str, Any], ours: set[str] = _OURS) -> Row:
    renamed = {f"input_{name}" if name in ours else name: x for name, x in fields.items()}
    return {"line": line} | renamed


def _figures(scores: list[WordScore]) -> Row:
    return {
        "log10_prob": math.fsum(score.log10_prob for score in scores),
        "surprisal_bits": math.fsum(score.surprisal_bits for score in scores),
        "unknown": sum(score.unknown for score in scores),
    }
