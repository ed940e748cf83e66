"""A trainer for each kind of model, which knows how to read, index, train and evaluate it."""
