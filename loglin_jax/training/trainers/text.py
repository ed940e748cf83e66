"""Reads texts and compares with Kneser-Ney, for all the trainers of language models."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from loglin_jax.features.ngrams import shards
from loglin_jax.features.templates.attributes import check_templates
from loglin_jax.formats.layouts import Layout
from loglin_jax.inference import significance
from loglin_jax.inference.evaluation import Evaluation, evaluate
from loglin_jax.inference.language_model import LanguageModel
from loglin_jax.models.baselines import Counts
from loglin_jax.models.cache_model import CacheModel
from loglin_jax.models.model import Model
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Baseline, Config, Paths
from loglin_jax.text.corpus import Corpus, load_corpus
from loglin_jax.text.tokenizers import Tokenizer
from loglin_jax.text.vocabulary import NgramList, Tokens
from loglin_jax.text.words import number_words
from loglin_jax.training import adaptation, memory
from loglin_jax.training.common_counts import CommonCounts
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.trainers.trainer import (
    Chosen,
    FurtherData,
    Trained,
    Trainer,
    require_finite,
)

ROUNDING = 1e-5  # of a perplexity in float32


class FurtherText(FurtherData):
    def __init__(self, paths: Paths, layout: Mapping[str, Any]) -> None:
        self._sources = [(path, list(lines)) for path, lines in Layout(**layout).sources(paths)]
        self.checksum = number_words(self._sources, Tokenizer()).checksum()

    def figures(self, model: Model, allow_unknown: bool) -> Evaluation:
        return evaluate(model.lm, self._sources, allow_unknown)

    def baseline_figures(self, model: Model, corpus: Corpus) -> Evaluation:
        tokens = corpus.vocabulary.encode(model.lm.words_of(self._sources, allow_unknown=True))
        with_text = dataclasses.replace(corpus, validation=tokens, test=None)
        counts = count_needed_ngrams(model.config, with_text)
        if isinstance(counts, CommonCounts):
            return Evaluation.of(counts.held_out_log_probs[0], tokens, corpus.tokenizer)
        log_probs = counts.model(Baseline("kneser_ney"))[0].text_log_probs(tokens)
        return Evaluation.of(log_probs, tokens, corpus.tokenizer)


class TextTrainer(Trainer):
    baseline, unit, further_data = "kneser_ney", "tokens", FurtherText
    corpus: Corpus
    _notes: tuple[str, ...] = ()  # on Kneser-Ney
    _old_perplexity: float | None = None  # of a model that is adapted, on the validation text
    _old_files: tuple[str, ...] = ()  # that such a model was made from

    @classmethod
    def check(cls, config: Config) -> None:
        check_templates(config)
        super().check(config)

    @classmethod
    def read(cls, config: Config, in_memory: Mapping[str, Iterable[str]]) -> Corpus:
        if config.reg.center:
            return adaptation.load_corpus_to_adapt(config, in_memory)
        return load_corpus(config.data, sentences=in_memory)

    @classmethod
    def data_identity(cls, config: Config) -> object:
        data = dataclasses.replace(config.data, refit=True)  # which changes no text
        if config.reg.center:  # reading checks that the old model has this config's features
            return data, config.feature_identity(), config.dense, config.optim
        return data

    def train(self, config: Config, log: RunLog, chosen: Chosen) -> Trained:
        trained = super().train(config, log, chosen)
        model = dataclasses.replace(trained.model, made_from=self._old_files)
        if config.reg.max_nonzero:
            model = model.with_lm(model.log_linear.without_zeros())
        return trained._replace(model=model)

    def evaluate(self, model: Model) -> tuple[dict[str, Evaluation], list[list[float]]]:
        log_probs = list(map(model.lm.text_log_probs, self.corpus.held_out.values()))
        if not (valid := self.corpus.validation):
            return self._figures(log_probs), []
        by_token = np.array([np.ones(len(valid)), -log_probs[0]])
        blocks = significance.in_blocks(significance.by_sentence(by_token, valid.place))
        return self._figures(log_probs), blocks.T.tolist()

    def review(self, config: Config, valid: Evaluation) -> tuple[str, ...]:
        if not (before := self._old_perplexity):
            return self._notes
        notes = *self._notes, f"Before adapting, validation perplexity was {before:.2f}."
        if valid.perplexity <= before * (1 + ROUNDING):
            return notes
        if config.reg.l2 is None:
            raise InputError(
                f"No strength keeps validation perplexity at the old model's {before:.2f}. "
                "Keep that model, or set reg.l2 yourself."
            )
        return *notes, "This reg.l2 made it worse. Leave it out, to have one chosen."

    def _compare_with(self, counts: Counts | CommonCounts, config: Config) -> None:
        """Records Kneser-Ney's figures, and for a model that looks at earlier lines, a cache's."""
        self._notes = counts.kneser_ney.notes
        if isinstance(counts, CommonCounts):
            self.baselines["kneser_ney"] = self._figures(counts.held_out_log_probs)
            return
        models: dict[str, LanguageModel] = {}
        models["kneser_ney"] = ngrams = counts.model(Baseline("kneser_ney"))[0]
        if self.corpus.validation and config.across_lines():
            models["kneser_ney_cache"] = CacheModel.tuned(ngrams, self.corpus.valid)
        for name, lm in models.items():
            log_probs = list(map(lm.text_log_probs, self.corpus.held_out.values()))
            self.baselines[name] = self._figures(log_probs)

    def _old_model(self, config: Config, compare: bool) -> Any:
        """Returns the model that is adapted, over this corpus's words, if there is one."""
        if not config.reg.center:
            return None
        old = adaptation.load_center(config, self.corpus)
        self._old_files = tuple(old.inputs())
        if compare and self.corpus.validation:
            self._old_perplexity = self.evaluate(old)[0]["valid"].perplexity
        return old.lm

    @np.errstate(over="ignore")
    def _figures(self, log_probs: list[np.ndarray]) -> dict[str, Evaluation]:
        pairs = zip(self.corpus.held_out.items(), log_probs, strict=True)
        tokenizer = self.corpus.tokenizer
        figures = {split: Evaluation.of(x, tokens, tokenizer) for (split, tokens), x in pairs}
        require_finite(*(each.perplexity for each in figures.values()))
        return figures

    def _training_nats(self, lm: LanguageModel) -> float:
        """Returns −Σ ln p of the training text, for a model that no task has measured."""
        counted = self.corpus.counted
        if isinstance(counted, NgramList):
            return -float(lm.log_probs(counted, np.arange(len(counted))) @ counted.weights)  # type: ignore[arg-type]
        weights = 1 if counted.weights is None else counted.weights
        return -float(np.sum(lm.text_log_probs(counted) * weights))


def count_ngrams(config: Config, corpus: Corpus) -> Counts:
    """Returns all the corpus's n-grams, up to the config's order."""
    if isinstance(counted := corpus.counted, NgramList):
        order, oldest = counted.words.shape[1], counted.words[:, -1]
        has_longest = np.isin(oldest, np.arange(len(corpus.vocabulary))).any()
        if config.features.order > order and has_longest:
            raise InputError(f"The counts go up to order {order}. Lower features.order to that.")
    memory.check_counting(len(counted))
    counts = Counts(corpus, config.features.order)
    memory.check_counting(len(counted), sum(counts.index.sizes))
    return counts


def count_needed_ngrams(config: Config, corpus: Corpus) -> Counts | CommonCounts:
    """Returns all the n-grams, or of a long text only those that the config's cutoffs keep."""
    features = config.features
    cuts = features.max_weights or any(x.min_count > 1 for x in features.templates.values())
    is_long = isinstance(corpus.counted, Tokens) and corpus.size > shards.TOKENS_IN_SHARD
    needs_all = config.kind != "ngrams" or config.reg.center or features.order == 1
    if needs_all or not (is_long and cuts):
        return count_ngrams(config, corpus)
    memory.check_shards(config, corpus.size)
    return CommonCounts(corpus, features, memory.nested_fit(config, corpus.size).check)
