"""Uses a model, ours or a `peer` in `kenlm`, as a user's script would."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any


def evaluate(model: str, peer: bool, text: str) -> dict[str, Any]:
    """Scores a file line by line, which for `kenlm` stands in for our `eval`."""
    with open(text, encoding="utf-8") as file:
        return {"quality": f"log10 p = {sum(map(_open(model, peer).score, file)):,.0f}"}


def score(model: str, peer: bool, text: str) -> dict[str, Any]:
    loaded = _open(model, peer)

    def total(lines: list[str]) -> float:
        return sum(map(loaded.score, lines)) if peer else loaded.score_batch(lines).sum()

    return _in_halves(total, _lines(text), lambda line: line.count(" ") + 2)


def advance(model: str, peer: bool, text: str) -> dict[str, Any]:
    loaded = _open(model, peer)

    def ours(sentences: list[list[str]]) -> float:
        total, start = 0.0, loaded.begin()
        for words in sentences:
            state = start
            for word in words:
                log10_prob, state = loaded.advance(state, word)
                total += log10_prob
        return total

    def theirs(sentences: list[list[str]]) -> float:
        import kenlm

        total, state, after = 0.0, kenlm.State(), kenlm.State()
        for words in sentences:
            loaded.BeginSentenceWrite(state)
            for word in words:
                total += loaded.BaseScore(state, word, after)
                state, after = after, state
        return total

    return _in_halves(theirs if peer else ours, _sentences(text), len)


def advance_batch(model: str, peer: bool, text: str) -> dict[str, Any]:
    """Times 256 sentences that advance together. Where one ends, the next takes its place."""
    loaded, sentences = _open(model, peer), _sentences(text)
    streams = [list(itertools.chain(*sentences[k::256])) for k in range(min(256, len(sentences)))]
    streams.sort(key=len, reverse=True)
    states = [loaded.begin()] * len(streams)

    def each(steps: list[list[str]]) -> Iterator[float]:
        for words in steps:
            log10_probs, states[:] = loaded.advance_batch(states[: len(words)], words)
            yield log10_probs.sum()

    steps = [list(filter(None, words)) for words in itertools.zip_longest(*streams)]
    return _in_halves(lambda some: sum(each(some)), steps, len)


def generate(model: str, peer: bool, text: str) -> dict[str, Any]:
    """Samples a tenth as many sentences as the text has."""
    loaded = _open(model, peer)
    loaded.generate()
    began = time.perf_counter()
    sentences = loaded.generate(count=len(_lines(text)) // 10 + 1)
    seconds, tokens = time.perf_counter() - began, sum(len(x.split()) + 1 for x in sentences)
    return {"words_per_second": tokens / seconds, "quality": f"{tokens:,} words"}


def _in_halves(
    total: Callable[[Any], float], items: Sequence[Any], words: Callable[[Any], int]
) -> dict[str, Any]:
    """Returns the total of all the items, and the warm rate, which is that of the second half."""
    found, rest = total(items[: len(items) // 2]), items[len(items) // 2 :]
    began = time.perf_counter()
    found += total(rest)
    seconds = time.perf_counter() - began
    return {
        "words_per_second": sum(map(words, rest)) / seconds,
        "quality": f"log10 p = {found:,.0f}",
    }


def _open(model: str, peer: bool) -> Any:
    if not peer:
        import loglin_jax

        return loglin_jax.load(model)
    import kenlm

    quiet = kenlm.Config()
    quiet.show_progress, quiet.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    return kenlm.Model(model, quiet)


def _lines(text: str) -> list[str]:
    return Path(text).read_text("utf-8").splitlines()


def _sentences(text: str) -> list[list[str]]:
    return [[*line.split(), "</s>"] for line in _lines(text)]
