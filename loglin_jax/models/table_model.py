"""Defines a trained model of a table's cases, as users meet it."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import jax
import numpy as np
import scipy.special

from loglin_jax.core.params import Params
from loglin_jax.features.columns.case_table import CaseTable
from loglin_jax.features.columns.index import ColumnIndex
from loglin_jax.features.spans import Span
from loglin_jax.formats.layouts import Layout
from loglin_jax.formats.markers import EOS, UNK
from loglin_jax.formats.reading import clean
from loglin_jax.inference import choices, inspection
from loglin_jax.inference.choices import Scored
from loglin_jax.inference.comparison import Comparison
from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.inference.explanation import Explanation
from loglin_jax.inference.inspection import Feature
from loglin_jax.models import model_file
from loglin_jax.models.function_record import FunctionRecord
from loglin_jax.models.model import FEATURES_AT_ONCE, Model
from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.runtime.files import PathLike, refuse_overwriting
from loglin_jax.settings.config import Config
from loglin_jax.text.tokenizers import Tokenizer

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
PROBE_WORDS = EOS, UNK, "one", "two-fold", "3.5"  # on which a user's tokeniser is tried


class TextOnlyError(InputError, AttributeError):
    """A model of a table was asked for what only a language model has."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """Answers questions about the cases of a table. See `docs/tables.md`.

    A `table` is a pandas frame, or the path of a file or of several.
    """

    config: Config
    index: ColumnIndex
    tokenizer: Tokenizer
    weights: np.ndarray  # in the data's units
    scales: np.ndarray  # [terms] what a task multiplies those by
    references: np.ndarray  # the weights that are held at zero, since others make them redundant
    standard_errors: np.ndarray | None = None  # NaN for a weight that is held
    source: str | None = None  # the file that it was loaded from
    made_from: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False

    def __repr__(self) -> str:
        return f"<Model of {len(self.outputs):,} outputs and {len(self.weights):,} weights>"

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and (hasattr(Model, name) or name in Model.__annotations__):
            raise TextOnlyError(
                "That needs a language model, and this is a model of a table. It takes eval, "
                "score, inspect, explain --case, compare and export --weights."
            )
        raise AttributeError(f"A model of a table has no {name}.")

    @property
    def outputs(self) -> list[str]:
        """The outputs of the training cases, in order."""
        return self.index.outputs

    @property
    def spans(self) -> list[Span]:
        return self.index.spans

    @property
    def params(self) -> Params:
        """Returns a copy of the weights, as a task takes them."""
        return {"sparse": jax.numpy.array(self.weights * self._weight_scales())}

    def _weight_scales(self) -> np.ndarray:
        return np.repeat(self.scales, [span.size for span in self.spans])

    def features(self, numbers: Iterable[int] | None = None) -> Iterator[Feature]:
        """Yields the weights with these places in `weights`, or else all, with their names."""
        every = range(len(self.weights))
        chosen = iter(every) if numbers is None else map(every.__getitem__, numbers)
        while len(some := np.fromiter(itertools.islice(chosen, FEATURES_AT_ONCE), int)):
            yield from inspection.named(self.index, self.weights, (), some)

    def unmixed(self) -> list[tuple[str, Self]]:
        """Returns itself, as a model that is no mixture does. Not public."""
        return [("", self)]

    def coefficient_rows(self, most: int | None = None) -> Iterator[Row]:
        """Yields the rows of `coefficients.csv`: all, or the `most` largest. Not public."""
        references, numbers = set(self.references.tolist()), np.arange(len(self.weights))
        if most and most < len(numbers):
            numbers = np.argsort(-np.abs(self.weights * self._weight_scales()), kind="stable")[
                :most
            ]
        for k, feature in zip(numbers.tolist(), self.features(numbers), strict=True):
            row: Row = {"name": feature.name, "template": feature.template}
            row |= {"weight": feature.weight, "standard_error": None, "z": None, "p_value": None}
            if self.standard_errors is not None and (error := float(self.standard_errors[k])) > 0:
                z = feature.weight / error
                row |= {"standard_error": error, "z": z, "p_value": math.erfc(abs(z) / 2**0.5)}
            yield row | {"reference": k in references}

    def coefficients(self) -> "pd.DataFrame":
        """Returns a frame with each weight, and any standard error, z and p-value."""
        import pandas as pd

        figures = dict.fromkeys(["standard_error", "z", "p_value"], float)
        return pd.DataFrame(self.coefficient_rows()).astype(figures)

    def cases(self, table: Any, seen: bool = True, **layout: Any) -> CaseTable:
        """Returns a table's cases. With `seen`, only those that have a count. Not public."""
        if layout.get("column") or layout.get("group"):
            raise InputError("The model knows which columns to read. Drop --column and --group.")
        found = CaseTable.read(table, self.config.table, self.tokenizer, Layout(**layout), seen)
        return found.counted() if seen else found

    def scored(self, cases: CaseTable) -> Scored:
        """Returns the log probability of each output of these cases. Not public."""
        return Scored.by_weights(cases, self.index, self.weights)

    def evaluate(self, table: Any, *, allow_unknown: bool = False, **layout: Any) -> Evaluation:
        """Returns the perplexity for each case, the accuracy and any confusion matrix."""
        return self.scored(self.cases(table, **layout)).figures()

    def compare(
        self,
        other: Any,
        table: Any,
        *,
        top: object = None,
        allow_unknown: bool = False,
        **layout: Any,
    ) -> Comparison:
        """Returns which of two models predicts a table better, and how surely."""
        if not isinstance(other, TableModel):
            raise InputError("One model is of a table, and the other of text. Give two of a kind.")
        return choices.compare([x.scored(x.cases(table, **layout)) for x in (self, other)])

    def score(self, table: Any, **layout: Any) -> "pd.DataFrame":
        """Returns a frame with the table's rows, and the `probability` of each."""
        import pandas as pd

        cases = self.cases(table, seen=False, **layout)
        frame = table if hasattr(table, "columns") else pd.DataFrame(cases.columns.cells)
        added = self.added_columns(cases)
        return frame.rename(columns={name: f"input_{name}" for name in added}).assign(**added)

    def added_columns(self, cases: CaseTable) -> dict[str, list[Any]]:
        """Returns the columns that `score` adds to a table, by their names. Not public."""
        scored = self.scored(cases)
        p = np.exp(scored.log_probs)
        if self.config.table.case:
            unseen = {"unseen_output": scored.is_unseen} if scored.is_unseen.any() else {}
            columns = {"probability": p} | unseen
            return {name: x[np.argsort(cases.rows)].tolist() for name, x in columns.items()}
        p, seen = p.reshape(len(cases), -1), cases.output_codes(self.outputs)
        is_given = np.diff(cases.outputs.matrix.indptr) > 0
        of_given = np.where(seen >= 0, p[np.arange(len(p)), seen], 0)
        return {
            "probability": np.where(is_given, of_given, p.max(axis=1)).tolist(),
            "predicted": [self.outputs[k] for k in p.argmax(axis=1).tolist()],
            **{
                f"p({name})": column.tolist()
                for name, column in zip(self.outputs, p.T, strict=True)
            },
        }

    def explain(
        self,
        table: Any,
        case: object,
        output: object = None,
        *,
        instead_of: object = None,
        **layout: Any,
    ) -> Explanation:
        """Returns the features behind an output of one case: by default, its likeliest."""
        cases = self.cases(table, seen=False, **layout)
        if (name := str(case)) not in (names := cases.names()):
            raise InputError(f"There is no case {name}. The first are {', '.join(names[:3])}.")
        scored = self.scored(one := cases.subset(np.arange(len(cases)) == names.index(name)))
        codes, labels = self.index.cell_outputs(one)
        outputs, cells = [labels[k] for k in codes.tolist()], []
        likeliest = outputs[scored.predicted[0]]
        for each in likeliest if output is None else output, *{instead_of} - {None}:
            if (each := clean(str(each))) not in outputs:
                raise InputError(f"Case {name} has no output {each}. {suggest(each, outputs):.300}")
            cells.append(outputs.index(each))
        matrix, signs = scored.design.matrix(0, 1), np.array([1.0, -1.0])[: len(cells)]
        values = signs @ matrix[cells]
        numbers = np.flatnonzero(values)
        features = inspection.named(self.index, self.weights, (), numbers, values[numbers])
        return Explanation(
            outputs[cells[0]],
            outputs[cells[1]] if cells[1:] else None,
            [],
            float(signs @ scored.log_probs[cells]),
            sorted(features, key=lambda feature: -abs(feature.contribution)),
            {"output": float(signs.sum() * scipy.special.logsumexp(matrix @ self.weights))},
        )

    def inputs(self) -> list[str]:
        """Returns the files that it was made from, over which no output may go. Not public."""
        files = [path for paths in self.config.paths().values() for path in paths]
        return [*files, self.source] if self.source else files

    def save(self, path: PathLike) -> None:
        """Writes one self-contained file, atomically."""
        refuse_overwriting(path, dataclasses.replace(self, source=None).inputs())
        functions = FunctionRecord.of(self.config, PROBE_WORDS)
        stored = {"kind": "table", "config": self.config.to_dict(), "words": PROBE_WORDS}
        stored |= {"functions": functions.checksums, "answers": functions.answers}
        stored |= {name: getattr(self, name) for name in _STORED}
        pieces = np.frombuffer(self.tokenizer.sentencepiece, np.uint8)
        model_file.write(path, stored | {"sentencepiece": pieces} | self.index.stored())

    @classmethod
    def from_stored(cls, config: Config, stored: Mapping[str, Any]) -> Self:
        """Returns the model that `save` wrote."""
        index = ColumnIndex.restore(config.table, stored)
        model_file.require(len(stored["weights"]) == index.spans[-1].stop)
        tokenizer = Tokenizer.of(config.data, bytes(stored["sentencepiece"]))
        return cls(config, index, tokenizer, *(stored[name] for name in _STORED))


_STORED = "weights", "scales", "references", "standard_errors"
