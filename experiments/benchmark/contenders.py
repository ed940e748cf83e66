"""Defines what the benchmark's jobs share."""

import dataclasses
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..studies.lab import Lab
from .timing import Call


@dataclasses.dataclass
class Contenders:
    calls: dict[str, Call]
    notes: list[str] = dataclasses.field(default_factory=list)
    gave_up: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # rows, timed already
    conclusions: Callable[[dict[str, float]], list[str]] = lambda seconds: []  # further notes

    def has(self, module: str, package: str) -> bool:
        """Returns whether a peer is installed, and adds a note if it is not."""
        if importlib.util.find_spec(module) is None:
            self.notes.append(f"{package} is skipped. Install it with: pip install {package}")
        return importlib.util.find_spec(module) is not None


@dataclasses.dataclass(frozen=True)
class Bench(Lab):
    def training(self, name: str, changes: dict[str, Any] | None = None, **more: Any) -> Call:
        """Returns a call that trains a shipped config, and leaves NAME.npz in the folder."""
        config = self.config(name, changes or {}).to_dict()
        return Call("commands", "train", {"config": config, "workdir": self.folder / name, **more})

    def model(self, name: str) -> Path:
        """Returns the path of a config's model, which is trained unless another job has left it."""
        if not (path := self.folder / f"{name}.npz").exists():
            self.training(name).run()
        return path

    def command(self, verb: str, name: str, *flags: str) -> Call:
        """Returns a command on a shipped config, in a fresh folder."""
        data = self.config(name, {}).data
        texts = {split: getattr(data, split) for split in ("train", "valid", "test")}
        text_flags = [
            f"--config.data.{split}={paths[0]}" for split, paths in texts.items() if paths
        ]
        arguments = {
            "arguments": [verb, f"--config={name}", *text_flags, *flags],
            "folder": self.folder,
        }
        return Call("commands", "into_folder", arguments)

    def held_out(self, words: int) -> Path:
        size = words // 100 if self.miniature else words
        path = self.folder / f"{size}.txt"
        sources = [self.text("ptb", x) for x in ("valid", "test")]
        if not path.exists():
            Call("texts", "repeated", {"sources": sources, "words": size, "path": path}).run()
        return path
