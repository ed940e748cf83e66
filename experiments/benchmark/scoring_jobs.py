"""Defines the scoring jobs. Each returns its contenders, and its docstring is its title."""

from typing import Any

from .contenders import Bench, Contenders
from .timing import Call


def score(lab: Bench) -> Contenders:
    """A million words of held-out text, scored from strings by ptb_ngram5"""
    return _beside_kenlm(lab, "score", text=lab.held_out(1_000_000))


def evaluate(lab: Bench) -> Contenders:
    """The perplexity of ptb_ngram5 on a file of four million words, after one of a million"""
    return _beside_kenlm(
        lab, "evaluate", first=lab.held_out(1_000_000), text=lab.held_out(4_000_000)
    )


def advance(lab: Bench) -> Contenders:
    """A million words, one at a time, by ptb_ngram5"""
    return _beside_kenlm(lab, "advance", text=lab.held_out(1_000_000))


def load(lab: Bench) -> Contenders:
    """The ARPA file of ptb_ngram5, read into memory"""
    contenders = _beside_kenlm(lab, "load")
    contenders.calls["loglin"] = Call("scorers", "load", {"model": _arpa(lab), "peer": False})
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
    """`loglin score` of one line, from start to exit, for the second time"""
    calls, line = {}, lab.held_out(1)
    for config in "ptb_ngram5", "ptb_best":
        arguments = ["score", f"--model={lab.model(config)}", f"--text={line}"]
        calls[config] = Call("commands", "as_typed", {"arguments": arguments})
        calls[config].run()
    return Contenders(calls)


def _beside_kenlm(lab: Bench, function: str, **more: Any) -> Contenders:
    ours = {"model": lab.model("ptb_ngram5"), "peer": False}
    contenders = Contenders({"loglin": Call("scorers", function, ours | more)})
    if contenders.has("kenlm", "kenlm"):
        contenders.calls["kenlm"] = Call(
            "scorers", function, {"model": _arpa(lab), "peer": True} | more
        )
    return contenders


def _arpa(lab: Bench) -> str:
    if not (path := lab.folder / "ptb_ngram5.arpa").exists():
        Call("commands", "export", {"model": lab.model("ptb_ngram5"), "arpa": path}).run()
    return str(path)


JOBS = score, evaluate, advance, load, score_rich, start
