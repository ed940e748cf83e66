"""A sweep's settings in order of validation perplexity. Seeds and folds are their replicates."""

import collections
import dataclasses
import functools
import statistics
from typing import Any, Self

from loglin_jax.inference.evaluation import Evaluation

from .. import tables
from ..runs import run_store
from ..runs.sweep_folder import REPLICATE_KEYS, Entry, SweepFolder

Row = dict[str, Any]
VALID, BITS = "valid_perplexity", "valid_bits_per_character"
# A run that ended so was seeking the minimum. One that ran its epochs was not.
SHORT_OF_THE_MINIMUM = "max_steps", "stalled", "no_minimum"

# Each column's path in a result.
_COLUMNS = {
    "converged": "converged",
    "stop_reason": "stop_reason",
    "objective": "objective",
    "iterations": "iterations",
    "num_features": "num_features",
    "num_nonzero": "num_nonzero",
    "across_lines": "across_lines",
    "vocabulary_size": "vocabulary_size",
    "train_perplexity": "train_perplexity",
    "valid_perplexity": "valid.perplexity",
    "test_perplexity": "test.perplexity",
    "kneser_ney_valid_perplexity": "kneser_ney.valid.perplexity",
    "kneser_ney_test_perplexity": "kneser_ney.test.perplexity",
    "kneser_ney_cache_valid_perplexity": "kneser_ney_cache.valid.perplexity",
    "seconds": "seconds",
    "valid_bits_per_character": "valid.bits_per_character",
    "test_bits_per_character": "test.bits_per_character",
}


@dataclasses.dataclass(eq=False)
class Setting:
    """The finished runs that differ in their seed or fold alone."""

    values: Row  # of the other swept keys
    runs: list[Entry]
    figures: list[Row]  # of each run
    group: int = 0
    rank: int = 0

    @functools.cached_property
    def texts(self) -> list[tuple[str, str]]:
        """What each run predicts, and from which words. Each fold has its own."""
        sums = (run.result.checksums for run in self.runs if run.result)
        return [(each["vocabulary"], each["valid"]) for each in sums]

    @property
    def characters(self) -> frozenset[tuple[int | None, str | None]]:
        """What its runs predict of the text. Bits per character compare where this is equal."""
        each = (run.result.valid for run in self.runs if run.result)
        return frozenset((figures.characters, figures.bits_caveat) for figures in each)

    def mean(self, column: str) -> Any:
        """Each fold counts once, however many of its seeds have finished."""
        by_text = collections.defaultdict(list)
        for text, row in zip(self.texts, self.figures, strict=True):
            if not tables.is_number(row.get(column)):
                return None
            by_text[text].append(row[column])
        return statistics.mean(map(statistics.mean, by_text.values()))

    def sd(self, column: str) -> float | None:
        if len(self.runs) < 2 or self.mean(column) is None:
            return None
        return statistics.stdev(row[column] for row in self.figures)

    @property
    def shortfall(self) -> str:
        """Why any of its runs did not converge."""
        reasons = (row["stop_reason"] for row in self.figures)
        return ", ".join(dict.fromkeys(x for x in reasons if x in SHORT_OF_THE_MINIMUM))


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Perplexities compare only within a group: a smaller vocabulary makes `<unk>` cheap."""

    folder: SweepFolder
    keys: list[str]  # those swept, but for seeds and folds
    groups: list[list[Setting]]  # each with its best first
    texts: list[str]  # the names of those that were evaluated later

    @classmethod
    def of(cls, folder: SweepFolder) -> Self:
        keys = [key for key in folder.keys if key not in REPLICATE_KEYS]
        finished = [entry for entry in folder.entries if entry.result]
        evaluations = [run_store.read_evaluations(folder.path / e.folder) for e in finished]
        texts = list(dict.fromkeys(name for each in evaluations for name in each))
        settings: dict[str, Setting] = {}
        for entry, evaluated in zip(finished, evaluations, strict=True):
            values = {key: x for key, x in folder.settings(entry).items() if key in keys}
            setting = settings.setdefault(repr(values), Setting(values, [], []))
            setting.runs.append(entry)
            setting.figures.append(_figures(entry, texts, evaluated))
        grouped = collections.defaultdict(list)
        for setting in settings.values():
            grouped[frozenset(setting.texts)].append(setting)
        groups = [sorted(group, key=lambda s: s.mean(VALID)) for group in grouped.values()]
        for number, group in enumerate(groups, 1):
            for rank, setting in enumerate(group, 1):
                setting.group, setting.rank = number, rank
        return cls(folder, keys, groups, texts)

    @property
    def settings(self) -> list[Setting]:
        return [setting for group in self.groups for setting in group]

    @property
    def has_replicates(self) -> bool:
        return any(len(setting.runs) > 1 for setting in self.settings)

    @property
    def is_one_text(self) -> bool:
        """Whether bits per character compare all its settings, however they cut the text."""
        texts = {setting.characters for setting in self.settings}
        return len(texts) == 1 and all(setting.mean(BITS) for setting in self.settings)

    @property
    def best(self) -> Setting | None:
        """The best, in bits per character, of the settings that compare with the first group's."""
        leaders = sorted((group[0] for group in self.groups), key=lambda s: -len(set(s.texts)))
        rivals = [s for s in leaders if s.characters == leaders[0].characters and s.mean(BITS)]
        return min(rivals, key=lambda s: s.mean(BITS), default=next(iter(leaders), None))

    def by_bits(self) -> "Ranking":
        """Its settings as one group, in order of bits per character."""
        ranked = enumerate(sorted(self.settings, key=lambda setting: setting.mean(BITS)), 1)
        group = [dataclasses.replace(setting, group=1, rank=rank) for rank, setting in ranked]
        return dataclasses.replace(self, groups=[group])

    def rows(self) -> list[Row]:
        """Those of `results.csv`. A run has its setting's rank. Any without a result come last."""
        ranked = [row for setting in self.settings for row in self.rows_of(setting)]
        waiting = (entry for entry in self.folder.entries if not entry.result)
        return ranked + [self._row(e, _figures(e, self.texts, {}), None, None) for e in waiting]

    def rows_of(self, setting: Setting) -> list[Row]:
        pairs = zip(setting.runs, setting.figures, strict=True)
        return [self._row(*pair, setting.group, setting.rank) for pair in pairs]

    def _row(self, entry: Entry, figures: Row, group: int | None, rank: int | None) -> Row:
        row = {"rank": rank, **self.folder.settings(entry), "status": entry.status, **figures}
        return row | {"group": group, "folder": entry.folder, "error": entry.error}

    def summary(self, setting: Setting) -> Row:
        """Its row of `summary.csv`."""
        row = setting.values | {"runs": len(setting.runs)}
        measured = [column for column in setting.figures[0] if column.endswith("_perplexity")]
        for column in VALID, *measured, BITS, "objective", "num_nonzero":
            row |= {f"{column}_mean": setting.mean(column), f"{column}_sd": setting.sd(column)}
        return row | {
            "not_converged": setting.shortfall,
            "rank": setting.rank,
            "group": setting.group,
        }

    def merged(self, setting: Setting) -> Row:
        """Its runs' rows as one: the mean of each figure, and of the rest what they share."""
        first, *others = self.rows_of(setting)
        shared = {k: x if all(row[k] == x for row in others) else None for k, x in first.items()}
        means = {k: x for k in setting.figures[0] if (x := setting.mean(k)) is not None}
        return shared | means | {"runs": len(setting.runs), f"{VALID}_sd": setting.sd(VALID)}


def _figures(entry: Entry, texts: list[str], evaluated: dict[str, Row]) -> Row:
    row: Row = {}
    for column, path in _COLUMNS.items():
        row[column] = functools.reduce(
            lambda x, k: getattr(x, k, None), path.split("."), entry.result
        )
    for name in texts:
        found = evaluated.get(name, {})
        row[f"{name}_perplexity"] = found.get("perplexity")
        row[f"kneser_ney_{name}_perplexity"] = (found.get("kneser_ney") or {}).get("perplexity")
        row[f"{name}_bits_per_character"] = (
            Evaluation.from_dict(found).bits_per_character if found else None
        )
    return row
