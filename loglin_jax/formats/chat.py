"""Reads what was said from a transcript in CHAT, the format of CHILDES and TalkBank."""

import re
from collections.abc import Iterable, Iterator

from loglin_jax.formats.markers import UNK
from loglin_jax.formats.text_tables import Record
from loglin_jax.runtime.errors import InputError

_TIER = re.compile(r"@\w|[*%][^\s:]+:")
# Each code, and what stands in its place.
_CODES = [
    (re.compile(code), replacement)
    for code, replacement in [
        (r"\x15[^\x15]*\x15|•\d+_\d+•|\[[^]]*\]", " "),  # times; comments, corrections and scopes
        (r"(?<!\S)\+\S*([.?!])(?!\S)", r"\1"),  # a special end of an utterance, as in +...
        (r"(?<!\S)\+\S*|[<>‹›]|\([\d:.]*\.\d*\)", " "),  # links; the ends of a scope; pauses
        (r"(?<!\S)[&0]\S*", " "),  # noises, fillers and fragments; words that were left out
        (r"[@$][\w:&+$-]+|↫[^↫]*↫", ""),  # the kind of a word; a stutter
        (r"[():^ˈˌ“”↑↓⇗↗→↘⇘∞≋≡≈∆∇⁎⁇°◉▁▔☺∬Ϋ∮§∾↻⌈⌉⌊⌋∙≠]", ""),  # how it was spoken
        (r"([,‡„]\s*)+", " , "),
        (r"^\s*,", ""),  # after a filler
        (r"(?<!\S)(xxx?|yyy?|www)(?!\w)", UNK),  # speech that was not made out
        (r"(?<=\S)([.?!])\s*$", r" \1"),
    ]
]


def read(lines: Iterable[str], path: str) -> Iterator[Record]:
    """Yields each utterance that has words, with its `speaker`."""
    is_open = False  # whether there has been speech since the last @End
    for number, tier in _tiers(lines, path):
        if is_open and tier == "@Begin":
            break
        is_open = tier != "@End" and (is_open or tier.startswith("*"))
        speaker, _, text = tier.partition(":")
        if speaker.startswith("*"):
            for code, replacement in _CODES:
                text = code.sub(replacement, text)
            if re.search("[][]", text):
                raise InputError(f"{path}, line {number} has a lone square bracket. Mend it.")
            if re.search(r"\w", text):
                yield Record(number, " ".join(text.split()), {"speaker": speaker[1:]})
    if is_open:
        raise InputError(f"{path} lacks an @End, so it may be cut short. Copy it again.")


def _tiers(lines: Iterable[str], path: str) -> Iterator[tuple[int, str]]:
    """Yields each tier after the number of its first line. An indented line continues a tier."""
    start, tier = 0, ""
    for number, line in enumerate(lines, 1):
        if _TIER.match(line.lstrip(" ")):
            if tier:
                yield start, tier
            start, tier = number, line.strip()
        elif tier and line[:1].isspace():
            tier += f" {line.strip()}"
        elif line.strip():
            raise InputError(
                f"{path}, line {number} starts with none of @, *, % and a tab, as CHAT's lines do. "
                "Mend it, or name the file's real layout."
            )
    if tier:
        yield start, tier
