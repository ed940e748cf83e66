"""Trains the smoothers that log-linear models are compared with."""

from loglin_jax.features.templates.attributes import check_templates
from loglin_jax.models.cache_model import CacheModel
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.model import Model
from loglin_jax.settings.config import Config
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.trainers.text import TextTrainer, count_ngrams
from loglin_jax.training.trainers.trainer import Chosen, Trained


class BaselineTrainer(TextTrainer):
    without_task = (
        "A baseline is not fitted, so it has no task and is not tuned. Use sweep for its keys, or "
        "set baseline.name to none: the task of an n-gram model starts from Kneser-Ney."
    )

    @classmethod
    def check(cls, config: Config) -> None:
        check_templates(config)

    def _index(self, config: Config, compare: bool) -> None:
        self._counts = count_ngrams(config, self.corpus)
        if compare:
            self._compare_with(self._counts, config)

    def train(self, config: Config, log: RunLog, chosen: Chosen) -> Trained:
        chosen = dict(chosen) or self._counts.choose(config.baseline)
        ngrams, notes = self._counts.model(config.baseline, chosen.get("shares", ()))
        lm = CacheModel.around(ngrams, **chosen["cache"]) if "cache" in chosen else ngrams
        model = Model(config, lm, FunctionRecord.of(config, lm.vocabulary.words))
        notes += tuple(f"Validation text chose the baseline's {name}." for name in chosen)
        return Trained(model, self._training_nats(lm), notes, chosen, {})
