"""Runs studies, which are short experiments that set our figures beside published ones.

Each module has `run(lab)`, which draws a plot and returns the table and the conclusion.
"""

import importlib
from pathlib import Path

from loglin_jax.runtime.files import PathLike, write_json, write_text

from .. import tables
from ..runs import ownership, run_files, run_store
from .lab import Lab, Outcome

STUDIES = (
    "baselines",
    "counts_to_networks",
    "regularization",
    "sizes_and_orders",
    "structured_penalties",
    "count_rule",
    "divergence",
    "optimizers",
    "ablation",
    "chen_law",
)


def run_study(
    name: str, workdir: PathLike, *, miniature: bool = False, progress: bool = False
) -> Outcome:
    folder, identity = Path(workdir), {"study": name, "miniature": miniature}
    if (folder / run_files.STUDY).exists():
        run_files.refuse_differences(
            folder, run_store.read_json(folder / run_files.STUDY), identity
        )
    else:
        run_files.refuse_taken(folder, run_files.CONFIG, run_files.SWEEP)
    outputs = (f"{name}.{kind}" for kind in ("csv", "md", "svg", "pdf"))
    with (
        ownership.locked(folder),
        ownership.writing(folder, run_files.STUDY, *outputs, sealed=True),
    ):
        write_json(folder / run_files.STUDY, identity)
        lab = Lab(folder, name, miniature, progress)
        outcome: Outcome = importlib.import_module(f".{name}", __name__).run(lab)
        write_text(folder / f"{name}.csv", tables.as_csv(outcome.rows))
        page = f"{tables.as_markdown(outcome.table())}\n{outcome.conclusion}\n"
        write_text(folder / f"{name}.md", page)
    return outcome
