"""Holds the shipped configs. Each header gives the command; `docs/results.md` has the figures."""
