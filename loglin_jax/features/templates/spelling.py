"""Tells what it can from a word's letters. Add an attribute here and every template can use it."""

import itertools
import unicodedata
from collections.abc import Callable


def shape(word: str) -> str:
    """Returns `Aa.` for `Mr.`, `0,0` for `1,500`, and `x` for letters without case."""

    def kind(letter: str) -> str:
        if letter.isalpha():
            return "A" if letter.isupper() else "a" if letter.islower() else "x"
        return "0" if letter.isdigit() else letter

    return "".join(key for key, _ in itertools.groupby(map(kind, word)))


# True or False: a feature fires only when it is true.
TESTS: dict[str, Callable[[str], bool]] = {
    "capitalised": lambda word: word[0].isupper(),
    "has_digit": lambda word: any(map(str.isdigit, word)),
    "starts_with_vowel": lambda word: unicodedata.normalize("NFD", word)[0].lower() in "aeiou",
}

# A label: each gets weights of its own.
FORMS: dict[str, Callable[[str], str]] = {
    "shape": shape,
    "lowercase": str.lower,
    "length": lambda word: str(len(word)),
    "first_character": lambda word: word[0],
    "last_character": lambda word: word[-1],
}

# The same, with a number after the name, as in `suffix3`.
SIZED_FORMS: dict[str, Callable[[str, int], str]] = {
    "prefix": lambda word, size: word[:size],
    "suffix": lambda word, size: word[-size:],
}
