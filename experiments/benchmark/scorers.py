"""Times the uses of a model, ours or a `peer` in `kenlm`, once it is warmed up."""

import importlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

WARM_UP_LINES = 100


def load(model: str, peer: bool) -> dict[str, Any]:
    """Times the reading of a model's file, without the import of its library."""
    ours = "loglin_jax.core", "loglin_jax.models.loading", "loglin_jax.models.backoff_model"
    for module in ["kenlm"] if peer else ours:
        importlib.import_module(module)
    began = time.perf_counter()
    loaded = _open(model, peer)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "quality": f"log10 p = {loaded.score('the company said'):.4f}"}


def score(model: str, peer: bool, text: str) -> dict[str, Any]:
    loaded, lines = _open(model, peer), _lines(text)

    def total() -> float:
        return sum(map(loaded.score, lines)) if peer else loaded.score_batch(lines).sum()

    total()
    return _timed(total, text)


def evaluate(model: str, peer: bool, first: str, text: str) -> dict[str, Any]:
    loaded = _open(model, peer)

    def total(path: str) -> float:
        if peer:
            with open(path, encoding="utf-8") as file:
                return sum(map(loaded.score, file))
        found = loaded.evaluate(path)
        return -found.tokens * math.log10(found.perplexity)

    if not peer:
        from loglin_jax.experiments.process import prepare_process

        prepare_process()  # as the command does
    total(first)
    return _timed(lambda: total(text), text)


def advance(model: str, peer: bool, text: str) -> dict[str, Any]:
    loaded, sentences = _open(model, peer), _sentences(text)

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

    each = theirs if peer else ours
    each(sentences[:WARM_UP_LINES])
    return _timed(lambda: each(sentences), text)


def advance_batch(model: str, peer: bool, text: str) -> dict[str, Any]:
    """Times 256 sentences that advance together. Where one ends, the next takes its place."""
    loaded, sentences = _open(model, peer), _sentences(text)
    streams = [list(itertools.chain(*sentences[k::256])) for k in range(min(256, len(sentences)))]
    streams.sort(key=len, reverse=True)
    steps = [list(filter(None, words)) for words in itertools.zip_longest(*streams)]

    def each(steps: list[list[str]]) -> Iterator[float]:
        states = [loaded.begin()] * len(streams)
        for words in steps:
            log10_probs, states = loaded.advance_batch(states[: len(words)], words)
            yield log10_probs.sum()

    sum(each(steps[:3]))
    return _timed(lambda: sum(each(steps)), text)


def generate(model: str, peer: bool, text: str) -> dict[str, Any]:
    """Times the sampling of a tenth as many sentences as the text has."""
    loaded = _open(model, peer)
    loaded.generate()
    began = time.perf_counter()
    sentences = loaded.generate(count=len(_lines(text)) // 10 + 1)
    seconds, tokens = time.perf_counter() - began, sum(len(x.split()) + 1 for x in sentences)
    return {
        "seconds": seconds,
        "words_per_second": tokens / seconds,
        "quality": f"{tokens:,} words",
    }


def _timed(total: Callable[[], float], text: str) -> dict[str, Any]:
    """Returns the time and the speed of one call of `total`. A line's end counts as a word."""
    began = time.perf_counter()
    quality = f"log10 p = {total():,.0f}"
    seconds, tokens = time.perf_counter() - began, sum(x.count(" ") + 2 for x in _lines(text))
    return {"seconds": seconds, "words_per_second": tokens / seconds, "quality": quality}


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
