"""Defines the scoring jobs. Each returns its contenders, and its docstring is its title."""

import dataclasses
import shutil
import subprocess
from pathlib import Path
from typing import Any

from .contenders import Bench, Contenders
from .timing import Call

SHORT = 80_000  # words, about as many as the test text has


def score(lab: Bench) -> Contenders:
    """A million words of held-out text, scored from strings by ptb_ngram5"""
    return _beside_kenlm(lab, "score", lab.held_out(1_000_000))


def evaluate(lab: Bench) -> Contenders:
    """`loglin eval` by ptb_ngram5 of a short text, and of 4 and 40 million words more"""
    more = {"short": 0, "4 million more": 4_000_000, "40 million more": 40_000_000}
    each = {k: _beside_kenlm(lab, "evaluate", lab.held_out(SHORT + x)) for k, x in more.items()}
    calls = {f"{name}, {k}": call for k, x in each.items() for name, call in x.calls.items()}

    def compare(seconds: dict[str, float]) -> list[str]:
        return [
            f"{size} words add {added(seconds, name, size):.2f} s to {name}, or "
            f"{added(seconds, name, size) / added(seconds, 'loglin', size):.2f} times ours."
            for size in list(more)[1:]
            for name in list(each[size].calls)[1:]
        ]

    def added(seconds: dict[str, float], name: str, size: str) -> float:
        return seconds[f"{name}, {size}"] - seconds[f"{name}, short"]

    return Contenders(calls, each["short"].notes, conclusions=compare)


def advance(lab: Bench) -> Contenders:
    """10,000 words, one at a time, by ptb_ngram5"""
    return _beside_kenlm(lab, "advance", lab.held_out(10_000))


def advance_long(lab: Bench) -> Contenders:
    """A million words, one at a time, by ptb_ngram5"""
    return _beside_kenlm(lab, "advance", lab.held_out(1_000_000))


def load(lab: Bench) -> Contenders:
    """`loglin eval` of the test text, from the ARPA file of ptb_ngram5"""
    contenders = _beside_kenlm(lab, "evaluate", lab.text("ptb", "test"), _arpa(lab))
    first = dataclasses.replace(contenders.calls["loglin"], function="for_the_first_time")
    contenders.calls["loglin, the first time"] = first
    return contenders


def score_rich(lab: Bench) -> Contenders:
    """50,000 words, by ptb_sentence"""
    given = {"model": lab.model("ptb_sentence"), "text": lab.held_out(50_000), "peer": False}
    return Contenders(
        {
            "advance": Call("scorers", "advance", given),
            "advance_batch of 256": Call("scorers", "advance_batch", given),
            "score_batch": Call("scorers", "score", given),
            "generate": Call("scorers", "generate", given),
        }
    )


def start(lab: Bench) -> Contenders:
    """`loglin score` of one line, for the second time"""
    calls, line = {}, lab.held_out(1)
    for config in "ptb_ngram5", "ptb_best":
        arguments = ["score", f"--model={lab.model(config)}", f"--text={line}"]
        calls[config] = Call("commands", "as_typed", {"arguments": arguments})
        calls[config].run()
    return Contenders(calls)


def _beside_kenlm(lab: Bench, function: str, text: Path, model: str | None = None) -> Contenders:
    given: dict[str, Any] = {"model": model or lab.model("ptb_ngram5"), "text": text}
    ours = Call("scorers", function, given | {"peer": False})
    if function == "evaluate":
        ours = Call(
            "commands",
            "as_typed",
            {"arguments": ["eval", *(f"--{k}={x}" for k, x in given.items())]},
        )
    ours.run()  # which leaves the model and its hash table in the cache
    contenders = Contenders({"loglin": ours})
    if contenders.has("kenlm", "kenlm"):
        files, binary = {"kenlm": _arpa(lab)}, lab.folder / "ptb_ngram5.binary"
        if shutil.which("build_binary"):
            if not binary.exists():
                subprocess.run(
                    ["build_binary", _arpa(lab), binary], check=True, capture_output=True
                )
            files["kenlm's binary"] = str(binary)
        else:
            contenders.notes.append("KenLM's binary format is skipped, as build_binary is missing.")
        for name, path in files.items():
            contenders.calls[name] = Call(
                "scorers", function, given | {"model": path, "peer": True}
            )
    return contenders


def _arpa(lab: Bench) -> str:
    if not (path := lab.folder / "ptb_ngram5.arpa").exists():
        Call("commands", "export", {"model": lab.model("ptb_ngram5"), "arpa": path}).run()
    return str(path)


JOBS = score, evaluate, advance, advance_long, load, score_rich, start
