"""The texts that the benchmark makes from the named corpora."""

import collections
import gzip
import itertools
from pathlib import Path
from typing import Any

from loglin_jax.files import write_text
from loglin_jax.text import named

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
VOCABULARY = 100_000
LINES_IN_BLOCK = 50


def repeated(sources: list[str], words: int, path: str) -> dict[str, Any]:
    """The lines of the sources, over and over, until they have so many words."""
    lines = [line.split() for s in sources for line in Path(s).read_text("utf-8").splitlines()]
    kept = []
    for line in itertools.cycle(filter(None, lines)):
        kept.append(" ".join(line) + "\n")
        if (words := words - len(line)) <= 0:
            break
    write_text(path, "".join(kept))
    return {}


def ten_million(folder: str) -> dict[str, Any]:
    """Three corpora and a dictionary: all of it, an even tenth, validation text and a word list."""
    files = [
        (name, f"{split}.txt") for name in ("ptb", "wikitext2", "pd98") for split in named.SPLITS
    ]
    lines = [
        line for file in files for line in named.corpus_file(*file).read_text("utf-8").split("\n")
    ]
    lines += gzip.decompress(DICTIONARY.read_bytes()).decode("latin-1").split("\n\n")
    lines = [" ".join(words) + "\n" for words in map(str.split, lines) if words]
    blocks = ["".join(lines[k : k + LINES_IN_BLOCK]) for k in range(0, len(lines), LINES_IN_BLOCK)]
    write_text(Path(folder, "valid.txt"), "".join(blocks[::200]))
    del blocks[::200]
    write_text(Path(folder, "whole.txt"), "".join(blocks))
    write_text(Path(folder, "tenth.txt"), "".join(blocks[::10]))
    counts = collections.Counter(word for block in blocks for word in block.split())
    write_text(
        Path(folder, "words.txt"), "".join(f"{w}\n" for w, _ in counts.most_common(VOCABULARY))
    )
    return {}
