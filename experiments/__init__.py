"""Runs, sweeps and reports in folders: what the `loglin` command does, as Python calls."""

from .config_files import load_config
from .reporting import report
from .runs import train
from .sweeps import sweep

__all__ = ["load_config", "report", "sweep", "train"]
