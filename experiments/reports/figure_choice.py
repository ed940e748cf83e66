"""Holds what the user has chosen for a report's main figure, which is stored with the sweep."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Literal, Self

from loglin_jax.runtime.files import write_json
from loglin_jax.settings.checking import Settings

from ..runs import ownership, run_files, run_store

AXES = "x", "hue", "facet", "y"


@dataclasses.dataclass(frozen=True)
class FigureChoice(Settings):
    """Its fields are the flags of `report`. The report chooses whatever is None."""

    x: str | None = None
    hue: str | None = None
    facet: str | None = None
    y: str | None = None
    relative_to: Literal["best", "baseline", "nothing"] | None = None
    strengths: bool = False
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    legend: str | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / run_files.FIGURE).exists():
            return cls()
        ownership.refuse_foreign(folder, run_files.FIGURE)
        with run_store.reading(path, "Delete it, and choose the figure again with report."):
            return cls.from_dict(json.loads(path.read_text("utf-8-sig")))

    def write(self, folder: Path) -> None:
        if self != self.read(folder):
            with ownership.writing(folder, run_files.FIGURE):
                write_json(folder / run_files.FIGURE, self.to_dict())

    def changed(self, flags: dict[str, Any]) -> Self:
        """Returns the choice with the flags that are not None. Naming an axis starts afresh."""
        given = {name: value for name, value in flags.items() if value is not None}
        return self.replace(given) if given.keys().isdisjoint(AXES) else self.from_dict(given)
