"""Defines the command `benchmark`."""

import sys
from pathlib import Path

from .base import Changes, Given, command, listed, show


@command(
    "benchmark",
    "workdir",
    "jobs repeats miniature json",
    "--jobs=score --workdir=runs/speed",
)
def benchmark(given: Given, changes: Changes) -> int:
    """Time training and scoring beside SciPy, optax, scikit-learn and kenlm."""
    from ..benchmark import USUAL_JOBS, as_text, benchmark

    names = listed(given.jobs) or USUAL_JOBS
    for job in benchmark(Path(given.workdir), names, given.repeats, given.miniature):
        show(given, job, as_text(job))
        sys.stdout.flush()
    return 0
