"""Holds the kinds of model, and their files: log-linear, baseline, back-off and mixture."""
