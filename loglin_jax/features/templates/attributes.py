"""Builds attributes, which templates may ask of a word. Each is a table over the vocabulary."""

import concurrent.futures
import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from loglin_jax.features.templates import labelling, spelling
from loglin_jax.features.templates.kinds import table_class
from loglin_jax.features.templates.labelling import LabelIds, Labeller, Labels
from loglin_jax.formats.markers import ABSENT, BOS, EOS, UNK
from loglin_jax.runtime import threads
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.settings import registry
from loglin_jax.settings.config import LEXICAL_ATTRIBUTES, MAX_CLASSES, Config
from loglin_jax.text.corpus import Corpus
from loglin_jax.text.vocabulary import UNK_ID

_PLAIN = ("word", "class", "band", *LEXICAL_ATTRIBUTES, *spelling.TESTS, *spelling.FORMS)
_SIZED = ("cluster", "rare", *spelling.SIZED_FORMS)
# In nats. It spares a large vocabulary half of its rivals; more would cost validation perplexity.
RIVAL_PRICE = 1e-4


class Attribute(NamedTuple):
    labels: Sequence[str]
    of: LabelIds  # [words + 1, most labels]; the last row is <s>

    @classmethod
    def from_answers(cls, answers: Sequence[Labels]) -> "Attribute":
        labels = labelling.distinct_labels(answers)
        return cls(labels, labelling.code(answers, labels))

    def describe(self, name: str, labels: np.ndarray) -> np.ndarray:
        return spell(self.labels, labels, "{}" if names_words(name) else f"[{name} {{}}]")


Attributes = Mapping[str, Attribute]


def names_words(attribute: str) -> bool:
    """Returns whether the attribute's labels are the words themselves."""
    return bool(re.fullmatch(r"word|rare\d+", attribute))


def spell(labels: Sequence[str], numbers: np.ndarray, pattern: str) -> np.ndarray:
    """Returns the numbered labels as an array of strings. An empty label takes no space."""
    distinct, places = np.unique(numbers, return_inverse=True)
    bare = pattern.replace(" {}", "{}")
    texts = ((pattern if labels[k] else bare).format(labels[k]) for k in distinct.tolist())
    return np.fromiter(texts, object)[places]


def check_templates(config: Config) -> None:
    """Refuses, by name, a template that cannot be built. Needs no text."""
    for template_name, template in config.features.templates.items():
        try:
            for name in template.attributes():
                _check_attribute(name, config)
            for function in filter(None, (template.history, template.function)):
                Labeller.named(function)
            if template.kind:
                table_class(template.kind).check_template(template)
        except InputError as error:
            raise InputError(f"Template {template_name}: {error}") from None
    try:
        for name in config.dense.attributes:
            _check_attribute(name, config)
    except InputError as error:
        raise InputError(f"dense.attributes: {error}") from None


def _check_attribute(name: str, config: Config) -> None:
    (family, size), registered = _parse(name), registry.names("function")
    if name in registered and (name in _PLAIN or family):
        raise InputError(f"{name} is built in. Give your function another name.")
    if name in LEXICAL_ATTRIBUTES and not (config.data.has_lexicon() or config.reg.center):
        raise InputError(f"{name} needs a lexicon. Set data.lexicon to a file of words and tags.")
    if name == "class" and config.softmax.classes == 1:
        raise InputError("a flat model has no class. Set softmax.classes, or use cluster100.")
    if family == "cluster" and size > MAX_CLASSES:
        raise InputError(f"{name} has too many classes. The limit is {MAX_CLASSES}.")
    if "," in name:
        raise InputError(f"{name} is several attributes. Write a list: {name.split(',')}.")
    if not (family or name in _PLAIN or name in registered):
        number = "".join(re.findall(r"[1-9]\d*$", name)) or "N"
        known = [*_PLAIN, *(family + number for family in _SIZED), *registered]
        raise InputError(
            f"{name} is not an attribute. {suggest(name, known)} "
            f"Is it a function of your own? {registry.how_to_supply('function')}"
        )


def _parse(name: str) -> tuple[str | None, int]:
    sized = re.fullmatch(rf"({'|'.join(_SIZED)})([1-9]\d*)", name)
    return (sized[1], int(sized[2])) if sized else (None, 0)


@contextlib.contextmanager
def pending_attributes(config: Config, corpus: Corpus) -> Iterator[Callable[[], Attributes]]:
    """Starts to cluster words on other threads. The function that it gives does the rest."""
    named = config.attributes() - {"class"}
    names = sorted(named, key=lambda n: (bool(_parse(n)[0]), -_parse(n)[1], n))
    classes = config.softmax.classes_for(len(corpus.vocabulary))
    jobs = {"class": functools.partial(_clusters, corpus, classes, RIVAL_PRICE)}
    jobs |= {name: functools.partial(_build, name, corpus) for name in names}
    sizes = {name: _parse(name)[1] for name in names if _parse(name)[0] == "cluster"}
    sizes["class"] = classes
    # The slowest goes first, and should not have to share its core with the caller.
    pool = concurrent.futures.ThreadPoolExecutor(max(threads.cores() - 1, 1))
    begun = {name: pool.submit(jobs[name]) for name in sorted(sizes, key=lambda n: -sizes[n])}

    def finish() -> Attributes:
        built = {n: job() for n, job in jobs.items() if n not in begun or begun[n].cancel()}
        return {name: built[name] if name in built else begun[name].result() for name in jobs}

    try:
        yield finish
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _build(name: str, corpus: Corpus) -> Attribute:
    words = (*corpus.vocabulary.words, BOS)
    counts = np.bincount(corpus.train.ids, minlength=len(words))
    family, size = _parse(name)
    if name == "word" or family == "rare":
        ids = np.arange(len(words), dtype=np.int32)
        ids[np.argsort(-counts, kind="stable")[:size]] = -1
        return Attribute(words, LabelIds(ids[:, None]))
    if family == "cluster":
        return _clusters(corpus, size)

    return Attribute.from_answers(_answers(name, words, counts.tolist(), corpus.lexicon))


def grown_attribute(
    name: str, old: Attribute, words: Sequence[str], lexicon: Mapping[str, Sequence[str]]
) -> Attribute:
    """Returns the attribute for `words`, which start with the old ones.

    It gains no labels. The exception is an attribute whose labels are the words themselves.
    """
    before = len(old.of.ids) - 1
    if names_words(name):
        ids = np.append(old.of.ids[:-1], np.arange(before, len(words) + 1)).astype(np.int32)
        return Attribute((*words, BOS), LabelIds(ids[:, None]))
    if name in ("class", "band") or _parse(name)[0] == "cluster":
        like = before - 1 if name == "band" else UNK_ID  # the last word is the rarest
        rows = np.insert(np.arange(before + 1), before, [like] * (len(words) - before))
        return Attribute(old.labels, old.of.take(rows))
    answers = _answers(name, words[before:], [1] * (len(words) - before), lexicon)
    both = old.of, labelling.code(answers, old.labels)
    width = max(each.ids.shape[1] for each in both)

    def joined(first: np.ndarray, new: np.ndarray, padding: int) -> np.ndarray:
        first, new = (
            np.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=padding)
            for x in (first, new)
        )
        return np.insert(first, before, new, axis=0)

    values = joined(old.of.full_values(), both[1].full_values(), 1)
    ids = joined(old.of.ids, both[1].ids, ABSENT)
    return Attribute(old.labels, LabelIds(ids, None if (values == 1).all() else values))


def _answers(
    name: str, words: Sequence[str], counts: Sequence[int], lexicon: Mapping[str, Sequence[str]]
) -> list[Labels]:
    (family, size), registered = _parse(name), registry.names("function")

    def answer(word: str, count: int) -> object:
        tags = lexicon.get(word, ())
        if name in registered:
            return Labeller.named(name)(word)
        if word in (BOS, EOS, UNK):
            return None if name in spelling.TESTS else word
        if name == "band":
            return f"count {1 << count.bit_length() >> 1}+"
        if name in LEXICAL_ATTRIBUTES:
            return list(tags) if name == "tag" else "/".join(tags) or None
        if family:
            return spelling.SIZED_FORMS[family](word, size)
        return (spelling.TESTS.get(name) or spelling.FORMS[name])(word)

    return [labelling.as_labels(each) for each in map(answer, words, counts)]


def _clusters(corpus: Corpus, size: int, rival_price: float = 0.0) -> Attribute:
    """Returns an attribute of so many clusters, each named after its commonest words."""
    from loglin_jax.features.templates.clustering import exchange_clusters

    words = corpus.vocabulary.words
    classes = np.zeros(len(words), np.int32)
    if size > 1:
        classes = exchange_clusters(corpus.train.ids, len(words), size, rival_price)
    members: list[list[str]] = [[] for _ in range(classes.max() + 1)]
    for word in np.argsort(-np.bincount(corpus.train.ids, minlength=len(words)), kind="stable"):
        members[classes[word]].append(words[word])
    labels = [" ".join(group[:3]) + (" …" if len(group) > 3 else "") for group in members]
    ids = np.append(classes, len(labels)).astype(np.int32)
    return Attribute([*labels, BOS], LabelIds(ids[:, None]))
