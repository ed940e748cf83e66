"""From files to numbered words: reading, tokenisers, the vocabulary and named corpora."""
