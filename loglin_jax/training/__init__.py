"""From a config to a task, to params, to a result. Start with `pipeline.py`."""
