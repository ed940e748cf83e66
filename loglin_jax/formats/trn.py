"""Reads sclite's transcripts, as in `(uh) we { are / were / @ } here (spk1_001)`.

Braces hold alternatives, of which @ is none at all, and a word in brackets is optional.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loglin_jax.formats.reading import numbered_lines
from loglin_jax.formats.text_tables import Record
from loglin_jax.runtime.errors import InputError

NOTHING = "@"
_ALTERNATIVES = re.compile(r"(?<!\S)\{([^}]*/| [^}]* \})")


class Readings(NamedTuple):
    """Holds all the ways to read a transcript. Words are numbered from 1, and 0 is the start."""

    words: list[str]
    before: list[list[int]]  # the words that each can follow, and last those that can end it


def read(lines: Iterable[str], path: str) -> Iterator[Record]:
    """Yields each transcript as it is written, with its `id`."""
    for number, line in numbered_lines(lines):
        if line.startswith(";;"):  # a comment
            continue
        text, bracket, name = line.rstrip().rpartition("(")
        if not (bracket and name.endswith(")") and name[:-1].strip()):
            raise InputError(f"{path}, line {number} has no id. End it with one, as in (spk1_001).")
        yield Record(number, text, {"id": name[:-1].split()[0]})  # Sphinx adds a score


def readings(text: str, where: str) -> Readings:
    if not _ALTERNATIVES.search(text):
        return Readings(words := text.split(), [[k] for k in range(len(words) + 1)])
    found, ends = Readings([], []), [0]
    braces: list[tuple[list[int], list[int]]] = []  # the words before each, and its ends so far
    for chunk in text.split():
        for piece in re.findall("[{}/]|[^{}/]+", chunk) if braces or chunk[0] == "{" else [chunk]:
            if piece == "{":
                braces.append((ends, []))
            elif piece == "/" and braces:
                braces[-1][1].extend(ends)
                ends = braces[-1][0]
            elif piece == "}" and braces:
                ends = braces.pop()[1] + ends
            else:
                found.words.append(piece)
                found.before.append(ends)
                ends = [len(found.words)]
    if braces:
        raise InputError(f"{where} has a {{ without its }}. Close the alternatives.")
    return found._replace(before=[*found.before, ends])


def without_brackets(word: str) -> str:
    return word[1:-1] if len(word) > 2 and word[0] + word[-1] == "()" else word


def first_reading(text: str, where: str) -> str:
    """Returns plain text, with the first of all alternatives and with the optional words."""
    if not re.search("[({@]", text):
        return text
    (words, before), backwards = readings(text, where), []
    place = before[-1][0]
    while place:
        backwards.append(without_brackets(words[place - 1]))
        place = before[place - 1][0]
    return " ".join(word for word in reversed(backwards) if word != NOTHING)
