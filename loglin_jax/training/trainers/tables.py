"""The trainer of a table's cases: choices, classifiers and constraint grammars."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from loglin_jax.formats.columns import checksum
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.reading import as_files
from loglin_jax.inference.choices import Scored
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.models.table_model import TableModel
from loglin_jax.optim.case_loss import MOST_DENSE
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config, Paths
from loglin_jax.settings.terms import Side
from loglin_jax.training.case_data import CaseData, load_cases
from loglin_jax.training.run_log import RunLog
from loglin_jax.training.tasks.table import TableTask
from loglin_jax.training.trainers.trainer import Chosen, FurtherData, Trained, Trainer


class FurtherTable(FurtherData):
    """A table on which a sweep's runs are evaluated later."""

    def __init__(self, paths: Paths, layout: Mapping[str, Any]) -> None:
        self._paths, self._layout = paths, layout
        lines = (Layout(**layout).lines(path) for path in as_files(paths))
        self.checksum = checksum([line.strip() for each in lines for line in each if line.strip()])

    def figures(self, model: TableModel, allow_unknown: bool) -> Evaluation:
        return model.evaluate(self._paths, **self._layout)

    def baseline_figures(self, model: TableModel, corpus: CaseData) -> Evaluation:
        cases = model.cases(self._paths, **self._layout)
        return Scored.by_frequencies(cases, model.index, corpus.train).figures()


class TableTrainer(Trainer):
    corpus: CaseData
    indexed: TableTask
    baseline, unit, further_data = "frequencies", "cases", FurtherTable

    @classmethod
    def check(cls, config: Config) -> None:
        table = config.table
        if not (table.output and table.features):
            raise InputError(
                "A model of a table needs table.output, the column to predict, and table.features, "
                "as in --config.table.output=mode --config.table.features=mode,mode:income."
            )
        if table.case and not table.count:
            raise InputError("With table.case, set table.count to the column of what was chosen.")
        for term in table.terms.values():
            gives_output = Side(table.output, "words") in term.sides and not table.case
            if gives_output or any(side.column == table.count for side in term.sides):
                raise InputError(f"{term.text} would give away what was seen. Drop that term.")
        if config.reg.name in ("tree_l2", "tree_linf"):
            raise InputError(f"{config.reg.name} is for n-grams. For a table, use group_lasso.")
        super().check(config)

    @classmethod
    def read(cls, config: Config, in_memory: Mapping[str, Any]) -> CaseData:
        return load_cases(config, in_memory)

    @classmethod
    def data_identity(cls, config: Config) -> object:
        table = dataclasses.replace(config.table, standardize=False)
        return dataclasses.replace(config.data, refit=True), table, config.seed

    def _index(self, config: Config, compare: bool) -> None:
        self.indexed, train = TableTask(config, self.corpus), self.corpus.train
        self.baselines[self.baseline] = {
            split: Scored.by_frequencies(cases, self.indexed.index, train).figures()
            for split, cases in self.corpus.held_out.items()
        }

    def grouping_key(self, config: Config) -> None:
        return None  # a fit may change its algorithm on the way, so each goes alone

    def train(self, config: Config, log: RunLog, chosen: Chosen) -> Trained:
        """Also gives what a statistician expects: the log likelihood, AIC and standard errors."""
        trained, task = super().train(config, log, chosen), self.indexed.with_config(config)
        model, notes = trained.model, trained.notes
        figures = trained.figures | {"log_likelihood": -trained.nats}
        figures["train_accuracy"] = model.scored(self.corpus.train).figures().accuracy
        if task.has_no_penalty() and not config.reg.max_nonzero:
            if figures["converged"] and (errors := task.standard_errors(model.weights)) is not None:
                model = dataclasses.replace(model, standard_errors=errors)
                figures["aic"] = 2 * float(np.count_nonzero(errors > 0) + trained.nats)
            elif figures["stop_reason"] != "no_minimum":
                notes += (
                    "Standard errors need a fit of −ln p that has converged, and so owlqn and at "
                    f"most {MOST_DENSE:,} weights. Under reg.sign, none of those may be redundant.",
                )
        return trained._replace(model=model, notes=notes, figures=figures)

    def evaluate(self, model: TableModel) -> tuple[dict[str, Evaluation], list[list[float]]]:
        scored = {split: model.scored(cases) for split, cases in self.corpus.held_out.items()}
        blocks = scored["valid"].blocks().T.tolist() if "valid" in scored else []
        return {split: each.figures() for split, each in scored.items()}, blocks
