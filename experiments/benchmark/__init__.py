"""Measures our speed beside that of other tools, on the same text and the same machine."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loglin_jax.runtime.errors import InputError, suggest
from loglin_jax.runtime.files import write_json

from .. import tables
from ..runs import ownership, provenance, run_store
from . import scoring_jobs, training_jobs
from .contenders import Bench
from .timing import race

JOBS = {job.__name__: job for job in (*training_jobs.JOBS, *scoring_jobs.JOBS)}
RECORD = "benchmark.json"
# The others take minutes for each run.
USUAL_JOBS = "train", "fit", "general_l2", "general_l1", "score"


def benchmark(
    folder: Path, names: Sequence[str], repeats: int, miniature: bool
) -> Iterator[dict[str, Any]]:
    """Yields each job's figures as it ends. The folder's record keeps the latest of every job."""
    for name in names:
        if name not in JOBS:
            raise InputError(f"{name} is not a job. {suggest(name, JOBS)}")
    fresh = not (folder / RECORD).exists()
    if fresh and folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Choose another --workdir.")
    with ownership.locked(folder):
        record = {} if fresh else run_store.read_json(folder / RECORD)
        write_json(folder / RECORD, record)
        for name in names:
            contenders = JOBS[name](Bench(folder.resolve(), name, miniature, False))
            rows = [
                {"reached": True} | row
                for row in race(contenders.calls, repeats) + contenders.gave_up
            ]
            record[name] = {"job": name, "title": JOBS[name].__doc__, "rows": rows}
            notes = contenders.conclusions({str(row["contender"]): row["seconds"] for row in rows})
            record[name] |= {"notes": notes + contenders.notes, "provenance": provenance.describe()}
            write_json(folder / RECORD, record)
            yield record[name]


def as_text(job: dict[str, Any]) -> str:
    """Returns a job's table, with times relative to the first row's. > marks one that gave up."""
    table = []
    for row in job["rows"]:
        over, rate = "" if row["reached"] else "> ", row.get("words_per_second")
        table.append(
            {
                "contender": row["contender"],
                "runs": str(row["runs"]),
                "seconds": f"{over}{float(format(row['seconds'], '.3g')):,g}",
                "ratio": f"{over}{row['seconds'] / job['rows'][0]['seconds']:.2f}",
                "peak MB": f"{row['peak_mb']:,.0f}",
                "quality": row["quality"] + (f"; warm, {rate:,.0f} words a second" if rate else ""),
            }
        )
    shown = [tables.as_text(table, left=["quality"])] if table else []
    return "\n".join([f"{job['job']}: {job['title']}", *shown, *job["notes"], ""])
