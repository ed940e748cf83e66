"""Defines `Task` and its kinds: nested, general, and the first stage of a dense term."""
