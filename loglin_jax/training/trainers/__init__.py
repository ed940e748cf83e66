"""Defines a trainer for each kind of model, which reads, indexes, trains and evaluates it."""
