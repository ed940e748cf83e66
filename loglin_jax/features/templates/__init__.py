"""Indexes the features of any templates, for the general path."""
