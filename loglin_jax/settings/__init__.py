"""Defines the config's sections and their checks, and the registry of users' functions."""
