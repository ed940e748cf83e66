"""Keeps runs, tunings and sweeps as folders on disk."""
