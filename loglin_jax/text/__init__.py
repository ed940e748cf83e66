"""These modules turn lines of text into numbered tokens: tokenisers, the vocabulary and corpora."""
