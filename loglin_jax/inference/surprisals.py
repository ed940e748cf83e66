"""Gives a file's scores as the rows of a table, each beside the columns that it came with."""

import collections
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from loglin_jax.formats import tables
from loglin_jax.formats.layouts import Layout, Record
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.inference.scoring import WordScore, score_sentences
from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.folders import Found
from loglin_jax.text import numbering
from loglin_jax.text.words import refuse_empty

Row = dict[str, Any]
# A word is what has a row of its own in the file. The model may cut it into several tokens.
Unit = Literal["sentence", "word", "token"]
_OURS = {"line", "log10_prob", "surprisal_bits", "unknown", "tokens", "text", "word", "words"}


def scored_rows(
    model: LanguageModel,
    path: str,
    layout: Layout,
    unit: Unit,
    marked: bool,
    context: str = "",
    **options: Any,
) -> Iterator[list[Row]]:
    """Yields a block of rows at a time. `marked` says that sentences have `<s>` and `</s>`.

    `context` names a column with words that stand before each text, which then has no `</s>`.
    """
    waiting = collections.deque[tuple[Record, list[int]]]()  # with the tokens of each of its pieces

    def sentences() -> Iterator[list[str]]:
        # The copy is read only as far as the records are, or as the first lines of a file.
        records, copy = itertools.tee(layout.records(path, model.tokenizer.is_verbatim))
        record, texts = None, model.checked((x.text for x in copy), path, os.path.isfile(path))
        for _, record in zip(texts, records, strict=True):
            before = Record(record.line, _context_of(record, context, path) if context else "")
            each = _cut(model, [before, *(record.words if unit == "word" else [record])], path)
            waiting.append((record, list(map(len, each))))
            yield list(itertools.chain.from_iterable(each))
        if record is None:
            refuse_empty(path)

    def rows(scores: list[WordScore]) -> Iterator[Row]:
        record, (before, *sizes) = waiting.popleft()
        return _rows(record, sizes, scores[before:], unit)

    file = {"file": str(path)} if isinstance(path, Found) else {}
    eos = marked and not context
    for block in score_sentences(model, sentences(), bos=marked, eos=eos, **options):
        yield [file | row for scores in block.by_word() for row in rows(scores)]


def _context_of(record: Record, column: str, path: str) -> str:
    if not record.text.strip():
        raise InputError(f"{path}, line {record.line} has no target. Add one, or drop the row.")
    names = tables.matching(record.fields, tables.named(column))
    if not (names and isinstance(text := record.fields[names[-1]], str)):
        raise InputError(
            f"{path}, line {record.line} has no text under {column}. For score, --context names a "
            f"column other than the text's. It has: {', '.join(record.fields) or 'none':.200}."
        )
    return text


def _cut(model: LanguageModel, pieces: list[Record], path: str) -> list[list[str]]:
    each: list[list[str]] = []
    for piece in pieces:
        tokens = piece.text and numbering.sentence(piece.text, model.tokenizer, path, piece.line)
        each.append(
            model.tokenizer.between_words + tokens if tokens and any(each) else tokens or []
        )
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
