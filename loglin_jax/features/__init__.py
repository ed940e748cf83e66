"""Turns numbered words into numbered features."""
