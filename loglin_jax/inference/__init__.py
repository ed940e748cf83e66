"""Answers what can be asked of any language model. `Model` has a method for each question."""
