"""From numbered words to numbered features."""
