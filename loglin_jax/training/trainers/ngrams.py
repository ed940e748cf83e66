"""Trains flat n-grams, by the nested path."""

from loglin_jax.settings.config import Config
from loglin_jax.training.tasks.nested import NestedTask
from loglin_jax.training.trainers.text import TextTrainer, count_needed_ngrams


class NgramTrainer(TextTrainer):
    def _index(self, config: Config, compare: bool) -> None:
        counts = count_needed_ngrams(config, self.corpus)
        if compare:
            self._compare_with(counts, config)
        self.indexed = NestedTask(config, counts, self._old_model(config, compare))
