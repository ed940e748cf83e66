"""This module reads the training, validation and test texts, and gives them one vocabulary."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from loglin_jax.formats import looks
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.lexicon import read_lexicon
from loglin_jax.formats.markers import BOS, EOS, UNK
from loglin_jax.formats.reading import as_files, as_paths
from loglin_jax.formats.word_lists import WordList, read_word_list
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Data
from loglin_jax.text import mismatches, named_corpora
from loglin_jax.text.counts import read_counts
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import NgramList, Tokens, Vocabulary, refuse_too_many, total_weight
from loglin_jax.text.words import Sources, Words, checked_lines, number_words

MAX_SPLIT_OFF = 100_000


@dataclasses.dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    counted: Tokens | NgramList  # the training text, or what a file of counts holds of it
    validation: Tokens | None  # None once it has joined the training text
    test: Tokens | None
    lexicon: dict[str, tuple[str, ...]]
    checksums: dict[str, str]
    notes: tuple[str, ...]
    # Makes the corpus in which nothing is held out. None if this one is that already.
    whole: Callable[[], "Corpus"] | None = None

    @property
    def valid(self) -> Tokens:
        assert self.validation is not None
        return self.validation

    @property
    def held_out(self) -> dict[str, Tokens]:
        """Returns those of the validation and test texts that it has."""
        return {k: x for k, x in [("valid", self.validation), ("test", self.test)] if x is not None}

    @property
    def train(self) -> Tokens:
        if isinstance(self.counted, NgramList):
            raise InputError("Counts have no tokens to go through. Train on the text itself.")
        return self.counted

    @property
    def size(self) -> int:
        """Returns how many tokens the training text has, whatever its files' weights."""
        return len(self.counted) if isinstance(self.counted, Tokens) else int(self.total_weight)

    @property
    def total_weight(self) -> float:
        return total_weight(self.counted)


class Inherited(NamedTuple):
    """A corpus takes these from the model that is adapted to it."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    checksum: str  # of its weights


def load_corpus(
    data: Data,
    old: Inherited | None = None,
    sentences: Mapping[str, Iterable[str]] | None = None,
) -> Corpus:
    """Reads the texts, and holds some of the training text out if there is no validation text.

    `sentences` has the lines of any splits that are in memory.
    """
    given = {k: [(f"The {k} text", checked_lines(x))] for k, x in (sentences or {}).items()}
    if not (data.train or data.name or "train" in given):
        raise InputError("No text to train on. Set data.train to a file, or data.name to a corpus.")
    if data.folds and "valid" in given:
        raise InputError("With data.folds, a fold is the validation text. Drop one of the two.")
    tokenizer = old.tokenizer if old else Tokenizer.of(data)
    listed = read_word_list(data.vocabulary, Layout.of(data)) if data.vocabulary else None
    tokenizer = tokenizer.knowing(map(tokenizer.spelling, listed.words if listed else ()))
    texts = _read_texts(data, given, tokenizer, old.vocabulary if old else None)
    numbered = functools.partial(_numbered, data, tokenizer, old, listed)
    notes = [] if data.has_old_rules() else _keep_apart(texts)
    if "valid" in texts:
        return numbered(texts, notes)
    train, valid, note = _hold_out(texts["train"], data)
    corpus = numbered(texts | {"train": train, "valid": valid}, [*notes, note])
    if data.max_words and data.max_words <= len(train.ids):  # it has all the words that it may
        return corpus
    return dataclasses.replace(corpus, whole=functools.partial(numbered, texts, []))


def _numbered(
    data: Data,
    tokenizer: Tokenizer,
    old: Inherited | None,
    listed: WordList | None,
    texts: Mapping[str, Any],
    notes: list[str],
) -> Corpus:
    """Returns these texts, numbered by the vocabulary that the training text leads to."""
    train = texts["train"]
    notes = list(notes)
    vocabulary = _vocabulary(train, data, tokenizer, listed)
    if old:
        grown = old.vocabulary.with_words_of(vocabulary)
        new = len(grown) - len(old.vocabulary)
        vocabulary = grown if data.grow_vocabulary else old.vocabulary
        if data.grow_vocabulary:
            notes.append(f"The vocabulary grew by {new:,} words.")
        elif new:
            notes.append(
                f"{new:,} words of the new text are <unk>. "
                "To add them, set data.grow_vocabulary=true."
            )
    if data.max_words and data.max_words > len(train.ids):
        notes.append(
            f"The training text has only {len(train.ids):,} words, "
            f"though data.max_words is {data.max_words:,}."
        )
    elif data.max_words:
        train = train.keeping((0, data.max_words))
    texts = {**texts, "train": train}
    for split, text in texts.items():
        if isinstance(text, Words) and not data.allow_unknown:
            name = {"train": "training", "valid": "held-out"}.get(split, split)
            vocabulary.check_known(text, f"the {name} text", "data.allow_unknown=true")
    checksums = {split: text.checksum() for split, text in texts.items()}
    checksums["vocabulary"] = vocabulary.checksum()
    if lexicon := _lexicon(data, vocabulary, tokenizer):
        checksums["lexicon"] = hashlib.sha256(repr(lexicon).encode()).hexdigest()
    if old:
        checksums["old model"] = old.checksum
    valid, test = (vocabulary.encode(texts[x]) if x in texts else None for x in ("valid", "test"))
    is_text = isinstance(train, Words)
    weighted = zip(as_paths(data.train), data.weights, strict=False)
    weights = [weight for path, weight in weighted for _ in as_files(path)]
    counted = vocabulary.encode(train, weights) if is_text else train.encode(vocabulary)
    if data.weights:
        if not total_weight(counted):
            raise InputError("All the text that is left to train on has the weight 0. Raise one.")
        notes.append("Kneser-Ney and the other baselines ignore data.weights.")
    return Corpus(vocabulary, tokenizer, counted, valid, test, lexicon, checksums, tuple(notes))


def _keep_apart(texts: dict[str, Any]) -> list[str]:
    """Drops or refuses held-out text that is also training text, and returns notes on that."""
    train = texts["train"]
    notes: list[str] = []
    if not isinstance(train, Words):
        return notes
    if "valid" in texts and texts["valid"].is_same(train):
        del texts["valid"]
        notes.append("data.valid is the training text, so it cannot serve as validation text.")
    for split in texts.keys() & {"valid", "test"}:
        if texts[split].has_file_within(train):
            raise InputError(
                f"A file of data.{split} is in data.train too, so its perplexity would be too low. "
                "Take it out of one of them."
            )
    return notes


def _hold_out(text: Words, data: Data) -> tuple[Words, Words, str]:
    """Returns a training and a validation text cut from one text, and a note that says how."""
    size = len(text.ids)
    if size < (data.folds or 2):
        count = "one word" if size == 1 else f"{size} words"
        remedy = "lower data.folds" if data.folds else "data.valid"
        raise InputError(f"The text has {count}: too few to split. Give more, or {remedy}.")
    if data.folds:
        note = f"The validation text is one of {data.folds} blocks of the training text."
        return *text.split_fold(data.fold, data.folds), note
    split = text.split_off if data.has_old_rules() else text.split_off_each
    train, valid = split(min(max(size // 10, 1), MAX_SPLIT_OFF))
    is_several = len(valid.first_lines) > 1
    where = "ends of the training files" if is_several else "end of the training text"
    return train, valid, f"The validation text is {len(valid.ids):,} words from the {where}."


def _read_texts(
    data: Data, given: Mapping[str, Sources], tokenizer: Tokenizer, old: Vocabulary | None
) -> dict[str, Any]:
    splits = [split for split in named_corpora.SPLITS if not (data.folds and split == "valid")]
    sources = {split: given.get(split) or _sources(data, split) for split in splits}

    def refuse_early(types: int) -> None:
        refuse_too_many(types - MAX_SPLIT_OFF * 3 // 2)  # some may be of the validation text

    def check(name: str, first: list[str]) -> None:
        if not data.has_old_rules():
            mismatches.check_tokenizer(first, tokenizer, name, old.ids if old else ())
            mismatches.check_casing(() if old else first, tokenizer, name)

    def numbered(split: str, check_types: Callable[[int], None] | None = None) -> Words:
        checked = [
            (name, looks.sampled(lines, name, functools.partial(check, name), ahead=True))
            for name, lines in sources[split]
        ]
        return number_words(checked, tokenizer, check_types)

    if data.format == "counts" and "train" not in given:
        if not sources["valid"]:
            raise InputError("Counts cannot be split. Set data.valid to a text.")
        train: Any = read_counts(sources["train"], tokenizer)
        tokenizer = tokenizer.knowing(train.types)
    else:
        keeps_all = data.min_count == 1 and not (old or data.vocabulary or data.folds)
        train = numbered("train", refuse_early if keeps_all else None)
    return {"train": train} | {split: numbered(split) for split in splits[1:] if sources[split]}


def _sources(data: Data, split: str) -> list[tuple[str, Iterator[str]]]:
    """Returns a split's files. Without `data.train`, a named corpus supplies the missing ones."""
    layout = Layout.of(data, split)
    if layout.format == "counts":  # only the training files are, and they are read line by line
        layout = dataclasses.replace(layout, format="text" if split == "train" else None)
    if paths := getattr(data, split):
        return layout.sources(paths)
    if data.train or data.name is None:
        return []
    if data.format not in (None, "text"):
        raise InputError(f"{data.name} is plain text. Drop data.format, or set data.train.")
    if data.name == "pydoc":
        return [(data.name, iter(named_corpora.pydoc_lines(split)))]
    return Layout("text").sources(named_corpora.corpus_file(data.name, f"{split}.txt"))


def _vocabulary(
    text: Words, data: Data, tokenizer: Tokenizer, listed: WordList | None
) -> Vocabulary:
    if not listed:
        return Vocabulary.of(text, data.min_count)
    written = {tokenizer.spelling(word): tokenizer.lower(word) for word in listed.words}
    seen = set(text.types)
    if written.keys().isdisjoint(seen - {BOS, EOS, UNK}):
        raise InputError(
            f"No word of {data.vocabulary} is in the training text. List one on each line, in the "
            "same casing."
        )
    vocabulary = Vocabulary.of(text, 1, written)
    unseen = {word: x for word, x in written.items() if word != x and word not in seen}
    spellings = {**unseen, **vocabulary.spellings}
    return dataclasses.replace(vocabulary, unknown_symbol=listed.unknown, spellings=spellings)


def _lexicon(
    data: Data, vocabulary: Vocabulary, tokenizer: Tokenizer
) -> dict[str, tuple[str, ...]]:
    if not data.has_lexicon():
        return {}
    path = data.lexicon or str(named_corpora.corpus_file(str(data.name), "lexicon.tsv"))
    columns = [name.strip() for name in (data.lexicon_columns or "").split(",") if name.strip()]
    tags = read_lexicon(path, data.encoding if data.lexicon else "utf-8", tokenizer.lower, columns)
    if lexicon := {word: tags[word] for word in vocabulary.words if word in tags}:
        return lexicon
    raise InputError(
        f"No word of {path} is in the vocabulary. Put the words first in each row, or set "
        "data.lexicon_columns."
    )
