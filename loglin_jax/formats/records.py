"""The reader of each layout of text yields these records."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Record(NamedTuple):
    """A record is a sentence, or one word of a sentence."""

    line: int  # on which it starts
    text: str
    fields: Mapping[str, Any] = {}  # whatever else its row or object holds
    words: Sequence["Record"] = ()  # if each word has a row to itself


def sentence_of(words: list[Record]) -> Record:
    return Record(words[0].line, " ".join(word.text for word in words), {}, words)
