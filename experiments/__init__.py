"""Runs, sweeps and reports in folders: what the `loglin` command does, as Python calls."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
