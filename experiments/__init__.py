"""Runs, sweeps and reports in folders: what the `loglin` command does, as Python calls."""

from .config_files import load_config
from .reporting import report
from .reproducing import reproduce
from .runs import train
from .sweeps import sweep
from .tunings import tune

__all__ = ["load_config", "report", "reproduce", "sweep", "train", "tune"]
