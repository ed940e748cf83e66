"""Indexes a flat n-gram model, for the nested path."""
