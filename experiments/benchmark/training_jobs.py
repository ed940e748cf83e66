"""Defines the jobs that train. Each returns its contenders, and its docstring is its title."""

import json
from typing import Any

from . import texts
from .contenders import Bench, Contenders
from .timing import Call

NEAR = 1e-4  # how near to the optimum J must get


def train(lab: Bench) -> Contenders:
    """ptb_ngram5, from start to exit"""
    call = lab.training("ptb_ngram5")
    again = lab.training("ptb_ngram5", compiled=lab.folder / "compiled")
    again.run()
    best = lab.training("ngram_best", {"data.name": "ptb", "features.order": 5})
    return Contenders({"loglin": call, "loglin, compiled before": again, "with ngram_best": best})


def refit(lab: Bench) -> Contenders:
    """`ngram` on four million words, with a validation text and without one"""
    corpora = [lab.text(name, "train") for name in ("ptb", "wikitext2", "pd98")]
    train = [
        "train",
        "--config=ngram",
        f"--config.data.train={json.dumps(list(map(str, corpora)))}",
    ]
    valid = f"--config.data.valid={lab.text('ptb', 'valid')}"
    return Contenders(
        {
            name: Call("commands", "into_folder", {"arguments": arguments, "folder": lab.folder})
            for name, arguments in {"with": [*train, valid], "without": train}.items()
        }
    )


def fit(lab: Bench) -> Contenders:
    """5-grams with L2 alone, to J within 1e-4 of its optimum"""
    config = lab.config("ptb_ngram5", {"reg.l1": 0, "optim.tol": NEAR / 100}).to_dict()
    target = Call("ngram_fits", "optimum", {"config": config}).run()["objective"] + NEAR

    def call(solver: str, scaled: bool, patience: float) -> Call:
        goal = {"config": config, "target": target, "patience": patience}
        return Call("ngram_fits", "fit", goal | {"solver": solver, "scaled": scaled})

    calls = {"loglin": call("ours", False, 600)}
    patience = (1 if lab.miniature else 11) * calls["loglin"].run()["seconds"]
    for solver, name in {"scipy": "SciPy L-BFGS-B", "optax": "optax.lbfgs"}.items():
        calls[name] = call(solver, False, patience)
        calls[f"{name}, our scaling"] = call(solver, True, patience)
    return Contenders(calls)


def general_l2(lab: Bench) -> Contenders:
    """A user's features with l2 = 1, to J within 1e-4 of its optimum"""
    return _classifiers(lab, {"l1": 0, "l2": 1}, lab.some(["sag", "newton-cg", "lbfgs", "saga"], 1))


def general_l1(lab: Bench) -> Contenders:
    """A user's features with l1 = 0.5, to J within 1e-4 of ours after 150 steps"""
    return _classifiers(lab, {"l1": 0.5, "l2": 0}, ["saga"])  # its one solver for the case


def _classifiers(lab: Bench, penalty: dict[str, float], solvers: list[str]) -> Contenders:
    path = lab.folder / "examples.npz"
    source = {"text": lab.text("ptb", "train"), "examples": 100_000, "path": path}
    size = Call("classifiers", "prepare", source).run()["size"]
    problem = {"path": path, "solver": "ours", **penalty}
    curve = Call("classifiers", "fit", problem | {"steps": 150}).run()["curve"]
    steps = next(k for k, objective in enumerate(curve) if objective <= curve[-1] + NEAR)
    ours = Call("classifiers", "fit", problem | {"steps": steps})
    contenders = Contenders({"loglin": ours}, [f"{size}."])
    if not contenders.has("sklearn", "scikit-learn"):
        return contenders
    goal, tried = {"optimum": curve[-1], "tol": NEAR, "patience": 6 * ours.run()["seconds"]}, []
    for solver in solvers:
        peer = problem | {"solver": solver}
        found = Call("classifiers", "calibrate", peer | goal).run()
        call = Call("classifiers", "fit", peer | {"steps": found["steps"]})
        merit = found["seconds" if found["reached"] else "objective"]
        tried.append((not found["reached"], merit, f"scikit-learn {solver}", call, found))
        if found["reached"]:  # the next one need only beat this
            goal["patience"] = min(goal["patience"], found["seconds"])
    short, _, name, call, found = min(tried)
    if short:
        contenders.gave_up.append({"contender": name, "runs": 1} | found)
    else:
        contenders.calls[name] = call
    contenders.notes.append(f"scikit-learn's quickest of: {', '.join(solvers)}.")
    return contenders


def rich(lab: Bench) -> Contenders:
    """ptb_best, from start to exit"""
    return Contenders({"loglin": lab.command("train", "ptb_best")})


def sweep(lab: Bench) -> Contenders:
    """Eight values of reg.l2 for ptb_best, from start to exit"""
    calls = {
        "one sweep": lab.command("sweep", "ptb_best", "--grid=reg.l2=0.5,0.6,0.7,0.85,1,1.2,1.5,2"),
        "one of eight commands": lab.command("train", "ptb_best"),
    }
    return Contenders(calls, ["The commands have reg.l2=1, and so has the sweep's figure."])


def scale(lab: Bench) -> Contenders:
    """5-grams on one million words and on ten million, with 100,000 outputs"""
    sizes = {"one million": "tenth", "ten million": "whole"}
    return _large(lab, "ngram", {"features.order": 5}, sizes)


def scale_rich(lab: Bench) -> Contenders:
    """One pass of `rich` over ten million words, with 100,000 outputs"""
    return _large(lab, "rich", {"optim.epochs": 1, "softmax.classes": 300}, {"loglin": "whole"})


def scale_parts(lab: Bench) -> Contenders:
    """4-grams on a hundred million words, without those 4-grams that are seen once"""
    changes = {"features.order": 4, "features.templates.ngram4.min_count": 2}
    return _large(lab, "ngram", changes, {"loglin": "spliced"})


def _large(lab: Bench, name: str, changes: dict[str, Any], sizes: dict[str, str]) -> Contenders:
    if lab.miniature or not texts.DICTIONARY.exists():
        return Contenders({}, ["Skipped. It runs only at full size, after: apt install dict-gcide"])
    Call("texts", "ten_million", {"folder": lab.folder}).run()
    if "spliced" in sizes.values():
        Call("texts", "hundred_million", {"folder": lab.folder}).run()
    changes |= {"data.valid": lab.folder / "valid.txt", "data.vocabulary": lab.folder / "words.txt"}
    return Contenders(
        {
            label: lab.training(name, changes | {"data.train": lab.folder / f"{text}.txt"})
            for label, text in sizes.items()
        }
    )


JOBS = train, refit, fit, general_l2, general_l1, rich, sweep, scale, scale_rich, scale_parts
