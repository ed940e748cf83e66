"""The task of a table, whose batches are blocks of cases."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from loglin_jax.core import cases
from loglin_jax.core.params import Params
from loglin_jax.core.penalty import Penalty
from loglin_jax.features.columns.index import ColumnIndex
from loglin_jax.models.table_model import TableModel
from loglin_jax.optim import newton
from loglin_jax.optim.case_loss import NONE_HELD, CaseLoss
from loglin_jax.optim.design import Design
from loglin_jax.optim.full_batch import Tangent
from loglin_jax.optim.records import Descend, Fit, OnStep
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.training import memory
from loglin_jax.training.case_data import CaseData
from loglin_jax.training.tasks.batch import Batch, Offsets
from loglin_jax.training.tasks.task import UNCHANGED, Task, TrainingFigures
from loglin_jax.training.tasks.weight_info import WeightInfo


class TableTask(Task):
    """Its params are the weights times their `scales`, so that units trouble no optimiser."""

    corpus: CaseData

    def __init__(self, config: Config, corpus: CaseData) -> None:
        self.index = index = ColumnIndex.learn(corpus.train, corpus.numeric, config.data.min_count)
        self._losses = dict[tuple[str, bytes], CaseLoss]()
        self._sizes = [span.size for span in index.spans]
        if not (size := sum(self._sizes)):
            raise InputError("No feature fires in the training cases. Check table.features.")
        features = WeightInfo(
            index.spans,
            find_contexts=lambda: np.repeat(np.arange(len(self._sizes)), self._sizes),
            find_counts=lambda: (x := self.examples("train")).sums(x.counts, np.ones_like),
            find_suffixes=lambda: np.arange(size),
            find_words=lambda: np.concatenate(list(map(index.outputs_of, index.spans))),
        )
        super().__init__(config, corpus, features, np.zeros(size))

    def _configure(self, config: Config) -> None:
        self.features = dataclasses.replace(self.features, gaps=NONE_HELD)
        super()._configure(config)
        # A proximal step is exact only for the weights as the penalty sees them.
        keeps_units = self._term and self._term.prox and not config.table.standardize
        self._scales = np.ones(len(self._sizes)) if keeps_units else self.index.spreads
        self.scales = np.repeat(self._scales, self._sizes)
        is_free = self.has_no_penalty() and not config.reg.sign
        if is_free and (gram := self._of("train").gram) is not None:
            # A term's last weights are kept, so that its first value is the reference.
            order = np.concatenate([np.arange(x.start, x.stop)[::-1] for x in self.index.spans])
            references = newton.redundant(self.examples("train"), gram, order)
            self.features = dataclasses.replace(self.features, gaps=references)
            self._refuse_near_references(gram)

    def _refuse_near_references(self, gram: np.ndarray) -> None:
        """Refuses numbers that vary so little, for their size, that they pass for a reference."""
        design, kept = self.examples("train"), np.flatnonzero(self.features.exists)
        for span, term in zip(self.index.spans, self.config.table.terms.values(), strict=True):
            numeric = [side.column for side in term.sides if side.column in self.index.numeric]
            for k in self.features.gaps[span.holds(self.features.gaps)] if numeric else ():
                if not newton.is_combination(design, gram, k, kept):
                    raise InputError(
                        f"{term.text} is too nearly a constant, or a sum of other terms, for its "
                        f"weight to be found. Subtract a typical value from {numeric[0]}, as for "
                        "years or times, or drop the term."
                    )

    def has_no_penalty(self) -> bool:
        return not (self._term or any(map(any, self.config.strengths().values())))

    def _of(self, split: str) -> CaseLoss:
        if (key := (split, self._scales.tobytes())) not in self._losses:
            design = self.index.design(super().examples(split))
            self._losses[key] = CaseLoss(design.rescaled(self.scales))
        return self._losses[key]

    def examples(self, split: str) -> Design:
        return self._of(split).design

    def num_tokens(self, split: str = "train") -> float:
        return float(self.examples(split).totals.sum())

    def regulariser(self, changes: Mapping[str, Any] = UNCHANGED) -> Penalty:
        penalty = super().regulariser(changes)
        return penalty if self.config.table.standardize else penalty.rescaled(self._scales)

    def steps_in_epoch(self) -> int:
        return math.ceil(len(self.examples("train")) / self._batch_size())

    def _batches(
        self, split: str, seed: int | None, size: int | None, history: int
    ) -> Iterator[Batch]:
        design = self.examples(split)
        blocks = design.blocks()
        if size or seed is not None:
            size, order = size or self._batch_size(), np.arange(len(design))
            order = order if seed is None else np.random.default_rng(seed).permutation(order)
            groups = np.array_split(order, math.ceil(len(design) / size))
            blocks = ((numbers, design.padded(numbers, size)) for numbers in groups)
        outputs = self.index.cell_outputs(super().examples(split))[0]
        for numbers, block in blocks:
            mask, cells = design.cells_of(numbers, *block.counts.shape)
            named, positions = np.zeros(mask.shape, np.int32), np.zeros(len(mask), np.int32)
            named[mask], positions[: len(numbers)] = outputs[cells], numbers
            yield Batch(named, np.zeros((len(mask), 0), int), positions, mask, block.counts, block)

    def _log_probs(self, params: Params, batch: Batch, offsets: Offsets) -> jax.Array:
        block = batch.features
        if offsets is not None:
            if list(offsets) != ["output"] or offsets["output"].shape != batch.mask.shape:
                raise InputError(f'Give the offsets as "output", in the shape {batch.mask.shape}.')
            block = block._replace(offsets=block.offsets + offsets["output"])
        return jnp.where(batch.mask, cases.log_probs(params["sparse"], block), 0)

    def _model(self, params: Params) -> TableModel:
        weights, references = params["sparse"] / self.scales, self.features.gaps
        weights[references] = 0
        tokenizer = self.corpus.train.tokenizer
        return TableModel(self.config, self.index, tokenizer, weights, self._scales, references)

    def feature_squares(self, split: str) -> np.ndarray:
        return self._of(split).squares

    def memory(self) -> memory.Estimate:
        design = self.examples("train")
        return memory.table_fit(len(design.counts), design.by_cell.nnz + design.by_case.nnz)

    def tangent(self, params: Params, split: str) -> Tangent:
        gaps, weights = self.features.gaps, self._weights(params)
        return self._of(split).tangent(weights, self.token_loss).holding(gaps)

    def minimise(self, descend: Descend, penalty: Penalty, on_step: OnStep | None) -> Fit:
        settings = self.config.optim
        if penalty.term or self.token_loss or settings.name == "steepest":
            return super().minimise(descend, penalty, on_step)
        limits, loss = (settings.tol, settings.max_steps), self._of("train")
        return loss.minimise(descend, penalty.per_weight(), *limits, on_step, self.features.gaps)

    def measure(self, fits: Sequence[Params]) -> list[TrainingFigures]:
        design, loss = self.examples("train"), self._of("train")
        active = float(design.sums(design.counts, np.ones_like).sum() / self.num_tokens())
        figures = []
        for weights in map(self._weights, fits):
            value = functools.cache(lambda x, at=weights: float(loss.tangent(at, x).value))
            figures.append(TrainingFigures(value(None), value(self.token_loss), active))
        return figures

    def standard_errors(self, weights: np.ndarray) -> np.ndarray | None:
        """Returns those of the weights at an unpenalised minimum, from the Hessian's inverse.

        A weight that is held at zero has NaN. There are none if the others are not identified.
        """
        design, is_free = self.examples("train"), self.features.exists > 0
        if self.config.reg.sign:
            is_free &= weights != 0
        hessian = newton.hessian(design, weights * self.scales)
        if len(newton.redundant(design, hessian, np.flatnonzero(is_free))) > np.sum(~is_free):
            return None
        errors, covariance = (
            np.full(len(weights), np.nan),
            np.linalg.inv(hessian[is_free][:, is_free]),
        )
        errors[is_free] = np.sqrt(np.diag(covariance))
        return errors / self.scales
