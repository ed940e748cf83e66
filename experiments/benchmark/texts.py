"""Makes the benchmark's texts from the named corpora."""

import collections
import gzip
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from loglin_jax.runtime.files import text_writer, write_text
from loglin_jax.text import named_corpora

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
VOCABULARY = 100_000
LINES_IN_BLOCK = 50
READERS, STEPS, JUMPS = 2000, 500, 0.4  # so many read side by side, and jump after this share


def repeated(sources: list[str], words: int, path: str) -> dict[str, Any]:
    """Writes the lines of the sources, over and over, until they have so many words."""
    lines = [line.split() for s in sources for line in Path(s).read_text("utf-8").splitlines()]
    kept = []
    for line in itertools.cycle(filter(None, lines)):
        kept.append(" ".join(line) + "\n")
        if (words := words - len(line)) <= 0:
            break
    write_text(path, "".join(kept))
    return {}


def ten_million(folder: str) -> dict[str, Any]:
    """Joins three corpora and a dictionary into ten million words.

    It writes the whole text, an even tenth of it, a validation text and a word list.
    """
    files = [
        (name, f"{split}.txt")
        for name in ("ptb", "wikitext2", "pd98")
        for split in named_corpora.SPLITS
    ]
    lines = [
        line
        for file in files
        for line in named_corpora.corpus_file(*file).read_text("utf-8").split("\n")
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


def hundred_million(folder: str) -> dict[str, Any]:
    """Splices a long text from the ten million words, by jumping between equal words at random.

    So every bigram is real, and new longer n-grams keep turning up, as they do in real text.
    """
    numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    with open(Path(folder, "whole.txt"), encoding="utf-8") as file:
        ids = np.fromiter((numbers[x] for line in file for x in [*line.split(), "\n"]), np.int32)
    counts, by_word = np.bincount(ids), np.argsort(ids, kind="stable")
    firsts = np.cumsum(counts) - counts
    words = np.array(list(numbers), object)
    rng = np.random.default_rng(0)
    with text_writer(Path(folder, "spliced.txt")) as spliced:
        written = 0
        while written < 100_000_000:
            places = rng.integers(len(ids), size=READERS)
            read = np.empty((STEPS, READERS), np.int32)
            for step in range(STEPS):
                read[step] = here = ids[places]
                jumps = np.flatnonzero(rng.random(READERS) < JUMPS)
                places[jumps] = by_word[firsts[here[jumps]] + rng.integers(counts[here[jumps]])]
                places = (places + 1) % len(ids)
            spliced.writelines(" ".join(words[each].tolist()) + "\n" for each in read.T)
            written += int(np.count_nonzero(read != numbers["\n"]))
    return {}
