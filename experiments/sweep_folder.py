"""What a sweep's folder holds: a list of its runs, and a folder for each."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Any

from loglin_jax.config import Config
from loglin_jax.errors import InputError
from loglin_jax.files import write_json
from loglin_jax.result import Result

from . import runs, tables

SWEEP_FORMAT = 1


@dataclasses.dataclass
class Entry:
    """One run of a sweep."""

    folder: str
    config: Config
    error: str | None = None
    result: Result | None = None

    @property
    def status(self) -> str:
        return "done" if self.result else "failed" if self.error else "pending"


@dataclasses.dataclass
class SweepFolder:
    path: Path
    keys: list[str]
    entries: list[Entry]

    @classmethod
    def read(cls, path: Path) -> "SweepFolder":
        if not (path / runs.SWEEP).exists():
            return cls(path, [], [])
        stored = runs.read_json(path / runs.SWEEP, SWEEP_FORMAT)
        entries = [
            Entry(
                run["folder"],
                Config.from_dict(run["config"]),
                run["error"],
                runs.read_result(path / run["folder"]),
            )
            for run in stored["runs"]
        ]
        return cls(path, stored["keys"], entries)

    def write(self) -> None:
        listed = [
            {"folder": entry.folder, "config": entry.config.to_dict(), "error": entry.error}
            for entry in self.entries
        ]
        stored = {"format": SWEEP_FORMAT, "keys": self.keys, "runs": listed}
        write_json(self.path / runs.SWEEP, stored)

    def add(self, keys: list[str], configs: list[Config]) -> list[Entry]:
        """The entry for each config, new or old. Old ones may differ in swept keys alone."""
        if (self.path / runs.CONFIG).exists():
            raise InputError(f"{self.path} holds a single run. Choose another --workdir.")
        for name in (runs.TABLE, runs.PAGE):
            if (self.path / name).exists() and not self.entries:
                raise InputError(f"{self.path} already holds a {name}. Choose another --workdir.")
        self.keys = list(dict.fromkeys(self.keys + keys))
        if self.entries:
            swept = {key: x for key, x in self.settings(configs[0]).items() if configs[0].has(key)}
            stored = self.entries[0].config.replace(swept)
            runs.refuse_differences(self.path, stored.flat(), configs[0].flat())
        known = {repr(entry.config): entry for entry in self.entries}
        for config in configs:
            if repr(config) not in known:
                known[repr(config)] = Entry(self._folder_name(config), config)
                self.entries.append(known[repr(config)])
        return [known[repr(config)] for config in configs]

    def settings(self, config: Config) -> dict[str, Any]:
        return {key: config.get(key) if config.has(key) else None for key in self.keys}

    def label(self, config: Config) -> str:
        pairs = self.settings(config).items()
        return ", ".join(f"{key}={tables.as_setting(value)}" for key, value in pairs)

    def shared_settings(self) -> dict[str, Any]:
        first, *others = (entry.config.flat() for entry in self.entries)
        return {key: x for key, x in first.items() if all(o.get(key) == x for o in others)}

    def _folder_name(self, config: Config) -> str:
        name = self.label(config).replace(", ", "_")
        plain = re.sub(r"[^A-Za-z0-9.=_-]+", "-", name)
        taken = {entry.folder.lower() for entry in self.entries}
        if plain == name and len(name) <= 100 and name.lower() not in taken:
            return name
        shortened = plain if len(plain) <= 60 else f"{plain[:28]}-{plain[-30:]}"
        return f"{shortened}-{hashlib.sha256(repr(config).encode()).hexdigest()[:8]}"
