"""Turns a grid into runs, and does them in this process or on workers."""
