"""Provides what the rest needs of the machine: errors, files, threads, devices and numba."""
