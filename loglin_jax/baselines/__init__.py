"""The classical smoothers, on the same index and vocabulary as the log-linear models."""
