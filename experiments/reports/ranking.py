"""Reads a sweep's runs into a pandas frame, and ranks its settings on validation text."""

import dataclasses
import functools
from typing import Any, Self

from loglin_jax.inference.evaluation import Evaluation
from loglin_jax.settings.config import Config

from ..runs import run_store
from ..runs.sweep_folder import REPLICATE_KEYS, Entry, SweepFolder
from . import labels
from .frames import KIND, NO_KEY, Frame, Row, Setting, best_of_each, plain, split_by, values_of
from .metrics import BASELINES, MAIN, SECONDARY, TRAIN, VALID, VALID_BITS, WITH_CACHE, Baseline
from .summaries import SHORT_OF_THE_MINIMUM

_SPLITS = "valid", "test"
# These are the paths of figures in a result. A column's name has underscores for the dots.
_PATHS = [
    *("converged", "stop_reason", "objective", "iterations", "num_features", "num_nonzero"),
    *("across_lines", "vocabulary_size", TRAIN),
    *(f"{split}.{MAIN.field}" for split in _SPLITS),
    *(f"{baseline.field}.{split}.{MAIN.field}" for baseline in BASELINES for split in _SPLITS),
    f"{WITH_CACHE.field}.valid.{MAIN.field}",
    "seconds",
    *(f"{split}.{metric.field}" for metric in SECONDARY for split in _SPLITS),
]
_NOT_NUMBERS = ["status", "converged", "stop_reason", "across_lines", "group"]
_DESCRIPTION = ["point", "ignored", "runs", "texts", "characters", "shortfall"]


@dataclasses.dataclass(frozen=True, eq=False)
class Ranking:
    folder: SweepFolder
    keys: list[str]  # those swept, but for seeds and folds
    texts: list[str]  # the names of the texts that were evaluated later
    figures: list[str]  # the columns that hold numbers
    runs: Frame  # `results.csv` as Python values, indexed by each run's setting
    settings: Frame  # as `frames.py` describes

    @classmethod
    def of(cls, folder: SweepFolder) -> Self:
        """Returns the ranking of the runs in a sweep's folder."""
        import pandas as pd  # Commands that make no report should not wait for it.

        keys = [key for key in folder.keys if key not in REPLICATE_KEYS]
        finished = [entry for entry in folder.entries if entry.result]
        scores = {e.folder: run_store.read_evaluations(folder.path / e.folder) for e in finished}
        texts = list(dict.fromkeys(name for each in scores.values() for name in each))
        rows = [_row(folder, e, texts, scores.get(e.folder, {})) for e in folder.entries]
        # A setting is named by its values. A run that has no result belongs to no setting.
        index = [repr([row[k] for k in keys]) if row["status"] == "done" else "" for row in rows]
        runs = pd.DataFrame(rows, index, dtype=object)

        done = runs[runs["status"] == "done"]
        numbers = done.loc[:, "status":"group"].drop(columns=_NOT_NUMBERS)
        entries = pd.Series(finished, done.index, dtype=object).groupby(level=0, sort=False)
        described = {name: _describe(folder, keys, list(each)) for name, each in entries}
        settings = pd.DataFrame(described.values(), list(described), _DESCRIPTION)
        settings = settings.join(_averages(numbers.astype(float), list(map(text_of, finished))))
        for key in *keys, KIND:
            names = labels.of_values(key, values_of(settings, key))
            shown = [names[repr(value)] for value in values_of(settings, key)]
            settings[key] = pd.Categorical(shown, list(names.values()), ordered=True)
        settings[NO_KEY] = pd.Categorical([""] * len(settings))
        settings = _ranked(settings.assign(group=settings["texts"].factorize()[0] + 1), VALID)

        runs[["rank", "group"]] = settings[["rank", "group"]].astype("Int64").reindex(runs.index)
        runs = runs.sort_values(["group", "rank"])
        present = [x for x in BASELINES if settings[x.column(VALID)].count()] or BASELINES[:1]
        absent = "|".join(x.only_beside for x in BASELINES if x not in present) or "^$"
        figures = runs.loc[:, "status":"group"].columns
        runs = runs.drop(columns=figures[figures.str.contains(absent)])
        return cls(folder, keys, texts, [x for x in numbers if x in runs], runs, settings)

    @functools.cached_property
    def groups(self) -> list[Frame]:
        """Returns the settings of each group, best first."""
        return split_by(self.settings)

    @property
    def baseline(self) -> Baseline:
        """Returns the baseline that the results have."""
        return max(BASELINES, key=lambda each: self.settings[each.column(VALID)].count())

    @property
    def is_one_text(self) -> bool:
        """Returns whether bits per character compare all settings, however they cut the text."""
        return self.settings["characters"].nunique() == 1 and not self.settings[VALID_BITS].hasnans

    @property
    def best(self) -> Any:
        """Returns the sweep's best setting as a named tuple, or None if no run has finished.

        Bits per character choose among the groups that compare with the one with the most folds.
        """
        leaders = best_of_each(self.settings)
        leaders = leaders.sort_values("texts", key=lambda texts: -texts.map(len), kind="stable")
        rivals = leaders[leaders["characters"].isin(leaders["characters"].head(1))]
        return next(rivals.sort_values(VALID_BITS, kind="stable").itertuples(), None)

    def by_bits(self) -> Self:
        """Returns this ranking as one group, in order of bits per character."""
        settings = _ranked(self.settings.assign(group=1), VALID_BITS)
        return dataclasses.replace(self, settings=settings)

    def rows(self) -> list[Row]:
        """Returns the rows of `results.csv`. Runs without a result come last."""
        return self.runs.to_dict("records")

    def summary(self, setting: Setting) -> Row:
        """Returns a setting's row of `summary.csv`."""
        row = {key: setting["point"][key] for key in self.keys} | {"runs": len(setting["runs"])}
        measured = [column for column in self.figures if column.endswith(MAIN.field)]
        measured += [x.column("valid") for x in SECONDARY if x.column("valid") in self.figures]
        for column in VALID, *measured, "objective", "num_nonzero":
            row[f"{column}_mean"] = plain(setting[column])
            row[f"{column}_sd"] = plain(setting[f"{column}_sd"])
        return row | {"not_converged": setting["shortfall"], **setting[["rank", "group"]]}

    def merged(self, setting: Setting) -> Row:
        """Returns a setting's runs as one row, with their means and the other values they share."""
        first, *others = self.runs.loc[[setting.name]].to_dict("records")
        row = {k: x if all(other[k] == x for other in others) else None for k, x in first.items()}
        row |= {column: plain(setting[column]) for column in [*self.figures, "rank", "group"]}
        return row | {"runs": len(setting["runs"]), f"{VALID}_sd": plain(setting[f"{VALID}_sd"])}


def text_of(run: Entry) -> str:
    """Returns checksums of what a run predicts, and from which words. Each fold has its own."""
    assert run.result
    return f"{run.result.checksums['vocabulary']} {run.result.checksums['valid']}"


def _row(folder: SweepFolder, run: Entry, texts: list[str], scores: dict[str, Row]) -> Row:
    """Returns a run's row of `results.csv`, without its rank and group."""
    row = {"rank": None, **folder.settings(run), "status": run.status}
    for path in _PATHS:
        value = functools.reduce(lambda x, k: getattr(x, k, None), path.split("."), run.result)
        row[path.replace(".", "_")] = value
    for text in texts:
        stored = scores.get(text, {})
        row[MAIN.column(text)] = stored.get(MAIN.field)
        for baseline in BASELINES:
            theirs = stored.get(baseline.field) or {}
            row[baseline.column(MAIN.column(text))] = theirs.get(MAIN.field)
        for metric in SECONDARY:
            figures = Evaluation.from_dict(stored) if stored else None
            row[metric.column(text)] = getattr(figures, metric.field, None)
    return row | {"group": None, "folder": run.folder, "error": run.error}


def _describe(folder: SweepFolder, keys: list[str], runs: list[Entry]) -> Row:
    """Returns the columns of a setting that are not figures."""
    point, used = folder.settings(runs[0]), folder.point(runs[0])
    results = [run.result for run in runs if run.result]
    reasons = dict.fromkeys(result.stop_reason for result in results)
    return {
        "point": {key: point[key] for key in keys}
        | {KIND: _penalty_kind(runs[0].config), NO_KEY: None},
        "ignored": {key for key in keys if key not in used and point[key] is None},
        "runs": runs,
        "texts": frozenset(map(text_of, runs)),
        "characters": frozenset((x.valid.characters, x.valid.bits_caveat) for x in results),
        "shortfall": ", ".join(reason for reason in reasons if reason in SHORT_OF_THE_MINIMUM),
    }


def _penalty_kind(config: Config) -> str:
    """Returns the penalties that are above zero, as in "L1 + L2", or else a smoother's name."""
    l1, l2 = map(any, zip(*config.strengths().values(), strict=True))
    above_zero = {config.reg.name: config.reg.args.get("strength", 1), "L1": l1, "L2": l2}
    names = [name for name, is_above in above_zero.items() if name and is_above]
    rule = " by counts" if config.reg.rule and (l1 or l2) else ""
    return config.baseline.name or " + ".join(names) + rule or "none"


def _averages(numbers: Frame, texts: list[str]) -> Frame:
    """Returns each setting's means and standard deviations, of the figures that all its runs have.

    Each fold counts once in a mean, however many of its seeds have finished.
    """
    by_fold = numbers.set_index([numbers.index, texts]).groupby(level=[0, 1]).mean()
    complete = numbers.notna().groupby(level=0).all()
    means = by_fold.groupby(level=0).mean().where(complete)
    return means.join(numbers.groupby(level=0).std().where(complete).add_suffix("_sd"))


def _ranked(settings: Frame, column: str) -> Frame:
    settings = settings.sort_values(["group", column])
    return settings.assign(rank=settings.groupby("group").cumcount() + 1)
