"""This module reads an ARPA file, as KenLM, SRILM, IRSTLM and CMU Sphinx write it."""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, NoReturn

import numpy as np
from xopen import xopen

from loglin_jax.formats.fields import Fields, WordTable
from loglin_jax.formats.markers import ABSENT
from loglin_jax.formats.reading import check_encoding
from loglin_jax.runtime import machine, threads
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import MAX_VOCABULARY
from loglin_jax.settings.templates import MAX_ORDER, MAX_WEIGHTS

BYTES_AT_ONCE = 1 << 19
MOST_BYTES_BEFORE_DATA = 1 << 20
LOG_OF_ZERO = -99.0  # how the format writes log₁₀ 0
# IRSTLM's rounding leaves some log probabilities just above zero.
ROUNDING = 1e-3
MEMORY_FOR_NGRAM = 150  # bytes
MEMORY_FOR_ORDER = 30  # further bytes for each n-gram and each order


class Section(NamedTuple):
    """A section holds the n-grams of one order."""

    words: np.ndarray  # [n-grams, order] places among the unigrams, the oldest word first
    log10_probs: np.ndarray
    log10_backoffs: np.ndarray  # 0 where none is given
    lines: np.ndarray


class Piece(NamedTuple):
    body: bytes  # whole lines, each after a line break
    heading: bytes  # the line after them, if it starts with a backslash
    line: int  # the number of the line before them
    last_line: int


def read_counts(path: PathLike) -> list[int]:
    """Returns how many n-grams of each order the file says that it has."""
    with _reading(path), xopen(path, "rb", threads=0) as file:
        return _header(file, path)[0]


def read_arpa(path: PathLike, encoding: str) -> tuple[list[str], list[Section]]:
    """Returns the unigrams' words as they are written, and every order's n-grams."""
    check_encoding(encoding, "--encoding")
    with contextlib.ExitStack() as stack:
        with _reading(path):
            file = stack.enter_context(xopen(path, "rb", threads=0))
            counts, line = _header(file, path)
        needed = sum(counts) * (MEMORY_FOR_NGRAM + MEMORY_FOR_ORDER * len(counts))
        machine.check_memory(needed, f"Reading {path}", "Prune it with the toolkit that made it")
        return _sections(_pieces(file, path, line), counts, path, encoding)


def _sections(
    pieces: Iterator[Piece], counts: list[int], path: PathLike, encoding: str
) -> tuple[list[str], list[Section]]:
    def of_order(n: int) -> Iterator[Piece]:
        """Yields the pieces of one section, and checks the heading that ends it."""
        nonlocal pieces
        for piece in pieces:
            yield piece
            if piece.heading:
                break
        expected = "\\end\\" if n == len(counts) else f"\\{n + 1}-grams:"
        if piece.heading.strip() == b"\\end\\" and not any(counts[n:]):
            pieces = itertools.repeat(piece._replace(body=b""))  # empty orders need no heading
        elif piece.heading.strip() != expected.encode():
            _refuse(path, piece.last_line, f"{expected} should stand here")

    unigrams = list(of_order(1))
    whole = unigrams[0]._replace(body=b"".join(piece.body for piece in unigrams))
    fields, firsts, _, lines = _cut(whole, 1, path)
    written = fields.take(firsts + 1)
    if not (words := _decoded(list(map(written.at, range(len(lines)))), lines, path, encoding)):
        _refuse(path, whole.line, "there are no unigrams")
    table = WordTable(written.hashes())
    sections = []
    for n, count in enumerate(counts, 1):
        read = functools.partial(_entries, n=n, table=table, path=path)
        entries = threads.imap(read, [whole] if n == 1 else of_order(n))
        sections.append(Section(*map(np.concatenate, zip(*entries, strict=True))))
        size = len(sections[-1].lines)
        if 2 * size < count:  # pruning and merging tools miscount, but not by so much
            last = sections[-1].lines[-1] if size else whole.line
            _refuse(path, last, f"the {n}-grams end after {size:,}, and the header has {count:,}")
        if size != count:
            warn(
                f"{path} has {size:,} {n}-grams, which are read, though its header says {count:,}."
            )
    return words, sections


@contextlib.contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has error types of its own
        raise InputError(f"{path} cannot be read: {error}. Check that it is whole.") from None


def _header(file: BinaryIO, path: PathLike) -> tuple[list[int], int]:
    """Returns the counts of n-grams, and the number of the line that heads the unigrams."""
    lines = enumerate(iter(lambda: file.readline(MOST_BYTES_BEFORE_DATA), b""), 1)
    number = passed = 0
    line = b""
    for number, line in lines:  # noqa: B007
        passed += len(line)
        line = line.removeprefix(b"\xef\xbb\xbf").strip()
        if line.startswith((b"mmap lm ", b"Trie Language Model", b"SRILM_BINARY", b"blmt")):
            raise InputError(f"{path} is another toolkit's binary model. Give its ARPA file.")
        if line in (b"iARPA", b"qARPA"):
            raise InputError(f"{path} is in IRSTLM's own format. Convert it: compile-lm --text=yes")
        if line == b"\\data\\" or passed > MOST_BYTES_BEFORE_DATA:
            break
    if line != b"\\data\\":
        raise InputError(
            f"{path} is not a loglin-jax model, nor an ARPA file in UTF-8, which has a line "
            "\\data\\. Give one of those."
        )
    counts: list[int] = []
    for number, line in lines:
        if counts and line.strip() == b"\\1-grams:":
            if len(counts) > MAX_ORDER or counts[0] > MAX_VOCABULARY or sum(counts) > MAX_WEIGHTS:
                raise InputError(
                    f"{path} is past a limit: order {MAX_ORDER}, {MAX_VOCABULARY:,} words or "
                    f"{MAX_WEIGHTS:,} n-grams. Prune it with the toolkit that made it."
                )
            return counts, number
        if found := re.fullmatch(rb"\s*ngram\s+%d\s*=\s*(\d{1,18})\s*" % (len(counts) + 1), line):
            counts.append(int(found[1]))
        elif line.strip() and not line.startswith(b"#"):
            _refuse(path, number, f"ngram {len(counts) + 1}=COUNT or \\1-grams: should stand here")
    raise InputError(f"{path} ends at line {number}, before its n-grams. Copy or write it again.")


def _pieces(file: BinaryIO, path: PathLike, line: int) -> Iterator[Piece]:
    """Yields the lines after `line`, and refuses a file that ends while more are wanted."""
    with _reading(path):
        while block := file.read(BYTES_AT_ONCE) + file.readline():
            lines = b"\n" + block.removesuffix(b"\n")
            split = re.split(rb"\n(\\[^\n]*)", lines) if b"\\" in lines else [lines]
            for body, heading in itertools.zip_longest(split[::2], split[1::2], fillvalue=b""):
                last_line = line + body.count(b"\n") + bool(heading)
                yield Piece(body, heading, line, last_line)
                line = last_line
    raise InputError(f"{path} ends at line {line}, before \\end\\. Copy or write it again.")


def _cut(piece: Piece, n: int, path: PathLike) -> tuple[Fields, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the fields; and each n-gram's first field, whether it backs off, and its line."""
    fields, sizes = Fields.split(piece.body)
    lines = (piece.line + 1 + np.flatnonzero(sizes)).astype(np.int32)
    sizes = sizes[sizes > 0]
    if len(bad := lines[(sizes < n + 1) | (sizes > n + 2)]):
        _refuse(
            path, bad[0], f"a {n}-gram needs a log probability, its words, and perhaps a back-off"
        )
    return fields, np.cumsum(sizes) - sizes, sizes == n + 2, lines


def _entries(piece: Piece, n: int, table: WordTable, path: PathLike) -> Section:
    fields, firsts, backs_off, lines = _cut(piece, n, path)
    words = fields.take((firsts[:, None] + np.arange(1, n + 1)).ravel())
    ids = table.find(words.hashes())
    if len(bad := np.flatnonzero(ids == ABSENT)):
        _refuse(path, lines[bad[0] // n], f"{_shown(words.at(bad[0]))} is not among the unigrams")

    def numbers(places: np.ndarray, lines: np.ndarray, most: float, meant: str) -> np.ndarray:
        values = fields.take(places).numbers()
        if len(bad := np.flatnonzero(~(values <= most))):
            _refuse(path, lines[bad[0]], f"{_shown(fields.at(places[bad[0]]))} is no {meant}")
        return np.where(np.isinf(values), LOG_OF_ZERO, values)

    log10_probs = numbers(firsts, lines, ROUNDING, "log₁₀ probability")
    backoffs = np.zeros(len(lines))
    backoffs[backs_off] = numbers(
        firsts[backs_off] + n + 1, lines[backs_off], 100, "back-off weight"
    )
    return Section(ids.reshape(-1, n), np.minimum(log10_probs, 0), backoffs, lines)


def _decoded(unigrams: list[bytes], lines: np.ndarray, path: PathLike, encoding: str) -> list[str]:
    """Returns the words. A file of UTF-8 is read as that, since the encoding may be a text's."""
    with contextlib.suppress(UnicodeError):
        return [word.decode() for word in unigrams]
    words = []
    for written, line in zip(unigrams, lines, strict=True):
        try:
            words.append(written.decode(encoding))
        except UnicodeError:
            remedy = "Set --encoding to its encoding, such as gbk, big5 or latin-1"
            raise InputError(f"{path}, line {line} is not {encoding} text. {remedy}.") from None
    return words


def _shown(field: bytes) -> str:
    return field.decode(errors="replace")[:40]


def _refuse(path: PathLike, line: int | np.integer, fault: str) -> NoReturn:
    raise InputError(f"{path}, line {line}: {fault}. Mend it, or write the file again.")
