"""Defines what studies share: configs at full size or in miniature, and a folder to work in."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from loglin_jax.runtime.files import write_text
from loglin_jax.settings.config import Config
from loglin_jax.text import named_corpora

from ..config_files import load_config
from ..runs import ownership
from ..sweeps import sweeping

MINIATURE_WORDS = 1500


class Outcome(NamedTuple):
    rows: list[dict[str, Any]]
    conclusion: str

    def table(self) -> list[dict[str, str]]:
        def shown(value: Any) -> str:
            if isinstance(value, float):
                return f"{value:.2f}" if abs(value) >= 10 else f"{value:.3g}"
            return f"{value:,}" if isinstance(value, int) else value or ""

        return [{column: shown(value) for column, value in row.items()} for row in self.rows]


@dataclasses.dataclass(frozen=True)
class Lab:
    folder: Path
    name: str
    miniature: bool  # a scrap of Python's help text stands in for every corpus
    progress: bool

    def config(self, name: str, changes: Mapping[str, Any], words: int | None = None) -> Config:
        """Returns a shipped config. With `words`, it trains on only the start of its corpus."""
        config = load_config(name, changes)
        if not (words or self.miniature):
            return config
        paths = {}
        for split in named_corpora.SPLITS:
            limit = words if split == "train" else None
            paths[f"data.{split}"] = self.text(str(config.data.name), split, limit)
        return config.replace(paths | {"data.min_count": 2})

    def some(self, values: list[Any], keep: int = 2) -> list[Any]:
        """Returns the values, or in miniature the first few."""
        return values[:keep] if self.miniature else values

    def train(self, configs: Mapping[str, Config]) -> dict[str, dict[str, Any]]:
        """Trains the configs as a sweep in `runs/`, and returns each one's row."""
        rows = sweeping.sweep(configs, {}, self.folder / "runs", progress=self.progress)
        if failed := [row for row in rows if row["error"]]:
            raise RuntimeError(f"{failed[0]['config']} failed. {failed[0]['error']}")
        by_name = {row["config"]: row for row in rows}
        return {name: by_name[name] for name in configs}

    @contextlib.contextmanager
    def drawing(self, panels: int = 1) -> Iterator[list[Any]]:
        """Yields the axes of the study's figure, and then saves it."""
        from ..reports import figures

        with figures.canvas(panels) as (figure, axes):
            yield axes
        figures.save(figure, self.folder / self.name)

    def text(self, corpus: str, split: str, words: int | None = None) -> Path:
        """Returns a file of a named corpus, or of its first `words`."""
        if self.miniature:
            lines, words = named_corpora.pydoc_lines(split), MINIATURE_WORDS
        elif words is None:
            return named_corpora.corpus_file(corpus, f"{split}.txt")
        else:
            lines = (
                named_corpora.corpus_file(corpus, f"{split}.txt").read_text("utf-8").splitlines()
            )
        kept, total = [], 0
        for line in lines:
            if total < words:
                kept.append(f"{line}\n")
                total += len(line.split())
        path = self.folder / f"{corpus}.{split}.{words}.txt"
        with ownership.writing(self.folder, path.name, sealed=True):
            write_text(path, "".join(kept))
        return path
