"""Turns a config into a task, then params, then a result. Start reading at `pipeline.py`."""
