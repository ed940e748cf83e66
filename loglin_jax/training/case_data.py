"""Reads the tables of a run, and holds some cases out if there is no validation table."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loglin_jax.features.columns.case_table import CaseTable
from loglin_jax.features.columns.index import numeric_columns, read_all
from loglin_jax.formats.columns import checksum
from loglin_jax.formats.layouts import Layout
from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.config import Config
from loglin_jax.text.named_corpora import SPLITS
from loglin_jax.text.tokenizers import Tokenizer

HELD_OUT_PARTS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class CaseData:
    """The `Dataset` of a table."""

    train: CaseTable
    held_out: dict[str, CaseTable]
    numeric: list[str]  # the terms' columns that have numbers
    checksums: dict[str, str]
    notes: tuple[str, ...]
    whole: Callable[[], "CaseData"] | None = None

    @property
    def vocabulary(self) -> list[str]:
        return self.train.seen_outputs()

    @property
    def size(self) -> int:
        return max(round(self.total_weight), 1)

    @property
    def total_weight(self) -> float:
        return float(self.train.weights.sum())


def load_cases(config: Config, in_memory: Mapping[str, Any]) -> CaseData:
    """Returns the config's cases. A frame that is `in_memory` replaces the files of its split."""
    data, tokenizer, notes = config.data, Tokenizer.of(config.data), []
    layout = Layout(encoding=data.encoding, prefix="data.")
    if not (data.train or "train" in in_memory):
        raise InputError("There is no table to train on. Set data.train to a CSV or TSV file.")
    tables = {}
    for split in SPLITS:
        if split in in_memory or getattr(data, split):
            source = in_memory.get(split, getattr(data, split))
            found = CaseTable.read(source, config.table, tokenizer, layout)
            tables[split] = found.counted()
            if empty := len(found) - len(tables[split]):
                notes.append(f"{empty:,} of the {split} cases have no count, and so add nothing.")
    train = tables.pop("train")
    if len(outputs := train.seen_outputs()) < 2:
        raise InputError(
            f"{config.table.output} is always {outputs[0]}. Name another table.output."
        )
    numeric = numeric_columns(train)
    for table in train, *tables.values():
        read_all(table, numeric, outputs)
    inputs = {split: table.inputs_checksum() for split, table in {"train": train, **tables}.items()}
    for split in [x for x in tables if inputs[x] == inputs["train"]]:
        if tables[split].checksum() == train.checksum():
            raise InputError(f"data.{split} is the training table. Give other cases, or none.")

    def dataset(train: CaseTable, held_out: dict[str, CaseTable], whole: Any = None) -> CaseData:
        checksums = {"train": train.checksum()} | {k: x.checksum() for k, x in held_out.items()}
        checksums["table"] = checksum(list(inputs.values()))
        # Where each case has its own outputs, those of other cases do not make it any harder.
        checksums["vocabulary"] = checksum([] if config.table.case else train.seen_outputs())
        return CaseData(train, held_out, numeric, checksums, tuple(notes), whole)

    if "valid" in tables:
        return dataset(train, tables)
    is_held_out = _held_out(len(train), data.folds, data.fold, config.seed, train.columns.name)
    held_out = {"valid": train.subset(is_held_out)} | tables
    return dataset(train.subset(~is_held_out), held_out, lambda: dataset(train, tables))


def _held_out(size: int, folds: int | None, fold: int, seed: int, name: str) -> np.ndarray:
    """Marks the cases of one fold, or else a tenth of them, as the seed draws them."""
    if size < (folds or 2):
        remedy = "Lower data.folds" if folds and size > 1 else "Give others as data.valid"
        raise InputError(f"{name} has too few cases to hold some out. {remedy}.")
    return np.random.default_rng(seed).permutation(size) % (folds or HELD_OUT_PARTS) == fold
