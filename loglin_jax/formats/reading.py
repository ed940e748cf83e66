"""This module is the one place where files become lines of text."""

import codecs
import itertools
import os
import re
import sys
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from xopen import xopen

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import COMPRESSIONS, PathLike
from loglin_jax.runtime.folders import files_of

CHARACTERS_AT_ONCE = 1 << 14
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # as errors="surrogateescape" marks it
# Other toolkits split their files at these alone, so a word of theirs may hold a no-break space.
ASCII_SPACES = " \t\n\r\v\f"
ascii_split = re.compile(f"[^{ASCII_SPACES}]+").findall


def ending_of(path: str) -> str:
    """Returns the file's ending in lower case, passing over any that names a compression."""
    endings = os.path.basename(path).lower().split(".")[1:]
    return next((ending for ending in reversed(endings) if ending not in COMPRESSIONS), "")


def as_paths(paths: Any) -> list[str]:
    """Returns one path, or several, as a list."""
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def as_files(paths: Any) -> list[str]:
    """Returns what `as_paths` does, with the files of each folder and pattern in its place."""
    return [file for path in as_paths(paths) for file in files_of(path)]


def numbered_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yields each line that is not blank, after its number."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return ((number, line.strip(ASCII_SPACES)) for number, line in filled)


def blocks(lines: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    """Yields each run of numbered lines between blank ones."""
    runs = itertools.groupby(enumerate(map(str.strip, lines), 1), lambda pair: bool(pair[1]))
    return (list(block) for filled, block in runs if filled)


def check_encoding(encoding: str, option: str) -> None:
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise InputError(f"{option} cannot be {encoding!r}. Try utf-8, gbk or utf-16.") from None


def as_text(line: str) -> str:
    if not isinstance(line, str):
        raise InputError(f"{line!r:.40} is not text. Give a string, with spaces between its words.")
    return line


def clean(line: str) -> str:
    """Composes accents and drops byte-order marks, which joined files have in the middle too."""
    return line if line.isascii() else unicodedata.normalize("NFC", line.replace("\ufeff", ""))


def is_regular(word: str) -> bool:
    """Returns whether cleaning and splitting a text can give this word."""
    return word.isascii() or clean(word).split() == [word]


def read_lines(path: PathLike, encoding: str, option: str) -> Iterator[str]:
    """Yields the lines of a plain or compressed file as written, or of standard input for `-`.

    `option` is the name under which the user sets the encoding.
    """
    return itertools.chain.from_iterable(_in_runs(os.fspath(path), encoding, option))


def _in_runs(path: str, encoding: str, option: str) -> Iterator[list[str]]:
    """Yields runs of lines, since Python's work for each line would outweigh that of scoring it."""
    check_encoding(encoding, option)
    if path == "-" and sys.stdin.isatty():
        raise InputError("Nothing was piped to standard input. Name a file in place of '-'.")
    remedy = f"If it is text, set {option} to its encoding, such as gbk, utf-16 or cp1252."
    number, is_file = 0, os.path.isfile(path)
    try:
        with xopen(path, "rt", encoding=encoding, errors="surrogateescape", threads=0) as file:
            # Bad bytes are marked and not raised, which would lose the good lines before them.
            # Whoever writes to a pipe may be waiting for an answer to each line.
            while run := file.readlines(CHARACTERS_AT_ONCE if is_file else 1):
                text = "".join(run)
                is_plain = text.isascii() or not ("\ufeff" in text or _BAD_BYTE.search(text))
                if is_plain and "\0" not in text and "\\data\\" not in text:  # as is usual
                    number += len(run)
                    yield run
                    continue
                for line in run:
                    number += 1
                    if "\0" in line or _BAD_BYTE.search(line):
                        raise UnicodeError
                    if line.rstrip() == "\\data\\":
                        raise InputError(f"{path} is an ARPA language model. Give plain text.")
                    yield [line.removeprefix("\ufeff")]
    except UnicodeError:
        if is_file and zipfile.is_zipfile(path):
            raise InputError(f"{path} is a model or zip archive. Give plain text.") from None
        where = f", from line {number} on" if number > 1 else ""
        raise InputError(f"{path} is binary, or not {encoding} text{where}. {remedy}") from None
    except FileNotFoundError:
        message = f"{path} does not exist. Check the path."
        if _is_prose(path):
            message += " If it is a sentence, Python's calls take those by keyword."
        raise InputError(message) from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one file in it.") from None
    except InputError:
        raise
    except Exception as error:  # each decompressor has error types of its own
        raise InputError(f"{path} cannot be read: {error}. Check that it is whole.") from None


def _is_prose(path: str) -> bool:
    return " " in path and not os.path.splitext(path)[1][1:].isalnum() and not os.path.dirname(path)
