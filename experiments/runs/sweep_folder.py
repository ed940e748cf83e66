"""Reads and writes a sweep's folder, which holds a list of its runs and a folder for each."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from loglin_jax.runtime.errors import InputError
from loglin_jax.runtime.files import PathLike
from loglin_jax.settings.config import Config
from loglin_jax.text.named_corpora import SPLITS
from loglin_jax.training.result import Result

from .. import tables
from . import locating, ownership, run_files, run_store

NAME = "config"  # the column for the names of configs
# Runs that differ in these alone are replicates of one setting.
REPLICATE_KEYS = "seed", "data.fold"


@dataclasses.dataclass
class Entry:
    """Describes one run of a sweep."""

    folder: str
    config: Config
    error: str | None = None
    result: Result | None = None
    name: str = ""  # of its config, where several stand side by side
    texts: list[str | None] | None = None  # their checksums, once it has finished

    @property
    def status(self) -> str:
        return "done" if self.result else "failed" if self.error else "pending"


@dataclasses.dataclass
class SweepFolder:
    path: Path
    keys: list[str] = dataclasses.field(default_factory=list)
    entries: list[Entry] = dataclasses.field(default_factory=list)
    configs: dict[str, Config] = dataclasses.field(default_factory=dict)  # before any grid
    is_reproduction: bool = False
    final: str | None = None  # the folder of the run that `final/` fits again, on all the text

    @classmethod
    def read(
        cls, path: Path, result_of: Callable[[Path], Result | None] = run_store.read_result
    ) -> "SweepFolder":
        """Returns the sweep in this folder, which is empty if there is none yet."""
        if not (file := path / run_files.SWEEP).exists():
            return cls(path)
        remedy = (
            "Restore it; or delete all but the runs' folders, and give the sweep's commands again."
        )
        with run_store.reading(file, remedy):
            folder = cls._from_record(path, run_store.read_record(file, remedy))
        for entry in folder.entries:
            entry.result = result_of(path / entry.folder)
            if entry.result and result_of is not run_store.trusted_result:
                _check_run_matches(entry, path)
        return folder

    @classmethod
    def _from_record(cls, path: Path, stored: dict[str, Any]) -> "SweepFolder":
        entries = [
            Entry(
                os.fspath(run["folder"]),
                Config.from_stored(run["config"]),
                run["error"],
                name=run.get("name", ""),
                texts=run.get("texts"),
            )
            for run in stored["runs"]
        ]
        # Format 1 lacks the configs. The run that has kept the most of one stands in for it.
        fullest = sorted(entries, key=lambda e: (not e.config.baseline.name, len(e.config.flat())))
        configs = {entry.name: entry.config for entry in fullest}
        configs |= {name: Config.from_stored(x) for name, x in stored.get("configs", {}).items()}
        return cls(
            path,
            list(map(str, stored["keys"])),
            entries,
            configs,
            stored.get("is_reproduction", False),
            stored.get("final"),
        )

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        """Returns the sweep in this folder, or a single run as a sweep of one. Refuses all else."""
        folder = cls.read(path)
        if not folder.entries and (path / run_files.CONFIG).exists():
            entry = Entry(".", run_store.read_config(path), result=run_store.read_result(path))
            folder = cls(path, ["reg.l1", "reg.l2"], [entry])
        if not folder.entries:
            raise InputError(
                f"{path} holds no sweep or run: it has no {run_files.SWEEP} and no "
                f"{run_files.CONFIG}. Give the --workdir of one."
            )
        return folder

    def write(self) -> None:
        listed = [
            {
                "folder": entry.folder,
                "name": entry.name,
                "config": entry.config.to_dict(),
                "error": entry.error,
                "texts": _texts(entry),
            }
            for entry in self.entries
        ]
        stored: dict[str, Any] = {"keys": self.keys, "runs": listed}
        stored["configs"] = {name: config.to_dict() for name, config in self.configs.items()}
        stored |= {"is_reproduction": self.is_reproduction, "final": self.final}
        with ownership.writing(self.path, run_files.SWEEP):
            run_store.write_record(self.path / run_files.SWEEP, stored)

    def refitted(self) -> Entry | None:
        """Returns the run that `final/` has fitted again, once that fit has finished."""
        is_done = (self.path / run_files.FINAL / run_files.RESULT).exists()
        return next((e for e in self.entries if is_done and e.folder == self.final), None)

    def locate(self, places: Sequence[PathLike] = (), wanted: Sequence[Config] = ()) -> None:
        """Gives its runs the paths at which their files are now: those of `wanted`, if they fit."""
        pending_first = sorted(self.entries, key=lambda entry: bool(entry.result))
        stored = {repr(entry.config.paths()): entry for entry in pending_first}
        asked = {repr(config.paths()): config for config in wanted}
        others = [config for paths, config in asked.items() if paths not in stored]
        moves: locating.Moves = {}
        for paths, entry in sorted(stored.items(), key=lambda pair: bool(pair[1].result)):
            if paths not in asked:  # what a checksum has confirmed comes last, and so stands
                moves |= locating.find_moves(entry.config, entry.result, self.path, places, others)
        if any(old != new for old, new in moves.items()):
            self.configs = {name: locating.moved(x, moves) for name, x in self.configs.items()}
            for entry in self.entries:
                entry.config = locating.moved(entry.config, moves)

    def refuse_taken(self) -> None:
        """Refuses to start a new sweep in a folder that holds other work."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder. Choose another --workdir.")
        others = run_files.CONFIG, run_files.TUNING, run_files.STUDY
        run_files.refuse_taken(self.path, *others, *run_files.REPORT, lacking=run_files.SWEEP)

    def add(
        self, keys: list[str], configs: Mapping[str, Config], points: list[tuple[str, Config]]
    ) -> list[Entry]:
        """Returns each named point's entry, adding any that is new. Only swept keys may differ."""
        if not self.entries:
            self.refuse_taken()
        examples = dict(points)
        name_column = [NAME] if any(examples) else []
        self.keys = list(dict.fromkeys(name_column + self.keys + keys))
        for name, old in self.configs.items():
            if not name and "" not in examples:
                name = self._take_name(old, examples)
            if name not in examples:
                raise InputError(
                    f"{self.path} holds a sweep also of {name or 'another config'}. Name every "
                    "config of it too, or none of them; or choose another --workdir."
                )
            stored, wanted = self._comparable_settings(old, examples[name])
            remedy = "Sweep that key, name both configs, or choose another --workdir."
            run_files.refuse_differences(self.path, stored, wanted, remedy)
        self.configs = {name: configs[name] for name in examples}
        known = {_identity(entry.name, entry.config): entry for entry in self.entries}
        for name, config in points:
            if _identity(name, config) not in known:
                known[_identity(name, config)] = entry = Entry("", config, name=name)
                entry.folder = self._folder_name(entry)
                self.entries.append(entry)
        return list({id(e): e for e in (known[_identity(*point)] for point in points)}.values())

    def _take_name(self, old: Config, examples: Mapping[str, Config]) -> str:
        """Names the runs of a one-config sweep when a second config joins, and returns the name."""
        compared = {
            name: self._comparable_settings(old, example) for name, example in examples.items()
        }
        apart = {k: sum(a.get(x) != b.get(x) for x in a | b) for k, (a, b) in compared.items()}
        name = min(apart, key=apart.__getitem__)
        remedy = "Name the config that is there too, with the changes that it had."
        run_files.refuse_differences(self.path, compared[name][0], compared[name][1], remedy)
        for entry in self.entries:
            entry.name = name
        return name

    def _comparable_settings(self, old: Config, new: Config) -> list[dict[str, Any]]:
        stored = old.replace({key: new.get(key) for key in self.keys if new.has(key)})
        # A run holds the arguments of a penalty, loss or optimiser only if it takes them.
        unused = (
            stored.unused_keys(new.arguments())
            + new.unused_keys(stored.arguments())
            + ["data.refit"]
        )
        return [{k: x for k, x in c.flat().items() if k not in unused} for c in (stored, new)]

    def point(self, entry: Entry) -> dict[str, Any]:
        """Returns the run's value of each swept key that it has and uses."""
        config = entry.config
        return {
            key: config.get(key) for key in self.keys if config.has(key) and config.uses_key(key)
        }

    def settings(self, entry: Entry) -> dict[str, Any]:
        values = self.point(entry) | {NAME: entry.name}
        return {key: values.get(key) for key in self.keys}

    def label(self, entry: Entry) -> str:
        pairs = self.settings(entry).items()
        return ", ".join(f"{key}={tables.as_setting(value)}" for key, value in pairs)

    def shared_settings(self) -> dict[str, Any]:
        first, *others = (entry.config.flat() for entry in self.entries)
        return {key: x for key, x in first.items() if all(o.get(key) == x for o in others)}

    def _folder_name(self, entry: Entry) -> str:
        name = self.label(entry).replace(", ", "_")
        plain = re.sub(r"[^A-Za-z0-9.=_-]+", "-", name)
        taken = {other.folder.lower() for other in self.entries}
        if plain == name and len(name) <= 100 and name.lower() not in taken:
            return name
        shortened = plain if len(plain) <= 60 else f"{plain[:28]}-{plain[-30:]}"
        return f"{shortened}-{hashlib.sha256(repr(entry).encode()).hexdigest()[:8]}"


def _identity(name: str, config: Config) -> str:
    """Runs for which it is equal give the same figures."""
    return repr((name, {key: x for key, x in config.flat().items() if config.uses_key(key)}))


def _check_run_matches(entry: Entry, path: Path) -> None:
    there, listed = run_store.read_config(path / entry.folder), entry.config
    remedy = f"Delete that folder to train it again, or restore its {run_files.CONFIG}."
    flat = (run_files.without_paths(config).flat() for config in (there, listed))
    run_files.refuse_differences(path / entry.folder, next(flat), next(flat), remedy)
    # Runs on other texts differ in nothing else.
    if entry.texts and _texts(entry) != entry.texts:
        raise InputError(f"{path / entry.folder} holds a run on other texts. {remedy}")


def _texts(entry: Entry) -> list[str | None] | None:
    return [entry.result.checksums.get(split) for split in SPLITS] if entry.result else None
