"""Turns the features that fire for some tokens into padded arrays."""
