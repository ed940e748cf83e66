"""Makes the table of all a sweep's settings, which is printed, and which the report holds."""

import math

from .. import tables
from . import labels
from .frames import Row, Setting, each_of, mean_and_sd, plain
from .metrics import BITS, MAIN, SECONDARY, VALID, WITH_CACHE
from .ranking import Ranking


def settings_table(ranking: Ranking) -> list[dict[str, str]]:
    """Returns a row for each setting, and then for each run that has no result."""
    folder, settings, baseline = ranking.folder, ranking.settings, ranking.baseline
    has_groups, has_replicates = len(ranking.groups) > 1, settings[f"{VALID}_sd"].count() > 0
    waiting = [entry for entry in folder.entries if not entry.result]
    keys = folder.keys if waiting else ranking.keys
    points = list(map(folder.settings, folder.entries))
    short = {key: labels.of_values(key, (point[key] for point in points)) for key in keys}
    texts = {text: MAIN.column(text) for text in ("train", "valid", "test", *ranking.texts)}
    baselines = {f"{baseline.label} {k}": baseline.column(x) for k, x in texts.items()}
    baselines[f"{WITH_CACHE.label}, valid"] = WITH_CACHE.column(VALID)
    # Within one group, bits per character only repeat the ranking.
    secondary = [metric for metric in SECONDARY if metric is not BITS or has_groups]

    def swept(point: Row) -> dict[str, str]:
        typed = {key: tables.as_setting(point[key]) if key in point else "" for key in keys}
        long = [key for key in keys if len(typed[key]) > labels.LONGEST]
        return typed | {key: short[key][repr(point[key])] for key in long}

    def shown(setting: Setting) -> dict[str, str]:
        def mean(column: str, form: str) -> str:
            value = plain(setting.get(column, math.nan))
            return "" if value is None else format(value, form)

        results = [run.result for run in setting["runs"]]
        return {
            "group": str(setting["group"]) if has_groups else "",
            "rank": str(setting["rank"]),
            **swept(setting["point"]),
            "runs": str(len(results)) if has_replicates else "",
            **{text: mean_and_sd(setting, column) for text, column in texts.items()},
            **{name: mean(column, MAIN.form) for name, column in baselines.items()},
            **{f"{x.label}, valid": mean_and_sd(setting, x.column("valid")) for x in secondary},
            "looks across lines": "yes" if results[0].across_lines else "",
            "J": mean("objective", ".6f"),
            "non-zero": mean("num_nonzero", ",.0f"),
            "ended": ", ".join(dict.fromkeys(result.stop_reason for result in results)),
        }

    table = list(map(shown, each_of(settings)))
    table += [swept(folder.settings(entry)) | {"ended": entry.status} for entry in waiting]
    filled = [column for column in table[0] if any(row.get(column) for row in table)]
    return [{column: row.get(column, "") for column in filled} for row in table]
