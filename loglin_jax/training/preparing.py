"""From a config to a task: reading the texts, and numbering their features."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from loglin_jax.features.ngrams import parts
from loglin_jax.features.templates.attributes import Attributes, pending_attributes
from loglin_jax.models.baselines import Counts
from loglin_jax.models.model import Model
from loglin_jax.models.ngram_model import NgramModel
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config, refuse_idle
from loglin_jax.text.corpus import Corpus, load_corpus
from loglin_jax.text.vocabulary import NgramList, Tokens
from loglin_jax.training import adaptation, memory
from loglin_jax.training.common_counts import CommonCounts
from loglin_jax.training.indexed_corpus import IndexedCorpus
from loglin_jax.training.named_functions import check_config
from loglin_jax.training.nested_corpus import NestedCorpus
from loglin_jax.training.task import Task

Sentences = Iterable[str] | None


def prepare(
    config: Config, *, train: Sentences = None, valid: Sentences = None, test: Sentences = None
) -> Task:
    """Reads and indexes the texts once. Sentences replace the config's text for that split."""
    config, corpus = read_corpus(config, {"train": train, "valid": valid, "test": test})
    if config.baseline.name:
        raise InputError(
            "A baseline is not fitted, so it has no task. Set baseline.name to none: the task "
            "of an n-gram model starts from Kneser-Ney."
        )
    if config.mixture:
        raise InputError("Each part of a mixture has its own task. Prepare one of config.parts.")
    old = adaptation.load_center(config, corpus) if config.reg.center else None
    counts = count_ngrams(config, corpus) if is_nested(config, old) else None
    return Task.of(config, index_corpus(config, corpus, counts, old))


def read_corpus(config: Config, sentences: Mapping[str, Sentences]) -> tuple[Config, Corpus]:
    """Also gives the config without the names of any texts that the sentences replace."""
    if not isinstance(config, Config):
        raise InputError(f"{config!r:.40} is not a Config. Get one from experiments.load_config.")
    given = {split: lines for split, lines in sentences.items() if lines is not None}
    config = config.replace({f"data.{split}": () for split in given})
    if "train" in given:
        config = config.replace({"data.name": None})
    check_config(config)
    refuse_idle(config)
    if config.reg.center:
        return config, adaptation.load_corpus_to_adapt(config, given)
    return config, load_corpus(config.data, sentences=given)


def count_ngrams(config: Config, corpus: Corpus) -> Counts | CommonCounts:
    if _goes_in_parts(config, corpus):
        memory.check_parts(config, corpus.size)
        return CommonCounts(
            corpus, config.features, functools.partial(memory.check_fit, config, corpus.size)
        )
    if isinstance(counted := corpus.counted, NgramList):
        order, oldest = counted.words.shape[1], counted.words[:, -1]
        if (
            config.features.order > order
            and np.isin(oldest, np.arange(len(corpus.vocabulary))).any()
        ):
            raise InputError(f"The counts go up to order {order}. Lower features.order to that.")
    memory.check_index(config, len(corpus.counted))
    counts = Counts(corpus, config.features.order)
    memory.check_index(config, len(corpus.counted), sum(counts.index.sizes))
    return counts


def _goes_in_parts(config: Config, corpus: Corpus) -> bool:
    """Whether the text is long, and only the n-grams that cutoffs keep are needed."""
    features, needs_all = (
        config.features,
        config.baseline.name or config.mixture or config.reg.center,
    )
    cuts = features.max_weights or any(x.min_count > 1 for x in features.templates.values())
    is_long = isinstance(corpus.counted, Tokens) and corpus.size > parts.TOKENS_IN_PART
    return bool(is_long and cuts and config.is_nested() and features.order > 1 and not needs_all)


def is_nested(config: Config, old: Model | None) -> bool:
    """An adapted model keeps the kind of the old one."""
    return isinstance(old.lm, NgramModel) if old else config.is_nested()


def clustering_meanwhile(
    config: Config, corpus: Corpus
) -> contextlib.AbstractContextManager[Callable[[], Attributes | None]]:
    """Gives a function that waits for the attributes, if `index_corpus` will need new ones."""
    if config.baseline.name or config.mixture or config.reg.center or config.is_nested():
        return contextlib.nullcontext(lambda: None)
    return pending_attributes(config, corpus)


def index_corpus(
    config: Config,
    corpus: Corpus,
    counts: Counts | CommonCounts | None,
    old: Model | None,
    attributes: Attributes | None = None,
) -> IndexedCorpus:
    """Nested, from the `counts`, if they are given."""
    if counts:
        return NestedCorpus(config.features, counts, old and old.lm)  # type: ignore[arg-type]
    # It imports numba, which n-gram models should not wait for.
    from loglin_jax.training.general_corpus import GeneralCorpus

    memory.check_index(config, len(corpus.counted))
    return GeneralCorpus(config, corpus, old and old.lm, attributes)  # type: ignore[arg-type]
