"""The steps from lines of text to numbered tokens: tokenisers, the vocabulary and corpora."""
