"""Lets results show as tables in a notebook, and convert to pandas frames."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Item = TypeVar("Item")


class Tabular:
    """Adds a frame, and a notebook's table, to a dataclass. By default the table has one row."""

    def _rows(self) -> Iterable[Mapping[str, Any]]:
        return [fields_of(self)]

    def to_frame(self) -> "pd.DataFrame":
        """Returns the table as a pandas frame."""
        import pandas as pd  # it is slow to import

        return pd.DataFrame(list(self._rows()))

    def _repr_html_(self) -> Any:
        import pandas as pd

        # Users' words stay text, even between dollar signs.
        with pd.option_context("display.html.use_mathjax", False, "display.max_columns", 60):
            return self.to_frame().dropna(axis=1, how="all")._repr_html_()


class Rows(Tabular, list[Item]):
    """Holds dicts or dataclasses in a list, each of which is a row of its table."""

    def _rows(self) -> Iterable[Mapping[str, Any]]:
        return [item if isinstance(item, Mapping) else fields_of(item) for item in self]


def fields_of(record: Any) -> dict[str, Any]:
    """Returns those fields of a dataclass that fit into a cell."""
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {name: x for name, x in values.items() if x is None or isinstance(x, int | float | str)}
