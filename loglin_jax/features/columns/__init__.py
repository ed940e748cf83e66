"""Turns the columns of a table into the features of its cases."""
