"""These checks refuse a text that does not suit its tokeniser, or a model's vocabulary."""

import collections
import re
from collections.abc import Callable, Container, Mapping, Sequence

from loglin_jax.formats.reading import ascii_split
from loglin_jax.runtime.errors import InputError
from loglin_jax.text.tokenizers import Tokenizer

MOST_UNKNOWN = 0.75  # as a share of the words
FEWEST_WORDS = 100  # a shorter text may be all unknown by chance
# Turkish and Azerbaijani have ı for 3 to 5% of their letters.
DOTLESS_SHARE = 0.01
FEWEST_DOTLESS = 5
# Such runs are longer than words: in Chinese and Japanese; and in Thai, Lao, Burmese and Khmer.
_UNSEGMENTED = re.compile(
    "(?=.*[\u4e00-\u9fff])[\u3040-\u30ff\u4e00-\u9fff]{5}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{20}"
)


def check_tokenizer(
    lines: Sequence[str], tokenizer: Tokenizer, name: str, known: Container[str] = ()
) -> None:
    """Refuses a text's first lines if splitting them at spaces would not give its words."""
    if tokenizer.name != "whitespace" or all(map(str.isascii, lines)):
        return
    chunks = ascii_split(" ".join(lines))
    runs = (x for chunk in chunks for x in tokenizer(chunk) if x not in known)
    if 2 * sum(len(x) for x in runs if _UNSEGMENTED.search(x)) > sum(map(len, chunks)):
        raise InputError(
            f"{name} has no spaces between its words. Add them, or train with data.tokenizer set "
            "to characters or chinese. If these are its words, set it to exact."
        )
    lost = {"\x85", "\xa0"}.intersection(chunks) - tokenizer.verbatim
    if lost and all(len(chunk) == 1 for chunk in chunks):
        raise InputError(
            f"{name} has a character for each token, and U+{ord(min(lost)):04X} would be lost as a "
            "space. Train with data.tokenizer=exact, or with characters if it is a space."
        )


def check_casing(lines: Sequence[str], tokenizer: Tokenizer, name: str) -> None:
    """Refuses to lower-case a training text in which I may stand for either i or ı."""
    text = "".join(lines) if tokenizer.lowercase is True else ""
    least = max(FEWEST_DOTLESS, DOTLESS_SHARE * sum(map(str.isalpha, text)))
    if text.count("ı") >= least:
        raise InputError(
            f"{name} has many ı, as Turkish does, where the lower case of I is not i. "
            "Set data.lowercase=turkish, or false."
        )


def check_known(
    unknown: Mapping[str, int], words: int, known: Container[str], name: str, option: str
) -> None:
    """Refuses a text of so many `words` if most are unknown, since <unk> is easy to predict.

    `unknown` counts each such word, and `option` is how the user goes on regardless.
    """
    total = sum(unknown.values())
    if words < FEWEST_WORDS or total <= MOST_UNKNOWN * words:
        return
    commonest = collections.Counter(unknown).most_common(1000)

    def is_mended_by(change: Callable[[str], str]) -> bool:
        mended = sum(count for word, count in commonest if change(word) in known)
        return 2 * mended > sum(count for _, count in commonest)

    cause = "Check its language, its layout and its tokeniser, and the model's data.min_count"
    if is_mended_by(str.lower):
        cause = "The model's words are in lower case, so lower-case the text"
    elif is_mended_by(str.upper):
        cause = "The model's words are in capitals, so write the text in capitals"
    raise InputError(
        f"{total / words:.0%} of the words of {name} are unknown, such as {commonest[0][0]:.40}, "
        f"so its figures would mean nothing. {cause}. To go on regardless, set {option}."
    )
