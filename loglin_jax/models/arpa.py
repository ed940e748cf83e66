"""Writes a flat n-gram model as an ARPA back-off model, exactly.

A word that has no feature with the history h scores as it does after the shorter history h', and
only the normaliser differs. So p(w | h) = p(w | h') · Z(h') / Z(h), and that ratio is h's back-off
weight.
"""

import os
from collections.abc import Iterator

import numpy as np

from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.markers import ABSENT, BOS, EOS, UNK
from loglin_jax.formats.reading import clean
from loglin_jax.formats.word_lists import read_word_list
from loglin_jax.inference.scoring import LN_10
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime.errors import InputError, warn
from loglin_jax.runtime.files import PathLike, text_writer
from loglin_jax.settings.config import Config
from loglin_jax.text.vocabulary import UNK_ID, NgramList, Vocabulary

KENLM_MAX_ORDER = 6
RESERVED_BY_KALDI = ("<eps>", "#0")
LINES_AT_ONCE = 1 << 18


def spellings(
    vocabulary: Vocabulary, symbols: PathLike | None, spelling: str | None
) -> list[str | None]:
    """Returns how each word is written, or None if the decoder lacks it."""
    table = read_word_list(os.fspath(symbols), Layout(), is_table=True) if symbols else None
    if "<UNK>" in vocabulary.ids:
        raise InputError(
            "This model has both <unk> and the word <UNK>, which KenLM would take for the same. "
            "Write <unk> in the training text, or set data.lowercase, and train again."
        )
    unknown = table.unknown if table else vocabulary.unknown_symbol
    if spelling is not None:
        unknown = None if spelling.lower() == "none" else spelling
        is_listed = not table or unknown in (None, table.unknown, *table.words)
        if spelling.split() != [spelling] or spelling == BOS or not is_listed:
            raise InputError(f"The unknown word cannot be {spelling!r}. Give one of the decoder's.")
    listed = {word: vocabulary.spellings.get(word, word) for word in vocabulary.words}
    if table:  # where it has a word in two spellings, the training text's is taken
        usual, written = set(listed.values()), [*table.words, EOS]
        ranked = sorted(written, key=usual.__contains__)
        listed = {x if x in vocabulary.ids else clean(x): x for x in ranked}
    names = [listed.get(word) for word in vocabulary.words]
    names[UNK_ID] = unknown
    lacking = [word for word, name in zip(vocabulary.words, names, strict=True) if not name]
    if lacking := [word for word in lacking if word != UNK or not spelling]:
        source = "symbol table" if table else "word list that this model was made for"
        warn(f"The {source} lacks {_some(lacking)}, so their n-grams are left out.")
    extra = [x for word, x in listed.items() if word not in vocabulary.ids]
    if extra := [word for word in extra if word not in (BOS, unknown)]:
        warn(
            f"The model lacks the table's {_some(extra)}, which the decoder will never find. "
            "To give them a probability, train with data.vocabulary set to the table."
        )
    if sum(map(bool, names)) <= 2 < len(names):
        raise InputError("The symbol table has none of the model's words. Check their casing.")
    if unknown != UNK and unknown in vocabulary.ids:
        raise InputError(
            f"{unknown} is the decoder's unknown word, and an ordinary one of the model's."
        )
    for word in set(RESERVED_BY_KALDI).intersection(names):  # type: ignore[arg-type]
        warn(f"Kaldi reserves the word {word}. For Kaldi, replace it in the text and train again.")
    return names


def _some(words: list[str]) -> str:
    more = f" and {len(words) - 3:,} more words" if len(words) > 3 else ""
    return " ".join(words[:3]) + more


def write(given: NgramModel, words: list[str | None], path: PathLike) -> list[int]:
    """Writes the file, and returns the number of n-grams of each order."""
    model = given.without_zeros().with_prefixes()
    names, listed = np.array([*words, BOS], object), np.arange(len(model.weights))
    if None in words:
        spelt = model.index.spell(listed).words
        listed = listed[(np.not_equal(names, None)[spelt] | (spelt == ABSENT)).all(axis=1)]  # type: ignore[call-overload]
    orders = [found for span in model.index.spans if len(found := listed[span.holds(listed)])]
    if len(orders) > KENLM_MAX_ORDER:
        warn(f"KenLM reads order {len(orders)} only if it is built with a higher KENLM_MAX_ORDER.")
    if len(orders) == 1:  # KenLM wants a section for bigrams, even if it is empty
        orders.append(listed[:0])
    counts = [len(numbers) + (n == 1) for n, numbers in enumerate(orders, 1)]
    with text_writer(path) as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={count}\n" for n, count in enumerate(counts, 1))
        for n, numbers in enumerate(orders, 1):
            file.write(f"\n\\{n}-grams:\n")
            if n == 1:
                start = np.full((1, len(model.index.spans)), ABSENT)
                start[0, 0] = len(model.vocabulary)
                file.write(f"-99\t{BOS}\t{_log10_backoffs(model, start)[0]:.6f}\n")
            for first in range(0, len(numbers), LINES_AT_ONCE):
                some = model.index.spell(numbers[first : first + LINES_AT_ONCE])
                file.writelines(_lines(model, some, names, n, n < len(orders)))
        file.write("\n\\end\\\n")
    return counts


def _lines(
    model: NgramModel, ngrams: NgramList, names: np.ndarray, n: int, lower: bool
) -> Iterator[str]:
    log10_probs = np.minimum(model.log_probs(ngrams, np.arange(len(ngrams))), 0) / LN_10
    columns = [log10_probs.tolist(), map(" ".join, names[ngrams.words[:, n - 1 :: -1]].tolist())]
    if not lower:
        return map("{:.6f}\t{}\n".format, *columns)
    return map("{:.6f}\t{}\t{:.6f}\n".format, *columns, _log10_backoffs(model, ngrams.words))


def _log10_backoffs(model: NgramModel, words: np.ndarray) -> list[float]:
    """Returns log₁₀ γ of n-grams of one order, each taken as a history."""
    length = np.count_nonzero(words[0] != ABSENT)
    if length >= len(model.index.spans):
        return [0.0] * len(words)
    histories = model.index.history_numbers(NgramList(np.roll(words, 1, axis=1)))
    whole, shorter = histories[:, length], histories[:, length - 1]
    ratios = model.log_normalisers[shorter] - model.log_normalisers[whole]
    return np.where(whole == ABSENT, 0, ratios / LN_10).tolist()


def check_exportable(config: Config, prefix: str) -> None:
    """Refuses a model that ARPA cannot hold. A part of a mixture has a `prefix`."""
    others = list(config.features.templates)[config.features.order :]
    obstacles = []
    if config.baseline.name == "kneser_ney_cache":
        obstacles.append("a cache")
    if not config.baseline.name and config.softmax.is_factored():
        obstacles.append(
            f"a softmax factored into classes (softmax.classes={config.softmax.classes})"
        )
    if config.has_dense():
        obstacles.append("a dense term")
    if not config.baseline.name and others:
        more = f" and {len(others) - 5} more" if len(others) > 5 else ""
        obstacles.append(f"templates other than n-grams ({', '.join(others[:5])}{more})")
    if obstacles:
        which = f"part {prefix[:-1]} of this mixture" if prefix else "this model"
        raise InputError(
            f"An ARPA file holds only flat n-grams, and {which} has {' and '.join(obstacles)}. "
            "Give --approximate, or train with --config=ngram."
        )
