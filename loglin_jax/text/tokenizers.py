"""A tokeniser cuts a line into words."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from loglin_jax.formats.markers import BOS, EOS, SPACE, UNK
from loglin_jax.formats.reading import ascii_split, clean, is_regular
from loglin_jax.runtime.errors import InputError, import_extra
from loglin_jax.settings import registry
from loglin_jax.settings.config import SENTENCEPIECE_ENDING, TOKENIZERS, Data

_MARKER = "</?s>|<unk>"
_PATTERNS = {
    # Letters and digits, joined across apostrophes and decimal marks; or any other character.
    "words": rf"{_MARKER}|\w+(?:['’]\w+|(?<=\d)[.,]\d+)*|\X",
    "characters": rf"{_MARKER}|\X",
    "characters_and_spaces": rf"{_MARKER}|\X",
}
# SentencePiece falls back on these for a character that has no piece.
_BYTE_PIECES = re.compile("(<0x[0-9A-F]{2}>)+")

Cut = Callable[[str], list[str]]


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    name: str = "whitespace"
    lowercase: bool | str = False
    sentencepiece: bytes = dataclasses.field(default=b"", repr=False)  # that model's file
    function: Callable[[str], Any] | None = None  # a user's
    # Words that are taken as they are written, though cleaning would respell or split them.
    verbatim: frozenset[str] = dataclasses.field(default=frozenset(), repr=False, compare=False)
    # Models of formats 1 and 2 have Unicode's lower case of İ, which is an i with a second dot.
    keeps_dot: bool = dataclasses.field(default=False, repr=False, compare=False)

    @classmethod
    def of(cls, data: Data, sentencepiece: bytes = b"") -> "Tokenizer":
        """Returns the config's tokeniser. A SentencePiece model is read unless it is given."""
        name = data.tokenizer
        function = None
        if name.endswith(SENTENCEPIECE_ENDING):
            sentencepiece = sentencepiece or _read_sentencepiece(name)
            name = "sentencepiece"
        elif name not in TOKENIZERS:
            function = registry.find("tokenizer", name, TOKENIZERS).function
        return cls(name, data.lowercase, sentencepiece, function, keeps_dot=data.has_old_rules())

    def knowing(self, words: Iterable[str]) -> "Tokenizer":
        """Returns a copy that can give each of these words, such as those of an ARPA file."""
        if self.name != "whitespace":
            return self
        irregular = (word for word in words if not is_regular(word))
        return dataclasses.replace(self, verbatim=self.verbatim.union(irregular))

    def __call__(self, line: str) -> list[str]:
        if self.name == "exact":
            return ascii_split(self.lower(line))
        if self.verbatim and not line.isascii():
            each = (self._keep_or_cut(chunk) for chunk in ascii_split(line))
            return [word for words in each for word in words]
        return self.cut(self.lower(clean(line)))

    def _keep_or_cut(self, chunk: str) -> list[str]:
        word = self.lower(chunk)
        return [word] if word in self.verbatim else self.lower(clean(chunk)).split()

    def spelling(self, word: str) -> str:
        """Returns the form that a word from a list has in a text which is cut by this tokeniser."""
        is_kept = self.name == "exact" or len(clean(word).split()) != 1 or word != word.strip()
        return self.lower(word if is_kept else clean(word))

    def lower(self, text: str) -> str:
        """Returns the text in lower case, if this tokeniser drops case."""
        if not self.lowercase:
            return text
        if not self.keeps_dot:
            text = text.replace("I\u0307", "i").replace("İ", "i")
        return (text.replace("I", "ı") if self.lowercase == "turkish" else text).lower()

    def cut(self, line: str) -> list[str]:
        """Returns the words of a line, with no change to their spelling."""
        chunks = line.split()
        if self.name == "whitespace":
            return chunks
        if self.function or self.sentencepiece:
            cut = self._ask_user if self.function else _pieces(self.sentencepiece)
            return _between_markers(cut, " ".join(chunks))
        cut = _cutter(self.name)
        between = self.between_words
        return [word for chunk in chunks for word in (*between, *cut(chunk))][len(between) :]

    @property
    def is_verbatim(self) -> bool:
        """Returns whether it needs a text as it is written, and not cleaned."""
        return self.name == "exact" or bool(self.verbatim)

    @property
    def between_words(self) -> list[str]:
        return [SPACE] if self.name == "characters_and_spaces" else []

    @property
    def drops(self) -> list[str]:
        """Returns what a model of its tokens does not predict of a text, for messages."""
        dropped = ["case"] if self.lowercase else []
        if self.name in ("words", "characters", "chinese"):
            dropped.append("the spaces")
        if self.function:
            dropped.append(f"whatever {self.name} drops")
        return dropped

    def join(self, words: list[str]) -> str:
        """Returns the text that the words spell. Unless spaces are tokens, each word gets one."""
        if self.sentencepiece or self.between_words:
            text = "".join(words).replace(SPACE, " ")
            return (_BYTE_PIECES.sub(_from_bytes, text) if self.sentencepiece else text).strip()
        return " ".join(words)

    def _ask_user(self, text: str) -> list[str]:
        assert self.function
        try:
            answer = self.function(text)
            words = list(answer)
            well_formed = not isinstance(answer, str) and " ".join(words).split() == words
        except Exception as error:  # the user's own code
            message = f"The tokenizer {self.name} failed on {text!r:.60}: {error!r}."
            raise InputError(f"{message} Mend it there.") from error
        if not well_formed:
            raise InputError(
                f"The tokenizer {self.name} gave {answer!r:.60}. Give a list of words, none of "
                f"them empty or with a space in it. Write a space as {SPACE}."
            )
        return words


def _from_bytes(pieces: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", pieces[0])).decode(errors="replace")


def _between_markers(cut: Cut, text: str) -> list[str]:
    pieces = filter(None, map(str.strip, re.split(f"({_MARKER})", text)))
    return [
        word for piece in pieces for word in ([piece] if piece in (BOS, EOS, UNK) else cut(piece))
    ]


@functools.cache
def _cutter(name: str) -> Cut:
    if name == "chinese":
        return functools.partial(_between_markers, import_extra("rjieba", "This tokeniser").cut)
    # Unlike `re`, it keeps a letter together with its combining marks.
    import regex

    return regex.compile(_PATTERNS[name]).findall


@functools.lru_cache(8)
def _pieces(model: bytes) -> Cut:
    library = import_extra("sentencepiece", "A SentencePiece model")
    return library.SentencePieceProcessor(model_proto=model).encode_as_pieces


def _read_sentencepiece(path: str) -> bytes:
    try:
        model = Path(path).expanduser().read_bytes()
        _pieces(model)("")
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or "it is of another kind, or damaged"
        raise InputError(
            f"{path} cannot be read as a SentencePiece model: {cause}. Check data.tokenizer."
        ) from None
    return model
