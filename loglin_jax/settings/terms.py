"""Defines the section `table` of a config, and the terms in it. A term is data, and never code."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from loglin_jax.runtime.errors import InputError
from loglin_jax.settings.checking import Settings

OUTPUT_MARK = "{}"  # stands for the output's name in a column's name
FUNCTIONS = "category", "words"


class Side(NamedTuple):
    """One factor of a term: a column, and how to read it."""

    column: str
    function: str = ""  # without one, the column's cells say whether it has numbers

    def for_each(self, outputs: Sequence[str]) -> list["Side"]:
        """Returns a side for each output if the column's name has `{}`, and else just this one."""
        if OUTPUT_MARK not in self.column:
            return [self]
        return [self._replace(column=self.column.replace(OUTPUT_MARK, name)) for name in outputs]


class Term(NamedTuple):
    text: str  # as it was written
    sides: tuple[Side, ...]


@dataclasses.dataclass(frozen=True)
class Table(Settings):
    """With an `output`, the run fits the cases of a table. `docs/tables.md` describes it."""

    output: str | None = None
    case: tuple[str, ...] | Sequence[str] | str = ()
    count: str | None = None
    features: tuple[str, ...] | Sequence[str] | str = ()
    standardize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "case", "features":
            pieces = (piece for text in getattr(self, name) for piece in _split(text, ","))
            object.__setattr__(self, name, tuple(filter(None, pieces)))
        object.__setattr__(self, "case", tuple(name.strip("`") for name in self.case))
        self.terms  # noqa: B018  (a term that is badly written is refused at once)

    def is_output(self, side: Side) -> bool:
        """Returns whether the side stands for the output, as a category."""
        return side.column == self.output and side.function != "words"

    @functools.cached_property
    def terms(self) -> dict[str, Term]:
        """Each term by the name of its template, such as `alt_income` for `alt:income`."""
        terms: dict[str, Term] = {}
        for text in self.features:
            term = Term(text, tuple(_side(side, text) for side in _split(text, ":")))
            name = re.sub(r"\W+", "_", text).strip("_") or "term"
            if any(sorted(term.sides) == sorted(other.sides) for other in terms.values()):
                raise InputError(f"table.features has the term {text} twice. Drop one.")
            while name in terms:
                name += "_"
            terms[name] = term
        return terms


def _split(text: str, separator: str) -> list[str]:
    """Cuts the text at the separators that stand outside backquotes."""
    return [x.strip() for x in re.split(f"{separator}(?=[^`]*(?:`[^`]*`[^`]*)*$)", text)]


def _side(text: str, term: str) -> Side:
    call = re.fullmatch(rf"({'|'.join(FUNCTIONS)})\s*\((.*)\)", text)
    column = (call[2] if call else text).strip()
    if not column.strip("`") or column.count("`") % 2:
        raise InputError(f"The term {term} lacks a column. Write it as in price or alt:income.")
    return Side(column.strip("`"), call[1] if call else "")
